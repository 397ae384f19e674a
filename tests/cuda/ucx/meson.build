# This folder of the build holds nothing else, so it can go on LD_LIBRARY_PATH.
shared_library('ucp', 'shim.c', soversion: '0',
  c_args: '-DREAL_UCP="@0@"'.format(dependency('ucx').get_variable('libdir') / 'libucp.so.0'),
  dependencies: [proto, ucx, libdl, cuda_test_dep], install: false)
