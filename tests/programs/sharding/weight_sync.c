/* Usage: weight-sync train|serve INDEX
 *
 * Two programs that know only a job's name. Four trainers on a 2x2 mesh hand each version of their
 * weights to two servers, which keep them as the transposed blocks of one allocation. The trainers
 * outlive the servers, and join again whenever they lose them. */
#include "tests/programs/sharding/sharded.h"

enum {
    TRAINERS = 4,
    SERVERS = 2,
    TENSORS = 3,
    LAST_VERSION = 4
};

static const struct {
    const char *name;
    int64_t rows, columns;
    const char *trained, *served;
} weights[TENSORS] = {{"embedding", 1001, 384, "S0,S0", "S1"},
                      {"projection", 384, 129, "R,S1", "S0"},
                      {"norm", 1, 384, "S1,R", "R"}};

struct link {
    dc_group *group;
    dc_dtensor *trained[TENSORS], *served[TENSORS];
};

static void join(struct link *link, dc_context *context, int rank, float *pool) {
    dc_group_options options = {
        .size = sizeof options, .job = "weight-sync", .rank = rank, .ranks = TRAINERS + SERVERS};
    OK(dc_group_join(context, &options, &link->group));
    dc_mesh *trainers = mesh_of(link->group, "2,2", 0);
    dc_mesh *servers = mesh_of(link->group, "2", TRAINERS);
    for (int i = 0; i < TENSORS; i++) {
        int64_t rows = weights[i].rows, columns = weights[i].columns;
        link->trained[i] =
            zeros(matrix(weights[i].name, trainers, rows, columns, weights[i].trained));
        dc_layout layout = matrix(weights[i].name, servers, rows, columns, weights[i].served);
        dc_shape shape;
        OK(dc_layout_piece(&layout, rank, &shape, NULL));
        dc_tensor local = {pool, 2, shape.extents, (int64_t[]){1, shape.extents[0]}};
        OK(dc_dtensor_wrap(&layout, DC_FLOAT32, rank < TRAINERS ? NULL : &local, &link->served[i]));
        pool += shape.extents[0] * shape.extents[1];
    }
    OK(dc_mesh_destroy(trainers));
    OK(dc_mesh_destroy(servers));
}

static void leave(struct link *link) {
    for (int i = 0; i < TENSORS; i++) {
        OK(dc_dtensor_destroy(link->trained[i]));
        OK(dc_dtensor_destroy(link->served[i]));
    }
    (void)dc_group_destroy(link->group);
}

/* Trainers bring the version, and servers learn it. */
static dc_status synchronise(struct link *link, int *version) {
    for (int i = 0; i < TENSORS; i++)
        visit(WRITE, link->trained[i], (float)*version, (float)i);
    dc_status status = dc_broadcast(version, version, 1, DC_INT32, 0, link->group, NULL);
    if (status == DC_OK)
        status = dc_redistribute(link->trained, link->served, TENSORS, NULL);
    for (int i = 0; status == DC_OK && i < TENSORS; i++)
        visit(VERIFY, link->served[i], (float)*version, (float)i);
    return status;
}

int main(int argc, char **argv) {
    static float pool[256 * 1024];
    CHECK(argc == 3);
    bool serves = strcmp(argv[1], "serve") == 0;
    int rank = (int)strtol(argv[2], NULL, 10) + (serves ? TRAINERS : 0);
    dc_context *context;
    struct link link;
    OK(dc_open(DC_HOST, NULL, &context));
    join(&link, context, rank, pool);
    for (int version = 1; version <= LAST_VERSION; version++) {
        while (synchronise(&link, &version) != DC_OK) {
            CHECK(!serves);
            printf("lost: %s\n", dc_last_error());
            leave(&link);
            announce("rejoining");
            join(&link, context, rank, pool);
        }
        char step[32];
        snprintf(step, sizeof step, "version %d", version);
        (serves ? pause_at : announce)(step);
    }
    leave(&link);
    dc_close(context);
    return 0;
}
