libuv = dependency('libuv')
cjson = dependency('libcjson')
