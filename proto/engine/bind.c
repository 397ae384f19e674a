/* From posted records to a bound plan. */
#include "proto/base/types.h"
#include "proto/engine/plans.h"
#include "proto/op/agreement.h"

#include <stdlib.h>

#define MAX_RECORD_SIZE (64 * DCP_MIB)

static uint32_t member_at(const struct dcp_run *run, uint32_t local_rank) {
    return dcp_channel_member(run->channel, dcp_rank_at(&run->channel->placement, local_rank));
}

static dc_status fail_malformed(const struct dcp_run *run, uint32_t local_rank,
                                struct dcp_error *error) {
    dcp_error_set(error, DC_ERR_INVALID,
                  "rank %u posted a malformed operation, or a range outside its memory",
                  member_at(run, local_rank));
    error->rank = (int32_t)member_at(run, local_rank);
    return DC_ERR_INVALID;
}

/* The address of `at`, if the bytes from `low` to `high` around it are in that rank's arena. */
static dc_status resolve(struct dcp_run *run, uint32_t local_rank, struct dcp_location at,
                         int32_t device, int64_t low, int64_t high, char **address,
                         struct dcp_error *error) {
    struct dcp_mapping mapping;
    DCP_TRY(run->channel->ops->map(run->channel, run->user, local_rank, at.arena, &mapping, error));
    if (mapping.device != device || at.offset < (uint64_t)-low ||
        !dcp_within(at.offset, (uint64_t)high, mapping.size))
        return fail_malformed(run, local_rank, error);
    *address = mapping.base + at.offset;
    return DC_OK;
}

static dc_status copy_record(struct dcp_run *run, uint32_t local_rank,
                             const struct dcp_record **record, struct dcp_error *error) {
    const struct dcp_placement *placement = &run->channel->placement;
    const struct dcp_board *board = &run->channel->board;
    struct dcp_slot_body *body = dcp_board_body(board, local_rank, run->sequence);
    uint32_t size =
        *(volatile uint32_t *)&dcp_board_slot(board, local_rank, run->sequence)->record_size;
    char *source = body->record;
    run->record_bytes += size;
    if (size < sizeof **record || size > MAX_RECORD_SIZE ||
        (run->record_limit && run->record_bytes > run->record_limit))
        return fail_malformed(run, local_rank, error);
    if (size > board->record_room)
        DCP_TRY(resolve(run, local_rank, body->record_at, DCP_ON_HOST, 0, size, &source, error));
    struct dcp_record *copy = malloc(size);
    if (!copy)
        return dcp_fail_memory(error);
    *record = memcpy(copy, source, size);
    if (!dcp_record_is_valid(copy, size, dcp_rank_at(placement, local_rank), placement->ranks) ||
        (dcp_kind(copy->signature.kind)->holders[DCP_OUT] == DCP_RECEIVER) !=
            DCP_IS_PAIR(run->channel->id))
        return fail_malformed(run, local_rank, error);
    run->flags |= copy->flags;
    return DC_OK;
}

static struct dcp_rank_signature signature_at(const struct dcp_run *run, uint32_t local_rank) {
    const struct dcp_record *record = run->operation.records[local_rank];
    return (struct dcp_rank_signature){member_at(run, local_rank), &record->signature,
                                       dcp_record_spec(record), record->spec_size};
}

dc_status dcp_run_compare(struct dcp_run *run, const struct dcp_rank_signature *suspect,
                          const struct dcp_rank_signature *witness, struct dcp_error *error) {
    dc_status status = dcp_rank_signatures_compare(suspect, witness, error);
    run->is_disputed = status == DC_ERR_MISMATCH;
    run->witness = witness->rank;
    return status;
}

dc_status dcp_run_check_counts(struct dcp_run *run, uint32_t node, const void *payload, size_t size,
                               struct dcp_error *error) {
    dc_status status = dcp_counts_check(&run->operation, node, payload, size, &run->witness, error);
    run->is_disputed = status == DC_ERR_MISMATCH;
    return status;
}

/* Blames the first local rank if most differ from it, and otherwise the first that differs. */
static dc_status compare_local_ranks(struct dcp_run *run, struct dcp_error *error) {
    uint32_t local_ranks = run->channel->placement.local_ranks, dissenters = 0, first_dissenter = 0;
    for (uint32_t local_rank = 1; local_rank < local_ranks; local_rank++) {
        struct dcp_rank_signature first = signature_at(run, 0),
                                  other = signature_at(run, local_rank);
        if (dcp_rank_signatures_compare(&other, &first, error) != DC_OK && dissenters++ == 0)
            first_dissenter = local_rank;
    }
    if (dissenters == 0)
        return dcp_run_check_counts(run, run->channel->placement.node, NULL, 0, error);
    struct dcp_rank_signature first = signature_at(run, 0),
                              other = signature_at(run, first_dissenter);
    return 2 * dissenters > local_ranks ? dcp_run_compare(run, &first, &other, error)
                                        : dcp_run_compare(run, &other, &first, error);
}

dc_status dcp_run_open(struct dcp_run *run, struct dcp_error *error) {
    const struct dcp_placement *placement = &run->channel->placement;
    const struct dcp_record **records = calloc(placement->local_ranks, sizeof(struct dcp_record *));
    if (!records)
        return dcp_fail_memory(error);
    run->operation = (struct dcp_operation){.placement = placement,
                                            .records = records,
                                            .exact = run->channel->roster->exact,
                                            .tree = run->channel->roster->tree};
    dc_status status = DC_OK;
    for (uint32_t local_rank = 0; status == DC_OK && local_rank < placement->local_ranks;
         local_rank++)
        status = copy_record(run, local_rank, &records[local_rank], error);
    run->handover.maker = dcp_handover_maker(run);
    return status == DC_OK ? compare_local_ranks(run, error) : status;
}

void dcp_run_close(struct dcp_run *run) {
    dcp_cache_return(run, true);
    free(run->handover.partial);
    free(run->origins);
    run->operation.records = NULL;
    run->handover.partial = NULL;
    run->origins = NULL;
}

static dc_status make_plan(struct dcp_run *run, uint64_t rounds, struct dcp_plan **plan,
                           struct dcp_error *error) {
    const struct dcp_roster *roster = run->channel->roster;
    /* An eager operation cannot take more rounds where the scratch has shrunk. But its only round
     * can have the whole region. */
    uint64_t shares = rounds == 1 && roster->version > 1 ? DCP_PIPELINE : 1;
    uint64_t round = run->channel->board.scratch_round;
    if (!rounds && run->pool_limit)
        round = dcp_min(round, run->pool_limit / DCP_PIPELINE);
    struct dcp_plan_order order = {&run->operation, &roster->routing, rounds, shares * round};
    DCP_TRY(roster->planner->make(&order, plan, error));
    /* What is new to the maker is most likely new to the others, so it need not wait to be asked.
     */
    run->handover.wanted = true;
    if (!((*plan)->kinds & ~roster->step_kinds))
        return DC_OK;
    free(*plan);
    return dcp_fail(error, DC_ERR_VERSION,
                    "it needs a kind of step that the library of some rank lacks; upgrade it");
}

dc_status dcp_run_plan(struct dcp_run *run, uint64_t rounds, struct dcp_error *error) {
    bool makes = run->handover.maker == run->executor;
    dcp_cache_return(run, false);
    if ((makes || !run->handover.wanted) && dcp_cache_take(run, rounds)) {
        if (!makes)
            dcp_handover_decline(run);
        return DC_OK;
    }
    struct dcp_plan *plan = NULL;
    DCP_TRY(makes ? make_plan(run, rounds, &plan, error) : dcp_handover_take(run, &plan, error));
    return plan ? dcp_cache_adopt(run, rounds, plan, error) : DC_OK;
}

static dc_status bind_buffer(struct dcp_run *run, uint32_t local_rank,
                             const struct dcp_buffer *buffer, char **origin,
                             struct dcp_error *error) {
    bool is_daemon = run->owner == DCP_DAEMON_OWNER;
    int64_t low = 0, high = 0;
    dcp_buffer_span(buffer, dcp_type_size(run->operation.records[local_rank]->signature.type), &low,
                    &high);
    if (buffer->space == DCP_PRIVATE && local_rank == run->executor) {
        *origin = (char *)(uintptr_t)buffer->origin;
    } else if (buffer->space == DCP_INLINE) {
        const struct dcp_board *board = &run->channel->board;
        if (low < 0 || (uint64_t)high > board->inline_room)
            return fail_malformed(run, local_rank, error);
        *origin = dcp_board_payload(board, local_rank, run->sequence, (uint64_t)high);
    } else if (buffer->space == DCP_SHARED || (buffer->space == DCP_ON_DEVICE && is_daemon)) {
        struct dcp_location at = {buffer->arena, buffer->origin};
        return resolve(run, local_rank, at, buffer->device, low, high, origin, error);
    }
    return DC_OK;
}

static dc_status bind_workspace(struct dcp_run *run, uint32_t local_rank, char **origin,
                                struct dcp_error *error) {
    const struct dcp_record *record = run->operation.records[local_rank];
    uint64_t size = dcp_workspace_size(run->channel, record);
    if (dcp_min(run->plan->rounds, DCP_PIPELINE) * run->plan->workspace > size)
        return dcp_fail(error, DC_ERR_LIMIT, "its plan needs more than the workspace of rank %u",
                        member_at(run, local_rank));
    return resolve(run, local_rank, record->workspace, DCP_ON_HOST, 0, size, origin, error);
}

dc_status dcp_run_bind(struct dcp_run *run, struct dcp_error *error) {
    const struct dcp_record *const *records = run->operation.records;
    size_t local_ranks = run->channel->placement.local_ranks, entries = local_ranks;
    for (size_t local_rank = 0; local_rank < local_ranks; local_rank++)
        entries += records[local_rank]->buffers[DCP_IN] + records[local_rank]->buffers[DCP_OUT] + 1;
    size_t progress_bytes = run->plan->steps.count * sizeof *run->progress;
    run->origins = calloc(1, (entries + 1) * sizeof(void *) + progress_bytes);
    if (!run->origins)
        return dcp_fail_memory(error);
    run->progress = (struct dcp_progress *)(run->origins + entries + 1);
    char **origin = (char **)(run->origins + local_ranks);
    for (uint32_t local_rank = 0; local_rank < local_ranks; local_rank++) {
        const struct dcp_record *record = records[local_rank];
        run->origins[local_rank] = origin + 1;
        if (run->plan->uses_workspace[local_rank])
            DCP_TRY(bind_workspace(run, local_rank, origin, error));
        origin++;
        for (uint32_t i = 0; i < record->buffers[DCP_IN] + record->buffers[DCP_OUT]; i++)
            DCP_TRY(bind_buffer(run, local_rank, &dcp_record_buffers(record, DCP_IN)[i], origin++,
                                error));
    }
    return DC_OK;
}
