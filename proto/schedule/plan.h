/* A plan is what one node does for one operation: a graph of steps with explicit dependencies. It
 * is one flat block without pointers, so the process that makes it can hand it to the others, who
 * need not know how it was made.
 *
 * A plan runs in rounds. In each round every step runs once, on that round's chunk of the data.
 * Round r uses part r % DCP_PIPELINE of the temporary memory, which so does not grow with the data.
 *
 * Each copy or reduce step belongs to an executor. There is one for each local rank, and the last
 * is the daemon's. Sends and receives are the daemon's too. */
#ifndef DCP_PLAN_H
#define DCP_PLAN_H

#include "proto/base/limits.h"
#include "proto/base/util.h"
#include "proto/kernels/work.h"
#include "proto/op/record.h"

#include <stdio.h>

#define DCP_PLAN_FORMAT 1
#define DCP_PIPELINE 4
#define DCP_MAX_ROUNDS ((uint64_t)1 << 31)

/* The temporary memory of a collective on few nodes. See room.h for many. */
#define DCP_WORKSPACE_ROUND DCP_MIB /* of each rank's workspace */
#define DCP_WORKSPACE_SIZE (DCP_PIPELINE * DCP_WORKSPACE_ROUND)
#define DCP_SCRATCH_ROUND (8 * DCP_MIB)

/* Processes learn of each other's progress from counters on the board. An executor has this many,
 * and more in a collective of protocol 2 that has stages between nodes. */
#define DCP_COUNTERS 7
#define DCP_MORE_COUNTERS 9

/* Where an operand lies. */
enum dcp_store {
    DCP_USER,      /* a rank's buffer */
    DCP_WORKSPACE, /* a rank's temporary memory */
    DCP_SCRATCH,   /* the daemon's temporary memory, on the board or in its device's pool */
};

#define DCP_NO_BOX UINT32_MAX
#define DCP_NO_STEP UINT32_MAX

struct dcp_operand {
    uint8_t store;
    uint8_t space; /* temporary memory on the host is DCP_SHARED */
    uint16_t local_rank;
    int32_t device;
    uint32_t buffer; /* with DCP_USER: its index in the record, inputs first */
    uint32_t box;
    int64_t origin; /* bytes from the buffer's origin, or into the round's temporary memory */
    uint64_t start; /* DCP_USER: the flow's first element; else the first of a chunk held here */
    int32_t origin_step, start_step; /* what each repeat of its move adds to those two */
};

/* A call of a kernel in each round. The data has `count` elements, and round r has those from
 * r * chunk on. Of these, the move takes [low, high). Calls that differ only by even steps in their
 * operands are one move that repeats, which keeps an all-to-all among thousands of ranks small.
 *
 * A move of DC_PREMUL_SUM multiplies each DCP_USER source by the factor in its rank's slot. So
 * whatever such an operation puts into temporary memory must have been multiplied. */
struct dcp_move {
    struct dcp_reducer reducer;
    uint64_t count, chunk, low, high;
    uint32_t repeats;  /* at least 1 */
    uint32_t operands; /* the index of its first source; the targets follow the sources */
    uint32_t sources, targets;
    int32_t device; /* that runs it, in a step of the daemon's executor */
    uint32_t reserved;
};

/* An operand as it is in a repeat of its move, counted from 0. */
static inline struct dcp_operand dcp_operand_in(const struct dcp_operand *first, uint32_t repeat) {
    struct dcp_operand operand = *first;
    operand.origin += (int64_t)repeat * first->origin_step;
    operand.start += (uint64_t)((int64_t)repeat * first->start_step);
    return operand;
}

/* Kinds are only ever appended. A library states at the join which ones it knows. */
enum dcp_step_kind {
    DCP_STEP_COPY,   /* runs its moves */
    DCP_STEP_REDUCE, /* likewise, and at least one of them reduces */
    /* Sends its peer buffer. If it has a move, it sends that move's source instead, without a copy.
     */
    DCP_STEP_SEND,
    DCP_STEP_RECEIVE, /* its dependencies decide when the sender gets credit */
    DCP_STEP_WAIT,    /* does nothing, so that many steps can depend on many by way of one */
    DCP_STEP_KINDS
};

#define DCP_KNOWN_STEPS ((1U << DCP_STEP_KINDS) - 1)

enum dcp_step_flag {
    DCP_STEP_PINNED = 1 << 0, /* only the executor's own process can reach the operands */
    /* A wait that the daemon counts on the board, since only it sees sends and receives end. It
     * also waits for the nodes' agreement, so every step that writes an output depends on one. */
    DCP_STEP_PUBLISHED = 1 << 1,
};

/* A run of entries in one of the plan's tables. */
struct dcp_range {
    uint32_t first, count;
};

struct dcp_step {
    uint8_t kind, flags;
    uint8_t counter; /* of the executor, for a copy, a reduce or a published wait */
    uint8_t tag;     /* matches a send with its receive, among those between the same two nodes */
    uint16_t executor;
    uint16_t node;                 /* the other end of a send or a receive */
    struct dcp_range dependencies; /* which several steps may share */
    struct dcp_range moves;
    uint64_t offset, size; /* of the peer buffer, in a round's scratch */
    int32_t device;        /* whose pool holds the peer buffer, or DCP_ON_HOST */
    uint32_t reserved;
};

/* Round r of a step may start when `step` has finished round r - lag. Without a lag, `step` comes
 * earlier in the plan, so there is no cycle. A lag guards the reuse of temporary memory. */
struct dcp_dependency {
    uint32_t step, lag;
};

struct dcp_table {
    uint64_t offset, count; /* the offset is from the start of the plan */
};

/* The head of a plan. Its last step depends on all the others. */
struct dcp_plan {
    uint32_t format;
    uint32_t kinds; /* a bit for each kind of step that it has */
    uint64_t size;  /* with its tables */
    uint64_t rounds;
    uint64_t scratch;      /* bytes in each round: on the host, or in each of the pools */
    uint64_t peer_buffers; /* the offset in those from which the peer buffers lie */
    uint64_t workspace;    /* bytes in each round, on the rank that needs most */
    uint32_t executors;
    uint32_t widest;   /* the most operands that a move has */
    uint32_t counters; /* of each executor */
    uint32_t reserved;
    struct dcp_table steps, dependencies, moves, operands, boxes;
    struct dcp_table counted; /* by executor and counter: a step's index, or DCP_NO_STEP */
    uint8_t uses_workspace[DCP_MAX_LOCAL_RANKS];
};

#define DCP_PLAN_TABLE(type, name)                                           \
    static inline const type *dcp_plan_##name(const struct dcp_plan *plan) { \
        return (const type *)((const char *)plan + plan->name.offset);       \
    }
DCP_PLAN_TABLE(struct dcp_step, steps)
DCP_PLAN_TABLE(struct dcp_dependency, dependencies)
DCP_PLAN_TABLE(struct dcp_move, moves)
DCP_PLAN_TABLE(struct dcp_operand, operands)
DCP_PLAN_TABLE(struct dcp_box, boxes)
DCP_PLAN_TABLE(uint32_t, counted)

// NOLINTBEGIN(bugprone-macro-parentheses): `step` is the name that it declares
#define DCP_EACH_STEP(step, plan)                                        \
    for (const struct dcp_step *step = dcp_plan_steps(plan),             \
                               *step##_end = step + (plan)->steps.count; \
         step < step##_end; step++)
// NOLINTEND(bugprone-macro-parentheses)

/* Of all the rounds that can be in flight at once. */
static inline uint64_t dcp_plan_scratch_size(const struct dcp_plan *plan) {
    return dcp_min(plan->rounds, DCP_PIPELINE) * plan->scratch;
}

static inline uint32_t dcp_step_index(const struct dcp_plan *plan, const struct dcp_step *step) {
    return (uint32_t)(step - dcp_plan_steps(plan));
}

static inline bool dcp_step_is_work(const struct dcp_step *step) {
    return step->kind == DCP_STEP_COPY || step->kind == DCP_STEP_REDUCE;
}

static inline bool dcp_step_has_counter(const struct dcp_step *step) {
    return dcp_step_is_work(step) || step->flags & DCP_STEP_PUBLISHED;
}

static inline bool dcp_step_is_transfer(const struct dcp_step *step) {
    return step->kind == DCP_STEP_SEND || step->kind == DCP_STEP_RECEIVE;
}

/* The elements that each of `rounds` rounds takes of `count`. All nodes cut a flow alike. */
static inline uint64_t dcp_chunk_of(uint64_t count, uint64_t rounds) {
    uint64_t chunk = rounds == 1 ? count : dcp_divide_up(count, rounds);
    return chunk < 1024 || chunk == count ? chunk : dcp_round_up(chunk, DCP_CHUNK_ALIGNMENT);
}

/* Whether `size` bytes are a plan that the engine can follow to its end: every index is within its
 * table, and the steps keep the rules above. It does not prove that the plan moves the right data.
 */
bool dcp_plan_is_valid(const struct dcp_plan *plan, uint64_t size);

void dcp_plan_print(const struct dcp_plan *plan, FILE *out);

#endif
