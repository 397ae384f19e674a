/* The secret by which a cluster's daemons know each other. */
#ifndef DCCTL_KEY_H
#define DCCTL_KEY_H

#include "proto/base/error.h"

#define DCCTL_KEY_DIGITS 64

/* As hexadecimal text, which survives secret stores and configuration management. */
struct dcctl_key {
    char text[DCCTL_KEY_DIGITS + 1];
};

dc_status dcctl_key_draw(struct dcctl_key *key, struct dcp_error *error);

/* Writes a line to a new file that only its owner can read. Never replaces a file. */
dc_status dcctl_secret_save(const char *path, const char *line, struct dcp_error *error);

/* Draws a key and saves it. */
dc_status dcctl_key_create(const char *path, struct dcp_error *error);

#endif
