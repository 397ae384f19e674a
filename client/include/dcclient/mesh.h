/* Tensors that are spread over a mesh of ranks. Include <dcclient.h> instead.
 *
 * Meshes and distributed tensors are the caller's to destroy, before their group. A call talks to
 * other ranks only where its comment says so. */
#ifndef DCCLIENT_MESH_H
#define DCCLIENT_MESH_H

#include <dcclient.h>
#include <dcclient/placement.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dc_mesh dc_mesh;
typedef struct dc_dtensor dc_dtensor;

/* ---- Meshes ---------------------------------------------------------------------------------- */

typedef struct dc_mesh_options {
    size_t size;
    int axes;                 /* 1 to DC_MAX_AXES; default: one axis with all the group's ranks */
    const int *shape;         /* the size of each axis */
    const char *const *names; /* of each axis; optional */
    const int *ranks;         /* of the group, in row-major order; default 0, 1, 2, ... */
} dc_mesh_options;

/* A mesh may hold only some of the group's ranks. With a NULL group it needs no daemon, and serves
 * for everything but distributed tensors and subgroups. */
dc_status dc_mesh_create(dc_group *group, const dc_mesh_options *options, dc_mesh **mesh);

/* Tensors on the mesh keep it alive. Its axis groups go with it. */
dc_status dc_mesh_destroy(dc_mesh *mesh);

/* -1 or NULL when there is no such mesh, axis, name or coordinate. */
dc_group *dc_mesh_group(const dc_mesh *mesh);
int dc_mesh_size(const dc_mesh *mesh);
int dc_mesh_axes(const dc_mesh *mesh);
int dc_mesh_axis_size(const dc_mesh *mesh, int axis);
const char *dc_mesh_axis_name(const dc_mesh *mesh, int axis);
int dc_mesh_find_axis(const dc_mesh *mesh, const char *name);
int dc_mesh_rank(const dc_mesh *mesh, const int *coordinate);

/* Writes one entry for each axis; all are -1 for a rank outside the mesh. */
dc_status dc_mesh_coordinate(const dc_mesh *mesh, int rank, int *coordinate);

/* The ranks that differ from this one only along `axis`, in the order of that coordinate. The
 * first call blocks until they have all made it. The mesh owns the group. */
dc_status dc_mesh_axis_group(dc_mesh *mesh, int axis, dc_group **group);

/* The mesh that runs through this rank along the given axes, in their given order. It is over a
 * new group of its own ranks, which it owns, and the call blocks until they have all made it. */
dc_status dc_mesh_submesh(dc_mesh *mesh, const int *axes, int count, dc_mesh **submesh);

/* Coordinates `first` to `first + count - 1` of one axis, as a mesh over the same group. */
dc_status dc_mesh_slice(const dc_mesh *mesh, int axis, int first, int count, dc_mesh **slice);

/* ---- Layouts ---------------------------------------------------------------------------------
 * Plain values and pure functions. */

typedef struct dc_layout {
    const char *name; /* of the tensor, for errors; optional */
    const dc_mesh *mesh;
    dc_shape shape;      /* of the whole tensor */
    int placement_count; /* one for each axis of the mesh; 0: replicated along all */
    dc_placement placements[DC_MAX_AXES];
    uint64_t reserved[4]; /* zero; layouts go in arrays, so they cannot grow */
} dc_layout;

/* Sets the placements of a layout that has its mesh and shape, from text such as "S0,R,Pavg":
 * R, S<dimension>, P or Psum, Pavg, Pmin, Pmax. */
dc_status dc_layout_parse(dc_layout *layout, const char *placements);

/* The same from Paddle's form. `dims_mapping` gives each dimension the axis that shards it, or -1.
 * `partial` gives each axis its reduction, or 0, and may be NULL. */
dc_status dc_layout_from_dims_mapping(dc_layout *layout, const int *dims_mapping,
                                      const dc_reduction *partial);

/* The reverse. A dimension that two axes shard has no such form. */
dc_status dc_layout_to_dims_mapping(const dc_layout *layout, int *dims_mapping,
                                    dc_reduction *partial);

/* The piece that `rank` holds, and where it starts in the whole tensor. Where an extent is 0, the
 * offset is the global extent. A rank outside the mesh gets the shape [0] and no offsets. `offset`
 * may be NULL. */
dc_status dc_layout_piece(const dc_layout *layout, int rank, dc_shape *shape, dc_shape *offset);

/* ---- Rules ----------------------------------------------------------------------------------- */

typedef enum dc_rule {
    DC_RULE_DATA_PARALLEL = 1, /* dimension 0 is sharded as on the deciding side, and no other */
    DC_RULE_REPLICATED = 2     /* nothing is sharded */
} dc_rule;

typedef enum dc_direction {
    DC_FORWARD = 0, /* the inputs decide, and the outputs take the first input's mesh */
    DC_REVERSE = 1  /* the outputs decide */
} dc_direction;

/* Replaces the placements of an operator's inputs and outputs with those that the rule infers,
 * none of them partial. On failure it changes nothing. */
dc_status dc_rule_infer(dc_rule rule, dc_direction direction, dc_layout *inputs, size_t input_count,
                        dc_layout *outputs, size_t output_count);

/* ---- Distributed tensors ---------------------------------------------------------------------
 * A layout, a type and this rank's piece. Ranks of the group that are outside the mesh make the
 * tensor too, and hold nothing. */

/* The piece is dc_alloc memory on the context's device, which the tensor owns. `value` points to
 * one element; it is the value of the whole tensor, so along a partial sum only coordinate 0 holds
 * it. The piece is filled when the call returns. */
dc_status dc_dtensor_empty(const dc_layout *layout, dc_type type, dc_dtensor **tensor);
dc_status dc_dtensor_zeros(const dc_layout *layout, dc_type type, dc_dtensor **tensor);
dc_status dc_dtensor_full(const dc_layout *layout, dc_type type, const void *value,
                          dc_dtensor **tensor);

/* The piece is the caller's memory, with any strides, and is not copied. `local` must have the
 * shape of dc_layout_piece; it may be NULL where that is empty. */
dc_status dc_dtensor_wrap(const dc_layout *layout, dc_type type, const dc_tensor *local,
                          dc_dtensor **tensor);

/* dc_dtensor_wrap, checked together: every rank of the group calls it, it blocks, and if one rank's
 * piece is wrong they are all refused. */
dc_status dc_dtensor_from_local(const dc_layout *layout, dc_type type, const dc_tensor *local,
                                dc_dtensor **tensor);

/* Safe while work is pending if the tensor owns its piece, as dc_free is. */
dc_status dc_dtensor_destroy(dc_dtensor *tensor);

/* Valid as long as the tensor. NULL or 0 when `tensor` is NULL. */
const dc_layout *dc_dtensor_layout(const dc_dtensor *tensor);
const int64_t *dc_dtensor_strides(const dc_dtensor *tensor); /* of the whole tensor: contiguous */
const dc_tensor *dc_dtensor_local(const dc_dtensor *tensor); /* its strides are never NULL */
dc_type dc_dtensor_type(const dc_dtensor *tensor);

/* ---- Changing layout -------------------------------------------------------------------------
 * Collectives of the meshes' group: all its ranks call them, also those in neither mesh. */

/* Gives each to[i] the value of from[i]. The two have one shape and type, meshes over one group,
 * and pieces that do not overlap. An axis that is partial in both, on one mesh, stays unreduced.
 * Along any other partial axis of to[i], a sum has the value at coordinate 0 and zeros elsewhere,
 * and the other reductions have the value everywhere. */
dc_status dc_redistribute(dc_dtensor *const *from, dc_dtensor *const *to, size_t count,
                          dc_stream *stream);

/* dc_dtensor_empty for each layout, then dc_redistribute. */
dc_status dc_redistribute_new(dc_dtensor *const *from, const dc_layout *layouts, dc_dtensor **to,
                              size_t count, dc_stream *stream);

/* dc_rule_infer forward, then dc_redistribute_new of the inputs into `conformed`. `outputs` gets
 * the layouts for the operator's results. */
dc_status dc_rule_apply(dc_rule rule, dc_dtensor *const *inputs, dc_dtensor **conformed,
                        size_t input_count, dc_layout *outputs, size_t output_count,
                        dc_stream *stream);

/* `whole` is read on `root` only, and may be NULL elsewhere. */
dc_status dc_dtensor_distribute(const dc_tensor *whole, dc_dtensor *tensor, int root,
                                dc_stream *stream);

#define DC_ALL_RANKS (-1)

/* `whole` is written on `root`, or on DC_ALL_RANKS of the group, and may be NULL elsewhere. */
dc_status dc_dtensor_gather(const dc_dtensor *tensor, const dc_tensor *whole, int root,
                            dc_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
