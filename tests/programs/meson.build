# Programs that the integration tests run as ranks.
rank_dep = declare_dependency(
  include_directories: root_include,
  dependencies: [dcclient_dep, threads, cc.find_library('m')])
