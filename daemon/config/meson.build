daemon_config_sources = files(
  'config.c',
  'document.c',
  'kinds.c',
  'nodes.c',
  'options.c',
  'spelling.c',
)
daemon_config_deps = [dependency('yaml-0.1')]
