#ifndef DCCTL_MANUAL_H
#define DCCTL_MANUAL_H

#include "client/dcctl/cli/command.h"

/* Prints dcctl(1) as roff. `commands` ends with NULL. */
void dcctl_manual_print(const struct dcctl_command *const *commands);

#endif
