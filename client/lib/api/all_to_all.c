/* All-to-all on tensors, whose shapes are checked before they become counts. */
#include "client/lib/api/submit.h"
#include "client/lib/request/tensor.h"
#include "proto/base/types.h"

#include <inttypes.h>
#include <stdlib.h>

static dc_op exchange(dc_op_kind kind, const dc_tensor *in, const dc_tensor *out, size_t tensors,
                      dc_type type, dc_group *group) {
    return (dc_op){.size = sizeof(dc_op),
                   .kind = kind,
                   .type = type,
                   .group = group,
                   .in = {.tensors = in, .tensor_count = tensors},
                   .out = {.tensors = out, .tensor_count = tensors}};
}

static dc_status submit_shaped(const dc_op *op, dc_stream *stream) {
    return dcc_submit(op, &(struct dcc_extra){.row = dcc_row_digest(op->in.tensors)}, 1, stream);
}

static dc_status match_shapes(const dc_tensor *model, const dc_tensor *tensor, const char *role,
                              int first_dimension) {
    char texts[2][DCC_SHAPE_TEXT_SIZE];
    uint64_t count = 0;
    DCP_TRY(dcc_tensor_read(tensor, role, &count, NULL, dcc_error()));
    if (dcc_shapes_equal(model, tensor, first_dimension))
        return DC_OK;
    return dcc_invalid("the shapes do not match: the %s is %s, but the input is %s", role,
                       dcc_shape_text(tensor, texts[0]), dcc_shape_text(model, texts[1]));
}

static dc_status check_list(const dc_tensor *in, const dc_tensor *out, size_t count,
                            const dc_group *group, uint64_t *elements) {
    if (!in || !out || count != group->join.ranks)
        return dcc_invalid("each list needs %u tensors, one for each rank, but has %zu",
                           group->join.ranks, in && out ? count : 0);
    DCP_TRY(dcc_tensor_read(in, "input", elements, NULL, dcc_error()));
    for (size_t i = 0; i < count; i++) {
        char role[48];
        snprintf(role, sizeof role, "input for rank %zu", i);
        DCP_TRY(match_shapes(in, &in[i], role, 0));
        snprintf(role, sizeof role, "output from rank %zu", i);
        if (out[i].data)
            DCP_TRY(match_shapes(in, &out[i], role, 0));
    }
    return DC_OK;
}

dc_status dc_all_to_all_list(const dc_tensor *in, dc_tensor *out, size_t count, dc_type type,
                             dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(dcc_group_check(group));
    uint64_t elements = 0;
    dc_status status = check_list(in, out, count, group, &elements);
    if (status != DC_OK)
        return dcc_refuse(status, __func__, group);
    dc_tensor *filled = calloc(count, sizeof *filled);
    if (!filled)
        return dcp_fail_memory(dcc_error());
    for (size_t i = 0; status == DC_OK && i < count; i++) {
        filled[i] = out[i].data ? out[i] : (dc_tensor){.ndim = in[i].ndim, .shape = in[i].shape};
        if (!out[i].data)
            status = dc_alloc(group->context, elements * dcp_type_size(type), &filled[i].data);
    }
    dc_op op = exchange(DC_OP_ALL_TO_ALL, in, filled, count, type, group);
    op.count = elements;
    status = status == DC_OK ? submit_shaped(&op, stream) : dcc_refuse(status, __func__, group);
    for (size_t i = 0; i < count; i++) {
        if (status == DC_OK)
            out[i] = filled[i];
        else if (!out[i].data)
            dc_free(group->context, filled[i].data);
    }
    free(filled);
    return status;
}

/* Turns numbers of rows, or equal blocks, into counts for each rank. */
static dc_status count_rows(const dc_tensor *tensor, const int64_t *rows, const char *role,
                            uint32_t ranks, size_t *counts) {
    uint64_t elements = 0;
    DCP_TRY(dcc_tensor_read(tensor, role, &elements, NULL, dcc_error()));
    if (tensor->ndim == 0)
        return dcc_invalid("the %s is a scalar, and has no dimension 0 to cut", role);
    int64_t extent = tensor->shape[0], total = 0;
    if (!rows && extent % ranks)
        return dcc_invalid("the %s has %" PRId64 " rows, which do not divide among %u ranks", role,
                           extent, ranks);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        int64_t share = rows ? rows[rank] : extent / ranks;
        if (share < 0 || __builtin_add_overflow(total, share, &total))
            return dcc_invalid("the %s's split for rank %u is %" PRId64
                               " rows, which is negative or "
                               "too large",
                               role, rank, share);
        if (counts)
            counts[rank] = extent ? (size_t)share * (elements / (uint64_t)extent) : 0;
    }
    if (total != extent)
        return dcc_invalid("the %s's splits sum to %" PRId64 " rows, but it has %" PRId64, role,
                           total, extent);
    return DC_OK;
}

dc_status dc_all_to_all_tensor(const dc_tensor *in, const dc_tensor *out, dc_type type,
                               dc_group *group, dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(dcc_group_check(group));
    dc_status status = count_rows(in, NULL, "input", group->join.ranks, NULL);
    if (status == DC_OK)
        status = match_shapes(in, out, "output", 0);
    if (status != DC_OK)
        return dcc_refuse(status, __func__, group);
    uint64_t elements = 0;
    DCP_TRY(dcc_tensor_read(in, "input", &elements, NULL, dcc_error()));
    dc_op op = exchange(DC_OP_ALL_TO_ALL, in, out, 1, type, group);
    op.count = elements / group->join.ranks;
    return submit_shaped(&op, stream);
}

dc_status dc_all_to_all_rows(const dc_tensor *in, const int64_t *in_rows, const dc_tensor *out,
                             const int64_t *out_rows, dc_type type, dc_group *group,
                             dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(dcc_group_check(group));
    uint32_t ranks = group->join.ranks;
    size_t *counts = calloc(2 * (size_t)ranks, sizeof *counts);
    if (!counts)
        return dcp_fail_memory(dcc_error());
    dc_status status = count_rows(in, in_rows, "input", ranks, counts);
    if (status == DC_OK)
        status = count_rows(out, out_rows, "output", ranks, counts + ranks);
    if (status == DC_OK)
        status = match_shapes(in, out, "output", 1);
    dc_op op = exchange(DC_OP_ALL_TO_ALL_V, in, out, 1, type, group);
    op.in.counts = counts;
    op.out.counts = counts + ranks;
    status = status == DC_OK ? submit_shaped(&op, stream) : dcc_refuse(status, __func__, group);
    free(counts);
    return status;
}
