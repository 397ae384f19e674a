/* The planner's working state. travel.c chooses how an operation crosses the network. direct.c,
 * forward.c and bundles.c work out what then crosses which link, and assign.c who does the rest.
 * buffers.c lays out the scratch, and steps.c writes the plan. */
#ifndef DCP_BUILDER_H
#define DCP_BUILDER_H

#include "proto/planner/planner.h"
#include "proto/planner/travel.h"

#define DCP_HOPS 2
#define DCP_MAX_STAGES 4 /* of each hop, if it is forwarded */

/* The plans that this planner makes take each round through these phases, and skip the empty ones.
 * A phase has a step for each executor with work in it, which counts on the phase's counter. */
enum dcp_phase {
    DCP_COPY_IN,  /* inputs that others cannot reach, into temporary memory */
    DCP_PACK,     /* local inputs, reduced, into outgoing peer buffers */
    DCP_EXCHANGE, /* hop 0 */
    DCP_REDUCE,   /* inputs and incoming peer buffers, into outputs and buffers for the relay */
    DCP_RELAY,    /* hop 1 */
    DCP_UNPACK,   /* relayed results, into outputs */
    DCP_COPY_OUT, /* results, into outputs that others cannot reach */
    DCP_PHASES,
    /* Protocol 2 has one more of each of these for every stage of a hop but the first. */
    DCP_MORE_WORK = DCP_PHASES, /* between two stages of hop 0 */
    DCP_MORE_EXCHANGES = DCP_MORE_WORK + DCP_MAX_STAGES - 1,
    DCP_MORE_RELAYS = DCP_MORE_EXCHANGES + DCP_MAX_STAGES - 1,
    DCP_ALL_PHASES = DCP_MORE_RELAYS + DCP_MAX_STAGES - 1
};

static inline enum dcp_phase dcp_transfer_phase(unsigned hop, unsigned stage) {
    if (stage == 0)
        return hop ? DCP_RELAY : DCP_EXCHANGE;
    return (hop ? DCP_MORE_RELAYS : DCP_MORE_EXCHANGES) + stage - 1;
}

/* The work that follows a stage of hop 0. */
static inline enum dcp_phase dcp_phase_after(unsigned stage) {
    return stage + 1 < DCP_MAX_STAGES ? DCP_MORE_WORK + stage : DCP_REDUCE;
}

/* A growing array. Once memory has run out it stays as it is, and the plan fails at the end. */
struct dcp_array {
    void *items;
    uint32_t count, capacity;
};

/* A move before it has an executor. */
struct dcp_draft {
    enum dcp_phase phase;
    struct dcp_reducer reducer;
    uint64_t count, low, high;
    uint32_t repeats; /* more than 1 only for a copy */
    struct dcp_operand *sources, *targets;
    uint32_t source_count, target_count;
    bool divisible; /* worth dividing among the executors, or the devices */
    int32_t device; /* that is to run it, once that is known */
};

/* The reduction with which an input passes by itself into temporary memory: 0, for a copy, unless
 * it must be multiplied on the way. See dcp_move. */
static inline uint8_t dcp_reduction_of_one(uint8_t reduction) {
    return reduction == DC_PREMUL_SUM ? reduction : 0;
}

/* What one executor does in one phase. */
struct dcp_assignment {
    struct dcp_array moves;
    bool pinned, reduces;
};

/* A part of a round's scratch that is sent or received. Until the buffers have their offsets, an
 * operand in one has the buffer's index plus 1 as its `buffer`. The fields that name another buffer
 * count likewise, and are 0 for none. */
struct dcp_peer_buffer {
    uint64_t offset, size;
    uint64_t low, high; /* the elements of a chunk that were put in last */
    uint32_t lane;
    uint32_t home;   /* the buffer within which it lies, from `offset` on */
    uint32_t shared; /* the buffer that is sent in its place, and to other nodes too */
    uint32_t elided; /* plus 1: the move in dcp_builder.elided whose operand serves instead */
    bool is_home;
};

/* One message of each round. */
struct dcp_transfer {
    enum dcp_phase phase;
    enum dcp_side side; /* DCP_OUT for a send */
    uint32_t tag;       /* below 256 */
    uint32_t node, buffer;
    uint64_t offset, size; /* within the buffer */
};

/* What is known of the party in a builder's `nodes` and `members`. It is kept from flow to flow,
 * since thousands of them in a row may share a party of thousands. */
struct dcp_survey {
    struct dcp_party party;
    bool reusable;
    uint32_t node_count, local_count;
    uint32_t local[DCP_MAX_LOCAL_RANKS]; /* its ranks on this node */
};

struct dcp_builder {
    struct dcp_flow_sink sink;
    const struct dcp_operation *operation;
    const struct dcp_routing *routing;
    const struct dcp_tuning *tuning;
    dcp_chooser *choose;
    struct dcp_plan head;
    struct dcp_assignment *assignments; /* by phase and executor */
    struct dcp_travel travel;
    /* The first are a table by hop, side, stripe and column. It has a column for each node, and
     * then one for each pool, for the buffers that nodes share. */
    struct dcp_array peer_buffers;
    uint32_t columns;
    uint32_t transfer_phases; /* a bit for each that has a transfer */
    struct dcp_array transfers, operands, boxes, elided;
    uint32_t lines[DCP_MAX_FORWARDED_STRIPES][2]; /* see forward.c */
    uint32_t last_box[DCP_SIDES];
    /* By local rank, in bytes of each round. */
    uint64_t workspace[DCP_MAX_LOCAL_RANKS];
    uint64_t load[DCP_MAX_LOCAL_RANKS];       /* what its executor reads and writes */
    uint64_t unassigned[DCP_MAX_LOCAL_RANKS]; /* likewise, for outputs that have no executor yet */
    uint32_t last_executor;                   /* that a move with a choice was given to */
    uint32_t turn;                            /* among devices that suit a move equally */
    uint64_t bytes;                           /* of all the node's inputs and outputs */
    bool out_of_memory;
    /* Room for one flow. */
    struct dcp_operand *sources, *targets, *packed, *spare;
    uint32_t *nodes[DCP_SIDES], *reducing;
    uint32_t *members[DCP_SIDES]; /* by node: its ranks in the party */
    struct dcp_survey survey[DCP_SIDES];
};

static inline struct dcp_assignment *dcp_assignment_of(const struct dcp_builder *builder,
                                                       enum dcp_phase phase, uint32_t executor) {
    return &builder->assignments[phase * builder->head.executors + executor];
}

static inline struct dcp_peer_buffer *dcp_peer_buffer_at(const struct dcp_builder *builder,
                                                         uint32_t index) {
    return (struct dcp_peer_buffer *)builder->peer_buffers.items + index;
}

static inline uint32_t dcp_peer_buffer_index(const struct dcp_builder *builder, unsigned hop,
                                             enum dcp_side side, uint32_t stripe, uint32_t column) {
    return ((hop * DCP_SIDES + side) * builder->travel.stripes + stripe) * builder->columns +
           column;
}

/* With a move for each of this many nodes, it takes no dividing to keep all executors busy. */
static inline bool dcp_has_ample_moves(const struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    return !builder->tuning->frozen && placement->nodes >= 16 * placement->local_ranks;
}

/* Returns the index of the first of the appended items. */
uint32_t dcp_builder_append(struct dcp_builder *builder, struct dcp_array *array, const void *items,
                            uint32_t count, size_t size);

/* How far apart pieces of `bytes` lie in temporary memory. */
static inline uint64_t dcp_builder_pitch(uint64_t bytes) {
    return dcp_round_up(bytes, bytes < 1024 ? 8 : 64);
}

/* Takes `pieces` times `bytes` from a round's temporary memory, of which *used is taken. Returns
 * their offset. */
static inline int64_t dcp_builder_reserve(uint64_t *used, uint64_t bytes, uint64_t pieces) {
    uint64_t mask = bytes < 1024 ? 7 : 63, offset = (*used + mask) & ~mask;
    *used = offset + (pieces - 1) * dcp_builder_pitch(bytes) + bytes;
    return (int64_t)offset;
}

/* The scratch from `origin`, which holds a chunk's elements from `start`. */
struct dcp_operand dcp_scratch_operand(const struct dcp_builder *builder, int64_t origin,
                                       uint64_t start);

/* Each way to travel takes the flows one by one, and lists its transfers after the last. */
void dcp_direct_flow(struct dcp_flow_sink *sink, const struct dcp_flow *flow);
void dcp_direct_finish(struct dcp_builder *builder);
void dcp_forward_flow(struct dcp_flow_sink *sink, const struct dcp_flow *flow);
void dcp_forward_finish(struct dcp_builder *builder);
void dcp_bundles_finish(struct dcp_builder *builder); /* its flows are direct ones */

/* May overwrite the draft's operands. */
void dcp_assign(struct dcp_builder *builder, struct dcp_draft draft);

/* What dcp_assign comes to for a copy between the scratch and `own`, if both are on the host. */
void dcp_assign_to_rank(struct dcp_builder *builder, struct dcp_draft *draft,
                        const struct dcp_operand *own);

/* After the last flow: drops the copies that zero-copy sends and receives can do without. */
void dcp_elide_copies(struct dcp_builder *builder);

/* Makes the table of peer buffers. False if there is no memory. */
bool dcp_buffers_open(struct dcp_builder *builder);

/* Returns the index of a new peer buffer outside the table. */
uint32_t dcp_buffers_add(struct dcp_builder *builder, uint32_t lane, uint64_t size);

/* As dcp_scratch_operand, with `origin` within a peer buffer. */
struct dcp_operand dcp_buffer_operand(const struct dcp_builder *builder, uint32_t buffer,
                                      int64_t origin, uint64_t start);

/* A copy of bytes within the scratch, whose two operands are yet to be set. It takes the same
 * elements in each round, even where the operation's data has ended and they hold only padding. */
struct dcp_draft dcp_scratch_draft(const struct dcp_builder *builder, enum dcp_phase phase,
                                   struct dcp_interval elements);

/* Leaves out an empty one. */
void dcp_add_transfer(struct dcp_builder *builder, struct dcp_transfer transfer);

/* Gives the peer buffers their offsets, and the plan the sizes of its temporary memory. */
void dcp_lay_out_temporary_memory(struct dcp_builder *builder);

/* The number of rounds that suits this node, if the temporary memory allows it. */
uint64_t dcp_guess_rounds(const struct dcp_plan_order *order, const struct dcp_tuning *tuning);

/* Turns the phases into steps and dependencies. NULL if there is no memory. */
struct dcp_plan *dcp_write_plan(struct dcp_builder *builder);

#endif
