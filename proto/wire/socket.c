#include "proto/wire/socket.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

dc_status dcp_socket_address(const char *path, struct sockaddr_un *address,
                             struct dcp_error *error) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->sun_path)
        return dcp_fail(error, DC_ERR_INVALID, "a socket path takes 1 to %zu bytes, not %zu: %s",
                        sizeof address->sun_path - 1, length, path);
    memcpy(address->sun_path, path, length);
    return DC_OK;
}

int dcp_socket_send(int socket, struct dcp_header header, const void *body, size_t size, int fd,
                    int flags) {
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    union control control = {.bytes = {0}};
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    while (sendmsg(socket, &message, flags | MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return -1;
    return 0;
}

ssize_t dcp_socket_receive_all(int socket, struct dcp_header *header, void *body, size_t capacity,
                               struct dcp_descriptors *descriptors, int flags) {
    struct iovec parts[] = {{header, sizeof *header}, {body, capacity}};
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof descriptors->fds)];
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = room, .msg_controllen = sizeof room};
    descriptors->count = 0;
    ssize_t size = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -1;
    const struct cmsghdr *control = CMSG_FIRSTHDR(&message);
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS) {
        descriptors->count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(descriptors->fds, CMSG_DATA(control), descriptors->count * sizeof(int));
    }
    if ((size_t)size >= sizeof *header && !(message.msg_flags & MSG_TRUNC))
        return size - (ssize_t)sizeof *header;
    errno = size == 0 ? ECONNRESET : EBADMSG;
    return -1;
}

ssize_t dcp_socket_receive(int socket, struct dcp_header *header, void *body, size_t capacity,
                           int *fd, int flags) {
    struct dcp_descriptors descriptors;
    ssize_t size = dcp_socket_receive_all(socket, header, body, capacity, &descriptors, flags);
    int number = errno;
    *fd = size >= 0 && descriptors.count ? descriptors.fds[0] : -1;
    for (size_t i = *fd >= 0; i < descriptors.count; i++)
        close(descriptors.fds[i]);
    errno = number;
    return size;
}
