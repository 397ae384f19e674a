/* Keeps UCX's TCP transport from learning of a reset in the middle of a send.
 *
 * It would tear the endpoint down under the feet of that send. All releases from 1.13 on then
 * complete a large one twice, which aborts the process or corrupts its memory, and an interrupted
 * handshake trips an assertion. A failed receive is handled well, and UCX always watches for input.
 * So the daemon exports the functions through which UCX sends, and leaves it to the next receive to
 * fail. */
#include "daemon/fabric/library.h"

#include <sys/socket.h>

__attribute__((visibility("default"))) ucs_status_t ucs_socket_send_nb(int fd, const void *data,
                                                                       size_t *sent);
__attribute__((visibility("default"))) ucs_status_t ucs_socket_sendv_nb(int fd, struct iovec *parts,
                                                                        size_t count, size_t *sent);

static ucs_status_t defer_failure(int fd, ucs_status_t status, size_t *sent) {
    if (status == UCS_OK || status == UCS_ERR_NO_PROGRESS)
        return status;
    shutdown(fd, SHUT_RDWR);
    *sent = 0;
    return UCS_ERR_NO_PROGRESS;
}

ucs_status_t ucs_socket_send_nb(int fd, const void *data, size_t *sent) {
    return defer_failure(fd, dcd_ucx_originals.send_nb(fd, data, sent), sent);
}

ucs_status_t ucs_socket_sendv_nb(int fd, struct iovec *parts, size_t count, size_t *sent) {
    return defer_failure(fd, dcd_ucx_originals.sendv_nb(fd, parts, count, sent), sent);
}
