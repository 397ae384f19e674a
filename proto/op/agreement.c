#include "proto/op/agreement.h"

#include "proto/base/text.h"
#include "proto/base/types.h"
#include "proto/base/util.h"

#include <inttypes.h>

enum field {
    KIND,
    TYPE,
    REDUCTION,
    ROOT,
    ROW,
    COUNT,
    LAYOUT,
    NO_FIELD
};

/* The format that the type stands in for, or 0. */
static uint64_t format_of(const struct dcp_signature *signature) {
    return signature->variant == DCP_STAND_IN ? signature->digest : 0;
}

static uint8_t call_of(const struct dcp_signature *signature) {
    return format_of(signature) ? 0 : signature->variant;
}

static enum field first_difference(const struct dcp_rank_signature *one,
                                   const struct dcp_rank_signature *other) {
    const struct dcp_signature *a = one->signature, *b = other->signature;
    if (a->kind != b->kind || call_of(a) != call_of(b))
        return KIND;
    if (a->type != b->type || format_of(a) != format_of(b))
        return TYPE;
    if (a->reduction != b->reduction)
        return REDUCTION;
    if (a->root != b->root)
        return ROOT;
    if (a->digest != b->digest && !one->spec_size && !other->spec_size)
        return ROW;
    if (a->count != b->count)
        return COUNT;
    bool same = dcp_signatures_equal(a, b) && one->spec_size == other->spec_size &&
                (!one->spec_size || memcmp(one->spec, other->spec, one->spec_size) == 0);
    return same ? NO_FIELD : LAYOUT;
}

static void describe_format(uint64_t format, char *text, size_t size) {
    char name[sizeof format + 1] = "";
    memcpy(name, &format, sizeof format);
    for (char *each = name; *each; each++)
        if (*each < ' ' || *each > '~')
            *each = '?';
    dcp_text_append(text, size, "%s", name);
}

static void describe(const struct dcp_rank_signature *given, enum field field, char *text,
                     size_t size) {
    const struct dcp_signature *signature = given->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    const char *name = NULL;
    if (field == ROOT || field == COUNT) {
        dcp_text_append(text, size, "%" PRIu64, field == ROOT ? signature->root : signature->count);
        return;
    }
    if (field == ROW) {
        if (signature->digest)
            dcp_text_append(text, size, "rows of %" PRIu64 " elements (shape #%05" PRIx64 ")",
                            signature->digest & DCP_ROW_MASK, signature->digest >> DCP_ROW_BITS);
        else
            dcp_text_append(text, size, "no shape");
        return;
    }
    if (field == LAYOUT && kind && kind->describe_spec) {
        kind->describe_spec(given->spec, given->spec_size, text, size);
        return;
    }
    if (field == TYPE && format_of(signature)) {
        describe_format(format_of(signature), text, size);
        dcp_text_append(text, size, " as ");
    }
    if (field == KIND)
        name = signature->variant == DCP_DISPATCH  ? "dispatch"
               : signature->variant == DCP_COMBINE ? "combine"
                                                   : dcp_kind_name(signature->kind);
    else if (field == TYPE)
        name = dcp_type_name(signature->type);
    else if (field == REDUCTION)
        name = dcp_reduction_name(signature->reduction);
    dcp_text_append(text, size, "%s", name ? name : "an unknown one");
}

dc_status dcp_rank_signatures_compare(const struct dcp_rank_signature *suspect,
                                      const struct dcp_rank_signature *witness,
                                      struct dcp_error *error) {
    static const char *const names[] = {"kind",  "type",  "reduction", "root",
                                        "shape", "count", "layout"};
    enum field field = first_difference(suspect, witness);
    if (field == NO_FIELD)
        return DC_OK;
    const struct dcp_kind *kind = dcp_kind(suspect->signature->kind);
    char values[2][320] = {"", ""};
    describe(suspect, field, values[0], sizeof values[0]);
    describe(witness, field, values[1], sizeof values[1]);
    dcp_error_set(
        error, DC_ERR_MISMATCH, "the ranks disagree on the %s: rank %u has %s, rank %u has %s",
        field == COUNT && kind && kind->uneven ? "parts (experts) per rank" : names[field],
        suspect->rank, values[0], witness->rank, values[1]);
    error->rank = (int32_t)suspect->rank;
    return DC_ERR_MISMATCH;
}

/* What a local rank sends to, or expects from, `peer`; 0 where the kind has no such flow. */
static uint64_t amount(const struct dcp_operation *operation, enum dcp_side side,
                       uint32_t local_rank, uint32_t peer, uint32_t part) {
    const struct dcp_record *record = operation->records[local_rank];
    const struct dcp_signature *signature = &record->signature;
    if (!record->blocks[side] || !dcp_kind_holds(signature, DCP_OUT - side, peer))
        return 0;
    bool many = dcp_kind(signature->kind)->many[side];
    return dcp_record_block(record, side, many ? peer * (uint32_t)signature->count + part : 0)
        .count;
}

size_t dcp_counts_write(const struct dcp_operation *operation, uint32_t node, void *payload) {
    const struct dcp_placement *placement = operation->placement;
    const struct dcp_record *first = operation->records[0];
    if (!dcp_kind(first->signature.kind)->uneven) {
        if (payload)
            memcpy(payload, dcp_record_spec(first), first->spec_size);
        return first->spec_size;
    }
    uint32_t peers = dcp_ranks_on(placement, node), parts = (uint32_t)first->signature.count;
    uint64_t *counts = payload;
    for (uint32_t local_rank = 0; payload && local_rank < placement->local_ranks; local_rank++)
        for (uint32_t peer = 0; peer < peers; peer++)
            for (uint32_t part = 0; part < parts; part++)
                *counts++ =
                    amount(operation, DCP_IN, local_rank, dcp_rank_on(placement, node, peer), part);
    return (size_t)placement->local_ranks * peers * parts * sizeof *counts;
}

static dc_status fail_pair(uint32_t from, uint32_t to, uint32_t part, uint32_t parts, uint64_t sent,
                           uint64_t expected, struct dcp_error *error) {
    dcp_error_set(error, DC_ERR_MISMATCH,
                  "the ranks disagree on a count: rank %u sends %" PRIu64
                  " elements to rank %u, which expects %" PRIu64,
                  from, sent, to, expected);
    if (parts > 1)
        dcp_text_append(error->text, sizeof error->text, " for part (expert) %u", part);
    error->rank = (int32_t)from;
    return DC_ERR_MISMATCH;
}

/* Local blocks are reduced together before the node that expects them can compare them. */
static dc_status check_reduced_blocks(const struct dcp_operation *operation, uint32_t *witness,
                                      struct dcp_error *error) {
    const struct dcp_placement *placement = operation->placement;
    for (uint32_t local_rank = 1; local_rank < placement->local_ranks; local_rank++) {
        for (uint32_t to = 0; to < placement->ranks; to++) {
            uint64_t first = amount(operation, DCP_IN, 0, to, 0),
                     own = amount(operation, DCP_IN, local_rank, to, 0);
            if (own == first)
                continue;
            dcp_error_set(error, DC_ERR_MISMATCH,
                          "the ranks disagree on a count: for rank %u, rank %u has %" PRIu64
                          " elements, and rank %u has %" PRIu64,
                          to, dcp_rank_at(placement, local_rank), own, dcp_rank_at(placement, 0),
                          first);
            error->rank = (int32_t)dcp_rank_at(placement, local_rank);
            *witness = dcp_rank_at(placement, 0);
            return DC_ERR_MISMATCH;
        }
    }
    return DC_OK;
}

dc_status dcp_counts_check(const struct dcp_operation *operation, uint32_t node,
                           const void *payload, size_t size, uint32_t *witness,
                           struct dcp_error *error) {
    const struct dcp_placement *placement = operation->placement;
    const struct dcp_signature *signature = &operation->records[0]->signature;
    if (!dcp_kind(signature->kind)->uneven)
        return DC_OK;
    if (node != placement->node && size != dcp_counts_write(operation, node, NULL))
        return dcp_fail(error, DC_ERR_PEER, "another node sent a malformed list of counts");
    const uint64_t *counts = payload;
    uint32_t parts = (uint32_t)signature->count;
    for (uint32_t peer = 0; peer < dcp_ranks_on(placement, node); peer++) {
        for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
            uint32_t from = dcp_rank_on(placement, node, peer),
                     to = dcp_rank_at(placement, local_rank);
            for (uint32_t part = 0; part < parts; part++) {
                uint64_t sent = counts ? *counts++ : amount(operation, DCP_IN, peer, to, part);
                uint64_t expected = amount(operation, DCP_OUT, local_rank, from, part);
                if (sent == expected)
                    continue;
                *witness = to;
                return fail_pair(from, to, part, parts, sent, expected, error);
            }
        }
    }
    return !counts && signature->reduction ? check_reduced_blocks(operation, witness, error)
                                           : DC_OK;
}

static uint64_t pair_hash(uint32_t from, uint32_t to, uint32_t part, uint64_t count) {
    return count ? dcp_hash(dcp_hash(dcp_hash(from, (uint64_t)to << 32), part), count) : 0;
}

uint64_t dcp_counts_checksum(const struct dcp_operation *operation) {
    const struct dcp_placement *placement = operation->placement;
    const struct dcp_signature *signature = &operation->records[0]->signature;
    uint32_t parts = dcp_kind(signature->kind)->uneven ? (uint32_t)signature->count : 0;
    uint64_t balance = 0;
    for (uint32_t part = 0; part < parts; part++) {
        for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
            uint32_t rank = dcp_rank_at(placement, local_rank);
            for (uint32_t peer = 0; peer < placement->ranks; peer++)
                balance +=
                    pair_hash(rank, peer, part, amount(operation, DCP_IN, local_rank, peer, part)) -
                    pair_hash(peer, rank, part, amount(operation, DCP_OUT, local_rank, peer, part));
        }
    }
    return balance;
}
