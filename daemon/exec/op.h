/* An operation in which the daemon has a part: one that crosses nodes, uses a device, or was
 * delegated to it by its ranks. Callbacks only note what has happened, and activate the channel.
 * dcd_ops_advance then acts on it, and is the only place where an operation is freed. */
#ifndef DCD_EXEC_OP_H
#define DCD_EXEC_OP_H

#include "daemon/device/device.h"
#include "daemon/state/group.h"
#include "proto/engine/run.h"

/* An operation only moves down this list. */
enum dcd_op_state {
    DCD_OP_AWAITED,  /* another node has sent something for it, but the local ranks have not posted
                      */
    DCD_OP_OPENING,  /* they have, and their records are being checked and planned */
    DCD_OP_AGREEING, /* waits for the other nodes; skipped on one node, and by an eager operation */
    DCD_OP_BINDING,  /* its plan is final, and is being bound to memory */
    DCD_OP_RUNNING,
};

struct dcd_op {
    struct dcp_list link;
    struct dcd_channel *channel;
    enum dcd_op_state state;
    struct dcp_run run;
    uint64_t own_rounds; /* of its first plan, before the nodes agree on theirs */
    bool is_small;       /* enough to run on the loop's thread */
    unsigned in_flight;  /* jobs and transfers that may touch its memory */
    unsigned on_workers; /* those of them that are steps on a worker */
    uint64_t claims;     /* of steps, so far */

    /* Its memory. */
    struct dcd_arena **arenas; /* which it holds references to */
    size_t arena_count;
    uint32_t region;            /* of the board's scratch */
    struct dcd_op_pools *pools; /* the scratch on devices that it uses instead, or NULL */
    bool avoids_pool;           /* since a pool has had no room for it */
    bool avoids_kernels;        /* of the daemon. Settled with its first plan */

    /* The modules' own state. */
    struct dcd_exchange *exchange; /* NULL on one node */
    struct dcd_offload *offload;   /* NULL unless it has needed a worker */
    struct dcp_list errands;
};

/* The daemon's operations on one channel. */
struct dcd_op_queue {
    struct dcp_list ops;
    uint64_t seen[DCP_MAX_DEPTH];       /* by slot: the stamp of the latest one that was opened */
    struct dcp_completions completions; /* kept only for a channel that crosses nodes */

    struct dcp_list region_link; /* for scratch.c, while the channel waits for a region */
    struct dcd_channel *channel;
};

/* Gives a channel all the state that exec/ keeps for it. */
dc_status dcd_ops_attach(struct dcd_channel *channel, struct dcp_error *error);
void dcd_ops_detach(struct dcd_channel *channel);

/* Opens what the ranks have posted, and moves every operation on. True if anything moved. After
 * the time `until`, it plans only one more. */
bool dcd_ops_advance(struct dcd_channel *channel, uint64_t until);

/* For dcd_hooks. */

bool dcd_ops_have_one_before(const struct dcd_channel *channel, uint64_t sequence);
dc_status dcd_op_map_arena(void *user, uint32_t local_rank, uint64_t id,
                           struct dcp_mapping *mapping, struct dcp_error *error);

struct dcd_op *dcd_op_find(const struct dcd_channel *channel, uint64_t sequence);

/* Finds it, or makes it as DCD_OP_AWAITED. NULL if there is no memory. */
struct dcd_op *dcd_op_get(struct dcd_channel *channel, uint64_t sequence);

/* For a channel that crosses nodes. */
bool dcd_op_has_completed(const struct dcd_channel *channel, uint64_t sequence);

/* Fails its group, with an error that names the operation. */
void dcd_op_fail(struct dcd_op *op, const struct dcp_error *error);
void dcd_op_fail_memory(struct dcd_op *op);

/* Keeps the arena mapped until the operation ends. */
dc_status dcd_op_hold(struct dcd_op *op, struct dcd_arena *arena, struct dcp_error *error);

#endif
