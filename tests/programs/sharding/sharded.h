/* Float32 matrices on meshes, whose elements say where they belong. */
#ifndef TESTS_SHARDED_H
#define TESTS_SHARDED_H

#include "tests/support/rank.h"

/* From text such as "4,2". Its ranks are consecutive. */
static inline dc_mesh *mesh_of(dc_group *group, const char *text, int first_rank) {
    int shape[DC_MAX_AXES], ranks[64];
    dc_mesh_options options = {.size = sizeof options, .shape = shape, .ranks = ranks};
    for (char *end = NULL; *text; text = end + (*end == ','))
        shape[options.axes++] = (int)strtol(text, &end, 10);
    for (int i = 0; i < (int)LENGTH(ranks); i++)
        ranks[i] = first_rank + i;
    dc_mesh *mesh;
    OK(dc_mesh_create(group, &options, &mesh));
    return mesh;
}

static inline dc_layout matrix(const char *name, const dc_mesh *mesh, int64_t rows, int64_t columns,
                               const char *placements) {
    dc_layout layout = {.name = name, .mesh = mesh, .shape = {2, {rows, columns}}};
    OK(dc_layout_parse(&layout, placements));
    return layout;
}

static inline dc_dtensor *zeros(dc_layout layout) {
    dc_dtensor *tensor;
    OK(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor));
    return tensor;
}

enum visit {
    WRITE,
    VERIFY
};

/* Element n of the whole matrix is `scale` * (n % 100003) + `shift`. */
static inline void visit(enum visit action, const dc_dtensor *tensor, float scale, float shift) {
    const dc_layout *layout = dc_dtensor_layout(tensor);
    const dc_tensor *local = dc_dtensor_local(tensor);
    dc_shape shape, offset;
    OK(dc_layout_piece(layout, dc_group_rank(dc_mesh_group(layout->mesh)), &shape, &offset));
    for (int64_t row = 0; row < shape.extents[0]; row++)
        for (int64_t column = 0; column < shape.extents[1]; column++) {
            int64_t n =
                (offset.extents[0] + row) * layout->shape.extents[1] + offset.extents[1] + column;
            float *element =
                (float *)local->data + row * local->strides[0] + column * local->strides[1];
            float value = scale * (float)(n % 100003) + shift;
            if (action == WRITE)
                *element = value;
            else if (*element != value)
                FAIL("element %lld is %g, not %g", (long long)n, *element, value);
        }
}

#endif
