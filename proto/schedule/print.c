#include "proto/base/types.h"
#include "proto/schedule/plan.h"

#include <inttypes.h>

static void print_operand(const struct dcp_operand *operand, FILE *out) {
    static const char *const spaces[] = {"private", "shared", "inline", "device"};
    if (operand->store == DCP_USER)
        fprintf(out, " %s%u.%u[%" PRIu64 "]", spaces[operand->space], operand->local_rank,
                operand->buffer, operand->start);
    else if (operand->store == DCP_WORKSPACE)
        fprintf(out, " workspace%u+%" PRId64, operand->local_rank, operand->origin);
    else
        fprintf(out, " %s+%" PRId64, operand->space == DCP_ON_DEVICE ? "pool" : "scratch",
                operand->origin);
}

static void print_move(const struct dcp_plan *plan, const struct dcp_move *move, FILE *out) {
    const char *reduction = dcp_reduction_name(move->reducer.reduction);
    fputs("    ", out);
    if (move->device != DCP_ON_HOST)
        fprintf(out, "device %d: ", move->device);
    fprintf(out, "%s %" PRIu64 "..%" PRIu64 " of", reduction ? reduction : "copy", move->low,
            move->high);
    for (uint32_t i = 0; i < move->sources + move->targets; i++) {
        if (i == move->sources)
            fputs(" ->", out);
        print_operand(&dcp_plan_operands(plan)[move->operands + i], out);
    }
    if (move->repeats > 1)
        fprintf(out, ", and %u more like it", move->repeats - 1);
    fputc('\n', out);
}

/* A run of consecutive steps is printed as its two ends. */
static void print_dependencies(const struct dcp_plan *plan, struct dcp_range range, FILE *out) {
    const struct dcp_dependency *all = dcp_plan_dependencies(plan) + range.first;
    for (uint32_t first = 0, last = 0; first < range.count; last = first = last + 1) {
        while (last + 1 < range.count && all[last + 1].step == all[last].step + 1 &&
               all[last + 1].lag == all[first].lag)
            last++;
        fprintf(out, first ? ", %u" : ", after %u", all[first].step);
        if (last > first)
            fprintf(out, "-%u", all[last].step);
        if (all[first].lag)
            fprintf(out, " of %u rounds before", all[first].lag);
    }
}

static void print_action(const struct dcp_plan *plan, const struct dcp_step *step, FILE *out) {
    const char *work = step->kind == DCP_STEP_COPY ? "copy" : "reduce";
    if (step->kind == DCP_STEP_WAIT)
        fputs("wait", out);
    else if (step->kind == DCP_STEP_RECEIVE && step->moves.count)
        fprintf(out, "receive %" PRIu64 " B from node %u without a copy", step->size, step->node);
    else if (step->kind == DCP_STEP_RECEIVE)
        fprintf(out, "receive %" PRIu64 " B from node %u into scratch+%" PRIu64, step->size,
                step->node, step->offset);
    else if (step->kind == DCP_STEP_SEND && step->moves.count)
        fprintf(out, "send %" PRIu64 " B to node %u without a copy", step->size, step->node);
    else if (step->kind == DCP_STEP_SEND)
        fprintf(out, "send %" PRIu64 " B to node %u from scratch+%" PRIu64, step->size, step->node,
                step->offset);
    else if (step->executor == plan->executors - 1)
        fprintf(out, "%s by the daemon", work);
    else
        fprintf(out, "%s by local rank %u%s", work, step->executor,
                step->flags & DCP_STEP_PINNED ? "" : " or any other");
}

void dcp_plan_print(const struct dcp_plan *plan, FILE *out) {
    fprintf(out, "rounds: %" PRIu64 "\n", plan->rounds);
    DCP_EACH_STEP (step, plan) {
        fprintf(out, "%u: ", dcp_step_index(plan, step));
        print_action(plan, step, out);
        print_dependencies(plan, step->dependencies, out);
        fputc('\n', out);
        for (uint32_t i = 0; i < step->moves.count; i++)
            print_move(plan, &dcp_plan_moves(plan)[step->moves.first + i], out);
    }
}
