/* Usage: sharding SCENARIO, on four ranks. */
#include "tests/programs/sharding/sharded.h"

static dc_context *context;
static dc_group *world;
static dc_mesh *line, *square;
static int rank;

/* Replaces the tensor by one with other placements. */
static void change(dc_dtensor **tensor, const char *placements) {
    dc_layout layout = *dc_dtensor_layout(*tensor);
    dc_dtensor *next;
    OK(dc_layout_parse(&layout, placements));
    OK(dc_redistribute_new(tensor, &layout, &next, 1, NULL));
    OK(dc_dtensor_destroy(*tensor));
    *tensor = next;
}

static void uneven_round_trip(void) {
    dc_dtensor *tensor = zeros(matrix("x", line, 5, 10, "R"));
    visit(WRITE, tensor, 1, 0);
    change(&tensor, "S0");
    CHECK_EQUAL(dc_dtensor_local(tensor)->shape[0], ((int[]){2, 2, 1, 0})[rank]);
    visit(VERIFY, tensor, 1, 0);
    change(&tensor, "S1");
    CHECK_EQUAL(dc_dtensor_local(tensor)->shape[1], ((int[]){3, 3, 3, 1})[rank]);
    visit(VERIFY, tensor, 1, 0);
    change(&tensor, "R");
    visit(VERIFY, tensor, 1, 0);
    OK(dc_dtensor_destroy(tensor));
}

static void wrong_widths(void) {
    float data[3 * 5];
    dc_tensor local = {data, 2, (int64_t[]){3, 2 + rank}, NULL};
    dc_layout layout = matrix("wide", line, 3, 14, "S1");
    dc_dtensor *tensor = NULL;
    GIVES(dc_dtensor_from_local(&layout, DC_FLOAT32, &local, &tensor), DC_ERR_INVALID, "\"wide\"",
          "2,3,4,5", "4,4,4,2");
    if (rank != 2)
        GIVES(dc_dtensor_wrap(&layout, DC_FLOAT32, &local, &tensor), DC_ERR_INVALID, "\"wide\"",
              "4,4,4,2");
    CHECK(!tensor);

    local.shape = (int64_t[]){3, rank < 3 ? 4 : 2};
    GIVES(dc_dtensor_from_local(&layout, DC_FLOAT32, rank == 1 ? NULL : &local, &tensor),
          DC_ERR_INVALID, "rank 1");
    OK(dc_dtensor_from_local(&layout, DC_FLOAT32, &local, &tensor));
    CHECK(dc_dtensor_local(tensor)->data == data);
    OK(dc_dtensor_destroy(tensor));
}

static void factories(void) {
    dc_layout layout = matrix("x", square, 7, 5, "S0,P");
    dc_dtensor *tensor;
    OK(dc_dtensor_full(&layout, DC_FLOAT32, &(float){2.5F}, &tensor));
    CHECK_EQUAL(dc_dtensor_strides(tensor)[0], 5);
    CHECK_EQUAL(dc_dtensor_layout(tensor)->shape.extents[0], 7);
    visit(VERIFY, tensor, 0, rank % 2 ? 0 : 2.5F);
    change(&tensor, "R,S1");
    visit(VERIFY, tensor, 0, 2.5F);
    OK(dc_dtensor_destroy(tensor));

    /* One rank alone can do this, and it gets memory that was dirty. */
    if (rank == 3) {
        tensor = zeros((dc_layout){.mesh = square, .shape = {2, {7, 5}}});
        CHECK_EQUAL(dc_dtensor_layout(tensor)->placement_count, 2);
        CHECK_EQUAL(dc_dtensor_local(tensor)->shape[0], 7);
        visit(VERIFY, tensor, 0, 0);
        OK(dc_dtensor_destroy(tensor));
    }
}

static void partial_destinations(void) {
    dc_dtensor *tensor = zeros(matrix("x", square, 6, 5, "S1,S0"));
    visit(WRITE, tensor, 1, 1);
    change(&tensor, "Psum,Pavg");
    visit(VERIFY, tensor, rank < 2, rank < 2);

    /* ((0 + 1) / 2 + (2 + 3) / 2) is 3. */
    visit(WRITE, tensor, 1, (float)rank);
    change(&tensor, "R,S0");
    visit(VERIFY, tensor, 2, 3);

    change(&tensor, "Pmax,S0");
    visit(WRITE, tensor, 1, rank < 2 ? 10 : 20);
    change(&tensor, "Pmax,S1");
    visit(VERIFY, tensor, 1, rank < 2 ? 10 : 20);
    OK(dc_dtensor_destroy(tensor));
}

static void check_sum(dc_group *group, int expected) {
    int sum = rank;
    OK(dc_all_reduce(&sum, &sum, 1, DC_INT32, DC_SUM, group, NULL));
    CHECK_EQUAL(sum, expected);
}

static void parts_of_meshes(void) {
    dc_mesh *mesh, *row, *transposed, *half;
    dc_mesh_options options = {sizeof options, 2, (int[]){2, 2}, (const char *[]){"dp", "tp"},
                               (int[]){3, 2, 1, 0}};
    OK(dc_mesh_create(world, &options, &mesh));
    int at[2];
    OK(dc_mesh_coordinate(mesh, rank, at));
    CHECK_EQUAL(at[0] * 2 + at[1], 3 - rank);
    dc_group *groups[2], *again;
    for (int axis = 0; axis < 2; axis++) {
        OK(dc_mesh_axis_group(mesh, dc_mesh_find_axis(mesh, axis ? "tp" : "dp"), &groups[axis]));
        CHECK_EQUAL(dc_group_rank(groups[axis]), at[axis]);
    }
    OK(dc_mesh_axis_group(mesh, 0, &again));
    CHECK(again == groups[0]);
    check_sum(groups[0], rank % 2 ? 4 : 2);
    check_sum(groups[1], rank < 2 ? 1 : 5);

    /* Each row changes a tensor of its own. */
    OK(dc_mesh_submesh(mesh, (int[]){1}, 1, &row));
    CHECK(strcmp(dc_mesh_axis_name(row, 0), "tp") == 0);
    dc_dtensor *tensor = zeros(matrix("x", row, 3 + at[0], 4, "S0"));
    OK(dc_mesh_destroy(row));
    visit(WRITE, tensor, 1, (float)at[0]);
    change(&tensor, "S1");
    visit(VERIFY, tensor, 1, (float)at[0]);
    OK(dc_dtensor_destroy(tensor));

    OK(dc_mesh_submesh(mesh, (int[]){1, 0}, 2, &transposed));
    CHECK_EQUAL(dc_group_rank(dc_mesh_group(transposed)), at[1] * 2 + at[0]);
    OK(dc_mesh_slice(mesh, 1, 1, 1, &half));
    CHECK(dc_mesh_group(half) == world && dc_mesh_size(half) == 2);
    CHECK_EQUAL(dc_mesh_rank(half, (int[]){0, 0}), 2);
    OK(dc_mesh_coordinate(half, rank, at));
    CHECK_EQUAL(at[0], ((int[]){1, -1, 0, -1})[rank]);
    if (rank % 2)
        GIVES(dc_mesh_axis_group(half, 0, &again), DC_ERR_INVALID, "outside the mesh");
    OK(dc_mesh_destroy(half));
    OK(dc_mesh_destroy(transposed));
    OK(dc_mesh_destroy(mesh));
}

static void rules(void) {
    dc_dtensor *inputs[] = {zeros(matrix("x", square, 5, 4, "S1,S0")),
                            zeros(matrix("y", square, 5, 3, "P,R"))};
    dc_dtensor *conformed[2] = {0};
    dc_layout output = {.shape = {1, {5}}};
    visit(WRITE, inputs[0], 1, 0);
    visit(WRITE, inputs[1], 1, 0);
    for (dc_rule rule = DC_RULE_DATA_PARALLEL; rule <= DC_RULE_REPLICATED; rule++) {
        bool sharded = rule == DC_RULE_DATA_PARALLEL;
        OK(dc_rule_apply(rule, inputs, conformed, 2, &output, 1, NULL));
        CHECK(output.mesh == square && output.placements[0].kind == DC_REPLICATE);
        CHECK_EQUAL(output.placements[1].kind, sharded ? DC_SHARD : DC_REPLICATE);
        for (int i = 0; i < 2; i++) {
            CHECK_EQUAL(dc_dtensor_local(conformed[i])->shape[0], sharded ? 3 - rank % 2 : 5);
            visit(VERIFY, conformed[i], 1.0F + (float)i, 0);
            OK(dc_dtensor_destroy(conformed[i]));
        }
    }
    change(&inputs[1], "S0,R");
    GIVES(dc_rule_apply(DC_RULE_DATA_PARALLEL, inputs, conformed, 2, NULL, 0, NULL), DC_ERR_INVALID,
          "input 0 (\"x\") is sharded over mesh axis 1", "input 1 (\"y\") over mesh axis 0");
    OK(dc_dtensor_destroy(inputs[0]));
    OK(dc_dtensor_destroy(inputs[1]));
}

static void refuse_meshes(void) {
    dc_mesh *mesh;
    dc_mesh_options options = {.size = sizeof options, .axes = 2, .shape = (int[]){3, 2}};
    GIVES(dc_mesh_create(world, &options, &mesh), DC_ERR_INVALID, "3x2 has 6 ranks", "only 4");
    options.shape = (int[]){1, 2};
    options.ranks = (int[]){1, 1};
    GIVES(dc_mesh_create(world, &options, &mesh), DC_ERR_INVALID, "rank 1 twice");
    options.ranks = (int[]){1, 4};
    GIVES(dc_mesh_create(world, &options, &mesh), DC_ERR_INVALID, "rank 4", "0 to 3");
    options.names = (const char *[]){"a", "a"};
    GIVES(dc_mesh_create(world, &options, &mesh), DC_ERR_INVALID, "same name");
    GIVES(dc_mesh_create(NULL, NULL, &mesh), DC_ERR_INVALID, "needs a shape");
    GIVES(dc_mesh_slice(square, 0, 1, 2, &mesh), DC_ERR_INVALID, "no slice");
    GIVES(dc_mesh_submesh(square, (int[]){1, 1}, 2, &mesh), DC_ERR_INVALID, "twice");
    GIVES(dc_mesh_submesh(square, (int[]){2}, 1, &mesh), DC_ERR_INVALID, "no axis 2");
}

static void refuse_layouts(void) {
    dc_dtensor *tensor;
    dc_layout layout = {"w", square, {2, {4, 4}}, 1, {{DC_SHARD, 0, 0}}, {0}};
    GIVES(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor), DC_ERR_INVALID, "\"w\"", "count is 1",
          "2x2 needs 2");
    layout = (dc_layout){"w", line, {2, {4, 4}}, 1, {{DC_SHARD, 2, 0}}, {0}};
    GIVES(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor), DC_ERR_INVALID, "\"w\"", "dimension 2",
          "[4,4]");
    layout.placements[0].dim = -1;
    GIVES(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor), DC_ERR_INVALID, "dimension -1");
    GIVES(dc_layout_parse(&layout, "S0,S1"), DC_ERR_INVALID, "\"w\"", "count is 2");
    layout = matrix("w", line, 4, 4, "Pavg");
    GIVES(dc_dtensor_zeros(&layout, DC_INT32, &tensor), DC_ERR_INVALID, "average", "int32");
    layout = matrix("w", line, INT64_MAX, 4, "S0");
    GIVES(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor), DC_ERR_LIMIT, "\"w\"");
    dc_mesh *pure = mesh_of(NULL, "2", 0);
    layout = matrix("w", pure, 4, 4, "S0");
    GIVES(dc_dtensor_zeros(&layout, DC_FLOAT32, &tensor), DC_ERR_INVALID, "no group");
    dc_shape shape, offset;
    OK(dc_layout_piece(&layout, 2, &shape, &offset));
    CHECK(shape.ndim == 1 && shape.extents[0] == 0 && offset.ndim == 0);
    OK(dc_mesh_destroy(pure));
}

static void refusals(void) {
    refuse_meshes();
    refuse_layouts();
    dc_dtensor *a = zeros(matrix("a", line, 4, 4, "S0")), *b = zeros(matrix(NULL, line, 4, 4, "R"));
    dc_dtensor *c = zeros(matrix(NULL, line, 4, 5, "R")), *ints;
    OK(dc_dtensor_zeros(dc_dtensor_layout(a), DC_INT32, &ints));
    GIVES(dc_redistribute(&a, &c, 1, NULL), DC_ERR_INVALID, "\"a\"", "[4,4]", "[4,5]");
    GIVES(dc_redistribute(&a, &ints, 1, NULL), DC_ERR_INVALID, "float32", "int32");
    GIVES(dc_redistribute(&a, &a, 1, NULL), DC_ERR_INVALID, "overlap");
    GIVES(dc_redistribute((dc_dtensor *[]){a, b}, (dc_dtensor *[]){b, c}, 2, NULL), DC_ERR_INVALID,
          "tensor 1");
    GIVES(dc_dtensor_gather(a, NULL, DC_ALL_RANKS, NULL), DC_ERR_INVALID, "[4,4]");
    GIVES(dc_dtensor_distribute(NULL, a, 4, NULL), DC_ERR_INVALID, "root", "4");
    visit(WRITE, a, 1, 0); /* nothing above has harmed the group */
    OK(dc_redistribute(&a, &b, 1, NULL));
    visit(VERIFY, b, 1, 0);
    for (dc_dtensor **tensor = (dc_dtensor *[]){a, b, c, ints, NULL}; *tensor; tensor++)
        OK(dc_dtensor_destroy(*tensor));
}

/* The second tensor of a batch has other layouts on some ranks. */
static void disagree(dc_layout source, dc_layout target, const char *one, const char *other) {
    dc_dtensor *from[] = {zeros(matrix("fine", line, 4, 4, "S0")), zeros(source)};
    dc_dtensor *to[] = {zeros(matrix("fine", line, 4, 4, "R")), zeros(target)};
    visit(WRITE, from[1], 1, 1);
    GIVES(dc_redistribute(from, to, 2, NULL), DC_ERR_MISMATCH, "weight", one, other);
    visit(VERIFY, to[1], 0, 0);
    for (int i = 0; i < 2; i++) {
        OK(dc_dtensor_destroy(from[i]));
        OK(dc_dtensor_destroy(to[i]));
    }
}

static void one_rank_has_other_placements(void) {
    disagree(matrix("weight", line, 8, 8, "S0"),
             matrix("weight", line, 8, 8, rank == 3 ? "R" : "S1"), "to S1 on mesh 4",
             "to R on mesh 4");
}

static void half_have_another_shape(void) {
    int64_t rows = rank < 2 ? 8 : 9;
    disagree(matrix("weight", line, rows, 8, "S0"), matrix("weight", line, rows, 8, "S1"), "[8,8]",
             "[9,8]");
}

static void half_have_another_mesh(void) {
    dc_mesh *mesh;
    dc_mesh_options options = {.size = sizeof options, .ranks = (int[]){0, 1, 3, 2}};
    OK(dc_mesh_create(world, rank < 2 ? &options : NULL, &mesh));
    disagree(matrix("weight", line, 8, 8, "S0"), matrix("weight", mesh, 8, 8, "S1"),
             "ranks 0,1,3,2", "to S1 on mesh 4");
    OK(dc_mesh_destroy(mesh));
}

int main(int argc, char **argv) {
#define SCENARIO(name) \
    { #name, name }
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(uneven_round_trip),
        SCENARIO(wrong_widths),
        SCENARIO(factories),
        SCENARIO(partial_destinations),
        SCENARIO(parts_of_meshes),
        SCENARIO(rules),
        SCENARIO(refusals),
        SCENARIO(one_rank_has_other_placements),
        SCENARIO(half_have_another_shape),
        SCENARIO(half_have_another_mesh),
    };
    CHECK(argc == 2);
    OK(dc_open(DC_HOST, NULL, &context));
    OK(dc_group_join(context, NULL, &world));
    rank = dc_group_rank(world);
    OK(dc_mesh_create(world, NULL, &line));
    square = mesh_of(world, "2,2", 0);
    for (size_t i = 0; i < LENGTH(scenarios); i++)
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            puts("passed");
        }
    OK(dc_mesh_destroy(line));
    OK(dc_mesh_destroy(square));
    dc_close(context);
    return 0;
}
