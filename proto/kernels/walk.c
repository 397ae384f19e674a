#include "proto/kernels/walk.h"

#include "proto/base/util.h"

/* A position in a box. Offsets are unsigned so that they may wrap on the way to a valid one. */
struct cursor {
    char *origin;
    const struct dcp_box *box;
    uint64_t last; /* the innermost dimension */
    uint64_t offset;
    uint64_t index[DC_MAX_DIMS];
};

static void cursor_seek(struct cursor *cursor, const struct dcp_place *place) {
    static const struct dcp_box endless_row = {1, {UINT64_MAX}, {1}};
    const struct dcp_box *box = dcp_place_is_contiguous(place) ? &endless_row : place->box;
    cursor->origin = place->address;
    cursor->box = box;
    cursor->last = box->ndim - 1;
    cursor->offset = 0;
    uint64_t rest = place->start;
    for (uint64_t d = cursor->last; d > 0; d--) {
        cursor->index[d] = rest % box->shape[d];
        cursor->offset += cursor->index[d] * (uint64_t)box->stride[d];
        rest /= box->shape[d];
    }
    cursor->index[0] = rest;
    cursor->offset += rest * (uint64_t)box->stride[0];
}

static inline uint64_t cursor_left(const struct cursor *cursor, uint64_t dimension) {
    return cursor->box->shape[dimension] - cursor->index[dimension];
}

/* Whether runs of this length are the box's own rows. Otherwise they are pieces of one row. */
static inline bool takes_whole_rows(const struct cursor *cursor, uint64_t run) {
    return cursor->last > 0 && run == cursor->box->shape[cursor->last];
}

/* How many elements ahead of the cursor lie in evenly spaced runs of this length. */
static inline uint64_t cursor_reach(const struct cursor *cursor, uint64_t run) {
    return takes_whole_rows(cursor, run) ? cursor_left(cursor, cursor->last - 1) * run
                                         : cursor_left(cursor, cursor->last);
}

static inline void cursor_advance(struct cursor *cursor, uint64_t d, uint64_t steps) {
    const struct dcp_box *box = cursor->box;
    cursor->index[d] += steps;
    cursor->offset += steps * (uint64_t)box->stride[d];
    for (; d > 0 && cursor->index[d] == box->shape[d]; d--) {
        cursor->index[d] = 0;
        cursor->index[d - 1]++;
        cursor->offset += (uint64_t)box->stride[d - 1] - box->shape[d] * (uint64_t)box->stride[d];
    }
}

/* Returns where the patch lies, and moves past it. */
static inline struct dcp_grid cursor_take(struct cursor *cursor, const struct dcp_patch *patch) {
    const int64_t *stride = cursor->box->stride;
    uint64_t step = (uint64_t)stride[cursor->last] * patch->size, pitch = step * patch->run;
    char *address = cursor->origin + (int64_t)(cursor->offset * patch->size);
    if (takes_whole_rows(cursor, patch->run)) {
        pitch = (uint64_t)stride[cursor->last - 1] * patch->size;
        cursor_advance(cursor, cursor->last - 1, patch->rows);
    } else {
        cursor_advance(cursor, cursor->last, patch->rows * patch->run);
    }
    return (struct dcp_grid){address, (int64_t)pitch, (int64_t)step};
}

void dcp_walk_copy(const struct dcp_kernels *kernels, const struct dcp_place *to,
                   const struct dcp_place *from, uint64_t count, unsigned size, bool streaming) {
    struct cursor writer, reader;
    cursor_seek(&writer, to);
    cursor_seek(&reader, from);
    struct dcp_patch patch = {.size = size, .streaming = streaming};
    while (count > 0) {
        uint64_t run =
            dcp_min(cursor_left(&writer, writer.last), cursor_left(&reader, reader.last));
        run = dcp_min(run, count);
        uint64_t reach = dcp_min(cursor_reach(&writer, run), cursor_reach(&reader, run));
        reach = dcp_min(reach, count);
        patch.run = run;
        patch.rows = reach - run < run ? 1 : reach / run;
        patch.to = cursor_take(&writer, &patch);
        patch.from = cursor_take(&reader, &patch);
        kernels->move(&patch);
        count -= patch.rows * run;
    }
}
