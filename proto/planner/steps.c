/* Writes the plan. Each phase becomes steps that depend on the last step of the phase before, and a
 * phase of several steps ends in a wait for all of them. */
#include "proto/planner/builder.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(DCP_ALL_PHASES <= DCP_COUNTERS + DCP_MORE_COUNTERS, "each phase has a counter");

struct writer {
    struct dcp_builder *builder;
    struct dcp_array steps, dependencies, moves; /* the elided moves come first */
    struct dcp_range reuse;    /* the dependency of a step that fills a round's temporary memory */
    struct dcp_range previous; /* the dependency of the next phase's steps */
};

static void add_step(struct writer *writer, struct dcp_step step) {
    struct dcp_plan *head = &writer->builder->head;
    head->kinds |= 1U << step.kind;
    head->counters = (uint32_t)dcp_max(head->counters, step.counter + 1U);
    dcp_builder_append(writer->builder, &writer->steps, &step, 1, sizeof step);
}

static struct dcp_range add_dependency(struct writer *writer, uint32_t step, uint32_t lag) {
    struct dcp_dependency dependency = {step, lag};
    return (struct dcp_range){dcp_builder_append(writer->builder, &writer->dependencies,
                                                 &dependency, 1, sizeof dependency),
                              1};
}

static struct dcp_range add_moves(struct writer *writer, const struct dcp_array *moves) {
    return (struct dcp_range){dcp_builder_append(writer->builder, &writer->moves, moves->items,
                                                 moves->count, sizeof(struct dcp_move)),
                              moves->count};
}

/* Makes what follows depend on the last step, if there are more than `before`. */
static void end_phase(struct writer *writer, uint32_t before) {
    if (writer->steps.count > before)
        writer->previous = add_dependency(writer, writer->steps.count - 1, 0);
}

/* Adds `wait` for the steps from `first` on. It also takes over the dependencies in `inherited`,
 * which must be the latest that were added. */
static void add_wait(struct writer *writer, struct dcp_step wait, uint32_t first,
                     struct dcp_range inherited) {
    wait.kind = DCP_STEP_WAIT;
    wait.dependencies = (struct dcp_range){writer->dependencies.count - inherited.count,
                                           inherited.count + writer->steps.count - first};
    assert(!inherited.count || inherited.first == wait.dependencies.first ||
           writer->builder->out_of_memory);
    for (uint32_t step = first; step < writer->steps.count; step++)
        add_dependency(writer, step, 0);
    add_step(writer, wait);
}

static void write_work(struct writer *writer, enum dcp_phase phase) {
    uint32_t first = writer->steps.count;
    for (uint32_t executor = 0; executor < writer->builder->head.executors; executor++) {
        const struct dcp_assignment *work = dcp_assignment_of(writer->builder, phase, executor);
        if (!work->moves.count)
            continue;
        add_step(writer, (struct dcp_step){.kind = work->reduces ? DCP_STEP_REDUCE : DCP_STEP_COPY,
                                           .flags = work->pinned ? DCP_STEP_PINNED : 0,
                                           .counter = (uint8_t)phase,
                                           .executor = (uint16_t)executor,
                                           .dependencies = writer->previous,
                                           .moves = add_moves(writer, &work->moves)});
    }
    if (writer->steps.count > first + 1)
        add_wait(writer, (struct dcp_step){0}, first, (struct dcp_range){0});
    end_phase(writer, first);
}

static void write_transfer(struct writer *writer, const struct dcp_transfer *transfer) {
    const struct dcp_operation *operation = writer->builder->operation;
    const struct dcp_peer_buffer *buffer = dcp_peer_buffer_at(writer->builder, transfer->buffer);
    bool sends = transfer->side == DCP_OUT;
    add_step(writer, (struct dcp_step){
                         .kind = sends ? DCP_STEP_SEND : DCP_STEP_RECEIVE,
                         .tag = (uint8_t)transfer->tag,
                         .executor = (uint16_t)operation->placement->local_ranks,
                         .node = (uint16_t)transfer->node,
                         .dependencies = sends ? writer->previous : writer->reuse,
                         .moves = {buffer->elided ? buffer->elided - 1 : 0, buffer->elided > 0},
                         .offset = buffer->offset + transfer->offset,
                         .size = transfer->size,
                         .device = dcp_pool_device(&operation->topology, buffer->lane)});
}

static void write_transfers(struct writer *writer, enum dcp_phase phase, enum dcp_side side) {
    const struct dcp_transfer *transfers = writer->builder->transfers.items;
    for (uint32_t i = 0; i < writer->builder->transfers.count; i++)
        if (transfers[i].side == side && transfers[i].phase == phase)
            write_transfer(writer, &transfers[i]);
}

/* The first hop has its wait even without data, since that stands for the nodes' agreement. */
static void write_hop(struct writer *writer, enum dcp_phase phase) {
    const struct dcp_placement *placement = writer->builder->operation->placement;
    uint32_t first = writer->steps.count;
    if (phase != DCP_EXCHANGE && !(writer->builder->transfer_phases >> phase & 1))
        return;
    write_transfers(writer, phase, DCP_OUT);
    write_transfers(writer, phase, DCP_IN);
    struct dcp_step wait = {.flags = DCP_STEP_PUBLISHED,
                            .counter = (uint8_t)phase,
                            .executor = (uint16_t)placement->local_ranks};
    if (placement->nodes > 1)
        add_wait(writer, wait, first, writer->previous);
    end_phase(writer, first);
}

static void write_steps(struct writer *writer) {
    const struct dcp_plan *head = &writer->builder->head;
    if (head->rounds > DCP_PIPELINE &&
        (head->scratch || head->workspace || writer->builder->transfers.count))
        writer->previous = writer->reuse = add_dependency(writer, DCP_NO_STEP, DCP_PIPELINE);
    write_work(writer, DCP_COPY_IN);
    write_work(writer, DCP_PACK);
    for (unsigned stage = 0; stage < DCP_MAX_STAGES; stage++) {
        write_hop(writer, dcp_transfer_phase(0, stage));
        write_work(writer, dcp_phase_after(stage));
    }
    for (unsigned stage = 0; stage < DCP_MAX_STAGES; stage++)
        write_hop(writer, dcp_transfer_phase(1, stage));
    write_work(writer, DCP_UNPACK);
    write_work(writer, DCP_COPY_OUT);
    if (writer->reuse.count && !writer->builder->out_of_memory)
        ((struct dcp_dependency *)writer->dependencies.items)[writer->reuse.first].step =
            writer->steps.count - 1;
}

/* ---- The flat block */

static struct dcp_table place_table(struct dcp_plan *head, uint64_t count, size_t entry) {
    struct dcp_table table = {head->size, count};
    head->size += dcp_round_up(count * entry, 8);
    return table;
}

static void copy_array(char *to, const struct dcp_array *array, size_t entry) {
    if (array->count)
        memcpy(to, array->items, array->count * entry);
}

static void copy_operands(const struct dcp_builder *builder, struct dcp_operand *to) {
    const struct dcp_operand *from = builder->operands.items;
    for (uint32_t i = 0; i < builder->operands.count; i++) {
        to[i] = from[i];
        if (from[i].store == DCP_SCRATCH && from[i].buffer) {
            to[i].origin += (int64_t)dcp_peer_buffer_at(builder, from[i].buffer - 1)->offset;
            to[i].buffer = 0;
        }
    }
}

static void index_counters(struct dcp_plan *plan) {
    uint32_t *counted = (uint32_t *)((char *)plan + plan->counted.offset);
    memset(counted, 0xff, plan->size - plan->counted.offset);
    DCP_EACH_STEP (step, plan)
        if (dcp_step_has_counter(step))
            counted[step->executor * plan->counters + step->counter] = dcp_step_index(plan, step);
}

static struct dcp_plan *flatten(const struct writer *writer) {
    const struct dcp_builder *builder = writer->builder;
    struct dcp_plan head = builder->head;
    head.format = DCP_PLAN_FORMAT;
    head.size = sizeof head;
    head.steps = place_table(&head, writer->steps.count, sizeof(struct dcp_step));
    head.dependencies =
        place_table(&head, writer->dependencies.count, sizeof(struct dcp_dependency));
    head.moves = place_table(&head, writer->moves.count, sizeof(struct dcp_move));
    head.operands = place_table(&head, builder->operands.count, sizeof(struct dcp_operand));
    head.boxes = place_table(&head, builder->boxes.count, sizeof(struct dcp_box));
    head.counted = place_table(&head, (uint64_t)head.executors * head.counters, sizeof(uint32_t));
    struct dcp_plan *plan = malloc(head.size);
    if (!plan)
        return NULL;
    *plan = head;
    char *base = (char *)plan;
    copy_array(base + head.steps.offset, &writer->steps, sizeof(struct dcp_step));
    copy_array(base + head.dependencies.offset, &writer->dependencies,
               sizeof(struct dcp_dependency));
    copy_array(base + head.moves.offset, &writer->moves, sizeof(struct dcp_move));
    copy_operands(builder, (struct dcp_operand *)(base + head.operands.offset));
    copy_array(base + head.boxes.offset, &builder->boxes, sizeof(struct dcp_box));
    index_counters(plan);
    return plan;
}

struct dcp_plan *dcp_write_plan(struct dcp_builder *builder) {
    struct writer writer = {.builder = builder};
    add_moves(&writer, &builder->elided);
    write_steps(&writer);
    struct dcp_plan *plan = builder->out_of_memory ? NULL : flatten(&writer);
    free(writer.steps.items);
    free(writer.moves.items);
    free(writer.dependencies.items);
    return plan;
}
