# The wheel holds what has the tag python-runtime, and nothing else.
python = import('python').find_installation(pure: false, modules: ['cffi'])
package = python.get_install_dir() / 'dcclient'

install_subdir('dcclient', install_dir: python.get_install_dir(), install_tag: 'python-runtime',
  exclude_directories: ['__pycache__', 'torch/__pycache__'])

custom_target(output: '_declarations.py',
  input: files(
    '../../proto/public/dcclient/types.h',
    '../../proto/public/dcclient/placement.h',
    '../include/dcclient.h',
    '../include/dcclient/mesh.h',
    'dlpack.h'),
  command: [python, files('declare.py'), '@OUTPUT@', '@INPUT@'],
  install: true, install_dir: package, install_tag: 'python-runtime')

foreach name, binary : {
  'libdcclient.so.1': [libdcclient, package],
  'dcd': [dcd, get_option('bindir')],
  'dcctl': [dcctl, get_option('bindir')],
}
  custom_target('wheel-' + name, input: binary[0], output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: binary[1], install_tag: 'python-runtime')
endforeach
