/* DCP_FORWARDED, for all even collectives but the all-to-all.
 *
 * A round's data lies on a *line*: its chunk, or else the chunks of all ranks' blocks, node by
 * node. The nodes form *teams*. On level 0 each is its own, on level 1 each run of 8 is one, on
 * level 2 each run of 64, and so on until one team has them all. Every team cuts the whole line
 * into a *span* for each of its nodes. The top team cuts a line of blocks so that each node has its
 * own.
 *
 * Hop 0 climbs the levels. In each stage a node sends the parts of its span to those that have them
 * on the next level, and reduces what it gets from the 8 teams below. Hop 1 comes back down the
 * same way. An all-reduce takes both hops, a reduce-scatter the first, and an all-gather the
 * second. With a root, the teams that lack it have nothing to give, or need nothing.
 *
 * A node keeps the whole line in one buffer, so it forwards without a copy. What lands on an
 * element there was computed from what lay there before, which so has been read by then. */
#include "proto/base/types.h"
#include "proto/planner/route.h"

#include <assert.h>

#define CUT_ALIGNMENT 16 /* elements */
#define NO_ROOT UINT32_MAX

static_assert(DCP_MAX_STAGES == 4 && DCP_RADIX * DCP_RADIX * DCP_RADIX * DCP_RADIX >= DCP_MAX_NODES,
              "the stages reach all nodes");
static_assert(DCP_MAX_FORWARDED_STRIPES * DCP_MAX_STAGES * DCP_MAX_STAGES * DCP_HOPS <= 256,
              "each piece of each stage has a tag");

/* Each stripe has its own. */
struct line {
    struct dcp_builder *builder;
    const struct dcp_placement *placement;
    const struct dcp_signature *signature;
    const struct dcp_kind *kind;
    uint32_t stripe;
    uint32_t root; /* its node */
    bool has_blocks;
    uint64_t width, length; /* in elements: of a block's part, and of it all */
};

static struct line line_of(struct dcp_builder *builder, uint32_t stripe) {
    const struct dcp_placement *placement = builder->operation->placement;
    const struct dcp_signature *signature = &builder->operation->records[0]->signature;
    const struct dcp_kind *kind = dcp_kind(signature->kind);
    struct dcp_interval part = dcp_stripe_of_chunk(
        &builder->travel, dcp_chunk_of(signature->count, builder->head.rounds), stripe);
    bool has_blocks = kind->many[DCP_IN] || kind->many[DCP_OUT];
    return (struct line){.builder = builder,
                         .placement = placement,
                         .signature = signature,
                         .kind = kind,
                         .stripe = stripe,
                         .root = dcp_kind_is_rooted(kind) ? placement->node_of[signature->root]
                                                          : NO_ROOT,
                         .has_blocks = has_blocks,
                         .width = part.high - part.low,
                         .length = (part.high - part.low) * (has_blocks ? placement->ranks : 1)};
}

static uint32_t add_buffer(const struct line *line, uint64_t elements, uint8_t type) {
    return dcp_buffers_add(line->builder, dcp_lane_of(&line->builder->travel, line->stripe, 0, 0),
                           elements * dcp_type_size(type));
}

/* Partial results of a wider type have a second one. */
static uint32_t buffer_of(const struct line *line, uint8_t type) {
    uint32_t *buffer = &line->builder->lines[line->stripe][type != line->signature->type];
    if (!*buffer)
        *buffer = add_buffer(line, line->length, type);
    return *buffer;
}

/* ---- Teams and spans. A level is known by the size of a full team. */

static struct dcp_interval team_of(const struct line *line, uint32_t node, uint32_t size) {
    uint32_t first = node - node % size;
    return (struct dcp_interval){first, dcp_min(first + size, line->placement->nodes)};
}

/* Which of its team's spans a member has. If the teams below are full, it is one within the span
 * that it had there, which saves a message. */
static uint64_t place_of(uint64_t member, uint64_t members) {
    uint64_t below = 1;
    while (below * DCP_RADIX < members)
        below *= DCP_RADIX;
    if (members % below)
        return member;
    uint64_t place = 0;
    for (uint64_t digit = 1; digit < below; digit *= DCP_RADIX)
        place = place * DCP_RADIX + member / digit % DCP_RADIX;
    return place * (members / below) + member / below;
}

static uint64_t cut_at(const struct line *line, uint64_t place, uint64_t places) {
    uint64_t units = dcp_divide_up(line->length, CUT_ALIGNMENT);
    return dcp_min(units * place / places * CUT_ALIGNMENT, line->length);
}

static struct dcp_interval span_of(const struct line *line, uint32_t node, uint32_t size) {
    const uint32_t *first = line->placement->first;
    if (line->has_blocks && size >= line->placement->nodes)
        return (struct dcp_interval){first[node] * line->width, first[node + 1] * line->width};
    struct dcp_interval team = team_of(line, node, size);
    uint64_t places = team.high - team.low, place = place_of(node - team.low, places);
    /* The whole line passes the root's link once, so the root takes no share besides. */
    if (!line->has_blocks && places > 1 && line->root - team.low < places) {
        if (node == line->root)
            return (struct dcp_interval){0};
        place = node - team.low - (node > line->root);
        places--;
    }
    return (struct dcp_interval){cut_at(line, place, places), cut_at(line, place + 1, places)};
}

/* What passes in a hop between `lower`, on the level of `size`, and `upper` on the next. */
static struct dcp_interval part_between(const struct line *line, unsigned hop, uint32_t size,
                                        uint32_t lower, uint32_t upper) {
    const uint8_t *holders = line->kind->holders;
    bool is_idle = holders[hop ? DCP_OUT : DCP_IN] == DCP_ROOT && lower / size != line->root / size;
    bool has_it = hop && holders[DCP_IN] == DCP_ROOT && lower == line->root;
    if (is_idle || has_it)
        return (struct dcp_interval){0};
    struct dcp_interval a = span_of(line, lower, size), b = span_of(line, upper, size * DCP_RADIX);
    uint64_t low = dcp_max(a.low, b.low);
    return (struct dcp_interval){low, dcp_max(low, dcp_min(a.high, b.high))};
}

/* On its way down, a node still has its spans of the levels above, and may be sending them. Returns
 * the first piece of `part` that lies in none of those. */
static struct dcp_interval first_lacking(const struct line *line, uint32_t node, uint32_t size,
                                         struct dcp_interval part) {
    uint64_t end = part.high;
    for (uint32_t below = size; below < line->placement->nodes && part.low < end;) {
        struct dcp_interval held = span_of(line, node, below *= DCP_RADIX);
        if (held.low <= part.low && part.low < held.high) {
            part = (struct dcp_interval){dcp_min(held.high, end), end};
            below = size;
        } else if (part.low < held.low && held.low < held.high) {
            part.high = dcp_min(part.high, held.low);
        }
    }
    return part;
}

/* ---- Stages */

struct stage {
    unsigned hop, number;
    uint32_t size; /* of the lower level */
    uint8_t type;  /* of what travels */
    /* By team below: the buffer for what comes from it, and where on the line that starts. */
    uint32_t buffers[DCP_RADIX];
    uint64_t starts[DCP_RADIX];
};

static void add_transfers(const struct line *line, const struct stage *stage, enum dcp_side side,
                          uint32_t node) {
    uint32_t here = line->placement->node;
    uint32_t sender = side == DCP_OUT ? here : node, receiver = side == DCP_OUT ? node : here;
    uint32_t below = sender / stage->size % DCP_RADIX;
    uint64_t element = dcp_type_size(stage->type);
    struct dcp_interval rest = stage->hop ? part_between(line, 1, stage->size, receiver, sender)
                                          : part_between(line, 0, stage->size, sender, receiver);
    for (uint32_t piece = 0; rest.low < rest.high; piece++) {
        struct dcp_interval part =
            stage->hop ? first_lacking(line, receiver, stage->size, rest) : rest;
        uint32_t number = (line->stripe * DCP_MAX_STAGES + piece) * DCP_MAX_STAGES + stage->number;
        dcp_add_transfer(line->builder, (struct dcp_transfer){
                                            .phase = dcp_transfer_phase(stage->hop, stage->number),
                                            .side = side,
                                            .tag = number * DCP_HOPS + stage->hop,
                                            .node = node,
                                            .buffer = stage->buffers[below],
                                            .offset = (part.low - stage->starts[below]) * element,
                                            .size = (part.high - part.low) * element});
        rest.low = part.high;
    }
}

/* Each node starts with its successor, so that they do not all send to the same one at once. */
static void list_transfers(const struct line *line, const struct stage *stage) {
    uint32_t here = line->placement->node;
    struct dcp_interval team = team_of(line, here, stage->size * DCP_RADIX);
    uint64_t members = team.high - team.low;
    for (uint64_t i = 1; i < members; i++)
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
            add_transfers(line, stage, side,
                          (uint32_t)(team.low + (here - team.low + i) % members));
}

/* Reduces what the teams below have for this node's span, and gives the others' parts buffers. */
static void reduce_span(const struct line *line, struct stage *stage, uint8_t result_type) {
    struct dcp_builder *builder = line->builder;
    uint32_t here = line->placement->node, size = stage->size * DCP_RADIX;
    struct dcp_interval team = team_of(line, here, size), span = span_of(line, here, size);
    struct dcp_draft draft = dcp_scratch_draft(builder, dcp_phase_after(stage->number), span);
    uint8_t reduction = line->signature->reduction;
    draft.reducer = (struct dcp_reducer){
        .source_type = stage->type,
        .target_type = result_type,
        .reduction = size >= line->placement->nodes ? reduction : dcp_reduction_of_part(reduction),
        .divisor = line->placement->ranks};
    draft.divisible = !dcp_stripes_fill_pools(builder);
    draft.source_count = (uint32_t)dcp_divide_up(team.high - team.low, stage->size);
    for (uint32_t below = 0; below < draft.source_count; below++) {
        if (below != here / stage->size % DCP_RADIX) {
            stage->buffers[below] = add_buffer(line, span.high - span.low, stage->type);
            stage->starts[below] = span.low;
        }
        draft.sources[below] =
            dcp_buffer_operand(builder, stage->buffers[below], 0, stage->starts[below]);
    }
    draft.targets[0] = dcp_buffer_operand(builder, buffer_of(line, result_type), 0, 0);
    dcp_assign(builder, draft);
}

static void add_hop(const struct line *line, unsigned hop) {
    const struct dcp_placement *placement = line->placement;
    uint8_t type = line->signature->type, reduction = hop ? 0 : line->signature->reduction;
    uint8_t part_type = dcp_type_of_part(type, reduction);
    uint32_t stages = dcp_stages_of(placement->nodes);
    for (uint32_t level = 0, size = 1; level < stages; level++, size *= DCP_RADIX) {
        bool is_raw = level == 0 && placement->ranks == placement->nodes;
        struct stage stage = {.hop = hop,
                              .number = hop ? stages - 1 - level : level,
                              .size = size,
                              .type = is_raw ? type : part_type};
        for (uint32_t below = 0; below < DCP_RADIX; below++)
            stage.buffers[below] = buffer_of(line, stage.type);
        if (reduction)
            reduce_span(line, &stage, level + 1 < stages ? part_type : type);
        list_transfers(line, &stage);
    }
}

void dcp_forward_finish(struct dcp_builder *builder) {
    for (uint32_t stripe = 0; stripe < builder->travel.stripes; stripe++) {
        struct line line = line_of(builder, stripe);
        if (line.kind->many[DCP_IN] || !line.has_blocks)
            add_hop(&line, 0);
        if (!line.kind->many[DCP_IN])
            add_hop(&line, 1);
    }
}

/* ---- Onto the line, and off it */

static struct dcp_operand place_on_line(const struct dcp_route *route, uint8_t type) {
    struct line line = line_of(route->builder, route->stripe);
    uint64_t block = 0;
    if (line.has_blocks) {
        const struct dcp_placement *placement = route->placement;
        uint32_t rank = *route->flow->party[line.kind->many[DCP_IN] ? DCP_OUT : DCP_IN].ranks;
        block = placement->first[placement->node_of[rank]] + placement->local_rank_of[rank];
    }
    return dcp_buffer_operand(route->builder, buffer_of(&line, type),
                              (int64_t)(block * line.width * dcp_type_size(type)), route->low);
}

void dcp_forward_flow(struct dcp_flow_sink *sink, const struct dcp_flow *flow) {
    struct dcp_route route = dcp_route_of(sink, flow);
    struct dcp_builder *builder = route.builder;
    dcp_route_survey(&route);
    for (uint32_t stripe = 0;
         stripe < builder->travel.stripes && dcp_route_take_stripe(&route, stripe); stripe++) {
        struct dcp_draft pack = dcp_route_partial(&route);
        if (pack.source_count)
            pack.targets[pack.target_count++] = place_on_line(&route, route.partial_type);
        dcp_assign(builder, pack);
        struct dcp_draft unpack = dcp_route_draft(&route, DCP_UNPACK);
        unpack.sources[unpack.source_count++] = place_on_line(&route, route.type);
        unpack.target_count = dcp_route_operands(&route, DCP_OUT, unpack.targets);
        dcp_assign(builder, unpack);
    }
}
