/* Shared memory as sealed memfds: it leaves no file behind, and cannot shrink under a mapping. */
#ifndef DCP_SHARED_H
#define DCP_SHARED_H

#include "proto/base/error.h"
#include "proto/base/util.h"

#define DCP_HUGE_PAGE (2 * DCP_MIB)

#include <stdbool.h>

dc_status dcp_shared_create(const char *name, uint64_t size, int *fd, struct dcp_error *error);
dc_status dcp_shared_map(int fd, uint64_t size, char **base, struct dcp_error *error);

/* Whether another process's descriptor is such memory, of at least `size` bytes. */
bool dcp_shared_is_sound(int fd, uint64_t size);

#endif
