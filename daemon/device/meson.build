daemon_device_sources = files('absent.c')
daemon_device_deps = []
