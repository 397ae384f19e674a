#include "client/lib/request/message.h"
#include "proto/base/text.h"

#include <stdlib.h>

static dc_status check_groups(const dc_op *ops, size_t count) {
    for (size_t i = 0; i < count; i++) {
        DCP_TRY(dcc_group_check(ops[i].group));
        if (ops[i].group->context != ops->group->context)
            return dcc_invalid("dc_submit: the operations' groups belong to different contexts");
    }
    return DC_OK;
}

void dcc_request_summarize(dc_request *request) {
    request->has_allocations = false;
    request->fetched_words = 0;
    request->small = request->count <= DCC_SMALL_BATCH && !request->context->device;
    for (struct dcc_op *op = request->ops; op < request->ops + request->count; op++) {
        request->small &= op->small && op->mailbox == request->ops->mailbox;
        request->has_allocations |= op->has_allocations;
        request->staged |= (op->record->flags & DCP_STAGED) != 0;
        request->fetched_words += dcc_fetch_words(op->fetches) + dcc_fetch_words(op->fetches + 1);
    }
}

dc_status dcc_request_create(const dc_op *ops, const struct dcc_extra *extras, size_t count,
                             dc_request **result, size_t *refused) {
    dc_status status = check_groups(ops, count);
    dc_request *request = status == DC_OK && count < SIZE_MAX / 2 / sizeof *request->ops
                              ? malloc(sizeof *request + count * sizeof *request->ops)
                              : NULL;
    if (!request) {
        for (size_t i = 0; extras && i < count; i++)
            if (extras[i].release)
                extras[i].release(extras[i].state);
        return status != DC_OK ? status : dcp_fail_memory(dcc_error());
    }
    *request = (dc_request){.context = ops->group->context, .references = 1, .count = count};
    for (size_t i = 0; i < count; i++) {
        request->ops[i] = (struct dcc_op){.group = ops[i].group};
        atomic_fetch_add(&ops[i].group->references, 1);
        if (extras)
            request->ops[i].extra = extras[i];
        if (extras && extras[i].counts)
            memcpy(request->ops[i].fetches, extras[i].counts, sizeof request->ops[i].fetches);
        if (status == DC_OK && (status = dcc_op_encode(&request->ops[i], &ops[i], dcc_error())))
            *refused = i;
    }
    if (status != DC_OK) {
        dcc_request_unref(request);
        return status;
    }
    dcc_request_summarize(request);
    *result = request;
    return DC_OK;
}

void dcc_request_unref(dc_request *request) {
    if (!request || atomic_fetch_sub(&request->references, 1) > 1)
        return;
    for (struct dcc_op *op = request->ops; op < request->ops + request->count; op++) {
        dcc_op_unbind(op);
        dcc_allocation_unref(op->factor.allocation);
        if (op->extra.release)
            op->extra.release(op->extra.state);
        free(op->record);
        dcc_group_unref(op->group);
    }
    free(request);
}

/* Of each buffer in turn, and then of the factor. NULL where it is not from dc_alloc. */
static struct dcc_allocation *allocation_at(const struct dcc_op *op, uint32_t index) {
    return index < op->buffers ? op->bindings[index].allocation : op->factor.allocation;
}

/* Releases the holds that come before the one at `index` of `end`, or all. */
static void release_until(const dc_request *request, const struct dcc_op *end, uint32_t index) {
    for (const struct dcc_op *op = request->ops; op < request->ops + request->count; op++)
        for (uint32_t i = 0; i <= op->buffers; i++) {
            if (op == end && i == index)
                return;
            if (allocation_at(op, i))
                dcc_allocation_release(allocation_at(op, i));
        }
}

const struct dcc_op *dcc_request_hold(const dc_request *request) {
    for (const struct dcc_op *op = request->ops; op < request->ops + request->count; op++)
        for (uint32_t i = 0; i <= op->buffers; i++)
            if (allocation_at(op, i) && !dcc_allocation_hold(allocation_at(op, i))) {
                release_until(request, op, i);
                return op;
            }
    return NULL;
}

void dcc_request_release(const dc_request *request) {
    release_until(request, NULL, 0);
}

void dcc_request_fail(const dc_request *request, const struct dcp_error *error) {
    for (size_t i = 0; i < request->count; i++) {
        dc_group *group = request->ops[i].group;
        struct dcp_error named;
        dcp_error_set(&named, (dc_status)error->status, "%s, on rank %u: %s", group->roster.title,
                      group->join.rank, error->text);
        named.rank = (int32_t)group->join.rank;
        dcc_group_fail(group, &named);
    }
}

dc_status dcc_name_refusal(dc_status status, const char *call, const dc_group *group) {
    struct dcp_error *error = dcc_error();
    dcp_error_set(error, status, "%s in %s, on rank %u: %s", call, group->roster.title,
                  group->join.rank, error->text);
    error->rank = (int32_t)group->join.rank;
    return status;
}

void dcc_report_refusal(struct dcc_endpoint *endpoint, uint32_t tag, const struct dcp_site *site) {
    const dc_group *group = endpoint->channel->group;
    /* Nobody waits for a receive from any source in particular. */
    if (group->mailbox && endpoint->channel == &group->mailbox->anywhere)
        return;
    struct dcp_key key = {endpoint->channel->engine.id, endpoint->next};
    if (dcc_endpoint_pair(endpoint) && !dcc_message_note_refusal(endpoint, tag, &key))
        return;
    struct dcp_report report = {{group->joined.group, key.channel}, *dcc_error()};
    report.error.rank = (int32_t)group->join.rank;
    report.error.sequence = key.sequence;
    if (dcp_site_is_known(site)) {
        dcp_text_append(report.error.text, sizeof report.error.text, "; rank %u called it",
                        group->join.rank);
        dcp_site_describe(site, report.error.text, sizeof report.error.text);
    }
    dcp_notify(&group->context->daemon, DCP_REFUSED, &report, sizeof report);
}

dc_status dcc_request_refuse(const dc_request *request, dc_status status) {
    for (const struct dcc_op *op = request->ops; op < request->ops + request->count; op++)
        if (op->group->state != DCC_GROUP_DESTROYED)
            dcc_report_refusal(op->endpoint, op->tag, &op->site);
    return status;
}

struct dcc_call_name dcc_call_name(unsigned kind, const char *label) {
    struct dcc_call_name name;
    bool labelled = label && *label;
    snprintf(name.text, sizeof name.text, labelled ? "%s \"%.63s\"" : "%s%s",
             dcp_kind_name(kind == DC_OP_RECV ? DCP_OP_MESSAGE : kind), labelled ? label : "");
    return name;
}
