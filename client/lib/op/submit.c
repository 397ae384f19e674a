#include "client/lib/op/submit.h"

#include "client/lib/op/shortcut.h"
#include "client/lib/stream/stream.h"

#include <stdlib.h>

#define USUAL_BATCH 4

static dc_status refuse_on(dc_status status, const char *call, dc_group *group,
                           const struct dcc_channel *channel, const struct dcc_end *end) {
    struct dcp_error *error = dcc_error();
    dcp_error_set(error, status, "%s in %s, on rank %u: %s", call, group->roster.title,
                  group->join.rank, error->text);
    error->rank = (int32_t)group->join.rank;
    if (channel) {
        struct dcp_report report = {{group->joined.group, channel->engine.id}, *error};
        report.error.sequence = atomic_load(&end->next);
        dcp_notify(&group->context->daemon, DCP_REFUSED, &report, sizeof report);
    }
    return status;
}

dc_status dcc_refuse(dc_status status, const char *call, dc_group *group) {
    return refuse_on(status, call, group, group->collectives, &group->collectives->ends[0]);
}

dc_status dcc_refuse_op(dc_status status, const char *call, const dc_op *op) {
    dc_group *group = op->group;
    bool receiving = op->kind == DC_OP_RECV;
    if (!group || group->context->forked)
        return status;
    if (op->kind != DC_OP_SEND && !receiving)
        return dcc_refuse(status, call, group);
    struct dcc_channel *channel = NULL;
    struct dcp_error ignored;
    if ((uint32_t)op->peer < group->join.ranks)
        dcc_channel_of_pair(group, (uint32_t)op->peer, receiving, &channel, &ignored);
    return refuse_on(status, call, group, channel, channel ? &channel->ends[receiving] : NULL);
}

/* `inner_kind`, unless 0, names the operation in place of the record's own kind. */
static dc_status refuse_as(dc_status status, const dc_op *op, uint32_t inner_kind) {
    bool paired = op->kind == DC_OP_SEND || op->kind == DC_OP_RECV;
    char call[128];
    snprintf(call, sizeof call, "%s%s%.63s%s",
             dcp_kind_name(paired       ? DCP_OP_MESSAGE
                           : inner_kind ? inner_kind
                                        : op->kind),
             op->label ? " \"" : "", op->label ? op->label : "", op->label ? "\"" : "");
    return dcc_refuse_op(status, call, op);
}

dc_status dc_refuse(const dc_op *op, const char *reason) {
    DCC_REQUIRE(op);
    DCC_REQUIRE(reason);
    dc_op refused;
    DCP_TRY(dcc_read_struct(&refused, sizeof refused, op, "dc_op"));
    DCP_TRY(dcc_group_check(refused.group));
    return refuse_as(dcc_invalid("%s", reason), &refused, 0);
}

dc_status dcc_give_up(dc_status status, dc_group *group) {
    if (status == DC_OK)
        return DC_OK;
    dcc_group_fail(group, dcc_error());
    dcp_error_make_sticky(dcc_error());
    return (dc_status)dcc_error()->status;
}

static dc_status check_op(const dc_op *op, dc_context *context) {
    DCP_TRY(dcc_group_check(op->group));
    if (op->group->context != context)
        return dcc_invalid("dc_submit: the operations' groups belong to different contexts");
    return DC_OK;
}

static void release_extras(const struct dcc_extra *extras, size_t first, size_t count) {
    for (size_t i = first; extras && i < count; i++)
        if (extras[i].release)
            extras[i].release(extras[i].state);
}

/* Encodes all the operations, or none. */
static dc_status encode(struct dcc_batch *batch, dc_context *context, const dc_op *ops,
                        const struct dcc_extra *extras) {
    dc_status status = DC_OK;
    size_t encoded = 0;
    while (status == DC_OK && encoded < batch->count) {
        const dc_op *op = &ops[encoded];
        struct dcc_task *task = &batch->tasks[encoded];
        status = check_op(op, context);
        if (status != DC_OK)
            break;
        status = dcc_task_encode(task, op, extras ? &extras[encoded] : NULL, dcc_error());
        encoded++;
        if (dcp_channel_halted(&op->group->collectives->engine) && dcc_group_failure(op->group))
            status = dcc_report(&op->group->failure, NULL);
        else if (status != DC_OK)
            refuse_as(status, op, task->extra.kind);
    }
    for (size_t i = 0; status != DC_OK && i < encoded; i++)
        dcc_task_discard(&batch->tasks[i], context);
    if (status != DC_OK)
        release_extras(extras, encoded, batch->count);
    return status;
}

/* The batch is enlisted. */
static dc_status run_batch(dc_context *context, struct dcc_batch *batch) {
    if (dcc_wait(context, dcc_batch_advance, batch, DCC_NEVER, true) != DCC_FINISHED) {
        dcc_batch_interrupt(batch);
        dcc_wait(context, dcc_batch_advance, batch, DCC_NEVER, false);
    }
    return dcc_batch_retire(batch, dcc_error());
}

/* `stream` NULL is the calling thread. */
__attribute__((noinline)) static dc_status submit(dc_context *context, const dc_op *ops,
                                                  const struct dcc_extra *extras, size_t count,
                                                  dc_stream *stream) {
    if (!stream && count <= USUAL_BATCH) {
        struct dcc_task tasks[USUAL_BATCH];
        struct dcc_batch batch = {.tasks = tasks, .count = count};
        DCP_TRY(encode(&batch, context, ops, extras));
        dcc_batch_enlist(&batch);
        return run_batch(context, &batch);
    }
    struct dcc_batch *batch = dcc_batch_create(count);
    if (!batch) {
        release_extras(extras, 0, count);
        return dcp_fail_memory(dcc_error());
    }
    dc_status status = encode(batch, context, ops, extras);
    for (size_t i = 0; status == DC_OK && stream && i < count; i++)
        batch->tasks[i].stream = stream->number;
    if (status == DC_OK && stream)
        return dcc_stream_push(stream, batch, NULL);
    if (status == DC_OK) {
        dcc_batch_enlist(batch);
        status = run_batch(context, batch);
    }
    free(batch);
    return status;
}

__attribute__((noinline)) static dc_status
finish_as_tasks(dc_context *context, struct dcc_shortcut *shortcuts, size_t count) {
    struct dcc_task tasks[USUAL_BATCH];
    struct dcc_batch batch = {.tasks = tasks};
    dc_status status = DC_OK;
    for (size_t i = 0; i < count; i++) {
        if (shortcuts[i].state == DCC_SUCCEEDED)
            continue;
        dc_status adopted = dcc_shortcut_adopt(&shortcuts[i], &tasks[batch.count]);
        batch.count += adopted == DC_OK;
        status = adopted != DC_OK ? adopted : status;
    }
    dc_status ran = run_batch(context, &batch);
    return ran != DC_OK ? ran : status;
}

dc_status dcc_submit(const dc_op *ops, const struct dcc_extra *extras, size_t count,
                     dc_stream *stream) {
    if (count == 0)
        return DC_OK;
    dc_status status = dcc_group_check(ops->group);
    struct dcc_shortcut shortcuts[USUAL_BATCH];
    if (status == DC_OK && !stream && !extras && count <= USUAL_BATCH &&
        dcc_shortcuts_prepare(shortcuts, ops, count))
        return dcc_shortcuts_run(shortcuts, count)
                   ? DC_OK
                   : finish_as_tasks(ops->group->context, shortcuts, count);
    if (status == DC_OK && (status = dcc_stream_resolve(ops->group->context, &stream)) != DC_OK)
        dcc_refuse_op(status, "dc_submit", ops);
    if (status == DC_OK)
        return submit(ops->group->context, ops, extras, count, stream);
    release_extras(extras, 0, count);
    return status;
}

dc_status dcc_submit_here(const dc_op *ops, const struct dcc_extra *extras, size_t count) {
    return submit(ops->group->context, ops, extras, count, NULL);
}

/* For a caller built with another version of the header. */
static dc_status submit_resized(const dc_op *ops, size_t count, dc_stream *stream) {
    dc_op *resized = calloc(count, sizeof *resized);
    if (!resized)
        return dcp_fail_memory(dcc_error());
    dc_status status = DC_OK;
    for (size_t i = 0; status == DC_OK && i < count; i++)
        status = dcc_read_struct(&resized[i], sizeof *resized, (const char *)ops + i * ops->size,
                                 "dc_op");
    if (status == DC_OK)
        status = dcc_submit(resized, NULL, count, stream);
    free(resized);
    return status;
}

dc_status dc_submit(const dc_op *ops, size_t count, dc_stream *stream) {
    if (count == 0)
        return DC_OK;
    DCC_REQUIRE(ops);
    if (ops->size % alignof(dc_op))
        return dcc_invalid("dc_op.size is %zu; set it to sizeof(dc_op)", ops->size);
    if (ops->size != sizeof *ops)
        return submit_resized(ops, count, stream);
    return dcc_submit(ops, NULL, count, stream);
}
