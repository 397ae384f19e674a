chaos_rank = executable('chaos-rank', 'rank.c', dependencies: rank_dep)

executable('faulty-rank', 'faulty.c',
  objects: chaos_rank.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=dc_all_reduce',
  dependencies: rank_dep)
