# The wheel holds what has the tag python-runtime, and nothing else.
# Nothing in it depends on Python's ABI, which is what Meson calls pure.
python = import('python').find_installation(pure: true, modules: ['cffi'])
package = python.get_install_dir() / 'dcclient'

caches = ['__pycache__', 'torch/__pycache__']
foreach part : ['_arguments', '_layouts', '_patches', '_recovery', '_reporting']
  caches += 'torch' / part / '__pycache__'
endforeach
install_subdir('dcclient', install_dir: python.get_install_dir(), install_tag: 'python-runtime',
  exclude_directories: caches)

custom_target(output: '_declarations.py',
  build_always_stale: true,
  command: [python, files('declare.py'), '@OUTPUT@'],
  install: true, install_dir: package, install_tag: 'python-runtime')

# An installer decides where scripts and packages go, so no run path can lead from one to the other.
whole_dcctl = executable('whole-dcctl',
  objects: dcctl.extract_all_objects(recursive: false),
  link_whole: client_libraries,
  link_with: dcctl_core,
  dependencies: [dcctl_needs, client_base])

foreach name, binary : {
  'libdcclient.so.1': [libdcclient, package],
  'dcd': [dcd, get_option('bindir')],
  'dcctl': [whole_dcctl, get_option('bindir')],
}
  custom_target('wheel-' + name, input: binary[0], output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: binary[1], install_tag: 'python-runtime')
endforeach
