cmocka = dependency('cmocka')

if is_variable('dcclient_dep')
  subdir('programs')
endif

test('units', executable('units_test', 'unit/units_test.c', dependencies: [proto, cmocka]),
  suite: 'unit')
