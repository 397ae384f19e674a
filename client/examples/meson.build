foreach example : ['data_parallel', 'experts', 'first', 'overlap', 'pipeline']
  executable(example, example + '.c', dependencies: dcclient_dep)
endforeach
