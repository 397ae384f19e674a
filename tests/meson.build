cmocka = dependency('cmocka')

if is_variable('dcclient_dep')
  subdir('programs')
endif
