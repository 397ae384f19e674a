/* A peer buffer that would only be a copy of one shared input or output is left out, and that is
 * sent or received instead. */
#include "proto/base/types.h"
#include "proto/planner/builder.h"

static struct dcp_operand *operands_of(const struct dcp_builder *builder,
                                       const struct dcp_move *move) {
    return (struct dcp_operand *)builder->operands.items + move->operands;
}

/* The peer buffer that the operand lies in, or NULL. */
static struct dcp_peer_buffer *peer_buffer_with(const struct dcp_builder *builder,
                                                const struct dcp_operand *operand) {
    return operand->store == DCP_SCRATCH && operand->buffer
               ? dcp_peer_buffer_at(builder, operand->buffer - 1)
               : NULL;
}

static bool is_plain(const struct dcp_operand *operand) {
    return operand->store == DCP_USER && operand->space == DCP_SHARED && operand->box == DCP_NO_BOX;
}

/* For a message of `bytes` in each round. Eager data travels within the agreement's messages, so it
 * needs its copy. */
static bool repays(const struct dcp_builder *builder, uint64_t bytes) {
    return bytes * builder->head.rounds >=
           dcp_max(builder->tuning->zero_copy_bytes, DCP_EAGER_LIMIT + 1);
}

static bool any_repays(const struct dcp_builder *builder) {
    for (uint32_t i = 0; i < builder->peer_buffers.count; i++)
        if (repays(builder, dcp_peer_buffer_at(builder, i)->size))
            return true;
    return false;
}

/* ---- Inputs */

static bool only_fills_peer_buffers(const struct dcp_builder *builder,
                                    const struct dcp_move *move) {
    const struct dcp_operand *source = operands_of(builder, move);
    uint64_t bytes = (move->high - move->low) * dcp_type_size(move->reducer.source_type);
    bool suits = !move->reducer.reduction && is_plain(source) && repays(builder, bytes) &&
                 (!builder->tuning->frozen || move->high - move->low == move->chunk);
    for (uint32_t i = 1; suits && i <= move->targets; i++) {
        const struct dcp_peer_buffer *buffer = peer_buffer_with(builder, &source[i]);
        suits = buffer && buffer->size == bytes;
    }
    return suits;
}

static bool is_packed(const struct dcp_builder *builder, const struct dcp_operand *operand) {
    return operand->store == DCP_SCRATCH &&
           operand->buffer > dcp_peer_buffer_index(builder, 0, DCP_OUT, 0, 0) &&
           operand->buffer <= dcp_peer_buffer_index(builder, 1, DCP_IN, 0, 0);
}

/* A node may go on from the copy that it has packed for the others, which must then stay. */
static bool reads_packed_data(const struct dcp_builder *builder, const struct dcp_array *moves) {
    for (uint32_t i = 0; i < moves->count; i++) {
        const struct dcp_move *move = (const struct dcp_move *)moves->items + i;
        for (uint32_t source = 0; source < move->sources; source++)
            if (is_packed(builder, &operands_of(builder, move)[source]))
                return true;
    }
    return false;
}

static void elide_among(struct dcp_builder *builder, struct dcp_array *array) {
    struct dcp_move *moves = array->items;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < array->count; i++) {
        struct dcp_move move = moves[i];
        if (!only_fills_peer_buffers(builder, &move)) {
            moves[kept++] = move;
            continue;
        }
        for (; move.targets; move.targets--)
            peer_buffer_with(builder, &operands_of(builder, &move)[move.targets])->elided =
                builder->elided.count + 1;
        dcp_builder_append(builder, &builder->elided, &move, 1, sizeof move);
    }
    array->count = kept;
}

static void elide_inputs(struct dcp_builder *builder) {
    for (uint32_t i = 0; i < DCP_ALL_PHASES * builder->head.executors; i++)
        if (reads_packed_data(builder, &builder->assignments[i].moves))
            return;
    for (uint32_t executor = 0; executor < builder->head.executors; executor++)
        elide_among(builder, &dcp_assignment_of(builder, DCP_PACK, executor)->moves);
}

/* ---- Outputs */

/* Data may arrive before this node has read its inputs of that round. That is harmless in place too
 * if it replaces only what it was computed from, which an all-to-all or a redistribution does not.
 * A device could not go on from a rank's output, as it can from the scratch. */
static bool may_use_outputs(const struct dcp_builder *builder) {
    const struct dcp_operation *operation = builder->operation;
    const struct dcp_kind *kind = dcp_kind(operation->records[0]->signature.kind);
    bool permutes = (kind->many[DCP_IN] && kind->many[DCP_OUT]) || kind->spec_is_valid;
    bool may = !builder->tuning->frozen;
    for (uint32_t i = 0; i < operation->placement->local_ranks; i++)
        may &= !(operation->records[i]->flags & (DCP_CHUNKED | (permutes ? DCP_IN_PLACE : 0)));
    for (enum dcp_phase phase = 0; phase < DCP_ALL_PHASES; phase++)
        may &= !dcp_assignment_of(builder, phase, builder->head.executors - 1)->moves.count;
    return may;
}

/* Lets an output of the move stand for each peer buffer that has the same data, and nothing else.
 */
static void find_outputs(struct dcp_builder *builder, const struct dcp_move *move) {
    uint32_t count = move->sources + move->targets, output = move->sources;
    while (output < count && !is_plain(&operands_of(builder, move)[output]))
        output++;
    bool has_arrived = !move->reducer.reduction && !is_packed(builder, operands_of(builder, move));
    for (uint32_t i = has_arrived ? 0 : move->sources; output < count && i < count; i++) {
        struct dcp_peer_buffer *buffer = peer_buffer_with(builder, &operands_of(builder, move)[i]);
        if (!buffer || buffer->elided || !repays(builder, buffer->size) ||
            buffer->size != (buffer->high - buffer->low) * dcp_type_size(move->reducer.target_type))
            continue;
        const struct dcp_operand twice[] = {operands_of(builder, move)[output],
                                            operands_of(builder, move)[output]};
        struct dcp_move whole = {
            .reducer = {.source_type = move->reducer.target_type,
                        .target_type = move->reducer.target_type},
            .count = move->count,
            .chunk = move->chunk,
            .low = buffer->low,
            .high = buffer->high,
            .repeats = 1,
            .operands = dcp_builder_append(builder, &builder->operands, twice, 2, sizeof *twice),
            .sources = 1,
            .targets = i < move->sources, /* for a receive */
            .device = DCP_ON_HOST};
        buffer->elided = dcp_builder_append(builder, &builder->elided, &whole, 1, sizeof whole) + 1;
    }
}

/* What stands for the operand's peer buffer, or NULL. */
static const struct dcp_operand *stand_in(const struct dcp_builder *builder,
                                          const struct dcp_operand *operand) {
    const struct dcp_peer_buffer *buffer = peer_buffer_with(builder, operand);
    if (!buffer || !buffer->elided)
        return NULL;
    return operands_of(builder,
                       (const struct dcp_move *)builder->elided.items + buffer->elided - 1);
}

/* Makes the move read the output in which its source has landed, and drops needless targets. */
static void use_outputs(const struct dcp_builder *builder, struct dcp_move *move) {
    struct dcp_operand *source = operands_of(builder, move), *targets = source + move->sources;
    const struct dcp_operand *landed = stand_in(builder, source);
    if (landed)
        *source = *landed;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < move->targets; i++) {
        bool has_it =
            landed && targets[i].store == DCP_USER && targets[i].local_rank == landed->local_rank;
        if (!has_it && !stand_in(builder, &targets[i]))
            targets[kept++] = targets[i];
    }
    move->targets = kept;
}

static void elide_outputs(struct dcp_builder *builder) {
    struct dcp_assignment *first = dcp_assignment_of(builder, DCP_REDUCE, 0);
    struct dcp_assignment *end = dcp_assignment_of(builder, DCP_COPY_OUT, 0);
    for (const struct dcp_assignment *work = first; work < end; work++)
        for (uint32_t i = 0; i < work->moves.count; i++)
            find_outputs(builder, (const struct dcp_move *)work->moves.items + i);
    for (struct dcp_assignment *work = first; work < end && !builder->out_of_memory; work++) {
        struct dcp_move *moves = work->moves.items;
        uint32_t kept = 0;
        for (uint32_t i = 0; i < work->moves.count; i++) {
            use_outputs(builder, &moves[i]);
            if (moves[i].targets)
                moves[kept++] = moves[i];
        }
        work->moves.count = kept;
    }
}

void dcp_elide_copies(struct dcp_builder *builder) {
    if (builder->operation->placement->nodes == 1 || !any_repays(builder))
        return;
    elide_inputs(builder);
    if (may_use_outputs(builder))
        elide_outputs(builder);
}
