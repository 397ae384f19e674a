if have_cuda
  client_cuda_images = []
  foreach name, source : {'dcc_copy': 'copy.cu', 'dcc_collective': 'collective/kernel.cu',
      'dcc_serve': 'serve.cu'}
    ptx = custom_target(name + '.ptx', input: source, output: name + '.ptx',
      depfile: name + '.ptx.d', command: cuda_to_ptx)
    fatbin = custom_target(name + '.fatbin', input: ptx, output: name + '.fatbin',
      command: ptx_to_fatbin)
    cuda_ptx += {name: ptx}
    cuda_images += {name: custom_target(name + '_image.c', input: fatbin,
      output: name + '_image.c', capture: true, command: [embed, name + '_image', '@INPUT@'])}
    client_cuda_images += cuda_images[name]
  endforeach
  client_cuda_sources = [client_cuda_images, files('collective/launch.c'),
    files('device.c', 'graph.c', 'mappings.c', 'peers.c', 'pinned.c', 'serve.c', 'stream.c')]
  client_base = [proto, cuda_driver]
else
  client_cuda_sources = files('absent.c')
  client_base = [proto]
endif
