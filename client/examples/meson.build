foreach example : ['data_parallel', 'experts', 'first', 'overlap', 'pipeline', 'survive']
  executable(example, example + '.c', dependencies: dcclient_dep)
endforeach
