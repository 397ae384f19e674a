cmocka = dependency('cmocka')

subdir('programs')
subdir('bench')
subdir('conformance')
subdir('engine')
subdir('fuzz')
subdir('retuned')
subdir('simulation')

test('units', executable('units_test', 'unit/units_test.c', dependencies: [proto, cmocka]),
  suite: 'unit')

foreach name : ['box', 'plan', 'quick_clock', 'text', 'traffic', 'types']
  test(name, executable(name + '_test', 'unit' / name + '_test.c', dependencies: [proto, cmocka]),
    suite: 'unit', timeout: 120)
endforeach

kernels_test = executable('kernels_test',
  'unit/kernels_test.c', 'unit/kernels/reference.c', 'unit/kernels/trial.c',
  dependencies: [proto, cmocka, cc.find_library('m')])
foreach isa : instruction_sets.keys()
  test('kernels_' + isa, kernels_test, env: {'DC_ISA': isa}, suite: 'unit', timeout: 120)
endforeach
executable('kernels_bench', 'bench/kernels.c', dependencies: proto)

test('passes',
  executable('passes_test',
    'unit/passes_test.c', '../daemon/exec/passes.c', 'unit/kernels/reference.c', 'unit/kernels/trial.c',
    dependencies: [daemon_deps, cmocka, cc.find_library('m')]),
  suite: 'unit')

test('extents',
  executable('extents_test', 'unit/extents_test.c', '../client/lib/state/extents.c',
    dependencies: [proto, cmocka]),
  suite: 'unit')

test('wait',
  executable('wait_test', 'unit/wait_test.c', '../client/lib/state/wait.c',
    '../client/lib/state/caller.c', '../client/lib/state/error.c',
    include_directories: client_include, dependencies: [proto, cmocka],
    link_args: '-Wl,--wrap=clock_gettime,--wrap=sched_yield,--wrap=syscall'),
  suite: 'unit')

test('run_clock',
  executable('run_clock_test', 'unit/run_clock_test.c', dependencies: [proto, cmocka],
    link_args: '-Wl,--wrap=clock_gettime'),
  suite: 'unit', timeout: 120)

test('paths',
  executable('paths_test', 'unit/paths_test.c', link_with: daemon_fabric,
    dependencies: [daemon_deps, cmocka], link_args: '-Wl,--wrap=clock_gettime'),
  suite: 'unit')

test('shrink',
  executable('shrink_test', 'unit/shrink_test.c', link_with: daemon_membership,
    dependencies: [daemon_deps, cmocka],
    link_args: ['-Wl,--wrap=dcd_peer_is_up,--wrap=dcd_peer_send,--wrap=dcd_peer_send_soon',
      '-Wl,--wrap=dcd_group_find,--wrap=dcd_client_reply,--wrap=dcd_client_reply_pending']),
  suite: 'unit')

foreach name, layer : {'config': daemon_base, 'cgroup': daemon_base, 'log': daemon_base,
                       'loop': daemon_base, 'paxos': daemon_membership, 'waits': daemon_inspect}
  test(name,
    executable(name + '_test', 'unit' / name + '_test.c', link_with: layer,
      dependencies: [daemon_deps, cmocka]),
    suite: 'unit')
endforeach

if have_cuda
  subdir('cuda')
endif
subdir('chaos')

test('layout', executable('layout_test', 'unit/layout_test.c', dependencies: [proto, cmocka]),
  suite: 'unit')
test('reshard', executable('reshard_test', 'unit/reshard_test.c', 'unit/reshard_model.c',
  dependencies: [proto, cmocka]), suite: 'unit', timeout: 120)
