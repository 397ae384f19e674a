daemon_service_sources = files('cpus.c', 'log.c', 'reload.c', 'systemd.c')
daemon_service_deps = [dependency('libsystemd'), libuv, threads]
