/* dc_alloc's arenas, and the mappings of other ranks' arenas. */
#ifndef DCC_MEMORY_H
#define DCC_MEMORY_H

#include "client/lib/cuda/device.h"
#include "client/lib/state/extents.h"
#include "proto/engine/channel.h"

#include <dcclient.h>

/* A hold keeps the memory from being reused, and a reference keeps only this struct. So a request
 * can refer to memory that the program may free, and find out when it tries to hold it. */
struct dcc_allocation {
    const dc_context *context;
    struct dcc_arena *arena;
    char *start;
    uint64_t size;
    struct dcp_location location; /* of the start */
    int32_t device;
    bool is_workspace;  /* whose pages the next operation will most likely want again */
    bool may_be_filled; /* of a workspace: see dcc_workspace_fill */
    atomic_uint users;  /* DCC_OWNED, plus DCC_HOLD for each hold */
    atomic_uint references;
    struct dcc_extent extent; /* its place in the arena, until the last hold has ended */
};

enum {
    DCC_OWNED = 1, /* by the program: it is from dc_alloc, and not yet freed */
    DCC_HOLD = 2
};

/* How many arenas the process has mapped. An address that was in none may be in the next. */
extern _Atomic uint64_t dcc_arenas_made __attribute__((visibility("hidden")));

/* NULL if there is no memory. */
struct dcc_memory *dcc_memory_create(dc_context *context, bool huge_pages);
void dcc_memory_destroy(struct dcc_memory *memory);

/* Memory for the library's own use, with one hold: shared on the host, or on the device. */
dc_status dcc_memory_reserve(dc_context *context, bool on_host, uint64_t size,
                             struct dcc_allocation **allocation, struct dcp_error *error);

/* Gives a reference to the program's allocation that has the range, or NULL for other memory. */
dc_status dcc_memory_find(const dc_context *context, const char *start, uint64_t size,
                          struct dcc_allocation **allocation, struct dcp_error *error);

/* False if the program has freed it. */
static inline bool dcc_allocation_hold(struct dcc_allocation *allocation) {
    unsigned users = atomic_load_explicit(&allocation->users, memory_order_relaxed);
    while (users & DCC_OWNED)
        if (atomic_compare_exchange_weak(&allocation->users, &users, users + DCC_HOLD))
            return true;
    return false;
}

/* These end a hold and a reference. Both take NULL. */
void dcc_allocation_release(struct dcc_allocation *allocation);
void dcc_allocation_unref(struct dcc_allocation *allocation);

static inline struct dcp_location dcc_location(const struct dcc_allocation *allocation,
                                               const char *address) {
    return (struct dcp_location){allocation->location.arena,
                                 allocation->location.offset + (address - allocation->start)};
}

/* A workspace is the temporary shared memory of one operation's plan. Giving takes NULL. */
dc_status dcc_workspace_take(dc_context *context, uint64_t size, struct dcc_allocation **workspace,
                             struct dcp_error *error);
/* Before an operation stages much in it. Refused if the process's cgroup has no room for that. */
dc_status dcc_workspace_fill(struct dcc_allocation *workspace, struct dcp_error *error);
void dcc_workspace_give(dc_context *context, struct dcc_allocation *workspace);

/* ---- pages.c: the pages behind host memory. Only those that lie wholly within a range count. */

/* Whoever first touches a page pays for it and decides its NUMA node, so its owner does.
 * Refuses what its cgroup has no room for. */
dc_status dcc_pages_commit(char *start, size_t size, bool huge, struct dcp_error *error);
void dcc_pages_return(char *start, size_t size);

/* How often this process has done that. The daemon's registrations with adapters keep to the old
 * pages, so each post tells it. */
uint64_t dcc_page_returns(void);

/* ---- Other ranks' arenas */

/* Those that a group has used. A context maps each once, for all its groups. */
struct dcc_imports {
    struct dcc_import **arenas;
    size_t count;
};

/* Finds an arena of this context, or of another rank of `group`. */
dc_status dcc_memory_map(dc_context *context, struct dcc_imports *imports, uint64_t group,
                         uint64_t arena, struct dcp_mapping *mapping, struct dcp_error *error);
void dcc_imports_release(dc_context *context, struct dcc_imports *imports);

#endif
