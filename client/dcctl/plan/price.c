#include "client/dcctl/plan/price.h"

#include "client/dcctl/cli/output.h"
#include "proto/base/types.h"
#include "proto/op/bruck.h"

#include <stdlib.h>

static uint32_t nodes_of(const struct dcp_sketch *sketch) {
    return sketch->ranks / sketch->local_ranks;
}

/* ---- The first node's messages */

struct messages {
    uint64_t size, count;
};

/* A peer buffer is sent whole in every round. A transfer without a copy ends with its data, so some
 * full messages are followed by one shorter and perhaps by empty ones. */
static void list_messages(const struct dcp_plan *plan, const struct dcp_step *step,
                          struct messages kinds[3]) {
    kinds[0] = (struct messages){step->size, plan->rounds};
    if (!step->moves.count)
        return;
    const struct dcp_move *move = &dcp_plan_moves(plan)[step->moves.first];
    uint64_t element = dcp_type_size(move->reducer.target_type);
    uint64_t full = move->count < move->high ? 0 : (move->count - move->high) / move->chunk + 1;
    full = dcp_min(full, plan->rounds);
    uint64_t rest = move->count - dcp_min(full * move->chunk + move->low, move->count);
    kinds[0] = (struct messages){(move->high - move->low) * element, full};
    kinds[1] = (struct messages){rest * element, full < plan->rounds};
    kinds[2] = (struct messages){0, plan->rounds - full - kinds[1].count};
}

static int by_size(const void *first, const void *second) {
    const struct messages *a = first, *b = second;
    return (a->size > b->size) - (a->size < b->size);
}

static struct dcctl_traffic count_traffic(const struct dcp_plan *plan, enum dcp_step_kind kind,
                                          bool eager) {
    struct dcctl_traffic traffic = {0};
    size_t count = 3 * plan->steps.count;
    struct messages *all = dcctl_need(calloc(count + 1, sizeof *all));
    DCP_EACH_STEP (step, plan)
        if (step->kind == kind && eager && step->tag == 0)
            traffic.bytes += step->size;
        else if (step->kind == kind)
            list_messages(plan, step, all + 3 * (size_t)dcp_step_index(plan, step));
    qsort(all, count, sizeof *all, by_size);
    for (const struct messages *it = all; it < all + count; it++) {
        traffic.smallest = traffic.messages || !it->count ? traffic.smallest : it->size;
        traffic.messages += it->count;
        traffic.bytes += it->count * it->size;
    }
    for (uint64_t i = 0, seen = 0; 2 * seen < traffic.messages; seen += all[i++].count)
        traffic.median = all[i].size;
    free(all);
    return traffic;
}

static uint64_t optimum_of(const struct dcp_sketch *sketch) {
    const struct dcp_kind *kind = dcp_kind(sketch->signature.kind);
    uint64_t nodes = nodes_of(sketch), elsewhere = sketch->ranks - sketch->local_ranks;
    uint64_t block = sketch->signature.count * dcp_type_size(sketch->signature.type);
    if (kind->many[DCP_IN] && kind->many[DCP_OUT])
        return block * elsewhere * sketch->local_ranks;
    if (kind->many[DCP_IN] || kind->many[DCP_OUT])
        return block * elsewhere;
    if (dcp_kind_is_rooted(kind))
        return nodes > 1 ? block : 0;
    return 2 * (block - block / nodes);
}

/* ---- Time */

/* Nodes settle on the most rounds that any of them wants. The first, its neighbour and the last
 * stand for them all, since only the root's node and those with the last slices are special. */
#define SAMPLES 3

static void free_plans(struct dcp_plan *plans[SAMPLES]) {
    for (size_t i = 0; i < SAMPLES; i++)
        free(plans[i]);
}

static dc_status make_plans(const struct dcp_sketch *sketch, struct dcp_plan *plans[SAMPLES],
                            bool *eager, struct dcp_error *error) {
    const uint32_t last = nodes_of(sketch) - 1, nodes[SAMPLES] = {0, last > 0, last};
    uint64_t rounds = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        DCP_TRY(dcp_sketch_plan(sketch, nodes[i], 0, &plans[i], eager, error));
        rounds = dcp_max(rounds, plans[i]->rounds);
    }
    for (size_t i = 0; i < SAMPLES; i++) {
        if (plans[i]->rounds == rounds)
            continue;
        free(plans[i]);
        plans[i] = NULL;
        DCP_TRY(dcp_sketch_plan(sketch, nodes[i], rounds, &plans[i], NULL, error));
    }
    return DC_OK;
}

/* Data follows the agreement, unless it is eager. Then its sends are the agreement, or on many
 * nodes Bruck's all-gather takes their place. */
static struct dcp_cost cost_of(const struct dcp_sketch *sketch, const struct dcctl_price *price,
                               struct dcp_plan *const plans[SAMPLES], bool eager) {
    const struct dcp_link *link = &sketch->link;
    struct dcp_cost most = {0};
    for (size_t i = 0; i < SAMPLES; i++) {
        struct dcp_cost cost = dcp_cost_of_plan(link, plans[i]);
        most = (struct dcp_cost){
            dcp_max(most.hops, cost.hops), dcp_max(most.messages, cost.messages),
            dcp_max(most.bytes, cost.bytes), dcp_max(most.nanoseconds, cost.nanoseconds)};
    }
    if (eager && !dcp_uses_bruck(nodes_of(sketch)))
        return most;
    if (eager)
        most = (struct dcp_cost){price->stages, price->bundles, most.bytes,
                                 most.bytes * DCP_SECOND / link->bytes_per_second};
    most.nanoseconds +=
        price->stages * link->hop_nanoseconds + price->bundles * link->message_nanoseconds;
    return most;
}

static struct dcp_cost cost_with(struct dcp_sketch sketch, const struct dcctl_price *price,
                                 enum dcp_algorithm algorithm) {
    struct dcp_routing routing;
    sketch.planner->route(&routing, nodes_of(&sketch), sketch.link);
    dcp_routing_insist(&routing, algorithm);
    sketch.routing = &routing;
    struct dcp_plan *plans[SAMPLES] = {0};
    struct dcp_cost cost = {0};
    struct dcp_error too_large;
    bool eager = false;
    if (dcp_sketch_algorithm(&sketch) == algorithm &&
        make_plans(&sketch, plans, &eager, &too_large) == DC_OK)
        cost = cost_of(&sketch, price, plans, eager);
    free_plans(plans);
    return cost;
}

static void describe_first_node(const struct dcp_sketch *sketch, struct dcctl_price *price) {
    const struct dcp_plan *plan = price->plan;
    for (struct dcp_bundle bundle;
         dcp_bruck_bundle(nodes_of(sketch), (uint32_t)price->bundles, &bundle); price->bundles++)
        price->stages += bundle.ahead == bundle.needed;
    price->traffic[DCP_OUT] = count_traffic(plan, DCP_STEP_SEND, price->eager);
    price->traffic[DCP_IN] = count_traffic(plan, DCP_STEP_RECEIVE, price->eager);
    price->optimum = optimum_of(sketch);
    uint64_t in_flight = dcp_min(plan->rounds, DCP_PIPELINE);
    *(sketch->topology.pools ? &price->pool_scratch : &price->host_scratch) =
        in_flight * plan->scratch;
    price->workspace = in_flight * plan->workspace;
}

dc_status dcctl_price_of(const struct dcp_sketch *sketch, struct dcctl_price *price,
                         struct dcp_error *error) {
    struct dcp_plan *plans[SAMPLES] = {0};
    *price = (struct dcctl_price){.algorithm = dcp_sketch_algorithm(sketch)};
    dc_status status = make_plans(sketch, plans, &price->eager, error);
    if (status == DC_OK) {
        price->plan = plans[0];
        describe_first_node(sketch, price);
        for (enum dcp_algorithm algorithm = 0; algorithm < DCP_ALGORITHMS; algorithm++)
            price->costs[algorithm] = algorithm == price->algorithm
                                          ? cost_of(sketch, price, plans, price->eager)
                                          : cost_with(*sketch, price, algorithm);
        plans[0] = NULL;
    }
    free_plans(plans);
    return status;
}
