# Under the prefix, not where systemd.pc points: an install must stay within its prefix.
unit_paths = {
  'bindir': (get_option('prefix') / get_option('bindir')).replace('%', '%%'),
  'confdir': config_folder.replace('%', '%%'),
}
subdir('system')
subdir('user')
install_data('sysusers.conf', rename: 'dcd.conf', install_dir: 'lib/sysusers.d')
