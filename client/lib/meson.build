subdir('cuda')

client_sources = files(
  'context/context.c',
  'context/errors.c',
  'context/foreign.c',
  'context/memory.c',
  'context/pages.c',
  'context/wait.c',
  'group/channels.c',
  'group/group.c',
  'group/join.c',
  'group/launcher.c',
  'mesh/dtensor.c',
  'mesh/layout.c',
  'mesh/mesh.c',
  'mesh/pieces.c',
  'mesh/redistribute.c',
  'op/all_to_all.c',
  'op/collectives.c',
  'op/encode.c',
  'op/experts.c',
  'op/messages.c',
  'op/overlap.c',
  'op/shortcut.c',
  'op/submit.c',
  'op/task.c',
  'op/tensor.c',
  'stream/batch.c',
  'stream/event.c',
  'stream/listing.c',
  'stream/progress.c',
  'stream/replay.c',
  'stream/stage.c',
  'stream/stream.c',
  'stream/window.c',
)

# Never unloaded: it has a thread and fork handlers.
libdcclient = shared_library('dcclient', client_sources, client_device_sources,
  include_directories: client_include,
  dependencies: [proto, client_device_deps],
  c_args: scalar_tuning,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'dcclient.map', '-Wl,-z,nodelete'],
  link_depends: 'dcclient.map',
  version: '1.0.0',
  install: true)

dcclient_dep = declare_dependency(link_with: libdcclient,
  include_directories: [client_include, proto_include])

# The run path lets a program find the library under any prefix.
import('pkgconfig').generate(
  name: 'dcclient',
  description: 'Collective communication through the dcd daemon',
  libraries: ['-L${libdir}', '-ldcclient'] + (get_option('prefix') == '/usr' ? [] : ['-Wl,-rpath,${libdir}']))
