/* Seeded chains of layouts, each of which must preserve its tensors. The build puts chain_main() in
 * the place of property_main(), so it runs on the property test's kinds of memory. */
#include "tests/programs/property/property.h"

#include <inttypes.h>

enum {
    LINKS = 4,      /* layouts in a chain */
    MOST_BATCH = 3, /* tensors that go through it together */
    MOST_RANKS = 16,
    UNWRITTEN = -99999
};

struct world {
    const struct platform *platform;
    dc_context *context;
    dc_group *group;
    dc_stream *stream;
    uint64_t seed, number;
    uint64_t shared; /* random state that is the same on every rank */
    uint64_t own;    /* and this rank's own */
};

/* A piece with any strides, in any kind of memory, with a copy on the host. */
struct buffer {
    const struct memory_kind *kind;
    dc_type type;
    dc_shape shape, offset;
    int64_t strides[DC_MAX_DIMS];
    int64_t count, span, origin;
    char *memory, *copy;
    dc_tensor tensor;
};

struct link {
    dc_layout layout;
    struct buffer buffer;
    dc_dtensor *tensor;
};

static void put(struct buffer *buffer, int64_t place, int64_t value) {
    if (buffer->type == DC_FLOAT32)
        ((float *)buffer->copy)[place] = (float)value;
    else if (buffer->type == DC_FLOAT64)
        ((double *)buffer->copy)[place] = (double)value;
    else
        ((int32_t *)buffer->copy)[place] = (int32_t)value;
}

static double get(const struct buffer *buffer, int64_t place) {
    if (buffer->type == DC_FLOAT32)
        return ((float *)buffer->copy)[place];
    return buffer->type == DC_FLOAT64 ? ((double *)buffer->copy)[place]
                                      : ((int32_t *)buffer->copy)[place];
}

static size_t bytes_of(const struct buffer *buffer) {
    return (size_t)buffer->span * dc_type_size(buffer->type);
}

/* The buffer has its type and shape. Dimensions may be rotated, padded and reversed. */
static void allocate(struct world *world, struct buffer *buffer) {
    int ndim = buffer->shape.ndim;
    bool plain = one_in(&world->own, 2);
    int turn = plain ? 0 : (int)random_below(&world->own, 4);
    buffer->span = buffer->count = 1;
    buffer->origin = 0;
    for (int i = 0; i < ndim; i++) {
        int d = (turn + ndim - 1 - i) % ndim;
        int64_t extent = buffer->shape.extents[d];
        bool reversed = !plain && extent > 0 && one_in(&world->own, 6);
        buffer->strides[d] = reversed ? -buffer->span : buffer->span;
        buffer->origin += reversed ? buffer->span * (extent - 1) : 0;
        buffer->span *= extent + (extent == 0 || (!plain && one_in(&world->own, 3)));
        buffer->count *= extent;
    }
    buffer->kind = world->platform->kinds[random_below(&world->own, world->platform->kind_count)];
    buffer->memory = buffer->kind->allocate(world->context, bytes_of(buffer));
    buffer->copy = malloc(bytes_of(buffer));
    CHECK(buffer->copy);
    for (int64_t place = 0; place < buffer->span; place++)
        put(buffer, place, UNWRITTEN);
    buffer->kind->write(buffer->memory, buffer->copy, bytes_of(buffer));
    buffer->tensor =
        (dc_tensor){buffer->memory + buffer->origin * (int64_t)dc_type_size(buffer->type), ndim,
                    buffer->shape.extents, buffer->strides};
}

static void release(const struct world *world, struct buffer *buffer) {
    buffer->kind->release(world->context, buffer->memory);
    free(buffer->copy);
}

/* The tensor's value at a piece's nth element, and where that lies. */
static int64_t value_at(const struct buffer *buffer, int64_t n, int64_t *place) {
    uint64_t state = 0;
    *place = buffer->origin;
    for (int d = buffer->shape.ndim - 1; d >= 0; n /= buffer->shape.extents[d--]) {
        state =
            state * 1000003 + (uint64_t)(buffer->offset.extents[d] + n % buffer->shape.extents[d]);
        *place += n % buffer->shape.extents[d] * buffer->strides[d];
    }
    return (int64_t)random_below(&state, 20001) - 10000;
}

/* What a rank holds of `value`, so that along each partial axis the ranks all differ. */
static int64_t contribution(const dc_layout *layout, const int *coordinate, int64_t value) {
    for (int axis = 0; axis < layout->placement_count; axis++) {
        if (layout->placements[axis].kind != DC_PARTIAL)
            continue;
        int64_t size = dc_mesh_axis_size(layout->mesh, axis), at = coordinate[axis];
        int64_t balanced = at ? at : -size * (size - 1) / 2, distance = (at + llabs(value)) % size;
        dc_reduction reduction = layout->placements[axis].reduction;
        if (reduction == DC_SUM || reduction == DC_AVG)
            value = balanced + (reduction == DC_SUM && at ? 0 : value);
        else
            value += reduction == DC_MIN ? distance : -distance;
    }
    return value;
}

/* A NULL layout stands for the whole tensor. */
static void fill(const struct world *world, const dc_layout *layout, struct buffer *buffer) {
    int coordinate[DC_MAX_AXES] = {0};
    if (layout)
        OK(dc_mesh_coordinate(layout->mesh, dc_group_rank(world->group), coordinate));
    for (int64_t n = 0, place = 0; n < buffer->count; n++) {
        int64_t value = value_at(buffer, n, &place);
        put(buffer, place, layout ? contribution(layout, coordinate, value) : value);
    }
    buffer->kind->write(buffer->memory, buffer->copy, bytes_of(buffer));
}

static void verify(const struct world *world, struct buffer *buffer, bool values_too) {
    buffer->kind->read(buffer->copy, buffer->memory, bytes_of(buffer));
    int64_t written = 0;
    for (int64_t place = 0; place < buffer->span; place++)
        written += get(buffer, place) != UNWRITTEN;
    if (written != buffer->count)
        FAIL("seed %" PRIu64 ", case %" PRIu64 ": %" PRId64 " elements were written, not %" PRId64,
             world->seed, world->number, written, buffer->count);
    for (int64_t n = 0, place = 0; values_too && n < buffer->count; n++) {
        int64_t value = value_at(buffer, n, &place);
        if (get(buffer, place) != (double)value)
            FAIL("seed %" PRIu64 ", case %" PRIu64 ": element %" PRId64 " is %g, not %" PRId64,
                 world->seed, world->number, n, get(buffer, place), value);
    }
}

static dc_mesh *random_mesh(struct world *world) {
    int ranks[MOST_RANKS] = {0}, shape[3], size = dc_group_size(world->group), room = size;
    bool shuffled = one_in(&world->shared, 2);
    CHECK(size <= MOST_RANKS);
    for (int i = 0; i < size; i++) {
        int other = shuffled ? (int)random_below(&world->shared, (size_t)i + 1) : i;
        ranks[i] = ranks[other];
        ranks[other] = i;
    }
    int axes = 1 + (int)random_below(&world->shared, LENGTH(shape));
    for (int axis = 0; axis < axes; axis++) {
        shape[axis] = 1 + (int)random_below(&world->shared, room < 3 ? (size_t)room : 3);
        if (axis + 1 == axes && !one_in(&world->shared, 4))
            shape[axis] = room;
        CHECK(shape[axis] > 0);
        room /= shape[axis];
    }
    dc_mesh *mesh;
    dc_mesh_options options = {sizeof options, axes, shape, NULL, ranks};
    OK(dc_mesh_create(world->group, &options, &mesh));
    return mesh;
}

/* Returns whether any is partial. */
static bool random_placements(struct world *world, dc_layout *layout, dc_type type) {
    static const dc_reduction reductions[] = {DC_SUM, DC_MIN, DC_MAX, DC_AVG};
    dc_reduction family = reductions[random_below(&world->shared, type == DC_INT32 ? 3 : 4)];
    bool partial = false;
    layout->placement_count = dc_mesh_axes(layout->mesh);
    for (int axis = 0; axis < layout->placement_count; axis++) {
        size_t draw = random_below(&world->shared, 4);
        dc_placement *placement = &layout->placements[axis];
        *placement = (dc_placement){DC_REPLICATE, 0, 0};
        if (draw == 0)
            *placement = (dc_placement){
                DC_PARTIAL, 0, family == DC_AVG && one_in(&world->shared, 3) ? DC_SUM : family};
        else if (draw > 1 && layout->shape.ndim > 0)
            *placement = (dc_placement){
                DC_SHARD, (int)random_below(&world->shared, (size_t)layout->shape.ndim), 0};
        partial |= draw == 0;
    }
    return partial;
}

static dc_shape random_shape(struct world *world) {
    dc_shape shape = {.ndim = (int)random_below(&world->shared, 5)};
    for (int d = 0; d < shape.ndim; d++)
        shape.extents[d] =
            one_in(&world->shared, 24) ? 0 : 1 + (int64_t)random_below(&world->shared, 9);
    if (one_in(&world->shared, 24)) /* takes several rounds of the pipeline */
        shape = (dc_shape){2, {200 + (int64_t)random_below(&world->shared, 200), 701}};
    return shape;
}

static bool forge(struct world *world, struct link *link, const dc_mesh *mesh,
                  const struct buffer *whole) {
    link->layout = (dc_layout){.mesh = mesh, .shape = whole->shape};
    bool partial = random_placements(world, &link->layout, whole->type);
    link->buffer.type = whole->type;
    OK(dc_layout_piece(&link->layout, dc_group_rank(world->group), &link->buffer.shape,
                       &link->buffer.offset));
    allocate(world, &link->buffer);
    OK(dc_dtensor_wrap(&link->layout, whole->type, &link->buffer.tensor, &link->tensor));
    return partial;
}

static int random_root(struct world *world) {
    return (int)random_below(&world->shared, (size_t)dc_group_size(world->group));
}

static void gather_and_verify(struct world *world, const struct link *link, dc_stream *stream) {
    int root = one_in(&world->shared, 2) ? DC_ALL_RANKS : random_root(world);
    bool receives = root == DC_ALL_RANKS || root == dc_group_rank(world->group);
    struct buffer whole = {.type = link->buffer.type, .shape = link->layout.shape};
    allocate(world, &whole);
    OK(dc_dtensor_gather(link->tensor, receives ? &whole.tensor : NULL, root, stream));
    OK(dc_stream_sync(world->context, stream));
    if (receives)
        verify(world, &whole, true);
    release(world, &whole);
}

static void run_chain(struct world *world) {
    static const dc_type types[] = {DC_FLOAT32, DC_FLOAT64, DC_INT32};
    size_t batch = 1 + random_below(&world->shared, MOST_BATCH);
    dc_stream *stream = one_in(&world->own, 2) ? world->stream : NULL;
    struct buffer wholes[MOST_BATCH] = {{0}};
    struct link links[LINKS][MOST_BATCH];
    dc_dtensor *tensors[LINKS][MOST_BATCH];
    bool partial[MOST_BATCH];
    for (struct buffer *whole = wholes; whole < wholes + batch; whole++) {
        whole->type = types[random_below(&world->shared, LENGTH(types))];
        whole->shape = random_shape(world);
        allocate(world, whole);
        fill(world, NULL, whole);
    }
    dc_mesh *mesh = NULL;
    for (int step = 0; step < LINKS; step++) {
        if (!mesh || one_in(&world->shared, 2)) {
            OK(dc_mesh_destroy(mesh));
            mesh = random_mesh(world);
        }
        for (size_t i = 0; i < batch; i++) {
            partial[i] = forge(world, &links[step][i], mesh, &wholes[i]);
            tensors[step][i] = links[step][i].tensor;
            if (step == 0)
                OK(dc_dtensor_distribute(&wholes[i].tensor, tensors[0][i], random_root(world),
                                         stream));
        }
        if (step > 0)
            OK(dc_redistribute(tensors[step - 1], tensors[step], batch, stream));
        OK(dc_stream_sync(world->context, stream));
        for (size_t i = 0; i < batch; i++) {
            struct link *link = &links[step][i];
            verify(world, &link->buffer, !partial[i]);
            if (partial[i] || step + 1 == LINKS)
                gather_and_verify(world, link, stream);
            if (partial[i]) /* what arrived is mostly zeros, or all alike */
                fill(world, &link->layout, &link->buffer);
        }
    }
    for (size_t i = 0; i < batch; i++) {
        for (int step = 0; step < LINKS; step++) {
            OK(dc_dtensor_destroy(tensors[step][i]));
            release(world, &links[step][i].buffer);
        }
        release(world, &wholes[i]);
    }
    OK(dc_mesh_destroy(mesh));
}

/* Tensors that the library fills are on the context's device. */
static void check_filled(struct world *world, int64_t rows, int32_t value) {
    dc_mesh *mesh = random_mesh(world);
    dc_layout layout = {.mesh = mesh, .shape = {2, {rows, 701}}};
    random_placements(world, &layout, DC_INT32);
    dc_dtensor *tensor;
    OK(value ? dc_dtensor_full(&layout, DC_INT32, &value, &tensor)
             : dc_dtensor_zeros(&layout, DC_INT32, &tensor));
    struct buffer whole = {.type = DC_INT32, .shape = layout.shape};
    allocate(world, &whole);
    OK(dc_dtensor_gather(tensor, &whole.tensor, DC_ALL_RANKS, NULL));
    OK(dc_dtensor_destroy(tensor));
    OK(dc_stream_sync(world->context, NULL));
    verify(world, &whole, false);
    for (int64_t place = 0; place < whole.span; place++)
        CHECK(get(&whole, place) == value || get(&whole, place) == UNWRITTEN);
    release(world, &whole);
    OK(dc_mesh_destroy(mesh));
}

int chain_main(int argc, char **argv, const struct platform *platform) {
    CHECK(argc > 3);
    struct world world = {.platform = platform, .seed = strtoull(argv[1], NULL, 10)};
    uint64_t first = strtoull(argv[2], NULL, 10), cases = strtoull(argv[3], NULL, 10);
    OK(dc_open(platform->device, NULL, &world.context));
    OK(dc_group_join(world.context, NULL, &world.group));
    OK(dc_stream_create(world.context, NULL, &world.stream));
    world.shared = world.own = world.seed;
    check_filled(&world, 301, 0x01020304);
    check_filled(&world, 301, 0);
    check_filled(&world, 3, -7);
    for (world.number = first; world.number < first + cases; world.number++) {
        world.shared = world.seed << 20 ^ world.number;
        world.own = random_next(&world.shared) + (uint64_t)dc_group_rank(world.group);
        run_chain(&world);
    }
    printf("%" PRIu64 " cases passed\n", cases);
    dc_close(world.context);
    return 0;
}
