/* Data-parallel linear regression: dcctl run -n 4 -- ./data_parallel
 *
 * Rank 0 distributes a batch by rows. Each rank computes the gradient of its own rows, which makes
 * the gradient a partial sum, and one change of layout turns that into a replicated tensor. */
#include "example.h"

#include <string.h>

enum {
    SAMPLES = 203, /* need not divide among the ranks */
    FEATURES = 8,
    STEPS = 100
};

static void make_batch(double x[SAMPLES][FEATURES], double y[SAMPLES]) {
    unsigned state = 1;
    for (int row = 0; row < SAMPLES; row++)
        for (int f = 0; f < FEATURES; f++) {
            state = state * 1664525 + 1013904223;
            x[row][f] = (double)(state >> 16) / 32768 - 1;
            y[row] += (f + 1) * x[row][f];
        }
}

/* These rows' share of the gradient of the mean squared error. */
static void differentiate(const double *x, const double *y, int64_t rows, const double *weights,
                          double *gradient) {
    memset(gradient, 0, FEATURES * sizeof *gradient);
    for (int64_t row = 0; row < rows; row++) {
        double error = -y[row];
        for (int f = 0; f < FEATURES; f++)
            error += weights[f] * x[row * FEATURES + f];
        for (int f = 0; f < FEATURES; f++)
            gradient[f] += 2 * error * x[row * FEATURES + f] / SAMPLES;
    }
}

static void descend(double *weights, const double *gradient) {
    for (int f = 0; f < FEATURES; f++)
        weights[f] -= 0.5 * gradient[f];
}

static dc_dtensor *make(dc_layout layout) {
    dc_dtensor *tensor;
    must(dc_dtensor_zeros(&layout, DC_FLOAT64, &tensor));
    return tensor;
}

static double *piece(const dc_dtensor *tensor) {
    return dc_dtensor_local(tensor)->data;
}

static void train(dc_mesh *mesh, double *all_x, double *all_y, double *weights) {
    /* Say how x lies, and the rule says how y must. */
    dc_layout batch[] = {{.name = "x", .mesh = mesh, .shape = {2, {SAMPLES, FEATURES}}},
                         {.name = "y", .mesh = mesh, .shape = {1, {SAMPLES}}}};
    must(dc_layout_parse(&batch[0], "S0"));
    must(dc_rule_infer(DC_RULE_DATA_PARALLEL, DC_FORWARD, batch, 2, NULL, 0));
    dc_dtensor *x = make(batch[0]), *y = make(batch[1]);
    must(dc_dtensor_distribute(&(dc_tensor){all_x, 2, batch[0].shape.extents, NULL}, x, 0, NULL));
    must(dc_dtensor_distribute(&(dc_tensor){all_y, 1, batch[1].shape.extents, NULL}, y, 0, NULL));

    dc_layout layout = {.name = "gradient", .mesh = mesh, .shape = {1, {FEATURES}}};
    dc_dtensor *gradient = make(layout); /* replicated, by default */
    must(dc_layout_parse(&layout, "Psum"));
    dc_dtensor *partial = make(layout);
    for (int step = 0; step < STEPS; step++) {
        differentiate(piece(x), piece(y), dc_dtensor_local(y)->shape[0], weights, piece(partial));
        must(dc_redistribute(&partial, &gradient, 1, NULL));
        descend(weights, piece(gradient));
    }
    must(dc_dtensor_destroy(x));
    must(dc_dtensor_destroy(y));
    must(dc_dtensor_destroy(partial));
    must(dc_dtensor_destroy(gradient));
}

static void compare_with_one_process(const double *x, const double *y, const double *trained) {
    double weights[FEATURES] = {0}, gradient[FEATURES];
    for (int step = 0; step < STEPS; step++) {
        differentiate(x, y, SAMPLES, weights, gradient);
        descend(weights, gradient);
    }
    printf("weights:");
    for (int f = 0; f < FEATURES; f++) {
        double difference = trained[f] - weights[f];
        require(difference > -1e-12 && difference < 1e-12, "the weights differ");
        printf(" %.3f", trained[f]);
    }
    printf("\nThe result matches a single process.\n");
}

int main(void) {
    static double x[SAMPLES][FEATURES], y[SAMPLES], weights[FEATURES];
    dc_context *context;
    dc_group *world;
    dc_mesh *mesh;
    must(dc_open(DC_HOST, NULL, &context));
    must(dc_group_join(context, NULL, &world));
    must(dc_mesh_create(world, NULL, &mesh)); /* NULL: one axis, with every rank */
    if (dc_group_rank(world) == 0)
        make_batch(x, y);
    train(mesh, (double *)x, y, weights);
    if (dc_group_rank(world) == 0)
        compare_with_one_process((double *)x, y, weights);
    must(dc_mesh_destroy(mesh));
    dc_close(context);
    return 0;
}
