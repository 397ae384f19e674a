# Programs that the integration tests run as ranks.
rank_dep = declare_dependency(
  include_directories: root_include,
  dependencies: [dcclient_dep, threads, cc.find_library('m')])

# The property test without its main(), so that a program can add kinds of memory.
property_dep = declare_dependency(
  link_with: static_library('property',
    files('property/buffer.c', 'property/case.c', 'property/memory.c', 'property/reference.c',
      'property/run.c', 'property/share.c'),
    dependencies: rank_dep),
  dependencies: rank_dep)
executable('property-host', 'property/host.c', dependencies: property_dep)

executable('config_reference', 'config_reference.c', daemon_config_sources,
  dependencies: [proto, daemon_config_deps])
