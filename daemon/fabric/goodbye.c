#include "daemon/fabric/goodbye.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <ucs/type/status.h>

__attribute__((visibility("default"))) ucs_status_t ucs_socket_send(int fd, const void *packet,
                                                                    size_t size);

static __typeof__(ucs_socket_send) *ucx_socket_send;

void dcd_goodbyes_intercept(void *library) {
    ucx_socket_send = (__typeof__(ucx_socket_send))dlsym(library, "ucs_socket_send");
}

ucs_status_t ucs_socket_send(int fd, const void *packet, size_t size) {
    /* After a byte for the kind of packet: the length of its body, and UCT_TCP_CM_CONN_FIN. */
    static const uint32_t goodbye[] = {4, 1 << 2};
    if (size != 1 + sizeof goodbye || memcmp((const char *)packet + 1, goodbye, size - 1) != 0)
        return ucx_socket_send(fd, packet, size);
    shutdown(fd, SHUT_WR);
    return UCS_ERR_CONNECTION_RESET;
}
