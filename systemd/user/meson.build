configure_file(input: 'dcd.service.in', output: 'dcd.service', configuration: unit_paths,
  install_dir: 'lib/systemd/user')
install_data('dcd.socket', install_dir: 'lib/systemd/user')
