/* Closing and unmapping on a worker. Either can take long: for the last reference to a large
 * memory, or for whatever a client chose to send. */
#ifndef DCD_DISPOSE_H
#define DCD_DISPOSE_H

#include <uv.h>

/* Unmaps `base`, unless it is NULL, and closes `fd`. */
void dcd_dispose(uv_loop_t *loop, int fd, void *base, size_t size);

/* Closes a client's socket, and the descriptors that still wait in it. */
void dcd_dispose_socket(uv_loop_t *loop, int socket);

#endif
