/* Usage: reshard_bench dc_alloc|malloc SIDE REPEATS [MESH FROM TO]...
 *
 * Times changes of layout of a SIDE x SIDE float32 matrix as dtensor.py does, and checks each.
 * With dc_alloc memory the result is allocated inside the timing, as DTensor's is. */
#include "tests/programs/sharding/sharded.h"

static dc_dtensor *make(dc_layout layout, bool heap) {
    if (!heap)
        return zeros(layout);
    dc_shape shape;
    OK(dc_layout_piece(&layout, dc_group_rank(dc_mesh_group(layout.mesh)), &shape, NULL));
    void *data = calloc((size_t)(shape.extents[0] * shape.extents[1]) + 1, sizeof(float));
    dc_dtensor *tensor;
    OK(dc_dtensor_wrap(&layout, DC_FLOAT32, &(dc_tensor){data, 2, shape.extents, NULL}, &tensor));
    return tensor;
}

static void unmake(dc_dtensor *tensor, bool heap) {
    if (heap)
        free(dc_dtensor_local(tensor)->data);
    OK(dc_dtensor_destroy(tensor));
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(dc_group *group, bool heap, int64_t side, int repeats, char **change) {
    dc_mesh *mesh = mesh_of(group, change[0], 0);
    dc_layout source = matrix(NULL, mesh, side, side, change[1]);
    dc_layout target = matrix(NULL, mesh, side, side, change[2]);
    dc_dtensor *from = make(source, heap), *to = make(target, heap);
    double *times = calloc((size_t)repeats + 1, sizeof *times);
    CHECK(times);
    visit(WRITE, from, 1, 0);
    for (int i = 0; i <= repeats; i++) { /* the first warms up */
        if (!heap)
            unmake(to, heap);
        OK(dc_barrier(group, NULL));
        double start = seconds_now();
        OK(heap ? dc_redistribute(&from, &to, 1, NULL)
                : dc_redistribute_new(&from, &target, &to, 1, NULL));
        times[i] = seconds_now() - start;
    }
    OK(dc_all_reduce(times, times, (size_t)repeats + 1, DC_FLOAT64, DC_MAX, group, NULL));
    int addends = 1;
    for (int axis = 0; axis < source.placement_count; axis++)
        addends *= source.placements[axis].kind == DC_PARTIAL ? dc_mesh_axis_size(mesh, axis) : 1;
    visit(VERIFY, to, (float)addends, 0);
    qsort(times + 1, (size_t)repeats, sizeof *times, by_value);
    double median = times[1 + (repeats - 1) / 2];
    free(times);
    unmake(from, heap);
    unmake(to, heap);
    OK(dc_mesh_destroy(mesh));
    return median;
}

int main(int argc, char **argv) {
    CHECK(argc >= 7 && argc % 3 == 1);
    dc_context *context;
    dc_group *group;
    OK(dc_open(DC_HOST, NULL, &context));
    OK(dc_group_join(context, NULL, &group));
    for (int at = 4; at < argc; at += 3) {
        double seconds =
            median_seconds(group, strcmp(argv[1], "malloc") == 0, strtol(argv[2], NULL, 10),
                           (int)strtol(argv[3], NULL, 10), argv + at);
        if (dc_group_rank(group) == 0)
            printf("%s%.9f%s", at == 4 ? "{\"seconds\": [" : ", ", seconds,
                   at + 3 == argc ? "]}\n" : "");
    }
    dc_close(context);
    return 0;
}
