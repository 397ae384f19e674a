test('simulation',
  executable('simulation_test', 'cluster.c', 'job.c', 'simulation_test.c',
    dependencies: [proto, cmocka, property_dep]),
  suite: 'unit', timeout: 240)
