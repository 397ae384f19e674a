/* Turns a flow into moves and peer buffers, for nodes that send straight to each other. Each node
 * first reduces its own sources, and its partial result travels once to each node that reduces the
 * partials. With DCP_GATHERED that is every target node. With DCP_SLICED it is one node for each
 * slice, which relays the result to the targets. Both ends of a link lay out its messages alike, so
 * these layouts are part of the protocol. */
#include "proto/base/types.h"
#include "proto/planner/route.h"

#include <assert.h>
#include <stdlib.h>

/* ---- Peer buffers */

/* Both ends of a link call this in the same order, and so agree on the message's layout. */
static struct dcp_operand append_pieces(const struct dcp_route *route, uint32_t index, uint8_t type,
                                        uint64_t pieces) {
    struct dcp_peer_buffer *buffer = dcp_peer_buffer_at(route->builder, index);
    int64_t origin = dcp_builder_reserve(&buffer->size, route->width * dcp_type_size(type), pieces);
    buffer->low = route->low;
    buffer->high = route->high;
    return dcp_buffer_operand(route->builder, index, origin, route->low);
}

static uint32_t index_of(const struct dcp_route *route, unsigned hop, enum dcp_side side,
                         uint32_t column) {
    return dcp_peer_buffer_index(route->builder, hop, side, route->stripe, column);
}

static struct dcp_operand peer_operand(const struct dcp_route *route, unsigned hop,
                                       enum dcp_side side, uint32_t node, uint8_t type) {
    return append_pieces(route, index_of(route, hop, side, node), type, 1);
}

/* Room for the slice that is neither sent nor received. */
static struct dcp_operand temporary(const struct dcp_route *route, uint8_t type) {
    struct dcp_builder *builder = route->builder;
    if (!builder->tuning->frozen)
        return peer_operand(route, 0, DCP_IN, route->placement->node, type);
    int64_t origin =
        dcp_builder_reserve(&builder->head.scratch, route->width * dcp_type_size(type), 1);
    return dcp_scratch_operand(builder, origin, route->low);
}

/* Makes the draft write the slice for those nodes that lack it. Where all of them get the same
 * message, it is written once in each pool. */
static void address(const struct dcp_route *route, unsigned hop, const uint32_t *nodes,
                    uint32_t count, struct dcp_draft *draft) {
    struct dcp_builder *builder = route->builder;
    bool shares = builder->travel.is_same_for_all[hop];
    uint32_t written = 0; /* a bit for each pool */
    for (const uint32_t *node = nodes; node < nodes + count; node++) {
        if (*node == route->placement->node ||
            (hop == 1 && !route->flow->reduction && builder->members[DCP_IN][*node]))
            continue;
        uint32_t index = index_of(route, hop, DCP_OUT, *node);
        if (shares) {
            struct dcp_peer_buffer *own = dcp_peer_buffer_at(builder, index);
            uint32_t pool = own->lane % (builder->columns - route->placement->nodes);
            index = index_of(route, hop, DCP_OUT, route->placement->nodes + pool);
            own->shared = index + 1;
            if (written >> pool & 1)
                continue;
            written |= 1U << pool;
        }
        draft->targets[draft->target_count++] =
            append_pieces(route, index, hop ? route->type : route->partial_type, 1);
    }
}

/* ---- One slice */

/* Whether this node had better read an input from the copy that it has packed. A reduction on the
 * host cannot reach a device, and other ranks cannot reach private memory. */
static bool prefers_packed(const struct dcp_route *route, const struct dcp_operand *input,
                           const struct dcp_operand *packed) {
    if (packed->space == DCP_ON_DEVICE)
        return false;
    if (input->space == DCP_ON_DEVICE)
        return route->flow->reduction;
    return input->space == DCP_PRIVATE && route->placement->local_ranks > 1 &&
           !route->builder->tuning->frozen;
}

/* Leaves in `packed` the best place to read each local source from. */
static void pack_raw(const struct dcp_route *route) {
    struct dcp_operand *inputs = route->builder->packed;
    uint32_t count = dcp_route_operands(route, DCP_IN, inputs);
    for (uint32_t i = 0; i < count; i++) {
        struct dcp_draft draft = dcp_route_draft(route, DCP_PACK);
        draft.reducer.reduction = dcp_reduction_of_one(route->flow->reduction);
        draft.sources[draft.source_count++] = inputs[i];
        address(route, 0, route->reducing, route->reducing_count, &draft);
        if (draft.target_count && prefers_packed(route, &inputs[i], &draft.targets[0]))
            inputs[i] = draft.targets[0];
        dcp_assign(route->builder, draft);
    }
}

/* Returns where this node's partial will be, for a node that `reduces`. */
static struct dcp_operand pack_partial(const struct dcp_route *route, bool reduces) {
    struct dcp_draft draft = dcp_route_partial(route);
    struct dcp_operand partial = draft.sources[0];
    address(route, 0, route->reducing, route->reducing_count, &draft);
    if (draft.reducer.reduction) {
        if (reduces && draft.target_count == 0)
            draft.targets[draft.target_count++] = temporary(route, route->partial_type);
        partial = draft.targets[0];
    }
    dcp_assign(route->builder, draft);
    return partial;
}

static void gather_sources(const struct dcp_route *route, const struct dcp_operand *partial,
                           struct dcp_draft *draft) {
    const struct dcp_placement *placement = route->placement;
    const struct dcp_party *party = &route->flow->party[DCP_IN];
    const struct dcp_operand *local = route->raw ? route->builder->packed : partial;
    for (uint32_t i = 0; i < (route->raw ? party->count : route->node_count[DCP_IN]); i++) {
        uint32_t node = route->raw ? placement->node_of[dcp_party_member(party, i)]
                                   : route->builder->nodes[DCP_IN][i];
        struct dcp_operand *source = &draft->sources[draft->source_count++];
        if (node != placement->node)
            *source = peer_operand(route, 0, DCP_IN, node, route->partial_type);
        else
            *source = *local++;
    }
}

/* Replaces each run of the draft's sources by its result, until one run is left. That is the order
 * in which forward.c reduces. */
static void reduce_runs(const struct dcp_route *route, struct dcp_draft *draft) {
    for (unsigned stage = 0; draft->source_count > DCP_RADIX; stage++) {
        struct dcp_draft run = *draft;
        run.phase = dcp_phase_after(stage);
        run.reducer.reduction = dcp_reduction_of_part(draft->reducer.reduction);
        run.reducer.target_type = dcp_type_of_part(route->type, draft->reducer.reduction);
        run.target_count = 1;
        uint32_t runs = 0;
        for (uint32_t first = 0; first < draft->source_count; first += DCP_RADIX) {
            struct dcp_operand result = temporary(route, run.reducer.target_type);
            run.sources = draft->sources + first;
            run.source_count = (uint32_t)dcp_min(DCP_RADIX, draft->source_count - first);
            run.targets[0] = result;
            dcp_assign(route->builder, run);
            draft->sources[runs++] = result;
        }
        draft->source_count = runs;
        draft->reducer.source_type = run.reducer.target_type;
    }
}

static void reduce(const struct dcp_route *route, const struct dcp_operand *partial, bool relays) {
    struct dcp_draft draft = dcp_route_draft(route, DCP_REDUCE);
    draft.reducer.source_type = route->partial_type;
    draft.reducer.reduction = route->flow->reduction;
    draft.reducer.divisor =
        route->flow->divisor ? route->flow->divisor : route->flow->party[DCP_IN].count;
    gather_sources(route, partial, &draft);
    if (route->node_count[DCP_IN] > DCP_RADIX &&
        dcp_reduces_in_tree(route->builder->operation, route->flow->reduction))
        reduce_runs(route, &draft);
    draft.target_count = dcp_route_operands(route, DCP_OUT, draft.targets);
    if (relays) {
        address(route, 1, route->builder->nodes[DCP_OUT], route->node_count[DCP_OUT], &draft);
        /* This node has only the one slice of each stripe. */
        draft.divisible = route->flow->lone && !dcp_stripes_fill_pools(route->builder);
    }
    dcp_assign(route->builder, draft);
}

static void unpack(const struct dcp_route *route) {
    struct dcp_draft draft = dcp_route_draft(route, DCP_UNPACK);
    draft.sources[draft.source_count++] =
        peer_operand(route, 1, DCP_IN, route->reducing[0], route->type);
    draft.target_count = dcp_route_operands(route, DCP_OUT, draft.targets);
    dcp_assign(route->builder, draft);
}

static void route_slice(const struct dcp_route *route, bool sliced) {
    uint32_t here = route->placement->node;
    bool sends = route->builder->members[DCP_IN][here],
         wants = route->builder->members[DCP_OUT][here];
    bool reduces = sliced ? route->reducing[0] == here : wants;
    struct dcp_operand partial = {0};
    if (sends && !route->raw)
        partial = pack_partial(route, reduces);
    else if (sends)
        pack_raw(route);

    if (reduces)
        reduce(route, &partial, sliced);
    else if (wants && sends && !route->flow->reduction)
        reduce(route, &partial, false); /* the node that a copy comes from needs no relay */
    else if (wants)
        unpack(route);
}

/* ---- One flow */

/* Puts the target nodes that relay first, and counts them. The source of a copy is not one: its
 * link is full with the slices. */
static uint32_t choose_relays(const struct dcp_route *route) {
    uint32_t *nodes = route->builder->nodes[DCP_OUT], count = route->node_count[DCP_OUT];
    for (uint32_t i = 0; !route->flow->reduction && i < count; i++) {
        if (nodes[i] == route->builder->nodes[DCP_IN][0]) {
            nodes[i] = nodes[count - 1];
            nodes[count - 1] = route->builder->nodes[DCP_IN][0];
            route->builder->survey[DCP_OUT].reusable = false;
            return count - 1;
        }
    }
    return count;
}

/* Likewise for a reduce, in which the source nodes relay. Its target is not one: its link is full
 * with the results. */
static uint32_t choose_relays_to_root(const struct dcp_route *route) {
    struct dcp_builder *builder = route->builder;
    uint32_t count = 0;
    for (uint32_t i = 0; i < route->node_count[DCP_IN]; i++)
        if (builder->nodes[DCP_IN][i] != builder->nodes[DCP_OUT][0])
            builder->reducing[count++] = builder->nodes[DCP_IN][i];
    return count;
}

/* A flow among many takes the stripe of its source or, if all have the same, of its target. */
static uint32_t stripe_of(const struct dcp_route *route, uint32_t source) {
    const struct dcp_travel *travel = &route->builder->travel;
    if (travel->stripes == 1)
        return 0;
    uint32_t rank = travel->stripes_by_target
                        ? dcp_party_member(&route->flow->party[DCP_OUT], 0)
                        : dcp_party_member(&route->flow->party[DCP_IN], source);
    return route->placement->local_rank_of[rank] * travel->stripes /
           dcp_ranks_on(route->placement, route->placement->node_of[rank]);
}

/* One local rank's copies of a grid, which repeat with `steps` if those fit an operand. */
static void assign_row(const struct dcp_route *route, enum dcp_side here, struct dcp_operand own,
                       struct dcp_operand peer, uint32_t copies, const int64_t steps[3]) {
    struct dcp_draft draft = dcp_route_draft(route, here == DCP_IN ? DCP_PACK : DCP_REDUCE);
    draft.source_count = draft.target_count = 1;
    if (copies > 1 && (llabs(steps[0]) | llabs(steps[1]) | steps[2]) <= INT32_MAX) {
        draft.repeats = copies;
        own.origin_step = (int32_t)steps[0];
        own.start_step = (int32_t)steps[1];
        peer.origin_step = (int32_t)steps[2];
    }
    for (; copies; copies -= draft.repeats) {
        *draft.sources = here == DCP_IN ? own : peer;
        *draft.targets = here == DCP_IN ? peer : own;
        if (own.device == DCP_ON_HOST && peer.device == DCP_ON_HOST)
            dcp_assign_to_rank(route->builder, &draft, &own);
        else
            dcp_assign(route->builder, draft);
        own.origin += steps[0];
        own.start += (uint64_t)steps[1];
        peer.origin += steps[2];
    }
}

/* The copies of a grid from `sources` of its sources, from `first` on. */
static void route_sources(const struct dcp_route *route, enum dcp_side here, uint32_t first,
                          uint32_t sources) {
    const struct dcp_party *party = route->flow->party;
    enum dcp_side there = here == DCP_IN ? DCP_OUT : DCP_IN;
    const uint32_t firsts[] = {first, 0}, counts[] = {sources, party[DCP_OUT].count};
    int64_t element = (int64_t)dcp_type_size(route->type);
    int64_t pitch = (int64_t)dcp_builder_pitch(route->width * (uint64_t)element);
    /* In the peer buffer, from one source to the next and from one target to the next. */
    const int64_t apart[] = {pitch * counts[DCP_OUT], pitch};
    uint32_t node = route->placement->node_of[dcp_party_member(&party[there], 0)];
    struct dcp_operand peer = append_pieces(route, index_of(route, 0, there, node), route->type,
                                            (uint64_t)sources * counts[DCP_OUT]);
    for (uint32_t i = 0; i < counts[here]; i++, peer.origin += apart[here]) {
        struct dcp_region region;
        region.origin_step = region.start_step = 0;
        struct dcp_operand own = dcp_route_operand(
            route, here, dcp_party_member(&party[here], firsts[here] + i), &region);
        own.origin += firsts[there] * region.origin_step * element;
        own.start += (uint64_t)(firsts[there] * region.start_step);
        assign_row(route, here, own, peer, counts[there],
                   (int64_t[]){region.origin_step * element, region.start_step, apart[there]});
    }
}

/* A grid leaves nothing to choose, so it skips the survey of parties and slices. So does a copy
 * between one rank here and one elsewhere, which is a grid of one. False for any other flow. */
static bool route_grid(struct dcp_route *route) {
    const struct dcp_flow *flow = route->flow;
    const struct dcp_party *party = flow->party;
    if (!flow->grid && (flow->reduction || party[DCP_IN].count != 1 || party[DCP_OUT].count != 1))
        return false;
    bool sends = dcp_is_local(route->placement, dcp_party_member(&party[DCP_IN], 0));
    if (sends == dcp_is_local(route->placement, dcp_party_member(&party[DCP_OUT], 0)))
        return false;
    route->width = route->high = dcp_chunk_of(flow->count, route->builder->head.rounds);
    for (uint32_t first = 0, end = 1; first < party[DCP_IN].count; first = end++) {
        route->stripe = stripe_of(route, first);
        while (end < party[DCP_IN].count && stripe_of(route, end) == route->stripe)
            end++;
        route_sources(route, sends ? DCP_IN : DCP_OUT, first, end - first);
    }
    return true;
}

/* Where the slice of that number starts. Protocol 1 pads them all to the width of the first. */
static uint64_t start_of_slice(const struct dcp_route *route, uint64_t length, uint32_t number,
                               uint32_t slices) {
    uint64_t width = dcp_divide_up(length, slices), unit = width >= 1024 ? 16 : 1;
    if (route->builder->tuning->frozen)
        return number * dcp_round_up(width, unit);
    return dcp_divide_up(length, unit) * number / slices * unit;
}

/* Cuts the route's slice into one for each of the relays. */
static void route_slices(struct dcp_route route, const uint32_t *relays, uint32_t count) {
    assert(count > 0); /* only a flow among three nodes or more is sliced */
    bool frozen = route.builder->tuning->frozen;
    uint64_t first = route.low, length = route.high - route.low;
    route.divisible &= !dcp_has_ample_moves(route.builder);
    route.reducing_count = 1;
    for (uint32_t i = 0; i < count; i++, route.low = route.high) {
        uint64_t end = start_of_slice(&route, length, i + 1, count);
        route.high = first + dcp_min(end, length);
        route.width = frozen ? first + end - route.low : route.high - route.low;
        route.reducing = &relays[i];
        if (route.low < route.high)
            route_slice(&route, true);
    }
}

static bool is_sliced(const struct dcp_route *route) {
    const struct dcp_builder *builder = route->builder;
    if (builder->travel.algorithm == DCP_SLICED)
        return true;
    return (route->flow->lone || route->node_count[DCP_IN] > 1) &&
           builder->choose(builder->routing, route->node_count[DCP_IN], route->node_count[DCP_OUT],
                           route->flow->count * dcp_type_size(route->type)) == DCP_SLICED;
}

void dcp_direct_flow(struct dcp_flow_sink *sink, const struct dcp_flow *flow) {
    struct dcp_route route = dcp_route_of(sink, flow);
    struct dcp_builder *builder = route.builder;
    if (route_grid(&route))
        return;
    dcp_route_survey(&route);
    route.reducing = builder->nodes[DCP_OUT];
    route.reducing_count = route.node_count[DCP_OUT];
    bool sliced = is_sliced(&route);
    if (sliced && route.reducing_count == 1) {
        route.reducing = builder->reducing;
        route.reducing_count = choose_relays_to_root(&route);
    } else if (sliced) {
        route.reducing_count = choose_relays(&route);
    }
    /* A lone flow has to fill all the stripes by itself. */
    route.stripe = stripe_of(&route, 0);
    route.high = dcp_chunk_of(flow->count, builder->head.rounds);
    for (uint32_t stripe = 0; stripe < (flow->lone ? builder->travel.stripes : 1); stripe++) {
        if (flow->lone && !dcp_route_take_stripe(&route, stripe))
            break;
        route.width = route.high - route.low;
        if (sliced)
            route_slices(route, route.reducing, route.reducing_count);
        else if (route.width)
            route_slice(&route, false);
    }
}

/* ---- Transfers */

/* A node relays a slice only once it has all of our partial. So the result can land where that lay.
 */
static void land_in_partials(struct dcp_builder *builder, uint32_t stripe, uint32_t node) {
    uint32_t sent = dcp_peer_buffer_index(builder, 0, DCP_OUT, stripe, node);
    struct dcp_peer_buffer *partial = dcp_peer_buffer_at(builder, sent);
    struct dcp_peer_buffer *result =
        dcp_peer_buffer_at(builder, dcp_peer_buffer_index(builder, 1, DCP_IN, stripe, node));
    if (result->size && !result->elided && result->size <= partial->size) {
        result->home = sent + 1;
        partial->is_home = true;
    }
}

static void list_transfers(struct dcp_builder *builder, uint32_t stripe, uint32_t node) {
    for (unsigned hop = 0; hop < DCP_HOPS; hop++) {
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++) {
            uint32_t index = dcp_peer_buffer_index(builder, hop, side, stripe, node);
            uint32_t shared = dcp_peer_buffer_at(builder, index)->shared;
            index = shared ? shared - 1 : index;
            dcp_add_transfer(
                builder, (struct dcp_transfer){.phase = dcp_transfer_phase(hop, 0),
                                               .side = side,
                                               .tag = stripe * DCP_HOPS + hop,
                                               .node = node,
                                               .buffer = index,
                                               .size = dcp_peer_buffer_at(builder, index)->size});
        }
    }
}

/* Each node starts with its successor, so that they do not all send to the same one at once. */
void dcp_direct_finish(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    dcp_elide_copies(builder);
    for (uint32_t i = 1; i < placement->nodes; i++) {
        uint32_t node = (placement->node + i) % placement->nodes;
        for (uint32_t stripe = 0; stripe < builder->travel.stripes; stripe++) {
            if (builder->travel.algorithm == DCP_SLICED)
                land_in_partials(builder, stripe, node);
            list_transfers(builder, stripe, node);
        }
    }
}
