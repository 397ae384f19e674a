#include "proto/planner/cost.h"

#include "proto/base/limits.h"
#include "proto/planner/planner.h"

#include <assert.h>

/* A large message is offered, asked for, sent and acknowledged. */
#define LARGE_BYTES (32 * DCP_KIB)
#define LARGE_TRIPS 4

#define SLOW_LINK 250000000 /* bytes per second */
#define SLOW_ROUND_BYTES (2 * DCP_MIB)

struct dcp_link dcp_link_complete(struct dcp_link link) {
    const struct dcp_link *usual = &dcp_tuning.link;
    return (struct dcp_link){
        link.hop_nanoseconds ? link.hop_nanoseconds : usual->hop_nanoseconds,
        link.message_nanoseconds ? link.message_nanoseconds : usual->message_nanoseconds,
        link.bytes_per_second ? link.bytes_per_second : usual->bytes_per_second,
        link.rails ? link.rails : usual->rails};
}

static uint64_t latency_of(const struct dcp_link *link, uint64_t bytes) {
    return link->hop_nanoseconds * (bytes < LARGE_BYTES ? 1 : LARGE_TRIPS);
}

/* The time for which they keep the link busy. */
static uint64_t time_for(const struct dcp_link *link, uint64_t messages, uint64_t bytes) {
    double nanoseconds = (double)bytes * DCP_SECOND / (double)link->bytes_per_second;
    return messages * link->message_nanoseconds +
           (nanoseconds < INT64_MAX / 2.0 ? (uint64_t)nanoseconds : INT64_MAX / 2);
}

static uint64_t bytes_in(const struct dcp_link *link, uint64_t nanoseconds) {
    double bytes = (double)nanoseconds * (double)link->bytes_per_second / DCP_SECOND;
    return bytes < DCP_MAX_BYTES ? (uint64_t)bytes : DCP_MAX_BYTES;
}

struct dcp_cost dcp_cost_of(const struct dcp_link *link, enum dcp_algorithm algorithm,
                            uint32_t sources, uint32_t targets, uint64_t bytes) {
    assert(algorithm != DCP_FORWARDED);
    struct dcp_cost cost = {.hops = 1, .messages = dcp_max(sources, targets) - 1};
    if (algorithm == DCP_SLICED) {
        cost.hops++;
        cost.messages += targets - 1;
        bytes = dcp_divide_up(bytes, targets);
    }
    cost.bytes = cost.messages * bytes;
    cost.nanoseconds =
        cost.hops * latency_of(link, bytes) + time_for(link, cost.messages, cost.bytes);
    return cost;
}

struct dcp_cost dcp_cost_of_plan(const struct dcp_link *link, const struct dcp_plan *plan) {
    struct dcp_cost ways[DCP_SIDES] = {0};
    uint64_t hops = 0, latency = 0, largest = 0;
    DCP_EACH_STEP (step, plan) {
        if (dcp_step_is_transfer(step)) {
            struct dcp_cost *way = &ways[step->kind == DCP_STEP_SEND ? DCP_OUT : DCP_IN];
            way->messages += plan->rounds;
            way->bytes += plan->rounds * step->size;
            way->nanoseconds = time_for(link, way->messages, way->bytes);
            largest = dcp_max(largest, step->size);
        } else if (largest) {
            hops++;
            latency += latency_of(link, largest);
            largest = 0;
        }
    }
    struct dcp_cost cost = ways[ways[DCP_OUT].nanoseconds >= ways[DCP_IN].nanoseconds];
    uint64_t round = latency + cost.nanoseconds / plan->rounds;
    cost.hops = hops;
    cost.nanoseconds =
        dcp_max(latency + cost.nanoseconds, round * dcp_divide_up(plan->rounds, DCP_PIPELINE));
    return cost;
}

/* ---- Gathered or sliced */

/* Slices cost more messages and fewer bytes. So among sizes at which neither algorithm's messages
 * turn large, they win from some size on. `high` if they never do. */
static uint64_t least_sliced_bytes(const struct dcp_link *link, uint32_t nodes, uint64_t low,
                                   uint64_t high) {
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

static void add_rule(struct dcp_routing *routing, enum dcp_algorithm algorithm, uint32_t targets,
                     uint64_t bytes) {
    const struct dcp_routing_rule *last =
        routing->count ? &routing->rules[routing->count - 1] : NULL;
    if (last && last->targets == targets && last->algorithm == algorithm)
        return;
    assert(routing->count < DCP_MAX_RULES);
    routing->rules[routing->count++] = (struct dcp_routing_rule){algorithm, targets, bytes};
}

/* A collective's flows reach all nodes. A redistribution's reach any number, which the rules
 * sample, each with the size from which slices always win. */
static void add_rules(const struct dcp_link *link, uint32_t targets, bool samples,
                      struct dcp_routing *routing) {
    const uint64_t bounds[] = {0, LARGE_BYTES, (LARGE_BYTES - 1) * targets + 1, DCP_MAX_BYTES};
    uint64_t always = 0;
    for (size_t i = 0; i + 1 < DCP_LENGTH(bounds); i++) {
        uint64_t least = least_sliced_bytes(link, targets, bounds[i], bounds[i + 1]);
        always = least > bounds[i] ? least : always;
        if (!samples && least > bounds[i])
            add_rule(routing, DCP_GATHERED, targets, bounds[i]);
        if (!samples && least < bounds[i + 1])
            add_rule(routing, DCP_SLICED, targets, least);
    }
    if (samples)
        add_rule(routing, DCP_SLICED, targets, always);
}

/* ---- Direct or forwarded */

/* The time that forwarding saves in each hop by its fewer messages, less that of its further
 * stages. */
static uint64_t forwarding_saves(const struct dcp_link *link, uint32_t nodes, uint64_t bytes) {
    assert(nodes > 0);
    uint64_t messages = 0, stages = dcp_stages_of(nodes);
    for (uint32_t teams = nodes; teams > 1; teams = (uint32_t)dcp_divide_up(teams, DCP_RADIX))
        messages += dcp_min(teams, DCP_RADIX) - 1;
    uint64_t direct = latency_of(link, bytes / nodes) + time_for(link, nodes - 1, 0);
    uint64_t forwarded = stages * latency_of(link, bytes / DCP_RADIX) + time_for(link, messages, 0);
    return direct - dcp_min(direct, forwarded);
}

/* The bytes of a node below which that saving pays for sending `eighths` eighths of them more.
 * Nothing is forwarded that would make messages of a good size without. */
static uint64_t most_forwarded_bytes(const struct dcp_link *link, uint32_t nodes,
                                     uint64_t eighths) {
    uint64_t most = 0;
    for (uint64_t bytes = 8; bytes <= nodes * dcp_tuning.message_bytes; bytes += bytes / 8) {
        if (time_for(link, 0, bytes * eighths / 8) >= forwarding_saves(link, nodes, bytes))
            break;
        most = bytes;
    }
    return most;
}

void dcp_cost_to_routing(const struct dcp_link *link, uint32_t nodes, struct dcp_routing *routing) {
    routing->rails = link->rails;
    /* The notes that arrange a message queue behind the data, so small rounds leave gaps. A link
     * that is much slower than memory has time for rounds that do not fit the cache. */
    uint64_t relaxed = SLOW_ROUND_BYTES * SLOW_LINK / dcp_max(link->bytes_per_second, SLOW_LINK);
    routing->flight_bytes = dcp_max(bytes_in(link, latency_of(link, LARGE_BYTES)), relaxed);
    routing->count = 0;
    for (uint32_t targets = 3; targets < nodes; targets += targets / 2)
        add_rules(link, targets, true, routing);
    if (nodes >= 3)
        add_rules(link, nodes, false, routing);
    if (nodes <= DCP_RADIX)
        return;
    /* The later stages of a line carry an eighth of it. Each stage of an all-to-all carries all but
     * an eighth. */
    routing->forward_bytes = most_forwarded_bytes(link, nodes, 1);
    routing->bundle_bytes = most_forwarded_bytes(link, nodes, 7 * dcp_stages_of(nodes) - 8) / nodes;
}
