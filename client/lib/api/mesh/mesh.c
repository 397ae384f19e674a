#include "client/lib/api/mesh/mesh.h"

#include "client/lib/state/error.h"
#include "client/lib/state/group.h"
#include "proto/base/limits.h"
#include "proto/base/text.h"
#include "proto/op/mesh/notation.h"

#include <stdlib.h>
#include <string.h>

static bool has_axis(const dc_mesh *mesh, int axis) {
    return mesh && axis >= 0 && axis < mesh->grid.axes;
}

static dc_status check_axis(const dc_mesh *mesh, int axis, struct dcp_error *error) {
    if (has_axis(mesh, axis))
        return DC_OK;
    return dcp_fail(error, DC_ERR_INVALID, "the mesh %s has no axis %d",
                    dcp_mesh_text(&mesh->grid).text, axis);
}

dc_mesh *dcc_mesh_hold(const dc_mesh *mesh) {
    dc_mesh *held = (dc_mesh *)mesh;
    atomic_fetch_add(&held->references, 1);
    return held;
}

dc_status dc_mesh_destroy(dc_mesh *mesh) {
    if (!mesh || atomic_fetch_sub(&mesh->references, 1) > 1)
        return DC_OK;
    dc_status status = mesh->owns_group ? dc_group_destroy(mesh->group) : DC_OK;
    for (int axis = 0; axis < DC_MAX_AXES; axis++) {
        dc_status left = dc_mesh_destroy(mesh->lines[axis].mesh);
        status = left != DC_OK ? left : status;
        pthread_mutex_destroy(&mesh->lines[axis].lock);
        free(mesh->names[axis]);
    }
    free(mesh);
    return status;
}

/* Leaves the ranks to the caller. `names` may be NULL, and so may each. */
static dc_status allocate(dc_group *group, const struct dcp_layout *grid, const char *const *names,
                          dc_mesh **made, struct dcp_error *error) {
    uint32_t size = dcp_layout_members(grid);
    dc_mesh *mesh = calloc(1, sizeof *mesh + size * sizeof mesh->ranks[0]);
    if (!mesh)
        return dcp_fail_memory(error);
    atomic_init(&mesh->references, 1);
    for (int axis = 0; axis < DC_MAX_AXES; axis++)
        mesh->lines[axis].lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    mesh->group = group;
    mesh->grid = *grid;
    mesh->size = size;
    for (int axis = 0; names && axis < grid->axes; axis++) {
        mesh->names[axis] = names[axis] ? strdup(names[axis]) : NULL;
        if (names[axis] && !mesh->names[axis]) {
            (void)dc_mesh_destroy(mesh);
            return dcp_fail_memory(error);
        }
    }
    *made = mesh;
    return DC_OK;
}

static dc_status read_grid(const dc_group *group, const dc_mesh_options *options,
                           struct dcp_layout *grid, struct dcp_error *error) {
    if (options->axes == 0 && !options->shape && group) {
        *grid = (struct dcp_layout){1, {{.size = dc_group_size(group)}}};
        return DC_OK;
    }
    if (!options->shape)
        return dcp_fail(error, DC_ERR_INVALID, "the mesh needs a shape");
    *grid = (struct dcp_layout){.axes = options->axes};
    for (int axis = 0; axis < grid->axes && axis < DC_MAX_AXES; axis++)
        grid->axis[axis].size = options->shape[axis];
    DCP_TRY(dcp_mesh_check(grid, error));
    if (group && dcp_layout_members(grid) > (uint32_t)dc_group_size(group))
        return dcp_fail(error, DC_ERR_INVALID, "the mesh %s has %u ranks, and its group only %d",
                        dcp_mesh_text(grid).text, dcp_layout_members(grid), dc_group_size(group));
    return DC_OK;
}

static dc_status check_members(const dc_mesh *mesh, struct dcp_error *error) {
    for (int axis = 0; axis < mesh->grid.axes; axis++) {
        int first = dc_mesh_find_axis(mesh, mesh->names[axis]);
        if (mesh->names[axis] && first != axis)
            return dcp_fail(error, DC_ERR_INVALID, "mesh axes %d and %d have the same name", first,
                            axis);
    }
    uint32_t ranks = mesh->group ? (uint32_t)dc_group_size(mesh->group) : DCP_MAX_RANKS;
    return dcp_mesh_check_ranks(mesh->ranks, mesh->size, ranks, error);
}

dc_status dc_mesh_create(dc_group *group, const dc_mesh_options *options, dc_mesh **mesh) {
    struct dcp_error *error = dcc_error();
    dc_mesh_options given;
    struct dcp_layout grid;
    dc_mesh *made = NULL;
    DCC_REQUIRE(mesh);
    DCP_TRY(dcc_read_struct(&given, sizeof given, options, "dc_mesh_options"));
    DCP_TRY(group ? dcc_group_check(group) : DC_OK);
    DCP_TRY(read_grid(group, &given, &grid, error));
    DCP_TRY(allocate(group, &grid, given.names, &made, error));
    for (uint32_t member = 0; member < made->size; member++)
        made->ranks[member] = given.ranks ? (uint32_t)given.ranks[member] : member;
    dc_status status = check_members(made, error);
    if (status == DC_OK)
        *mesh = made;
    else
        (void)dc_mesh_destroy(made);
    return status;
}

/* ---- Looking up */

dc_group *dc_mesh_group(const dc_mesh *mesh) {
    return mesh ? mesh->group : NULL;
}

int dc_mesh_size(const dc_mesh *mesh) {
    return mesh ? (int)mesh->size : -1;
}

int dc_mesh_axes(const dc_mesh *mesh) {
    return mesh ? mesh->grid.axes : -1;
}

int dc_mesh_axis_size(const dc_mesh *mesh, int axis) {
    return has_axis(mesh, axis) ? mesh->grid.axis[axis].size : -1;
}

const char *dc_mesh_axis_name(const dc_mesh *mesh, int axis) {
    return has_axis(mesh, axis) ? mesh->names[axis] : NULL;
}

int dc_mesh_find_axis(const dc_mesh *mesh, const char *name) {
    for (int axis = 0; name && has_axis(mesh, axis); axis++)
        if (mesh->names[axis] && strcmp(mesh->names[axis], name) == 0)
            return axis;
    return -1;
}

int dc_mesh_rank(const dc_mesh *mesh, const int *coordinate) {
    if (!mesh || !coordinate)
        return -1;
    int member = 0;
    for (int axis = 0; axis < mesh->grid.axes; axis++) {
        if (coordinate[axis] < 0 || coordinate[axis] >= mesh->grid.axis[axis].size)
            return -1;
        member = member * mesh->grid.axis[axis].size + coordinate[axis];
    }
    return (int)mesh->ranks[member];
}

uint32_t dcc_mesh_member(const dc_mesh *mesh, int rank) {
    uint32_t guess = (uint32_t)rank - mesh->ranks[0]; /* most meshes have consecutive ranks */
    if (guess < mesh->size && mesh->ranks[guess] == (uint32_t)rank)
        return guess;
    for (uint32_t member = 0; member < mesh->size; member++)
        if (mesh->ranks[member] == (uint32_t)rank)
            return member;
    return DCP_NO_MEMBER;
}

dc_status dc_mesh_coordinate(const dc_mesh *mesh, int rank, int *coordinate) {
    DCC_REQUIRE(mesh);
    DCC_REQUIRE(coordinate);
    if (rank < 0)
        return dcc_invalid("there is no rank %d", rank);
    uint32_t member = dcc_mesh_member(mesh, rank);
    for (int axis = 0; axis < mesh->grid.axes; axis++)
        coordinate[axis] = -1;
    if (member != DCP_NO_MEMBER)
        dcp_layout_coordinate(&mesh->grid, member, coordinate);
    return DC_OK;
}

/* ---- Parts of a mesh */

/* The mesh that starts at `corner` and runs along `axes`, whose sizes `grid` gives. */
static dc_status cut(const dc_mesh *mesh, const int *corner, const int *axes,
                     const struct dcp_layout *grid, dc_mesh **made, struct dcp_error *error) {
    const char *names[DC_MAX_AXES] = {0};
    for (int i = 0; i < grid->axes; i++)
        names[i] = mesh->names[axes[i]];
    DCP_TRY(allocate(mesh->group, grid, names, made, error));
    for (uint32_t member = 0; member < (*made)->size; member++) {
        int steps[DC_MAX_AXES] = {0}, coordinate[DC_MAX_AXES];
        dcp_layout_coordinate(grid, member, steps);
        memcpy(coordinate, corner, sizeof coordinate);
        for (int i = 0; i < grid->axes; i++)
            coordinate[axes[i]] += steps[i];
        (*made)->ranks[member] = (uint32_t)dc_mesh_rank(mesh, coordinate);
    }
    return DC_OK;
}

dc_status dc_mesh_slice(const dc_mesh *mesh, int axis, int first, int count, dc_mesh **slice) {
    static const int every_axis[DC_MAX_AXES] = {0, 1, 2, 3, 4, 5, 6, 7};
    struct dcp_error *error = dcc_error();
    DCC_REQUIRE(mesh);
    DCC_REQUIRE(slice);
    DCP_TRY(check_axis(mesh, axis, error));
    struct dcp_layout grid = mesh->grid;
    if (first < 0 || count < 1 || count > grid.axis[axis].size - first)
        return dcp_fail(error, DC_ERR_INVALID,
                        "axis %d of the mesh %s has no slice of %d coordinates from %d on", axis,
                        dcp_mesh_text(&grid).text, count, first);
    int corner[DC_MAX_AXES] = {0};
    corner[axis] = first;
    grid.axis[axis].size = count;
    return cut(mesh, corner, every_axis, &grid, slice, error);
}

static dc_status cut_through_self(const dc_mesh *mesh, const int *axes, int count, dc_mesh **made,
                                  struct dcp_error *error) {
    if (!mesh->group)
        return dcp_fail(error, DC_ERR_INVALID, "a mesh without a group has no subgroups");
    int rank = dc_group_rank(mesh->group), corner[DC_MAX_AXES] = {0};
    DCP_TRY(dc_mesh_coordinate(mesh, rank, corner));
    if (corner[0] < 0)
        return dcp_fail(error, DC_ERR_INVALID, "rank %d is outside the mesh", rank);
    if (count < 1 || count > mesh->grid.axes)
        return dcp_fail(error, DC_ERR_INVALID, "a part of the mesh %s has 1 to %d axes, not %d",
                        dcp_mesh_text(&mesh->grid).text, mesh->grid.axes, count);
    struct dcp_layout grid = {.axes = count};
    unsigned taken = 0;
    for (int i = 0; i < count; i++) {
        DCP_TRY(check_axis(mesh, axes[i], error));
        if (taken >> axes[i] & 1)
            return dcp_fail(error, DC_ERR_INVALID, "mesh axis %d is given twice", axes[i]);
        taken |= 1U << axes[i];
        grid.axis[i] = mesh->grid.axis[axes[i]];
        corner[axes[i]] = 0;
    }
    return cut(mesh, corner, axes, &grid, made, error);
}

/* Gives the mesh a group of its own, named after its axes for dcctl to show. */
static dc_status secede(dc_mesh *mesh, const int *axes) {
    char name[DCP_NAME_SIZE] = "";
    for (int i = 0; i < mesh->grid.axes; i++)
        if (mesh->names[i])
            dcp_text_append(name, sizeof name, "%s%.24s", i ? "," : "", mesh->names[i]);
        else
            dcp_text_append(name, sizeof name, "%saxis%d", i ? "," : "", axes[i]);
    dcp_text_sanitize(name, sizeof name);
    dc_group_options options = {.size = sizeof options, .name = name};
    dc_group *group = NULL;
    DCP_TRY(
        dc_group_create(mesh->group, (const int *)mesh->ranks, (int)mesh->size, &options, &group));
    mesh->group = group;
    mesh->owns_group = true;
    for (uint32_t member = 0; member < mesh->size; member++)
        mesh->ranks[member] = member;
    return DC_OK;
}

dc_status dc_mesh_submesh(dc_mesh *mesh, const int *axes, int count, dc_mesh **submesh) {
    DCC_REQUIRE(mesh);
    DCC_REQUIRE(axes);
    DCC_REQUIRE(submesh);
    dc_mesh *made = NULL;
    DCP_TRY(cut_through_self(mesh, axes, count, &made, dcc_error()));
    dc_status status = secede(made, axes);
    if (status == DC_OK)
        *submesh = made;
    else
        (void)dc_mesh_destroy(made);
    return status;
}

dc_status dc_mesh_axis_group(dc_mesh *mesh, int axis, dc_group **group) {
    DCC_REQUIRE(mesh);
    DCC_REQUIRE(group);
    DCP_TRY(check_axis(mesh, axis, dcc_error()));
    struct dcc_line *line = &mesh->lines[axis];
    /* This lock alone is held while the `interrupted` callback runs. */
    if (pthread_mutex_lock(&line->lock) != 0)
        return dcc_invalid("dc_mesh_axis_group: the call that this one has interrupted is still "
                           "making the group of axis %d",
                           axis);
    dc_status status = line->mesh ? DC_OK : dc_mesh_submesh(mesh, &axis, 1, &line->mesh);
    if (status == DC_OK)
        *group = line->mesh->group;
    pthread_mutex_unlock(&line->lock);
    return status;
}
