executable('executor', 'executor.c', dependencies: rank_dep)
