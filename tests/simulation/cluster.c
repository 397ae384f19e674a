/* Whatever may happen next is an event, and gets a random one of a few priorities. An event waits
 * until none of a higher priority is left. So some are overtaken by all that can overtake them,
 * which an even choice among the events would almost never bring about.
 *
 * A transfer spoils its target as soon as it may start, and reads its source only when it ends. */
#include "tests/simulation/cluster.h"

#include "proto/base/types.h"
#include "proto/op/bruck.h"
#include "tests/support/rank.h"

#include <inttypes.h>

#define PRIORITIES 8

struct node;

struct step {
    const struct dcp_step *planned;
    struct node *node;
    struct step *partner; /* the other end of a transfer */
    struct step *sibling; /* the next receive from the same node */
    uint32_t admitted;    /* the rounds that its dependencies allow */
    uint32_t blockers;    /* the dependencies that allow no more than that */
    uint32_t started;
    struct dcp_completions ended;
    struct dcp_range dependents;
};

struct node {
    const struct dcp_run *run;
    uint32_t index;
    bool agreed;
    struct step *steps;
    struct dcp_dependency *dependents; /* the plan's dependencies, turned around */
    struct step **receives;            /* by sending node: the first of them */
};

/* The end of a round of a step. Without a step, the node hears that all agree. */
struct event {
    struct step *step;
    uint32_t node, round;
};

struct events {
    struct event *items;
    size_t count, capacity;
};

struct cluster {
    struct node *nodes;
    uint32_t node_count;
    bool by_bruck;
    uint64_t random;
    struct events pending[PRIORITIES];
    struct dcp_place *places;
    struct dcp_error *error;
};

struct span {
    char *address;
    uint64_t size;
};

static uint32_t index_of(const struct step *step) {
    return (uint32_t)(step - step->node->steps);
}

static dc_status fail_step(const struct cluster *cluster, const struct step *step,
                           const char *why) {
    return dcp_fail(cluster->error, DC_ERR_INVALID, "step %u of node %u %s", index_of(step),
                    step->node->index, why);
}

/* ---- Events */

static void schedule(struct cluster *cluster, struct event event) {
    struct events *events = &cluster->pending[random_below(&cluster->random, PRIORITIES)];
    if (events->count == events->capacity) {
        events->capacity = 2 * events->capacity + 64;
        struct event *grown = realloc(events->items, events->capacity * sizeof event);
        CHECK(grown);
        events->items = grown;
    }
    events->items[events->count++] = event;
}

static bool take_event(struct cluster *cluster, struct event *event) {
    for (struct events *it = cluster->pending; it < cluster->pending + PRIORITIES; it++) {
        if (!it->count)
            continue;
        struct event *chosen = &it->items[random_below(&cluster->random, it->count)];
        *event = *chosen;
        *chosen = it->items[--it->count];
        return true;
    }
    return false;
}

/* ---- Transfers */

/* The bytes that a send reads in a round, or that a receive writes. */
static struct span span_of(const struct step *step, uint64_t round) {
    const struct dcp_run *run = step->node->run;
    const struct dcp_step *planned = step->planned;
    if (!planned->moves.count)
        return (struct span){dcp_run_peer_buffer(run, planned, round), planned->size};
    const struct dcp_move *move = &dcp_plan_moves(run->plan)[planned->moves.first];
    struct dcp_place places[2];
    CHECK(move->sources + move->targets <= LENGTH(places));
    struct dcp_work work = dcp_run_work(run, move, 0, round, places);
    const struct dcp_place *place = &places[planned->kind == DCP_STEP_SEND ? 0 : move->sources];
    size_t element = dcp_type_size(move->reducer.target_type);
    return (struct span){place->address + (work.count ? place->start * element : 0),
                         work.count * element};
}

/* As in the daemon: the rounds that every receive from that node has room for. */
static uint64_t credit_for(const struct step *send) {
    uint64_t credit = UINT64_MAX;
    for (const struct step *receive = send->partner->node->receives[send->node->index]; receive;
         receive = receive->sibling)
        credit = dcp_min(credit, receive->admitted);
    return dcp_max(credit, DCP_PIPELINE);
}

static void start_transfers(struct cluster *cluster, struct step *send) {
    uint64_t allowed = dcp_min(send->admitted, send->ended.retired + DCP_PIPELINE);
    for (allowed = dcp_min(allowed, credit_for(send)); send->started < allowed; send->started++) {
        struct span target = span_of(send->partner, send->started);
        memset(target.address, POISON, target.size);
        schedule(cluster, (struct event){send, send->node->index, send->started});
    }
}

/* Bruck's all-gather takes the data of a node's first send to every other node. */
static const struct step *carrier_of(const struct cluster *cluster, const struct step *send) {
    if (!cluster->by_bruck)
        return send;
    const struct step *first = send->node->steps;
    while (first->planned->kind != DCP_STEP_SEND)
        first++;
    return first;
}

/* An end in a rank's buffer is as long as its data. A peer buffer may be padded. */
static dc_status carry(const struct cluster *cluster, const struct step *send, uint64_t round) {
    struct span from = span_of(carrier_of(cluster, send), round),
                to = span_of(send->partner, round);
    if ((from.size < to.size &&
         (!send->planned->moves.count || send->partner->planned->moves.count)) ||
        (from.size > to.size &&
         (send->planned->moves.count || !send->partner->planned->moves.count)))
        return dcp_fail(cluster->error, DC_ERR_INVALID,
                        "step %u of node %u sends %" PRIu64
                        " bytes, and its receive takes %" PRIu64,
                        index_of(send), send->node->index, from.size, to.size);
    memcpy(to.address, from.address, dcp_min(from.size, to.size));
    return DC_OK;
}

/* ---- Copies and reductions */

/* Why the step may not touch the operand, or NULL. */
static const char *why_out_of_reach(const struct step *step, const struct dcp_move *move,
                                    const struct dcp_operand *operand) {
    const struct dcp_operation *operation = &step->node->run->operation;
    bool pinned = step->planned->flags & DCP_STEP_PINNED;
    if (operand->space == DCP_PRIVATE)
        return pinned && step->planned->executor == operand->local_rank
                   ? NULL
                   : "touches a rank's private memory, and is not pinned to that rank";
    if (operand->device == DCP_ON_HOST)
        return NULL;
    if (!pinned || step->planned->executor != operation->placement->local_ranks)
        return "touches a device, and is not pinned to the daemon";
    return dcp_devices_are_linked(&operation->topology, move->device, operand->device)
               ? NULL
               : "touches a device from another that has no link to it";
}

static dc_status check_reach(const struct cluster *cluster, const struct step *step,
                             const struct dcp_move *move) {
    const struct dcp_operand *operands = dcp_plan_operands(step->node->run->plan) + move->operands;
    for (uint32_t i = 0; i < move->sources + move->targets; i++) {
        const char *why = why_out_of_reach(step, move, &operands[i]);
        if (!why && i >= move->sources && operands[i].store == DCP_USER && !step->node->agreed)
            why = "writes an output before the nodes have agreed";
        if (why)
            return fail_step(cluster, step, why);
    }
    return DC_OK;
}

static dc_status execute(const struct cluster *cluster, const struct step *step, uint64_t round) {
    const struct dcp_run *run = step->node->run;
    const struct dcp_move *moves = dcp_plan_moves(run->plan) + step->planned->moves.first;
    for (const struct dcp_move *move = moves; move < moves + step->planned->moves.count; move++) {
        if (round == 0)
            DCP_TRY(check_reach(cluster, step, move));
        for (uint32_t repeat = 0; repeat < move->repeats; repeat++) {
            struct dcp_work work = dcp_run_work(run, move, repeat, round, cluster->places);
            dcp_work_run(&work);
        }
    }
    return DC_OK;
}

/* ---- Dependencies */

static void end_round(struct cluster *cluster, struct step *step, uint64_t round);

static void start_rounds(struct cluster *cluster, struct step *step) {
    switch (step->planned->kind) {
    case DCP_STEP_SEND:
        start_transfers(cluster, step);
        break;
    case DCP_STEP_RECEIVE:
        for (struct step *it = step->node->receives[step->planned->node]; it; it = it->sibling)
            start_transfers(cluster, it->partner);
        break;
    case DCP_STEP_WAIT:
        while (step->started < step->admitted &&
               (step->node->agreed || !(step->planned->flags & DCP_STEP_PUBLISHED)))
            end_round(cluster, step, step->started++);
        break;
    default: /* a counter on the board lets one round run at a time */
        if (step->started < step->admitted && step->started == step->ended.retired)
            schedule(cluster, (struct event){step, step->node->index, step->started++});
    }
}

static void admit(struct step *step) {
    const struct dcp_plan *plan = step->node->run->plan;
    struct dcp_range range = step->planned->dependencies;
    const struct dcp_dependency *first = dcp_plan_dependencies(plan) + range.first;
    step->admitted = (uint32_t)plan->rounds;
    step->blockers = 0;
    for (const struct dcp_dependency *it = first; it < first + range.count; it++) {
        uint64_t allowed = step->node->steps[it->step].ended.retired + it->lag;
        step->blockers =
            allowed < step->admitted ? 1 : step->blockers + (allowed == step->admitted);
        step->admitted = (uint32_t)dcp_min(step->admitted, allowed);
    }
}

/* Starting a wait ends it, which comes back here. So all counts are made right before any starts.
 */
static void end_round(struct cluster *cluster, struct step *step, uint64_t round) {
    uint64_t before = step->ended.retired;
    dcp_completions_add(&step->ended, round);
    const struct dcp_dependency *first = step->node->dependents + step->dependents.first,
                                *end = first + step->dependents.count;
    if (step->ended.retired == before)
        return;
    for (const struct dcp_dependency *it = first; it < end; it++)
        step->node->steps[it->step].blockers -=
            before + it->lag == step->node->steps[it->step].admitted;
    for (const struct dcp_dependency *it = first; it < end; it++)
        if (!step->node->steps[it->step].blockers)
            admit(&step->node->steps[it->step]);
    for (const struct dcp_dependency *it = first; it < end; it++)
        start_rounds(cluster, &step->node->steps[it->step]);
}

static void start_all(struct cluster *cluster, struct node *node) {
    for (uint64_t i = 0; i < node->run->plan->steps.count; i++)
        start_rounds(cluster, &node->steps[i]);
}

static dc_status happen(struct cluster *cluster, struct event event) {
    struct step *step = event.step;
    if (!step) {
        cluster->nodes[event.node].agreed = true;
        start_all(cluster, &cluster->nodes[event.node]);
        return DC_OK;
    }
    DCP_TRY(step->partner ? carry(cluster, step, event.round)
                          : execute(cluster, step, event.round));
    end_round(cluster, step, event.round);
    if (step->partner)
        end_round(cluster, step->partner, event.round);
    start_rounds(cluster, step);
    return DC_OK;
}

/* ---- Setting up */

static void list_dependents(struct node *node) {
    const struct dcp_plan *plan = node->run->plan;
    const struct dcp_dependency *dependencies = dcp_plan_dependencies(plan);
    uint32_t total = 0;
    DCP_EACH_STEP (step, plan)
        for (uint32_t i = 0; i < step->dependencies.count; i++)
            node->steps[dependencies[step->dependencies.first + i].step].dependents.first++;
    for (uint64_t i = 0; i < plan->steps.count; i++)
        node->steps[i].dependents.first = total += node->steps[i].dependents.first;
    node->dependents = zeroed(total * sizeof *node->dependents);
    DCP_EACH_STEP (step, plan)
        for (uint32_t i = 0; i < step->dependencies.count; i++) {
            struct dcp_dependency on = dependencies[step->dependencies.first + i];
            struct dcp_range *range = &node->steps[on.step].dependents;
            node->dependents[--range->first] =
                (struct dcp_dependency){dcp_step_index(plan, step), on.lag};
            range->count++;
        }
}

static void open_node(struct node *node, uint32_t nodes) {
    const struct dcp_plan *plan = node->run->plan;
    node->agreed = nodes == 1;
    node->steps = zeroed(plan->steps.count * sizeof *node->steps);
    node->receives = zeroed(nodes * sizeof(struct step *));
    DCP_EACH_STEP (planned, plan) {
        struct step *step = &node->steps[dcp_step_index(plan, planned)];
        *step = (struct step){.planned = planned, .node = node};
        admit(step);
        if (planned->kind == DCP_STEP_RECEIVE) {
            step->sibling = node->receives[planned->node];
            node->receives[planned->node] = step;
        }
    }
    list_dependents(node);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `it` is the name that it declares
#define EACH_STEP(it, cluster)                                                                  \
    for (struct node *node = (cluster)->nodes; node < (cluster)->nodes + (cluster)->node_count; \
         node++)                                                                                \
        for (struct step *it = node->steps; it < node->steps + node->run->plan->steps.count; it++)
// NOLINTEND(bugprone-macro-parentheses)

static dc_status match_transfers(struct cluster *cluster) {
    EACH_STEP(send, cluster) {
        if (send->planned->kind != DCP_STEP_SEND)
            continue;
        struct step *receive = cluster->nodes[send->planned->node].receives[send->node->index];
        while (receive && receive->planned->tag != send->planned->tag)
            receive = receive->sibling;
        if (!receive || receive->partner)
            return fail_step(cluster, send, "is a send without a receive of its own");
        receive->partner = send;
        send->partner = receive;
    }
    EACH_STEP(step, cluster)
    if (step->planned->kind == DCP_STEP_RECEIVE && !step->partner)
        return fail_step(cluster, step, "is a receive without a send");
    return DC_OK;
}

static dc_status run_to_the_end(struct cluster *cluster) {
    DCP_TRY(match_transfers(cluster));
    for (uint32_t node = 0; node < cluster->node_count; node++) {
        schedule(cluster, (struct event){.node = node});
        start_all(cluster, &cluster->nodes[node]);
    }
    for (struct event event; take_event(cluster, &event);)
        DCP_TRY(happen(cluster, event));
    EACH_STEP(step, cluster)
    if (step->ended.retired < step->node->run->plan->rounds)
        return dcp_fail(cluster->error, DC_ERR_TIMEOUT,
                        "deadlock: step %u of node %u never ends its round %" PRIu64,
                        index_of(step), step->node->index, step->ended.retired);
    return DC_OK;
}

dc_status cluster_run(const struct dcp_run *runs, uint32_t nodes, bool eager, uint64_t seed,
                      struct dcp_error *error) {
    struct cluster cluster = {.nodes = zeroed(nodes * sizeof(struct node)),
                              .node_count = nodes,
                              .by_bruck = eager && dcp_uses_bruck(nodes),
                              .random = seed,
                              .error = error};
    uint64_t widest = 0;
    for (uint32_t node = 0; node < nodes; node++) {
        cluster.nodes[node] = (struct node){.run = &runs[node], .index = node};
        open_node(&cluster.nodes[node], nodes);
        widest = dcp_max(widest, runs[node].plan->widest);
    }
    cluster.places = zeroed(widest * sizeof *cluster.places);
    dc_status status = run_to_the_end(&cluster);
    for (uint32_t node = 0; node < nodes; node++) {
        free(cluster.nodes[node].steps);
        free(cluster.nodes[node].dependents);
        free(cluster.nodes[node].receives);
    }
    for (unsigned priority = 0; priority < PRIORITIES; priority++)
        free(cluster.pending[priority].items);
    free(cluster.places);
    free(cluster.nodes);
    return status;
}
