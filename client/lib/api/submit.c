/* Plain, posted and prepared calls, which are all requests, and their refusals. */
#include "client/lib/api/submit.h"

#include <stdlib.h>

/* ---- Refusals */

dc_status dcc_refuse(dc_status status, const char *call, dc_group *group) {
    return dcc_refuse_op(status, call, &(dc_op){.group = group});
}

static void report_refusal(const dc_op *op) {
    struct dcc_endpoint *endpoint = op->group->collectives->endpoints;
    struct dcc_caller caller = dcc_caller_of(op);
    struct dcp_site site;
    struct dcp_error ignored;
    dcc_caller_locate(&caller, &site);
    if ((op->kind != DC_OP_SEND && op->kind != DC_OP_RECV) ||
        ((uint32_t)op->peer < op->group->join.ranks &&
         dcc_endpoint_for_peer(op->group, (uint32_t)op->peer, op->kind == DC_OP_RECV, &endpoint,
                               &ignored) == DC_OK))
        dcc_report_refusal(endpoint,
                           (uint64_t)op->tag > DC_MAX_TAG ? DCP_BAD_TAG : (uint32_t)op->tag, &site);
}

dc_status dcc_refuse_op(dc_status status, const char *call, const dc_op *op) {
    if (op->group && !op->group->context->forked && dcc_group_has_formed(op->group)) {
        dcc_name_refusal(status, call, op->group);
        report_refusal(op);
    }
    return status;
}

dc_status dc_refuse(const dc_op *op, const char *reason) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(op);
    DCC_REQUIRE(reason);
    dc_op refused;
    DCP_TRY(dcc_read_struct(&refused, sizeof refused, op, "dc_op"));
    DCP_TRY(dcc_group_check(refused.group));
    return dcc_refuse_op(dcc_invalid("%s", reason),
                         dcc_call_name(refused.kind, dcc_caller_of(&refused).label).text, &refused);
}

dc_status dcc_give_up(dc_status status, dc_group *group) {
    if (status == DC_OK)
        return DC_OK;
    dcc_group_fail(group, dcc_error());
    dcp_error_make_sticky(dcc_error());
    return (dc_status)dcc_error()->status;
}

/* ---- Plain calls */

/* Other ranks hear of a refusal only if the call `starts` the request too. */
static dc_status prepare(const dc_op *ops, const struct dcc_extra *extras, size_t count,
                         bool starts, dc_request **request) {
    size_t refused = count;
    dc_status status = dcc_request_create(ops, extras, count, request, &refused);
    if (refused == count)
        return status;
    const dc_op *op = &ops[refused];
    if (dcc_group_failure(op->group))
        return dcc_report(&op->group->failure, NULL);
    bool has_own_kind = op->kind || !extras;
    struct dcc_call_name call =
        dcc_call_name(has_own_kind ? op->kind : extras[refused].kind, dcc_caller_of(op).label);
    dcc_name_refusal(status, call.text, op->group);
    for (size_t i = 0; starts && i < count; i++)
        report_refusal(&ops[i]);
    return status;
}

static inline dc_status start(dc_request *request, dc_stream *stream, const char *call) {
    if (!stream && !request->context->device)
        return dcc_run_blocking(request);
    dc_status status = dcc_stream_resolve(request->context, &stream);
    if (status != DC_OK)
        return dcc_request_refuse(request, dcc_name_refusal(status, call, request->ops->group));
    /* While it waits for room, Python runs signal handlers, whose calls use this thread's cache. */
    request->references++;
    status = dcc_stream_start(stream, request);
    dcc_request_unref(request);
    return status;
}

__attribute__((noinline)) static dc_status
submit_anew(const dc_op *ops, const struct dcc_extra *extras, size_t count, dc_stream *stream) {
    dc_request *request = NULL;
    DCP_TRY(prepare(ops, extras, count, true, &request));
    dc_status status = start(request, stream, "dc_submit");
    if (extras || status != DC_OK || !dcc_cache_insert(ops, request))
        dcc_request_unref(request);
    return status;
}

dc_status dcc_submit(const dc_op *ops, const struct dcc_extra *extras, size_t count,
                     dc_stream *stream) {
    dc_request *cached = extras ? NULL : dcc_cache_find(ops, count);
    return cached ? start(cached, stream, "dc_submit") : submit_anew(ops, extras, count, stream);
}

dc_status dcc_submit_here(const dc_op *op, const struct dcc_extra *extra) {
    dc_request *request = NULL;
    DCP_TRY(prepare(op, extra, 1, true, &request));
    dc_status status = dcc_run_blocking(request);
    dcc_request_unref(request);
    return status;
}

/* A caller's operations, which are copied if it was built with another version of the header. */
struct given_ops {
    const dc_op *ops;
    dc_op *many; /* to be freed, also after a failure */
    dc_op few[DCC_SMALL_BATCH];
};

static dc_status read_ops(struct given_ops *given, const dc_op *ops, size_t count) {
    given->ops = ops;
    given->many = NULL;
    if (ops->size == sizeof *ops)
        return DC_OK;
    if (ops->size % alignof(dc_op))
        return dcc_invalid("dc_op.size is %zu; set it to sizeof(dc_op)", ops->size);
    dc_op *copy = given->few;
    if (count > DCP_LENGTH(given->few) && !(copy = given->many = calloc(count, sizeof *copy)))
        return dcp_fail_memory(dcc_error());
    for (size_t i = 0; i < count; i++)
        DCP_TRY(
            dcc_read_struct(&copy[i], sizeof *copy, (const char *)ops + i * ops->size, "dc_op"));
    given->ops = copy;
    return DC_OK;
}

static dc_status read_and_prepare(const dc_op *ops, size_t count, bool starts,
                                  dc_request **request) {
    struct given_ops given;
    dc_status status = read_ops(&given, ops, count);
    if (status == DC_OK)
        status = prepare(given.ops, NULL, count, starts, request);
    free(given.many);
    return status;
}

dc_status dc_submit(const dc_op *ops, size_t count, dc_stream *stream) {
    DCC_NOTE_CALLER();
    if (count == 0)
        return DC_OK;
    DCC_REQUIRE(ops);
    struct given_ops given;
    dc_status status = read_ops(&given, ops, count);
    if (status == DC_OK)
        status = dcc_submit(given.ops, NULL, count, stream);
    if (given.many)
        free(given.many);
    return status;
}

dc_status dc_post(const dc_op *ops, size_t count, dc_stream *stream, dc_event *event) {
    DCC_NOTE_CALLER();
    if (count == 0)
        return dc_event_record(event, stream);
    DCC_REQUIRE(ops);
    dc_request *request = NULL;
    DCP_TRY(read_and_prepare(ops, count, true, &request));
    dc_status status = dcc_event_post(event, request, stream);
    dcc_request_unref(request);
    return status;
}

/* ---- Prepared calls */

static dc_request empty_request; /* has no context, and is never freed */

dc_status dc_prepare(const dc_op *ops, size_t count, dc_request **request) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(request);
    *request = count ? NULL : &empty_request;
    if (count == 0)
        return DC_OK;
    DCC_REQUIRE(ops);
    DCP_TRY(read_and_prepare(ops, count, false, request));
    dc_context *context = (*request)->context;
    (*request)->prepared = true;
    pthread_mutex_lock(&context->lock);
    dcp_list_append(&context->requests, &(*request)->link);
    pthread_mutex_unlock(&context->lock);
    return DC_OK;
}

dc_status dc_start(dc_request *request, dc_stream *stream) {
    if (!request)
        return dcc_invalid("the request is NULL; make one with dc_prepare");
    return request->count ? start(request, stream, __func__) : DC_OK;
}

dc_status dc_request_free(dc_request *request) {
    if (!request || !request->count)
        return DC_OK;
    DCP_TRY(dcc_context_check(request->context));
    pthread_mutex_lock(&request->context->lock);
    dcp_list_remove(&request->link);
    pthread_mutex_unlock(&request->context->lock);
    dcc_request_unref(request);
    return DC_OK;
}
