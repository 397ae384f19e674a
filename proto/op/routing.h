/* How a group's data travels between its nodes. Both ends of a link must lay out a message alike,
 * so this is the one choice that nodes cannot make each for itself. Rank 0's daemon makes it when
 * the group forms and sends it to the others, as a table of algorithms by their ids. The cost model
 * behind the table is that daemon's own, and no part of the protocol. No choice changes a result.
 */
#ifndef DCP_ROUTING_H
#define DCP_ROUTING_H

#include "proto/base/util.h"
#include "proto/op/kinds.h"

#define DCP_MAX_RULES 24
#define DCP_RADIX 8
#define DCP_EAGER_LIMIT (64 * DCP_KIB) /* of a rank's input or output */

/* The way from one node to another. A figure of 0 is not known. */
struct dcp_link {
    uint64_t hop_nanoseconds;     /* for a small message to arrive */
    uint64_t message_nanoseconds; /* for which each message occupies its sender */
    uint64_t bytes_per_second;    /* of all rails together */
    uint32_t rails;
};

enum dcp_algorithm {
    DCP_GATHERED,  /* every node's partial result goes to every target node */
    DCP_SLICED,    /* each target node reduces one slice, and relays it to the others */
    DCP_FORWARDED, /* in stages, in each of which a node deals with about DCP_RADIX others */
    DCP_ALGORITHMS
};

/* Gathered or sliced, for a flow with at least this many target nodes and bytes. */
struct dcp_routing_rule {
    uint32_t algorithm, targets;
    uint64_t bytes;
};

struct dcp_routing {
    uint64_t eager_bytes; /* for dcp_is_eager; at most DCP_EAGER_LIMIT */
    /* An even operation whose result does not depend on it is forwarded below these sizes: of a
     * rank's larger buffer, and in an all-to-all of what one node has for another. */
    uint64_t forward_bytes, bundle_bytes;
    uint64_t stripe_bytes; /* the least that a message is cut into, for its lanes; 0: no lanes */
    uint64_t flight_bytes; /* the least in a round that keeps the link full */
    uint64_t rails;
    uint64_t count;
    struct dcp_routing_rule rules[DCP_MAX_RULES]; /* the last that applies wins */
};

bool dcp_routing_is_valid(const struct dcp_routing *routing);

/* Makes it take that algorithm wherever it may, to see what that would cost. */
void dcp_routing_insist(struct dcp_routing *routing, enum dcp_algorithm algorithm);

/* For a flow of `bytes` to `targets` nodes. DCP_GATHERED if no rule applies. */
enum dcp_algorithm dcp_routing_choose(const struct dcp_routing *routing, uint32_t targets,
                                      uint64_t bytes);

/* The stages in which data is forwarded among that many nodes. */
static inline uint32_t dcp_stages_of(uint32_t nodes) {
    uint32_t stages = 0;
    for (uint32_t reach = 1; reach < nodes; reach *= DCP_RADIX)
        stages++;
    return stages;
}

/* An eager operation sends its data along with the agreement, in a single round. Every node can
 * tell that from the signature alone. */
bool dcp_is_eager(const struct dcp_placement *placement, const struct dcp_signature *signature,
                  uint64_t eager_bytes);

#endif
