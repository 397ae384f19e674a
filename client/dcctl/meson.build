dcctl_sources = files(
  'cli/command.c',
  'cli/help.c',
  'cli/output.c',
  'commands/completion.c',
  'commands/run.c',
  'launch/cluster.c',
  'launch/job.c',
  'launch/keeper.c',
  'launch/key.c',
  'launch/process.c',
  'main.c',
)

dcctl = executable('dcctl', dcctl_sources,
  dependencies: [proto, dependency('libcjson')],
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
  install: true)

if meson.can_run_host_binaries()
  foreach shell, file : {'bash': ['dcctl.bash', 'bash-completion/completions'],
                         'zsh': ['_dcctl', 'zsh/vendor-completions']}
    custom_target(output: file[0], command: [dcctl, 'completion', shell], capture: true,
      install: true, install_dir: get_option('datadir') / file[1])
  endforeach
endif
