/* Changes of layout. Distributing and gathering are changes to or from a replicated tensor. */
#include "client/lib/api/mesh/mesh.h"
#include "client/lib/api/submit.h"
#include "proto/base/types.h"
#include "proto/op/mesh/notation.h"

#include <stdlib.h>
#include <string.h>

/* What one operation's dc_op and dcc_extra point to. */
struct change {
    struct dcp_reshard *spec;
    dc_tensor inputs[2];
    char label[DCP_LABEL_SIZE];
};

struct batch {
    dc_op *ops;
    struct dcc_extra *extras;
    struct change *changes;
};

dc_status dcc_refuse_on_mesh(dc_status status, const char *call, const dc_layout *layout) {
    dc_group *group = layout && layout->mesh ? layout->mesh->group : NULL;
    return group && !group->context->forked ? dcc_refuse(status, call, group) : status;
}

static dc_status check_pair(const dc_dtensor *from, const dc_dtensor *to, struct dcp_error *error) {
    if (from->layout.mesh->group != to->layout.mesh->group)
        return dcp_fail(error, DC_ERR_INVALID,
                        "the source and the destination lie on meshes over "
                        "different groups; make both over one, with lists of ranks");
    if (memcmp(&from->checked.shape, &to->checked.shape, sizeof to->checked.shape) != 0)
        return dcp_fail(
            error, DC_ERR_INVALID, "the source has the shape %s, and the destination %s",
            dcp_shape_text(&from->checked.shape).text, dcp_shape_text(&to->checked.shape).text);
    if (from->type != to->type)
        return dcp_fail(error, DC_ERR_INVALID, "the source is %s, and the destination %s",
                        dcp_type_name(from->type), dcp_type_name(to->type));
    return DC_OK;
}

static struct dcp_reshard_side side_of(const dc_dtensor *tensor) {
    return (struct dcp_reshard_side){&tensor->checked.on_mesh, tensor->layout.mesh->ranks, 0};
}

static dc_status prepare(const struct batch *batch, size_t index, const dc_dtensor *from,
                         const dc_dtensor *to, struct dcp_error *error) {
    struct change *change = &batch->changes[index];
    const char *name = from->layout.name ? from->layout.name : to->layout.name;
    if (name)
        snprintf(change->label, sizeof change->label, "%s", name);
    else
        snprintf(change->label, sizeof change->label, "tensor %zu", index);
    if (check_pair(from, to, error) != DC_OK) {
        if (!name)
            return dcp_fail(error, DC_ERR_INVALID, "%s: %s", change->label, error->text);
        return dcc_blame_tensor(from->layout.name ? &from->layout : &to->layout, DC_ERR_INVALID);
    }
    change->spec = dcp_reshard_create(&from->checked.shape,
                                      (struct dcp_reshard_side[]){side_of(from), side_of(to)});
    if (!change->spec)
        return dcp_fail_memory(error);

    dc_group *group = from->layout.mesh->group;
    bool zeros = dcp_reshard_writes_zeros(change->spec, (uint32_t)dc_group_rank(group));
    change->inputs[DCP_RESHARD_PIECE] = from->local;
    change->inputs[DCP_RESHARD_ZERO] = (dc_tensor){.data = (void *)&dcc_zero};
    batch->ops[index] = (dc_op){.size = sizeof(dc_op),
                                .type = from->type,
                                .group = group,
                                .in = {.tensors = change->inputs, .tensor_count = 1U + zeros},
                                .out = {.tensors = &to->local, .tensor_count = 1},
                                .label = dcc_label_or(change->label)};
    batch->extras[index] =
        (struct dcc_extra){.kind = DCP_OP_REDISTRIBUTE,
                           .spec = change->spec,
                           .spec_size = (uint32_t)dcp_reshard_size(change->spec)};
    return DC_OK;
}

static dc_status submit(const struct batch *batch, dc_dtensor *const *from, dc_dtensor *const *to,
                        size_t count, dc_stream *stream) {
    for (size_t i = 0; i < count; i++) {
        if (!from[i] || !to[i])
            return dcc_invalid("dc_redistribute: %s[%zu] is NULL", from[i] ? "to" : "from", i);
        dc_status status = prepare(batch, i, from[i], to[i], dcc_error());
        if (status != DC_OK)
            return dcc_refuse_on_mesh(status, "redistribute", &from[i]->layout);
    }
    return dcc_submit(batch->ops, batch->extras, count, stream);
}

dc_status dc_redistribute(dc_dtensor *const *from, dc_dtensor *const *to, size_t count,
                          dc_stream *stream) {
    DCC_NOTE_CALLER();
    if (count == 0)
        return DC_OK;
    DCC_REQUIRE(from);
    DCC_REQUIRE(to);
    struct batch batch = {calloc(count, sizeof *batch.ops), calloc(count, sizeof *batch.extras),
                          calloc(count, sizeof *batch.changes)};
    dc_status status = batch.ops && batch.extras && batch.changes
                           ? submit(&batch, from, to, count, stream)
                           : dcp_fail_memory(dcc_error());
    for (size_t i = 0; batch.changes && i < count; i++)
        free(batch.changes[i].spec);
    free(batch.ops);
    free(batch.extras);
    free(batch.changes);
    return status;
}

static dc_status check_list(dc_dtensor *const *tensors, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!tensors || !tensors[i])
            return dcc_invalid("%s[%zu] is NULL", name, i);
    return DC_OK;
}

dc_status dc_redistribute_new(dc_dtensor *const *from, const dc_layout *layouts, dc_dtensor **to,
                              size_t count, dc_stream *stream) {
    DCC_NOTE_CALLER();
    if (count == 0)
        return DC_OK;
    DCP_TRY(check_list(from, count, "dc_redistribute_new: from"));
    DCC_REQUIRE(layouts);
    DCC_REQUIRE(to);
    if (to == from)
        return dcc_invalid("dc_redistribute_new: `from` and `to` are the same array");
    dc_status status = DC_OK;
    size_t made = 0;
    while (made < count &&
           (status = dc_dtensor_empty(&layouts[made], from[made]->type, &to[made])) == DC_OK)
        made++;
    if (status == DC_OK)
        status = dc_redistribute(from, to, count, stream);
    else
        (void)dcc_refuse_on_mesh(status, "redistribute", &from[made]->layout);
    while (status != DC_OK && made-- > 0) {
        (void)dc_dtensor_destroy(to[made]);
        to[made] = NULL;
    }
    return status;
}

dc_status dc_rule_apply(dc_rule rule, dc_dtensor *const *inputs, dc_dtensor **conformed,
                        size_t input_count, dc_layout *outputs, size_t output_count,
                        dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCP_TRY(check_list(inputs, input_count, "dc_rule_apply: inputs"));
    dc_layout *layouts = calloc(input_count + 1, sizeof *layouts);
    if (!layouts)
        return dcp_fail_memory(dcc_error());
    for (size_t i = 0; i < input_count; i++)
        layouts[i] = inputs[i]->layout;
    dc_status status = dc_rule_infer(rule, DC_FORWARD, layouts, input_count, outputs, output_count);
    if (status == DC_OK)
        status = dc_redistribute_new(inputs, layouts, conformed, input_count, stream);
    else
        (void)dcc_refuse_on_mesh(status, "dc_rule_apply", layouts);
    free(layouts);
    return status;
}

/* `whole` as a tensor that is replicated on `root` alone, or on every rank. */
static dc_status wrap_whole(const dc_dtensor *like, const dc_tensor *whole, int root,
                            bool all_ranks, dc_dtensor **wrapped) {
    dc_group *group = like->layout.mesh->group;
    if (!all_ranks && (root < 0 || root >= dc_group_size(group)))
        return dcc_invalid("root %d is out of range; the group's ranks are 0 to %d", root,
                           dc_group_size(group) - 1);
    dc_mesh_options one = {.size = sizeof one, .axes = 1, .shape = &(int){1}, .ranks = &root};
    dc_mesh *mesh = NULL;
    DCP_TRY(dc_mesh_create(group, all_ranks ? NULL : &one, &mesh));
    dc_layout layout = {.name = like->layout.name, .mesh = mesh, .shape = like->layout.shape};
    bool holds = all_ranks || root == dc_group_rank(group);
    dc_status status = dc_dtensor_wrap(&layout, like->type, holds ? whole : NULL, wrapped);
    (void)dc_mesh_destroy(mesh);
    return status;
}

/* `side` is the one that `whole` is on. */
static dc_status exchange_whole(const dc_dtensor *tensor, const dc_tensor *whole,
                                enum dcp_side side, int root, dc_stream *stream) {
    dc_dtensor *sides[DCP_SIDES] = {(dc_dtensor *)tensor, (dc_dtensor *)tensor};
    dc_status status =
        wrap_whole(tensor, whole, root, side == DCP_OUT && root == DC_ALL_RANKS, &sides[side]);
    if (status != DC_OK)
        return dcc_refuse_on_mesh(status,
                                  side == DCP_IN ? "dc_dtensor_distribute" : "dc_dtensor_gather",
                                  &tensor->layout);
    status = dc_redistribute(&sides[DCP_IN], &sides[DCP_OUT], 1, stream);
    (void)dc_dtensor_destroy(sides[side]);
    return status;
}

dc_status dc_dtensor_distribute(const dc_tensor *whole, dc_dtensor *tensor, int root,
                                dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(tensor);
    return exchange_whole(tensor, whole, DCP_IN, root, stream);
}

dc_status dc_dtensor_gather(const dc_dtensor *tensor, const dc_tensor *whole, int root,
                            dc_stream *stream) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(tensor);
    return exchange_whole(tensor, whole, DCP_OUT, root, stream);
}
