/* Host lists as Slurm and pdsh write them: "login,gpu[01-08,12],r[1-2]n[1-4].example". */
#ifndef DCP_HOSTS_H
#define DCP_HOSTS_H

#include "proto/base/error.h"

#include <stddef.h>

struct dcp_hosts {
    char **names;
    size_t count; /* at most DCP_MAX_NODES */
};

/* Appends the names that `pattern` stands for, one at least. Free `hosts` even after a failure. */
dc_status dcp_hosts_expand(struct dcp_hosts *hosts, const char *pattern, struct dcp_error *error);
void dcp_hosts_free(struct dcp_hosts *hosts);

#endif
