/* Send and receive: plain, tagged, shaped and partial. */
#include "client/lib/api/submit.h"
#include "client/lib/request/tensor.h"
#include "proto/base/types.h"

#include <stdlib.h>
#include <string.h>

static_assert(DC_EAGER_BYTES == DCP_PAYLOAD_SIZE, "the header states a payload's size");
static_assert(DC_EAGER_SENDS == DCP_MAX_DEPTH, "the header states a board's depth");
static_assert(DC_EAGER_SENDS == DCP_RING_LENGTH, "the header states a ring's length");
static_assert(DC_UNEXPECTED_BYTES == DCP_MAX_UNEXPECTED, "the header states what is set aside");

/* A shape travels as its number of dimensions and then its extents. */
#define SHAPE_WORDS (DC_MAX_DIMS + 1)

static dc_op message(dc_op_kind kind, const void *buffer, size_t count, dc_type type, int peer,
                     dc_group *group) {
    dc_op op = {.size = sizeof op,
                .kind = kind,
                .type = type,
                .peer = peer,
                .group = group,
                .count = count};
    (kind == DC_OP_SEND ? &op.in : &op.out)->data = (void *)buffer;
    return op;
}

dc_status dc_send(const void *buffer, size_t count, dc_type type, int peer, dc_group *group,
                  dc_stream *stream) {
    DCC_NOTE_CALLER();
    dc_op op = message(DC_OP_SEND, buffer, count, type, peer, group);
    return dcc_submit(&op, NULL, 1, stream);
}

dc_status dc_recv(void *buffer, size_t count, dc_type type, int peer, dc_group *group,
                  dc_stream *stream) {
    DCC_NOTE_CALLER();
    dc_op op = message(DC_OP_RECV, buffer, count, type, peer, group);
    return dcc_submit(&op, NULL, 1, stream);
}

dc_status dc_send_tagged(const void *buffer, size_t count, dc_type type, int peer, int tag,
                         dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    dc_op op = message(DC_OP_SEND, buffer, count, type, peer, group);
    op.tag = tag;
    return dcc_submit(&op, NULL, 1, stream);
}

dc_status dc_recv_tagged(void *buffer, size_t count, dc_type type, int peer, int tag, int *source,
                         dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    dc_op op = message(DC_OP_RECV, buffer, count, type, peer, group);
    op.tag = tag;
    op.source = source;
    return dcc_submit(&op, NULL, 1, stream);
}

dc_status dc_send_shaped(const dc_tensor *tensor, dc_type type, int peer, dc_group *group,
                         dc_stream *stream) {
    DCC_NOTE_CALLER();
    uint64_t count = 0;
    dc_op elements = message(DC_OP_SEND, NULL, 0, type, peer, group);
    dc_status status = dcc_tensor_read(tensor, "tensor to send", &count, NULL, dcc_error());
    if (status != DC_OK)
        return dcc_refuse_op(status, __func__, &elements);
    elements.count = count;
    elements.in = (dc_operand){.tensors = tensor, .tensor_count = 1};
    int64_t *words = calloc(SHAPE_WORDS, sizeof *words);
    if (!words)
        return dcp_fail_memory(dcc_error());
    words[0] = tensor->ndim;
    for (int d = 0; d < tensor->ndim; d++)
        words[d + 1] = tensor->shape[d];
    dc_op ops[] = {message(DC_OP_SEND, words, SHAPE_WORDS, DC_INT64, peer, group), elements};
    struct dcc_extra extras[] = {{.kind = DCP_OP_SHAPE, .release = free, .state = words}, {0}};
    return dcc_submit(ops, extras, 2, stream);
}

dc_status dc_recv_shape(dc_shape *shape, int peer, dc_group *group) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(shape);
    DCP_TRY(dcc_group_check(group));
    int64_t words[SHAPE_WORDS] = {0};
    dc_op op = message(DC_OP_RECV, words, SHAPE_WORDS, DC_INT64, peer, group);
    DCP_TRY(dcc_submit_here(&op, &(struct dcc_extra){.kind = DCP_OP_SHAPE}));
    shape->ndim = (int)words[0];
    memcpy(shape->extents, words + 1, sizeof shape->extents);
    return DC_OK;
}

static dc_status receive_elements(void **buffer, const dc_shape *shape, dc_type type, int peer,
                                  dc_group *group, dc_stream *stream) {
    uint64_t count = 0;
    dc_tensor tensor = {.ndim = shape->ndim, .shape = shape->extents};
    DCP_TRY(dcc_tensor_read(&tensor, "received shape", &count, NULL, dcc_error()));
    DCP_TRY(dc_alloc(group->context, count * dcp_type_size(type), &tensor.data));
    dc_status status = dc_recv(tensor.data, count, type, peer, group, stream);
    if (status == DC_OK)
        *buffer = tensor.data;
    else
        dc_free(group->context, tensor.data);
    return status;
}

dc_status dc_recv_shaped(void **buffer, dc_shape *shape, dc_type type, int peer, dc_group *group,
                         dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(buffer);
    *buffer = NULL;
    DCP_TRY(dcc_group_check(group));
    dc_op op = message(DC_OP_RECV, NULL, 0, type, peer, group);
    dc_status status = dcp_type_size(type) ? dcc_stream_resolve(group->context, &stream)
                                           : dcc_invalid("unknown type %d", type);
    if (status != DC_OK)
        return dcc_refuse_op(status, __func__, &op);
    DCP_TRY(dc_recv_shape(shape, peer, group));
    return dcc_give_up(receive_elements(buffer, shape, type, peer, group, stream), group);
}

/* Narrows a buffer to one of its slices. */
static dc_status cut(const void **buffer, size_t *count, dc_type type, int slices, int slice) {
    if (slices < 1 || slice < 0 || slice >= slices)
        return dcc_invalid("there is no slice %d among %d; they count from 0", slice, slices);
    if (*count % (size_t)slices)
        return dcc_invalid("%zu elements do not divide into %d equal slices", *count, slices);
    if (*count > DCP_MAX_BYTES)
        return dcp_fail(dcc_error(), DC_ERR_LIMIT, "a count of %zu is too large", *count);
    *count /= (size_t)slices;
    if (*buffer)
        *buffer = (const char *)*buffer + *count * (size_t)slice * dcp_type_size(type);
    return DC_OK;
}

static dc_status submit_slice(dc_op op, int slices, int slice, const char *call,
                              dc_stream *stream) {
    dc_operand *side = op.kind == DC_OP_SEND ? &op.in : &op.out;
    const void *buffer = side->data;
    dc_status status = cut(&buffer, &op.count, op.type, slices, slice);
    side->data = (void *)buffer;
    return status == DC_OK ? dcc_submit(&op, NULL, 1, stream) : dcc_refuse_op(status, call, &op);
}

dc_status dc_partial_send(const void *buffer, size_t count, dc_type type, int slices, int slice,
                          int peer, dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return submit_slice(message(DC_OP_SEND, buffer, count, type, peer, group), slices, slice,
                        __func__, stream);
}

dc_status dc_partial_recv(void *buffer, size_t count, dc_type type, int slices, int slice, int peer,
                          dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    return submit_slice(message(DC_OP_RECV, buffer, count, type, peer, group), slices, slice,
                        __func__, stream);
}

dc_status dc_partial_all_gather(const void *in, void *out, size_t count, dc_type type,
                                dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(dcc_group_check(group));
    dc_status status = cut(&in, &count, type, dc_group_size(group), dc_group_rank(group));
    if (status != DC_OK)
        return dcc_refuse(status, __func__, group);
    return dc_all_gather(in, out, count, type, group, stream);
}
