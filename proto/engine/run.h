/* The engine: one process's view of one operation whose local ranks have all posted it. A run is
 * opened, planned and bound. Then whoever waits for it claims ready steps and executes them, a
 * round at a time, until the plan's last step has finished every round. */
#ifndef DCP_RUN_H
#define DCP_RUN_H

#include "proto/engine/channel.h"
#include "proto/op/agreement.h"
#include "proto/schedule/room.h"

/* Who holds a claim: a rank's local rank in its group plus 1, or the daemon. */
#define DCP_DAEMON_OWNER 1023

/* What this process knows of a step. */
struct dcp_progress {
    uint32_t finished; /* rounds; it never falls */
    uint32_t look;     /* the run's `look` when that was last brought up to date */
};

/* See handover.c. */
struct dcp_handover {
    uint32_t maker;  /* the executor whose process makes the plan */
    uint32_t pieces; /* that the maker has offered, or that another process has taken */
    bool wanted;     /* some process lacks the plan, as far as this one knows */
    struct dcp_plan *partial;
};

struct dcp_run {
    struct dcp_channel *channel;
    void *user; /* for the channel's `map` */
    uint64_t sequence;
    uint32_t executor; /* this process's own */
    uint32_t owner;
    uint64_t record_limit; /* on record_bytes, or 0 */
    uint64_t pool_limit; /* on the scratch in each pool when the planner chooses the rounds, or 0 */
    /* From dcp_run_open. */
    uint64_t record_bytes;
    struct dcp_operation operation; /* private copies of the records */
    uint32_t flags;                 /* of all records together */
    /* If two ranks disagree: the error blames one of them, and this is the other. */
    bool is_disputed;
    uint32_t witness;
    /* From dcp_run_plan. */
    struct dcp_cached_plan *cached;
    const struct dcp_plan *plan;
    struct dcp_handover handover;
    /* From dcp_run_bind. */
    char ***origins; /* by local rank: each buffer's origin, and at -1 the workspace */
    struct dcp_progress *progress; /* by step */
    uint32_t look;
    /* From whoever runs it. */
    char *scratch;      /* on the host */
    char *const *pools; /* by device: the scratch there instead. NULL if it has none in a pool */
};

struct dcp_claim {
    const struct dcp_step *step;
    uint64_t round;
};

enum dcp_reach {
    DCP_PINNED_STEPS = 1 << 0, /* that only this process can run */
    DCP_SHARED_STEPS = 1 << 1  /* that anyone can run */
};

/* ---- bind.c */

/* Copies, validates and compares the records. Follow every call with dcp_run_close. */
dc_status dcp_run_open(struct dcp_run *run, struct dcp_error *error);
void dcp_run_close(struct dcp_run *run);

/* As dcp_rank_signatures_compare and dcp_counts_check, but a mismatch also makes the run disputed.
 */
dc_status dcp_run_compare(struct dcp_run *run, const struct dcp_rank_signature *suspect,
                          const struct dcp_rank_signature *witness, struct dcp_error *error);
dc_status dcp_run_check_counts(struct dcp_run *run, uint32_t node, const void *payload, size_t size,
                               struct dcp_error *error);

/* Whether the daemon has a part, and so the ranks wait for its grant. */
static inline bool dcp_run_needs_daemon(const struct dcp_run *run) {
    return run->channel->placement.nodes > 1 || run->flags & DCP_NEEDS_DAEMON;
}

/* Gets the plan for `rounds` rounds, or with 0 for as many as suit this node, in place of any
 * earlier one. DC_PENDING while another process has yet to hand it over. If the others have
 * finished the operation meanwhile, the answer is DC_OK and there is no plan. */
dc_status dcp_run_plan(struct dcp_run *run, uint64_t rounds, struct dcp_error *error);

/* What a record's workspace must hold. A rank may have a message under way with every other, so
 * a small one gets by with less: each byte once, in pieces that are padded to 8 bytes or more. */
static inline uint64_t dcp_workspace_size(const struct dcp_channel *channel,
                                          const struct dcp_record *record) {
    if (channel->roster->version == 1)
        return DCP_WORKSPACE_SIZE;
    if (!DCP_IS_PAIR(channel->id))
        return dcp_workspace_room(&channel->placement, record);
    uint64_t bytes = dcp_max(dcp_record_bytes(record, DCP_IN), dcp_record_bytes(record, DCP_OUT));
    return dcp_min(16 * (dcp_min(bytes, DCP_WORKSPACE_SIZE) + DCP_KIB), DCP_WORKSPACE_SIZE);
}

/* Maps the buffers, and checks each against its arena. */
dc_status dcp_run_bind(struct dcp_run *run, struct dcp_error *error);

/* ---- handover.c */

/* Hands the plan to those that lack it, if this process made it. Call it whenever the run is looked
 * at. True if anything moved. */
bool dcp_run_offer_plan(struct dcp_run *run);

/* Call it once the run has completed, and before the operation is retired. */
void dcp_run_conclude(struct dcp_run *run);

/* ---- run.c */

/* For the daemon, before its grant: resets its own counters, and all those that no rank does. */
void dcp_run_reset_claims(const struct dcp_run *run);

/* The number of rounds that a step may start. */
uint64_t dcp_run_admitted(struct dcp_run *run, const struct dcp_step *step);

/* The number of rounds that every step has finished. */
uint64_t dcp_run_completed(struct dcp_run *run);

/* Claims a ready copy or reduce step within `reach`, which must then be released. */
bool dcp_run_claim(struct dcp_run *run, unsigned reach, struct dcp_claim *claim);
void dcp_run_release(struct dcp_run *run, const struct dcp_claim *claim, bool done);

/* A rank with a chunked record lets `rounds` rounds begin. */
void dcp_run_supply(struct dcp_run *run, uint64_t rounds);

/* For the daemon: a send or a receive has finished `rounds` rounds. */
void dcp_run_note_transfer(struct dcp_run *run, const struct dcp_step *step, uint64_t rounds);

/* For the daemon, once the nodes agree: brings the published waits up to date on the board. True if
 * one moved. */
bool dcp_run_publish(struct dcp_run *run);

/* For the daemon: whether they have all finished. This does not depend on what ranks write. */
bool dcp_run_has_published_all(const struct dcp_run *run);

/* Where the peer buffer of a send or a receive lies in one round. */
char *dcp_run_peer_buffer(const struct dcp_run *run, const struct dcp_step *step, uint64_t round);

/* The work of one repeat of a move in one round, which may be empty. It lies in `places`, which has
 * room for the move's operands. */
struct dcp_work dcp_run_work(const struct dcp_run *run, const struct dcp_move *move,
                             uint32_t repeat, uint64_t round, struct dcp_place *places);

/* Runs a claimed step of a rank's executor. It only reads `run`, so any thread may call it. */
void dcp_run_execute(const struct dcp_run *run, const struct dcp_claim *claim,
                     struct dcp_place *places);

/* For the daemon, around the time in which the network reads or writes the ranks' own buffers. It
 * counts as a claim, and likewise is refused after a halt. */
bool dcp_run_borrow(struct dcp_run *run);
void dcp_run_give_back(struct dcp_run *run);

bool dcp_channel_is_borrowed(const struct dcp_channel *channel, uint64_t sequence);

/* After a halt: the owner of a claim on this operation that may still be touching memory, or 0. */
uint32_t dcp_channel_straggler(const struct dcp_channel *channel, uint64_t sequence);

#endif
