client_include = include_directories('include')
install_headers('include/dcclient.h')
install_headers('include/dcclient/mesh.h', subdir: 'dcclient')
subdir('lib')
subdir('dcctl')
subdir('examples')
if get_option('python')
  subdir('python')
endif
