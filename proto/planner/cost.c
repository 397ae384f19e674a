#include "proto/planner/cost.h"

#include "proto/base/limits.h"
#include "proto/planner/planner.h"

#include <assert.h>

struct dcp_link dcp_link_complete(struct dcp_link link) {
    const struct dcp_link *usual = &dcp_tuning.link;
    return (struct dcp_link){
        link.hop_nanoseconds ? link.hop_nanoseconds : usual->hop_nanoseconds,
        link.message_nanoseconds ? link.message_nanoseconds : usual->message_nanoseconds,
        link.bytes_per_second ? link.bytes_per_second : usual->bytes_per_second,
        link.rails ? link.rails : usual->rails};
}

struct dcp_cost dcp_cost_of(const struct dcp_link *link, enum dcp_algorithm algorithm,
                            uint32_t sources, uint32_t targets, uint64_t bytes) {
    struct dcp_cost cost = {.hops = 1, .messages = dcp_max(sources, targets) - 1};
    if (algorithm == DCP_SLICED) {
        cost.hops++;
        cost.messages += targets - 1;
        bytes = dcp_divide_up(bytes, targets);
    }
    cost.bytes = cost.messages * bytes;
    cost.nanoseconds = cost.hops * link->hop_nanoseconds +
                       cost.messages * link->message_nanoseconds +
                       (uint64_t)((double)cost.bytes * 1e9 / (double)link->bytes_per_second);
    return cost;
}

/* Slices cost more messages and fewer bytes, so they win from some size on. */
static uint64_t least_sliced_bytes(const struct dcp_link *link, uint32_t nodes) {
    uint64_t low = 0, high = DCP_MAX_BYTES;
    while (low < high) {
        uint64_t bytes = low + (high - low) / 2;
        if (dcp_cost_of(link, DCP_SLICED, nodes, nodes, bytes).nanoseconds <
            dcp_cost_of(link, DCP_GATHERED, nodes, nodes, bytes).nanoseconds)
            high = bytes;
        else
            low = bytes + 1;
    }
    return low;
}

static void add_rule(const struct dcp_link *link, uint32_t targets, struct dcp_routing *routing) {
    assert(routing->count < DCP_MAX_RULES);
    routing->rules[routing->count++] =
        (struct dcp_routing_rule){DCP_SLICED, targets, least_sliced_bytes(link, targets)};
}

/* A collective's flows reach all nodes. A redistribution's reach any number, which the rules
 * sample. */
void dcp_cost_to_rules(const struct dcp_link *link, uint32_t nodes, struct dcp_routing *routing) {
    routing->count = 0;
    for (uint32_t targets = 3; targets < nodes; targets += targets / 2)
        add_rule(link, targets, routing);
    if (nodes >= 3)
        add_rule(link, nodes, routing);
}
