/* Corrects what UCX believes about routes.
 *
 * From 1.20 it calls a peer unreachable unless the best route to it leaves by the device at hand.
 * It reads the routes only once, so it never uses a rail that comes up later. Over loopback, 1.20
 * even takes the id of the peer's namespace for its address. No setting avoids either for TCP. So
 * the daemon exports the function that decides, and asks the kernel where UCX would say no. */
#include "daemon/fabric/library.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

__attribute__((visibility("default"))) int ucs_netlink_is_best_route(int index,
                                                                     const struct sockaddr *peer);

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Connecting a datagram socket sends nothing, but makes the kernel choose a route. */
static union address source_towards(const struct sockaddr *peer) {
    union address own = {0};
    socklen_t size = peer->sa_family == AF_INET ? sizeof own.v4 : sizeof own.v6;
    int probe = socket(peer->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return own;
    union address target = {0};
    if (peer->sa_family == AF_INET)
        target.v4.sin_addr = ((const struct sockaddr_in *)peer)->sin_addr;
    else
        target.v6.sin6_addr = ((const struct sockaddr_in6 *)peer)->sin6_addr;
    target.any.sa_family = peer->sa_family;
    if (connect(probe, &target.any, size) == 0)
        getsockname(probe, &own.any, &size);
    close(probe);
    return own;
}

static bool is_same_host(const struct sockaddr *a, const union address *b) {
    if (!a || a->sa_family != b->any.sa_family)
        return false;
    if (a->sa_family == AF_INET)
        return ((const struct sockaddr_in *)a)->sin_addr.s_addr == b->v4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)a)->sin6_addr, &b->v6.sin6_addr);
}

int ucs_netlink_is_best_route(int index, const struct sockaddr *peer) {
    if (dcd_ucx_originals.is_best_route(index, peer))
        return true;
    char name[IF_NAMESIZE];
    struct ifaddrs *all = NULL;
    if (!if_indextoname((unsigned)index, name) || getifaddrs(&all) < 0)
        return false;
    union address source = source_towards(peer);
    bool found = false;
    /* UCX has already seen to it that loopback is paired only with loopback. */
    for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next)
        found = strcmp(entry->ifa_name, name) == 0 &&
                (entry->ifa_flags & IFF_LOOPBACK || is_same_host(entry->ifa_addr, &source));
    freeifaddrs(all);
    return found;
}
