#include "proto/op/routing.h"

#include "proto/base/limits.h"
#include "proto/base/types.h"
#include "proto/op/bruck.h"

/* A node must take eager data before it has agreed, so these bound its memory. */
#define EAGER_TOTAL DCP_MIB
#define BRUCK_BYTES (4 * DCP_KIB)

bool dcp_routing_is_valid(const struct dcp_routing *routing) {
    bool valid = routing->eager_bytes <= DCP_EAGER_LIMIT && routing->count <= DCP_MAX_RULES;
    for (uint64_t i = 0; valid && i < routing->count; i++)
        valid = routing->rules[i].algorithm <= DCP_SLICED;
    return valid;
}

void dcp_routing_insist(struct dcp_routing *routing, enum dcp_algorithm algorithm) {
    routing->forward_bytes = routing->bundle_bytes = algorithm == DCP_FORWARDED ? UINT64_MAX : 0;
    routing->count = algorithm != DCP_GATHERED;
    routing->rules[0] = (struct dcp_routing_rule){.algorithm = DCP_SLICED};
}

enum dcp_algorithm dcp_routing_choose(const struct dcp_routing *routing, uint32_t targets,
                                      uint64_t bytes) {
    /* Slices between two nodes would save no bytes, and Bruck's all-gather cannot carry slices. */
    if (targets <= 2 || bytes <= BRUCK_BYTES)
        return DCP_GATHERED;
    for (uint64_t i = routing->count; i-- > 0;)
        if (targets >= routing->rules[i].targets && bytes >= routing->rules[i].bytes)
            return (enum dcp_algorithm)routing->rules[i].algorithm;
    return DCP_GATHERED;
}

/* Bruck's all-gather can carry the data only if a node has the same for all the others. */
static bool fits_bruck(const struct dcp_kind *kind, const struct dcp_placement *placement,
                       uint64_t bytes) {
    return !kind->many[DCP_IN] && kind->holders[DCP_OUT] != DCP_ROOT && bytes <= BRUCK_BYTES &&
           bytes * dcp_most_ranks(placement) * placement->nodes <= EAGER_TOTAL;
}

bool dcp_is_eager(const struct dcp_placement *placement, const struct dcp_signature *signature,
                  uint64_t eager_bytes) {
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    /* A small send is complete before its receive is posted, so its data cannot wait for that. */
    if (kind->holders[DCP_OUT] == DCP_RECEIVER)
        eager_bytes = dcp_max(eager_bytes, DCP_SMALL_SEND);
    if (!dcp_kind_is_uniform(kind) || signature->count > eager_bytes)
        return false;
    uint64_t block = dcp_round_up(signature->count * dcp_type_size(signature->type), 8);
    if (dcp_uses_bruck(placement->nodes))
        return block <= eager_bytes && fits_bruck(kind, placement, block);
    uint64_t bytes = (kind->many[DCP_IN] || kind->many[DCP_OUT] ? placement->ranks : 1) * block;
    return bytes <= eager_bytes && bytes * placement->ranks * placement->nodes <= EAGER_TOTAL;
}
