# Without sanitizers, so that any program can preload it.
shared_library('ucs', 'invalidation.c', soversion: '0', override_options: ['b_sanitize=none'],
  install: false)
shared_library('ancient', 'ancient.c', override_options: ['b_sanitize=none'], install: false)
