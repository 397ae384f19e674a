dcctl_needs = [proto, dependency('libcjson')]

# Free of libdcclient, so that the comparison with MPI can link the benchmark too.
dcctl_core = static_library('dcctlcore',
  'bench/case.c',
  'bench/measure.c',
  'bench/pattern.c',
  'bench/sweep.c',
  'cli/command.c',
  'cli/help.c',
  'cli/manual.c',
  'cli/output.c',
  'cli/screen.c',
  'cli/table.c',
  'commands/bench.c',
  'launch/cluster.c',
  'launch/hub.c',
  'launch/job.c',
  'launch/keeper.c',
  'launch/key.c',
  'launch/launcher.c',
  'launch/link.c',
  'launch/process.c',
  'launch/remote.c',
  'launch/slurm.c',
  'launch/tcp.c',
  'state/state.c',
  'state/view.c',
  dependencies: dcctl_needs)

dcctl = executable('dcctl',
  'bench/library.c',
  'commands/abort.c',
  'commands/clients.c',
  'commands/completion.c',
  'commands/devices.c',
  'commands/doctor.c',
  'commands/drain.c',
  'commands/groups.c',
  'commands/history.c',
  'commands/jobs.c',
  'commands/keygen.c',
  'commands/metrics.c',
  'commands/ops.c',
  'commands/peers.c',
  'commands/plan.c',
  'commands/run.c',
  'commands/shard.c',
  'commands/status.c',
  'commands/streams.c',
  'commands/top.c',
  'commands/trace.c',
  'commands/why.c',
  'main.c',
  link_with: dcctl_core,
  dependencies: [dcctl_needs, dcclient_dep],
  install_rpath: get_option('prefix') == '/usr' ? '' : '$ORIGIN/..' / get_option('libdir'),
  install: true)

if meson.can_run_host_binaries()
  custom_target(output: 'dcctl.1', command: [dcctl, '--manual'], capture: true,
    install: true, install_dir: get_option('mandir') / 'man1')
  foreach shell, file : {'bash': ['dcctl.bash', 'bash-completion/completions'],
                         'zsh': ['_dcctl', 'zsh/vendor-completions']}
    custom_target(output: file[0], command: [dcctl, 'completion', shell], capture: true,
      install: true, install_dir: get_option('datadir') / file[1])
  endforeach
endif
