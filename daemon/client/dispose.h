#ifndef DCD_DISPOSE_H
#define DCD_DISPOSE_H

#include <uv.h>

/* Unmaps `base`, unless it is NULL, and closes `fd`, on a worker. Either can take long: for the
 * last reference to a large memory, or for whatever a client chose to send. */
void dcd_dispose(uv_loop_t *loop, int fd, void *base, size_t size);

#endif
