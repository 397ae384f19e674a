#include "client/dcctl/launch/tcp.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SILENCE_SECONDS 30
#define PROBE_SECONDS 5
#define DISCARD_PORT 9

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void set_option(int fd, int level, int name, int value) {
    setsockopt(fd, level, name, &value, sizeof value);
}

dc_status dcctl_tcp_listen(enum dcctl_reach reach, int *fd, unsigned *port,
                           struct dcp_error *error) {
    union address address = {.v6 = {.sin6_family = AF_INET6}};
    *fd = reach == DCCTL_NETWORK ? socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
    if (*fd >= 0) {
        set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    } else {
        address.v4.sin_family = AF_INET;
        address.v4.sin_addr.s_addr = htonl(reach == DCCTL_NETWORK ? INADDR_ANY : INADDR_LOOPBACK);
        *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    socklen_t size = sizeof address;
    if (*fd >= 0 && bind(*fd, &address.any, size) == 0 && listen(*fd, SOMAXCONN) == 0 &&
        getsockname(*fd, &address.any, &size) == 0) {
        *port = ntohs(address.v4.sin_port); /* at the same place in both families */
        return DC_OK;
    }
    dc_status status = dcp_fail_errno(error, "opening a TCP port");
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return status;
}

dc_status dcctl_tcp_free_port(enum dcctl_reach reach, unsigned *port, struct dcp_error *error) {
    int fd = -1;
    DCP_TRY(dcctl_tcp_listen(reach, &fd, port, error));
    close(fd);
    return DC_OK;
}

void dcctl_tcp_watch(int fd) {
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static dc_status dial(int type, const char *host, unsigned port, int *fd, struct dcp_error *error) {
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = type}, *found = NULL;
    int result = getaddrinfo(host, service, &hints, &found);
    if (result != 0)
        return dcp_fail(error, DC_ERR_SYSTEM, "cannot resolve %s: %s", host, gai_strerror(result));
    *fd = -1;
    for (const struct addrinfo *next = found; next && *fd < 0; next = next->ai_next) {
        *fd = socket(next->ai_family, type | SOCK_CLOEXEC, 0);
        if (*fd >= 0 && type == SOCK_STREAM)
            dcctl_tcp_watch(*fd);
        if (*fd >= 0 && connect(*fd, next->ai_addr, next->ai_addrlen) == 0)
            break;
        dcp_error_set(error, DC_ERR_SYSTEM, "cannot reach %s%s%s: %s", host,
                      type == SOCK_STREAM ? " at port " : "", type == SOCK_STREAM ? service : "",
                      strerror(errno));
        if (*fd >= 0)
            close(*fd);
        *fd = -1;
    }
    freeaddrinfo(found);
    return *fd < 0 ? DC_ERR_SYSTEM : DC_OK;
}

dc_status dcctl_tcp_connect(const char *host, unsigned port, int *fd, struct dcp_error *error) {
    return dial(SOCK_STREAM, host, port, fd, error);
}

/* Connecting a datagram socket sends nothing, but makes the kernel choose a route. */
dc_status dcctl_tcp_own_address(const char *host, char *address, size_t size,
                                struct dcp_error *error) {
    int fd = -1;
    DCP_TRY(dial(SOCK_DGRAM, host, DISCARD_PORT, &fd, error));
    union address own;
    socklen_t length = sizeof own;
    dc_status status = DC_OK;
    if (getsockname(fd, &own.any, &length) < 0 ||
        getnameinfo(&own.any, length, address, (socklen_t)size, NULL, 0, NI_NUMERICHOST) != 0)
        status = dcp_fail_errno(error, "finding this machine's address");
    close(fd);
    return status;
}
