#include "proto/planner/travel.h"

#include "proto/base/types.h"

/* An integer average needs the exact sum, which a partial of the same type cannot hold. */
bool dcp_has_partials(const struct dcp_operation *operation, uint8_t reduction) {
    return !operation->exact &&
           (reduction != DC_AVG || dcp_type_is_float(operation->records[0]->signature.type));
}

static uint64_t block_bytes(const struct dcp_signature *signature) {
    return signature->count * dcp_type_size(signature->type);
}

/* What the fullest node has for another that is as full, if it sends all that straight there. */
static uint64_t direct_bytes(const struct dcp_operation *operation) {
    const struct dcp_signature *signature = &operation->records[0]->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    uint64_t ranks = dcp_most_ranks(operation->placement);
    return block_bytes(signature) * (kind->many[DCP_IN] ? ranks : 1) *
           (kind->many[DCP_OUT] ? ranks : 1);
}

static bool is_forwarded(const struct dcp_operation *operation, const struct dcp_routing *routing) {
    const struct dcp_signature *signature = &operation->records[0]->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    if (operation->placement->nodes <= DCP_RADIX)
        return false;
    if (dcp_reduces_in_tree(operation, signature->reduction))
        return true;
    /* Integers give the same result in any order. */
    if (signature->reduction &&
        (dcp_type_is_float(signature->type) || !dcp_has_partials(operation, signature->reduction)))
        return false;
    if (kind->many[DCP_IN] && kind->many[DCP_OUT])
        return direct_bytes(operation) < routing->bundle_bytes;
    uint64_t blocks = kind->many[DCP_IN] || kind->many[DCP_OUT] ? operation->placement->ranks : 1;
    return blocks * block_bytes(signature) < routing->forward_bytes;
}

/* For an even operation. */
static enum dcp_algorithm algorithm_of(const struct dcp_operation *operation,
                                       const struct dcp_routing *routing, bool eager) {
    const struct dcp_signature *signature = &operation->records[0]->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    if (!eager && is_forwarded(operation, routing))
        return DCP_FORWARDED;
    if (kind->many[DCP_IN] || kind->many[DCP_OUT])
        return DCP_GATHERED;
    return dcp_routing_choose(routing, operation->placement->nodes, block_bytes(signature));
}

/* Whether the peers, dealt out to that many lanes, leave none with an eighth above its share. */
static bool spread_evenly(uint32_t peers, uint32_t lanes) {
    return dcp_round_up(peers + 1, lanes) <= peers + peers / 8;
}

/* The fewest stripes that fill the lanes, but at most `most`. */
static uint32_t stripes_for(uint32_t lanes, uint32_t peers, uint64_t most) {
    uint32_t stripes = 1;
    for (uint32_t more = 2; more <= dcp_min(lanes, most); more++)
        if (lanes % more == 0 && !spread_evenly(peers, lanes / stripes))
            stripes = more;
    return stripes;
}

static void choose_lanes(const struct dcp_operation *operation, const struct dcp_routing *routing,
                         uint64_t rounds, struct dcp_travel *travel) {
    const struct dcp_kind *kind = dcp_kind(operation->records[0]->signature.kind);
    uint32_t nodes = operation->placement->nodes;
    bool forwarded = travel->algorithm == DCP_FORWARDED;
    uint64_t largest = forwarded ? travel->peer_bytes * nodes / DCP_RADIX : travel->peer_bytes;
    /* Of an uneven operation's size, the nodes share only the number of rounds. */
    uint64_t most = rounds == 1 ? 1 : DCP_MAX_LANES;
    if (rounds && dcp_kind_is_uniform(kind))
        most = largest / rounds / routing->stripe_bytes;
    travel->lanes = (uint32_t)dcp_min(dcp_most_ranks(operation->placement), DCP_MAX_LANES);
    travel->stripes_by_target = kind->many[DCP_IN] && !kind->many[DCP_OUT];
    /* Forwarded data stays in its lane, whatever the peer. Forwarding is there to save messages, so
     * no rail gets more than one stripe, and the bundles of an all-to-all are not cut at all. */
    if (!forwarded)
        travel->stripes = stripes_for(travel->lanes, nodes - 1, most);
    else if (!kind->many[DCP_IN] || !kind->many[DCP_OUT])
        travel->stripes = stripes_for(
            travel->lanes, 1, dcp_min(dcp_min(most, routing->rails), DCP_MAX_FORWARDED_STRIPES));
}

struct dcp_travel dcp_travel_of(const struct dcp_operation *operation,
                                const struct dcp_routing *routing, const struct dcp_tuning *tuning,
                                uint64_t rounds) {
    const struct dcp_placement *placement = operation->placement;
    const struct dcp_signature *signature = &operation->records[0]->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    struct dcp_travel travel = {.algorithm = DCP_GATHERED, .lanes = 1, .stripes = 1};
    if (tuning->frozen || placement->nodes == 1)
        return travel;
    bool eager = dcp_is_eager(placement, signature, routing->eager_bytes);
    if (dcp_kind_is_uniform(kind)) {
        travel.algorithm = algorithm_of(operation, routing, eager);
        bool is_cut =
            travel.algorithm != DCP_GATHERED && !kind->many[DCP_IN] && !kind->many[DCP_OUT];
        travel.peer_bytes = direct_bytes(operation) / (is_cut ? placement->nodes : 1);
    }
    if (!kind->spec_is_valid && !kind->many[DCP_IN] && kind->holders[DCP_OUT] == DCP_EVERYONE)
        travel.is_same_for_all[travel.algorithm == DCP_SLICED] = true;
    if (!eager && routing->stripe_bytes)
        choose_lanes(operation, routing, rounds, &travel);
    return travel;
}
