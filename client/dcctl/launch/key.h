/* The secret by which a cluster's daemons know each other. */
#ifndef DCCTL_KEY_H
#define DCCTL_KEY_H

#include "proto/base/error.h"

/* Writes a random key to a new file that only its owner can read. Never replaces a file. */
dc_status dcctl_key_create(const char *path, struct dcp_error *error);

#endif
