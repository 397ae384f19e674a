/* Where the data of a send or a receive lies: in the scratch, in a device's pool, or in a rank's
 * own buffer. The daemon borrows the last for as long as a transfer may touch it. */
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/scratch.h"
#include "proto/base/types.h"

/* A send's source, or a receive's target. */
static uint32_t index_of_buffer(const struct dcp_step *step, const struct dcp_move *move) {
    return step->kind == DCP_STEP_SEND ? 0 : move->sources;
}

char *dcd_step_payload(const struct dcd_op *op, const struct dcp_step *step, uint64_t round,
                       size_t *size) {
    *size = step->size;
    if (!step->moves.count)
        return dcp_run_peer_buffer(&op->run, step, round);
    const struct dcp_move *move = &dcp_plan_moves(op->run.plan)[step->moves.first];
    struct dcp_place places[2];
    assert(move->sources + move->targets <= DCP_LENGTH(places));
    struct dcp_work work = dcp_run_work(&op->run, move, 0, round, places);
    const struct dcp_place *place = &places[index_of_buffer(step, move)];
    size_t element = dcp_type_size(work.reducer.source_type);
    *size = work.count * element;
    return place->address + (work.count ? place->start * element : 0);
}

/* A buffer keeps its pages while it is in use, and its rank counts the times that it has given any
 * back. A library of protocol 1 does not, so its registrations serve one operation only. */
static struct dcd_memory buffer_memory(const struct dcd_op *op, const struct dcp_step *step) {
    const struct dcp_run *run = &op->run;
    const struct dcp_move *move = &dcp_plan_moves(run->plan)[step->moves.first];
    const struct dcp_operand *operand =
        &dcp_plan_operands(run->plan)[move->operands + index_of_buffer(step, move)];
    const struct dcp_record *record = run->operation.records[operand->local_rank];
    const struct dcp_buffer *buffer = &dcp_record_buffers(record, DCP_IN)[operand->buffer];
    int64_t low = 0, high = 0;
    dcp_buffer_span(buffer, dcp_type_size(record->signature.type), &low, &high);
    uint64_t returns =
        dcp_board_body(&run->channel->board, operand->local_rank, run->sequence)->page_returns;
    bool counts = run->channel->roster->version > 1;
    return (struct dcd_memory){.owner = counts ? buffer->arena : op->exchange->serial,
                               .version = counts ? returns : 0,
                               .start = run->origins[operand->local_rank][operand->buffer] + low,
                               .size = (size_t)(high - low)};
}

struct dcd_memory dcd_step_memory(const struct dcd_op *op, const struct dcp_step *step) {
    if (step->moves.count)
        return buffer_memory(op, step);
    const struct dcd_pool_buffer *pool = dcd_op_pool_of(op, step);
    return pool ? dcd_pool_memory(op->channel->group->dcd, pool)
                : dcd_scratch_memory(op->channel, op->region);
}

bool dcd_message_borrow(struct dcd_message *message) {
    struct dcd_exchange *exchange = message->op->exchange;
    message->borrows = exchange->borrowers || dcp_run_borrow(&message->op->run);
    exchange->borrowers += message->borrows;
    return message->borrows;
}

void dcd_message_give_back(struct dcd_message *message) {
    if (message->borrows && --message->op->exchange->borrowers == 0)
        dcp_run_give_back(&message->op->run);
    message->borrows = false;
}
