client_device_sources = files('absent.c')
client_device_deps = []
