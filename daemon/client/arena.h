/* Client memory in the daemon's address space, on the host or on a device. */
#ifndef DCD_ARENA_H
#define DCD_ARENA_H

#include "daemon/client/client.h"
#include "daemon/client/dispose.h"

struct dcd_arena {
    struct dcp_list link;
    struct dcd_client *client; /* until it is dropped */
    struct dcd *dcd;
    uint64_t id;
    uint32_t uid;
    unsigned references;
    int fd; /* of host memory, for the client's peers */
    struct dcd_device_memory memory;
};

/* Takes `fd`, and replies. */
void dcd_arena_add(struct dcd_client *client, const struct dcp_arena_add *what, int fd);

struct dcd_arena *dcd_arena_find(const struct dcd_client *client, uint64_t id);
struct dcp_arena_info dcd_arena_info(const struct dcd_arena *arena);

/* Whether the whole pages within a range of a host arena exist. Slow, and for any thread. */
bool dcd_arena_is_committed(const struct dcd_arena *arena, uint64_t offset, uint64_t size);

/* Takes it from its client. It goes when the operations that use it have ended. */
void dcd_arena_drop(struct dcd_arena *arena);
void dcd_arenas_drop(struct dcd_client *client, bool host_too);
void dcd_arena_release(struct dcd_arena *arena);

#endif
