cmocka = dependency('cmocka')
