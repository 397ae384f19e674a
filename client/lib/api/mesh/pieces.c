/* Distributed tensors over the caller's own pieces, which are checked against the layout. */
#include "client/lib/api/mesh/mesh.h"
#include "client/lib/api/submit.h"
#include "client/lib/request/tensor.h"
#include "proto/base/text.h"
#include "proto/base/types.h"
#include "proto/op/mesh/notation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LISTED_RANKS 16

/* What one rank says of a tensor. It travels as bytes, and its padding stays zero. */
struct claim {
    struct dcc_layout layout;
    uint32_t type, usable;
    uint64_t ranks_hash;
    struct dcp_shape piece;
};

static bool is_empty(const struct dcp_shape *shape) {
    bool empty = false;
    for (int d = 0; d < shape->ndim; d++)
        empty |= shape->extent[d] == 0;
    return empty;
}

static struct dcp_shape due_to(const dc_dtensor *tensor, int rank) {
    dc_shape shape;
    dcc_layout_piece(&tensor->layout, &tensor->checked, rank, &shape, NULL);
    return dcc_shape_of(&shape);
}

/* No piece at all stands for an empty one, and outside the mesh so does any that is empty. */
static dc_status read_piece(const dc_dtensor *tensor, const dc_tensor *local,
                            struct dcp_shape *shape, struct dcp_error *error) {
    const dc_mesh *mesh = tensor->layout.mesh;
    uint64_t count = 0;
    *shape = dcc_shape_of(&tensor->local_shape);
    if (!local && is_empty(shape))
        return DC_OK;
    if (!local)
        return dcp_fail(error, DC_ERR_INVALID, "rank %d gave no memory, and needs %s",
                        dc_group_rank(mesh->group), dcp_shape_text(shape).text);
    DCP_TRY(dcc_tensor_read(local, "piece", &count, NULL, error));
    if (count > 0 && !local->data)
        return dcp_fail(error, DC_ERR_INVALID, "the data of rank %d's piece is NULL",
                        dc_group_rank(mesh->group));
    if (count == 0 && dcc_mesh_member(mesh, dc_group_rank(mesh->group)) == DCP_NO_MEMBER)
        return DC_OK;
    *shape = (struct dcp_shape){.ndim = local->ndim};
    for (int d = 0; d < local->ndim; d++)
        shape->extent[d] = local->shape[d];
    return DC_OK;
}

/* The mesh's extents in one dimension: those claimed or, without `claims`, those due. */
static void list_extents(const dc_dtensor *tensor, const struct claim *claims, int dim,
                         struct dcp_error *error) {
    const dc_mesh *mesh = tensor->layout.mesh;
    for (uint32_t member = 0; member < dcp_min(mesh->size, LISTED_RANKS); member++) {
        uint32_t rank = mesh->ranks[member];
        struct dcp_shape shape = claims ? claims[rank].piece : due_to(tensor, (int)rank);
        dcp_text_append(error->text, sizeof error->text, "%s%" PRId64, member ? "," : "",
                        shape.extent[dim]);
    }
    if (mesh->size > LISTED_RANKS)
        dcp_text_append(error->text, sizeof error->text, ",...");
}

/* `claims` may be NULL. */
static dc_status check_piece(const dc_dtensor *tensor, int rank, const struct dcp_shape *piece,
                             const struct claim *claims, struct dcp_error *error) {
    struct dcp_shape due = due_to(tensor, rank);
    if (memcmp(piece, &due, sizeof due) == 0)
        return DC_OK;
    const struct dcc_layout *layout = &tensor->checked;
    dcp_error_set(error, DC_ERR_INVALID,
                  "rank %d has a piece of %s, where %s as %s on mesh %s gives it %s", rank,
                  dcp_shape_text(piece).text, dcp_shape_text(&layout->shape).text,
                  dcp_placements_text(&layout->on_mesh).text, dcp_mesh_text(&layout->on_mesh).text,
                  dcp_shape_text(&due).text);
    if (piece->ndim != due.ndim || dcc_mesh_member(tensor->layout.mesh, rank) == DCP_NO_MEMBER)
        return DC_ERR_INVALID;
    int dim = 0;
    while (dim + 1 < due.ndim && piece->extent[dim] == due.extent[dim])
        dim++;
    dcp_text_append(error->text, sizeof error->text, "; in dimension %d the pieces must be ", dim);
    list_extents(tensor, NULL, dim, error);
    if (claims) {
        dcp_text_append(error->text, sizeof error->text, ", not ");
        list_extents(tensor, claims, dim, error);
    }
    return DC_ERR_INVALID;
}

static void adopt(dc_dtensor *tensor, const dc_tensor *local) {
    if (!local)
        return;
    tensor->local.data = local->data;
    for (int d = 0; local->strides && local->ndim == tensor->local.ndim && d < local->ndim; d++)
        tensor->local_strides[d] = local->strides[d];
}

static dc_status check_alone(const dc_dtensor *tensor, const dc_tensor *local,
                             struct dcp_error *error) {
    struct dcp_shape piece;
    DCP_TRY(read_piece(tensor, local, &piece, error));
    return check_piece(tensor, dc_group_rank(tensor->layout.mesh->group), &piece, NULL, error);
}

dc_status dc_dtensor_wrap(const dc_layout *layout, dc_type type, const dc_tensor *local,
                          dc_dtensor **tensor) {
    DCC_REQUIRE(tensor);
    DCP_TRY(dcc_dtensor_create(layout, type, tensor));
    dc_status status = check_alone(*tensor, local, dcc_error());
    if (status == DC_OK)
        adopt(*tensor, local);
    return dcc_dtensor_conclude(status, tensor);
}

/* ---- Checking together */

static void describe_claim(const struct claim *claims, int rank, struct dcp_error *error) {
    const struct dcc_layout *layout = &claims[rank].layout;
    dcp_text_append(error->text, sizeof error->text, "rank %d has %s %s as %s on mesh %s", rank,
                    dcp_type_name(claims[rank].type), dcp_shape_text(&layout->shape).text,
                    dcp_placements_text(&layout->on_mesh).text,
                    dcp_mesh_text(&layout->on_mesh).text);
}

static dc_status check_claims(const dc_dtensor *tensor, const struct claim *claims,
                              struct dcp_error *error) {
    int ranks = dc_group_size(tensor->layout.mesh->group);
    for (int rank = 1; rank < ranks; rank++) {
        if (memcmp(&claims[rank], claims, offsetof(struct claim, usable)) == 0 &&
            claims[rank].ranks_hash == claims->ranks_hash)
            continue;
        dcp_error_set(error, DC_ERR_MISMATCH, "the ranks disagree on the layout: ");
        describe_claim(claims, 0, error);
        dcp_text_append(error->text, sizeof error->text, ", ");
        describe_claim(claims, rank, error);
        if (claims[rank].ranks_hash != claims->ranks_hash)
            dcp_text_append(error->text, sizeof error->text, " of other ranks");
        return DC_ERR_MISMATCH;
    }
    for (int rank = 0; rank < ranks; rank++) {
        if (!claims[rank].usable)
            return dcp_fail(error, DC_ERR_INVALID, "the piece of rank %d is missing or malformed",
                            rank);
        DCP_TRY(check_piece(tensor, rank, &claims[rank].piece, claims, error));
    }
    return DC_OK;
}

static dc_status check_together(const dc_dtensor *tensor, const dc_tensor *local,
                                struct claim *claims, struct dcp_error *error) {
    const dc_mesh *mesh = tensor->layout.mesh;
    struct claim *own = &claims[dc_group_rank(mesh->group)];
    struct dcp_error own_error;
    own->layout.shape = tensor->checked.shape;
    own->layout.on_mesh = tensor->checked.on_mesh;
    own->type = tensor->type;
    own->usable = read_piece(tensor, local, &own->piece, &own_error) == DC_OK;
    for (uint32_t member = 0; member < mesh->size; member++)
        own->ranks_hash = dcp_hash(own->ranks_hash, mesh->ranks[member]);
    dc_op op = {.size = sizeof op,
                .kind = DC_OP_ALL_GATHER,
                .type = DC_UINT8,
                .group = mesh->group,
                .count = sizeof *own,
                .in.data = own,
                .out.data = claims,
                .label = dcc_label_or("dc_dtensor_from_local")};
    DCP_TRY(dcc_submit_here(&op, NULL));
    if (own->usable)
        return check_claims(tensor, claims, error);
    *error = own_error;
    return error->status;
}

dc_status dc_dtensor_from_local(const dc_layout *layout, dc_type type, const dc_tensor *local,
                                dc_dtensor **tensor) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(tensor);
    dc_status status = dcc_dtensor_create(layout, type, tensor);
    if (status != DC_OK)
        return dcc_refuse_on_mesh(status, "dc_dtensor_from_local", layout);
    struct claim *claims = calloc((size_t)dc_group_size(layout->mesh->group), sizeof *claims);
    status =
        claims ? check_together(*tensor, local, claims, dcc_error()) : dcp_fail_memory(dcc_error());
    free(claims);
    if (status == DC_OK)
        adopt(*tensor, local);
    return dcc_dtensor_conclude(status, tensor);
}
