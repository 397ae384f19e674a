proto_include = [root_include, include_directories('public')]
install_headers('public/dcclient/placement.h', 'public/dcclient/types.h', subdir: 'dcclient')

proto_sources = files(
  'base/box.c',
  'base/error.c',
  'base/text.c',
  'base/types.c',
  'base/units.c',
  'plan/placement.c',
  'wire/connection.c',
  'wire/socket.c',
)
proto_objects = []
proto_dependencies = [threads]
subdir('kernels')
subdir('cuda')

proto = declare_dependency(
  link_with: static_library('dcproto', proto_sources,
    include_directories: proto_include, link_whole: proto_objects, dependencies: proto_dependencies,
    pic: true),
  include_directories: proto_include,
  dependencies: proto_dependencies)
