# This folder of the build holds nothing else, so it can go on LD_LIBRARY_PATH.
cuda_double = shared_library('cuda',
  'context.c', 'copy.c', 'graph.c', 'launch.c', 'memory.c', 'regions.c', 'sharing.c', 'stream.c',
  soversion: '1', gnu_symbol_visibility: 'hidden', c_args: '-fno-strict-aliasing',
  include_directories: proto_include, dependencies: [cuda_headers, threads], install: false)
cuda_double_folder = meson.current_build_dir()
