double_sources += files('grid.c', 'launch.c', 'module.c', 'multiprocessors.c')

# Every access and barrier of a kernel comes here, so under sanitizers tests would take minutes.
double_dependencies += declare_dependency(link_whole: static_library('threads',
  'access.c', 'block.c', 'level.c', 'ordering.c',
  include_directories: proto_include, dependencies: cuda_headers, gnu_symbol_visibility: 'hidden',
  pic: true, c_args: ['-O2', '-fno-sanitize=all', '-fno-strict-aliasing']))

# The tests' own modules, made as the daemon's are.
foreach name, source : {'test_kernels': '../../kernels.cu', 'kernel_test': 'kernel_test.cu',
                        'litmus_test': 'litmus_test.cu'}
  ptx = custom_target(name + '.ptx', input: source, output: name + '.ptx',
    depfile: name + '.ptx.d', command: cuda_to_ptx)
  fatbin = custom_target(name + '.fatbin', input: ptx, output: name + '.fatbin',
    command: ptx_to_fatbin)
  cuda_ptx += {name: ptx}
  cuda_images += {name: custom_target(name + '_image.c', input: fatbin,
    output: name + '_image.c', capture: true, command: [embed, name + '_image', '@INPUT@'])}
endforeach

ptx2c_sources = files(
  'ptx2c/__init__.py',
  'ptx2c/__main__.py',
  'ptx2c/arithmetic.py',
  'ptx2c/control.py',
  'ptx2c/function.py',
  'ptx2c/instruction.py',
  'ptx2c/liveness.py',
  'ptx2c/memory.py',
  'ptx2c/module.py',
  'ptx2c/syntax.py',
)
python = find_program('python3')
translated_sources = []
foreach name, ptx : cuda_ptx
  translated_sources += cuda_images[name]
  translated_sources += custom_target(name + '_ptx.c', input: ptx, output: name + '_ptx.c',
    command: [python, '-B', '-m', 'ptx2c', name + '_image', '@INPUT@', '@OUTPUT@'],
    env: {'PYTHONPATH': meson.current_source_dir()}, depend_files: ptx2c_sources)
endforeach

# The runtime checks each access of a kernel, so sanitizers would add only minutes of compiling.
# Every float operation must round by itself.
double_dependencies += declare_dependency(link_whole: static_library('translated',
  translated_sources, include_directories: root_include, gnu_symbol_visibility: 'hidden', pic: true,
  c_args: ['-O1', '-g0', '-w', '-fno-sanitize=all', '-fno-strict-aliasing', '-ffp-contract=off']))
