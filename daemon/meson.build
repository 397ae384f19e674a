libuv = dependency('libuv')
cjson = dependency('libcjson')
subdir('device')
