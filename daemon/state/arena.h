/* An arena is a piece of memory that a client has shared, on the host or on a device, as it is
 * mapped into the daemon. */
#ifndef DCD_STATE_ARENA_H
#define DCD_STATE_ARENA_H

#include "daemon/base/dispose.h"
#include "daemon/state/client.h"

struct dcd_arena {
    struct dcp_list link;
    struct dcd_client *client; /* until it is detached */
    struct dcd *dcd;
    uint64_t id;
    struct dcd_index_node by_id; /* in its client */
    uint32_t uid;
    unsigned references;
    int fd; /* for the client's peers; -1 for device memory that it cannot lend */
    struct dcd_device_memory memory;
};

/* Takes `fd`, and replies. */
void dcd_arena_add(struct dcd_client *client, const struct dcp_arena_add *what, int fd);

struct dcd_arena *dcd_arena_find(const struct dcd_client *client, uint64_t id);
struct dcp_arena_info dcd_arena_info(const struct dcd_arena *arena);

/* Whether the whole pages within a range of a host arena have been allocated. Slow, and for any
 * thread. */
bool dcd_arena_is_committed(const struct dcd_arena *arena, uint64_t offset, uint64_t size);

/* Takes it from its client. It is unmapped once the operations that use it have ended. */
void dcd_arena_detach(struct dcd_arena *arena);

/* For a client that is closed, and whose process has ended. Gives its pages back to the system,
 * though the daemon and its peers keep them mapped for as long as its groups last. */
void dcd_arenas_empty(struct dcd_client *client);

static inline void dcd_arena_ref(struct dcd_arena *arena) {
    arena->references++;
}

void dcd_arena_unref(struct dcd_arena *arena);

#endif
