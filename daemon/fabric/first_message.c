/* Makes UCX's TCP transport read the first message of a connection by itself.
 *
 * That is the peer's handshake, for which UCX makes an endpoint that takes the connection over. If
 * more has been read, the endpoint takes the buffer too, and its reader then frees a null pointer.
 * Every release does, when a peer that was frozen or cut off sends what it had queued. So the
 * daemon exports the function through which UCX reads, and ends the first read after the message's
 * header. UCX then asks for exactly the rest. */
#include "daemon/fabric/library.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define HEADER_SIZE 5 /* the message's kind and length */
#define LARGEST_FLAGS 4095

/* From 1.18.1 on, flags come before the size. They are never as large as an address. */
__attribute__((visibility("default"))) ucs_status_t
ucs_socket_recv_nb(int fd, void *data, size_t *size_or_flags, size_t *size_after_flags);

/* By descriptor. A mark that is left over or shared only makes another read shorter. */
static atomic_bool is_fresh[1 << 16];

void dcd_ucx_on_accepted(int fd) {
    is_fresh[(uint16_t)fd] = true;
}

ucs_status_t ucs_socket_recv_nb(int fd, void *data, size_t *size_or_flags,
                                size_t *size_after_flags) {
    size_t *size = (uintptr_t)size_or_flags > LARGEST_FLAGS ? size_or_flags : size_after_flags;
    bool is_first = is_fresh[(uint16_t)fd];
    if (is_first && *size > HEADER_SIZE)
        *size = HEADER_SIZE;
    ucs_status_t status = dcd_ucx_originals.recv_nb(fd, data, size_or_flags, size_after_flags);
    if (is_first && status != UCS_ERR_NO_PROGRESS)
        is_fresh[(uint16_t)fd] = false;
    return status;
}
