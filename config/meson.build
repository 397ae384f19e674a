config_folder = get_option('prefix') / get_option('sysconfdir') / 'dcd'
install_data('dcd.yaml', 'cluster.yaml', 'dcd.nft',
  install_dir: get_option('datadir') / 'doc/dcd/examples')

# install_data() would overwrite an operator's settings at the next install.
meson.add_install_script('sh', '-c',
  'test -e "$DESTDIR$2" || install -D -m 644 "$1" "$DESTDIR$2"',
  'sh', meson.current_source_dir() / 'dcd.yaml', config_folder / 'dcd.yaml')
