#ifndef FUZZ_CONFIG_H
#define FUZZ_CONFIG_H

#include "tests/fuzz/input.h"

/* Whether the input is a configuration that the daemon accepts. */
bool try_config(struct input *input);

#endif
