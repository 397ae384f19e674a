client_include = include_directories('include')
install_headers('include/dcclient.h')
subdir('lib')
subdir('dcctl')
