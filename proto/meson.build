proto_include = [root_include, include_directories('public')]
install_headers('public/dcclient/placement.h', 'public/dcclient/types.h', subdir: 'dcclient')

proto_sources = files(
  'base/box.c',
  'base/error.c',
  'base/hosts.c',
  'base/process.c',
  'base/quick_clock.c',
  'base/text.c',
  'base/types.c',
  'base/units.c',
  'engine/agenda.c',
  'engine/board.c',
  'engine/channel.c',
  'engine/journal.c',
  'engine/prepare.c',
  'engine/run.c',
  'engine/small.c',
  'mesh/cells.c',
  'mesh/kind.c',
  'mesh/layout.c',
  'mesh/notation.c',
  'mesh/planner.c',
  'mesh/reshard.c',
  'mesh/rule.c',
  'plan/agreement.c',
  'plan/assign.c',
  'plan/cost.c',
  'plan/kinds.c',
  'plan/lend.c',
  'plan/placement.c',
  'plan/plan.c',
  'plan/print.c',
  'plan/record.c',
  'plan/route.c',
  'plan/sketch.c',
  'wire/connection.c',
  'wire/shared.c',
  'wire/socket.c',
)
# GCC's generic tuning clears structs with `rep stos`, whose start-up is a fifth of a small operation.
scalar_tuning = host_machine.cpu_family() == 'x86_64' ? cc.get_supported_arguments('-mtune=znver2') : []
proto_objects = []
proto_dependencies = [threads]
subdir('kernels')
subdir('cuda')

proto = declare_dependency(
  link_with: static_library('dcproto', proto_sources,
    include_directories: proto_include, link_whole: proto_objects, dependencies: proto_dependencies,
    c_args: scalar_tuning, pic: true),
  include_directories: proto_include,
  dependencies: proto_dependencies)
