/* Changes of layout between ordinary heap buffers, with pauses around each for the test to measure.
 * Each takes eight arguments: ROWS COLUMNS, then MESH FIRST_RANK PLACEMENTS for both sides. */
#include "tests/programs/sharding/sharded.h"

static dc_dtensor *on_the_heap(dc_group *group, char **size, char **side) {
    dc_mesh *mesh = mesh_of(group, side[0], (int)strtol(side[1], NULL, 10));
    dc_layout layout =
        matrix("x", mesh, strtol(size[0], NULL, 10), strtol(size[1], NULL, 10), side[2]);
    dc_shape shape;
    OK(dc_layout_piece(&layout, dc_group_rank(group), &shape, NULL));
    size_t bytes = (size_t)(shape.extents[0] * shape.extents[1]) * sizeof(float);
    dc_tensor local = {malloc(bytes + 1), shape.ndim, shape.extents, NULL};
    dc_dtensor *tensor;
    OK(dc_dtensor_wrap(&layout, DC_FLOAT32, &local, &tensor));
    OK(dc_mesh_destroy(mesh));
    visit(WRITE, tensor, 1, 0);
    return tensor;
}

int main(int argc, char **argv) {
    dc_context *context;
    dc_group *group;
    OK(dc_open(DC_HOST, NULL, &context));
    OK(dc_group_join(context, NULL, &group));
    for (int at = 1; at + 8 <= argc; at += 8) {
        dc_dtensor *from = on_the_heap(group, argv + at, argv + at + 2);
        dc_dtensor *to = on_the_heap(group, argv + at, argv + at + 5);
        char step[32];
        visit(WRITE, from, 1, 1);
        snprintf(step, sizeof step, "before %d", at / 8);
        pause_at(step);
        OK(dc_redistribute(&from, &to, 1, NULL));
        snprintf(step, sizeof step, "after %d", at / 8);
        pause_at(step);
        visit(VERIFY, to, 1, 1);
        free(dc_dtensor_local(from)->data);
        free(dc_dtensor_local(to)->data);
        OK(dc_dtensor_destroy(from));
        OK(dc_dtensor_destroy(to));
    }
    dc_close(context);
    return 0;
}
