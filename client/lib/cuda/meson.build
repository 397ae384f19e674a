if have_cuda
  ptx = custom_target('copy.ptx', input: 'copy.cu', output: 'copy.ptx', depfile: 'copy.ptx.d',
    command: cuda_to_ptx)
  fatbin = custom_target('copy.fatbin', input: ptx, output: 'copy.fatbin', command: ptx_to_fatbin)
  cuda_ptx += {'dcc_copy': ptx}
  cuda_images += {'dcc_copy': custom_target('copy_image.c', input: fatbin, output: 'copy_image.c',
    capture: true, command: [embed, 'dcc_copy_image', '@INPUT@'])}
  client_cuda_sources = [cuda_images['dcc_copy'],
    files('device.c', 'graph.c', 'mappings.c', 'peers.c', 'pinned.c', 'stream.c')]
  client_base = [proto, cuda_driver]
else
  client_cuda_sources = files('absent.c')
  client_base = [proto]
endif
