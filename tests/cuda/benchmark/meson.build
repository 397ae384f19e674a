product_ptx = custom_target('product.ptx', input: 'product.cu', output: 'product.ptx',
  command: [nvcc, '--ptx', '-arch=compute_75', '-o', '@OUTPUT@', '@INPUT@'])
product_image = custom_target('product_image.c',
  input: product_ptx, output: 'product_image.c', capture: true,
  command: [embed, 'product_image', '@INPUT@'])

# NCCL is loaded at run time, so only its header is needed here.
have_nccl = cc.has_header('nccl.h', dependencies: cuda_headers)
executable('rank', 'rank.c', 'beside.c', 'nccl.c', product_image,
  c_args: '-DHAVE_NCCL=@0@'.format(have_nccl.to_int()), dependencies: [cuda_rank_dep, libdl])
