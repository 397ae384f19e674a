/* The check that ranks mean the same operation. Ranks of one node compare records; nodes compare
 * signatures and counts. */
#ifndef DCP_AGREEMENT_H
#define DCP_AGREEMENT_H

#include "proto/op/kinds.h"

#include <string.h>

/* What one rank says that the operation is. It may come from anywhere, so it need not be valid. */
struct dcp_rank_signature {
    uint32_t rank; /* in the group */
    const struct dcp_signature *signature;
    const void *spec;
    size_t spec_size;
};

static inline bool dcp_signatures_equal(const struct dcp_signature *a,
                                        const struct dcp_signature *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

/* Names the first field that differs, with both ranks and values. `suspect` gets the blame. */
dc_status dcp_rank_signatures_compare(const struct dcp_rank_signature *suspect,
                                      const struct dcp_rank_signature *witness,
                                      struct dcp_error *error);

/* Beyond the signature, a node tells another the spec or, in an uneven kind, the counts that its
 * ranks send to that node's. * Returns their size, and writes them unless `payload` is NULL. */
size_t dcp_counts_write(const struct dcp_operation *operation, uint32_t node, void *payload);

/* In an uneven kind: whether this node's ranks expect the counts in the payload of `node`.
 * For this node itself, `payload` is NULL. A mismatch blames one rank, and sets the other. */
dc_status dcp_counts_check(const struct dcp_operation *operation, uint32_t node,
                           const void *payload, size_t size, uint32_t *witness,
                           struct dcp_error *error);

/* A hash of what this node's ranks send, less one of what they expect. Over all nodes it sums to 0
 * when every pair agrees, so a node learns of a mismatch between two others. */
uint64_t dcp_counts_checksum(const struct dcp_operation *operation);

#endif
