/* The kinds of operation: who holds each side, in how many blocks, and which flows follow. */
#ifndef DCP_KINDS_H
#define DCP_KINDS_H

#include "proto/op/record.h"
#include "proto/op/topology.h"

/* Beyond dc_op_kind. On a pair's channel the sender is rank 0 and the receiver rank 1. */
enum {
    DCP_OP_MESSAGE = DC_OP_SEND,
    DCP_OP_SHAPE = 64,
    DCP_OP_REDISTRIBUTE = 65,
    DCP_KINDS
};

enum dcp_holders {
    DCP_NOBODY,
    DCP_EVERYONE,
    DCP_ROOT,
    DCP_RECEIVER,
};

/* An operation as one node sees it. The records are valid and agree. */
struct dcp_operation {
    const struct dcp_placement *placement;
    const struct dcp_record *const *records; /* by local rank */
    bool exact, tree; /* the order of sums: DC_GROUP_EXACT and DC_GROUP_TREE */
    struct dcp_topology topology;
};

struct dcp_kind {
    const char *name;  /* in JSON and metrics, so it never changes */
    const char *words; /* in messages, if not the name */
    uint8_t holders[DCP_SIDES];
    bool many[DCP_SIDES]; /* a block for each rank, rather than one */
    bool reduces, uneven;
    dc_status (*flows)(const struct dcp_operation *operation, struct dcp_flow_sink *sink,
                       struct dcp_error *error);
    /* For a kind that a spec describes, in place of blocks. describe_spec is for error messages, so
     * it must take any bytes. */
    bool (*spec_is_valid)(const struct dcp_record *record, uint32_t rank, uint32_t ranks);
    void (*describe_spec)(const void *spec, size_t size, char *text, size_t capacity);
};

extern const struct dcp_kind dcp_kinds[DCP_KINDS] __attribute__((visibility("hidden")));

/* NULL for an unknown kind. */
static inline const struct dcp_kind *dcp_kind(unsigned kind) {
    return kind < DCP_KINDS && dcp_kinds[kind].name ? &dcp_kinds[kind] : NULL;
}

/* For messages. */
const char *dcp_kind_name(unsigned kind);

static inline bool dcp_kind_is_rooted(const struct dcp_kind *kind) {
    return kind->holders[DCP_IN] == DCP_ROOT || kind->holders[DCP_OUT] == DCP_ROOT;
}

/* Whether the signature alone gives every rank's sizes. */
static inline bool dcp_kind_is_uniform(const struct dcp_kind *kind) {
    return !kind->uneven && !kind->spec_is_valid;
}

static inline bool dcp_kind_holds(const struct dcp_signature *signature, enum dcp_side side,
                                  uint32_t rank) {
    uint8_t who = dcp_kinds[signature->kind].holders[side];
    return who == DCP_EVERYONE || (who == DCP_ROOT && rank == signature->root) ||
           (who == DCP_RECEIVER && rank == 1);
}

uint64_t dcp_kind_blocks(const struct dcp_signature *signature, enum dcp_side side, uint32_t rank,
                         uint32_t ranks);

#endif
