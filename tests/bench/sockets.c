/* Usage: sockets HOST HOSTS BYTES ADDRESS...
 *
 * What plain TCP gets from some links: every host sends BYTES in all, in equal shares to every
 * other host over every rail. The addresses are each host's for each rail. Prints the median
 * seconds. */
#include "proto/base/util.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PORT 9000
#define MOST 256
#define WARM_UPS 2
#define TIMES 5

static struct pollfd sockets[MOST];
static size_t count;

static void must(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void add(int fd) {
    must(fd >= 0 && count < MOST, "connecting");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    sockets[count++].fd = fd;
}

/* The other host may not listen yet. */
static int call(const char *address) {
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    must(inet_pton(AF_INET, address, &peer.sin_addr) == 1, address);
    for (int attempt = 0; attempt < 1000; attempt++, usleep(10000)) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(fd, (struct sockaddr *)&peer, sizeof peer) == 0)
            return fd;
        close(fd);
    }
    return -1;
}

static void move(const struct pollfd *socket, short event, size_t *left) {
    static char buffer[256 * DCP_KIB];
    size_t size = dcp_min(*left, sizeof buffer);
    if (!(socket->revents & (event | POLLERR | POLLHUP)) || !size)
        return;
    ssize_t moved = event == POLLOUT ? send(socket->fd, buffer, size, MSG_DONTWAIT)
                                     : recv(socket->fd, buffer, size, MSG_DONTWAIT);
    must(moved > 0, "moving data");
    *left -= (size_t)moved;
}

static void exchange(size_t each) {
    size_t to_send[MOST], to_receive[MOST];
    for (size_t i = 0; i < count; i++)
        to_send[i] = to_receive[i] = each;
    for (;;) {
        bool is_over = true;
        for (size_t i = 0; i < count; i++) {
            sockets[i].events = (short)((to_send[i] ? POLLOUT : 0) | (to_receive[i] ? POLLIN : 0));
            is_over &= !sockets[i].events;
        }
        if (is_over)
            return;
        must(poll(sockets, count, -1) > 0, "polling");
        for (size_t i = 0; i < count; i++) {
            move(&sockets[i], POLLOUT, &to_send[i]);
            move(&sockets[i], POLLIN, &to_receive[i]);
        }
    }
}

static int compare(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(int argc, char **argv) {
    must(argc > 5, "arguments");
    size_t host = strtoul(argv[1], NULL, 10), hosts = strtoul(argv[2], NULL, 10);
    must(hosts > 1, "arguments");
    size_t rails = (size_t)(argc - 4) / hosts, connections = (hosts - 1) * rails;
    must(connections > 0, "arguments");
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    must(bind(listener, (struct sockaddr *)&any, sizeof any) == 0 && listen(listener, MOST) == 0,
         "listening");
    for (size_t i = 0; i < host * rails; i++)
        add(call(argv[4 + i]));
    while (count < connections)
        add(accept(listener, NULL, NULL));
    uint64_t times[WARM_UPS + TIMES];
    for (size_t i = 0; i < DCP_LENGTH(times); i++) {
        exchange(1); /* a barrier */
        uint64_t start = dcp_now();
        exchange(strtoul(argv[3], NULL, 10) / connections);
        times[i] = dcp_now() - start;
    }
    exchange(1);
    qsort(times + WARM_UPS, TIMES, sizeof *times, compare);
    uint64_t median = times[WARM_UPS + TIMES / 2];
    printf("%g\n", (double)median / DCP_SECOND);
}
