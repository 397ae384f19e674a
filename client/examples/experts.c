/* A mixture-of-experts layer: dcctl run -n 4 -- ./experts
 *
 * Each rank routes its tokens to experts on any rank, runs its own experts on what arrives, and
 * gets its tokens back in the order in which it sent them. Expert e multiplies by e + 1. */
#include "example.h"

enum {
    TOKENS = 512, /* on each rank */
    WIDTH = 64,
    EXPERTS = 2 /* on each rank */
};

static int route(int rank, int token, int experts) {
    return (token * token / 7 + rank) % experts;
}

static float feature(int rank, int token, int column) {
    return (float)(rank * TOKENS + token + column);
}

/* Sorts the tokens by expert, counts them, and notes which row each one went to. */
static void pack(int rank, int experts, float (*rows)[WIDTH], int64_t *counts, int *row_of) {
    int row = 0;
    for (int expert = 0; expert < experts; expert++) {
        counts[expert] = 0;
        for (int token = 0; token < TOKENS; token++) {
            if (route(rank, token, experts) != expert)
                continue;
            for (int column = 0; column < WIDTH; column++)
                rows[row][column] = feature(rank, token, column);
            row_of[token] = row++;
            counts[expert]++;
        }
    }
}

/* Rows arrive grouped by expert, so each expert works on one contiguous batch. */
static void run_experts(int rank, int ranks, float *values, const int64_t *global_counts) {
    for (int expert = 0; expert < EXPERTS; expert++) {
        int64_t rows = 0;
        for (int source = 0; source < ranks; source++)
            rows += global_counts[source * EXPERTS + expert];
        for (int64_t i = 0; i < rows * WIDTH; i++)
            *values++ *= (float)(rank * EXPERTS + expert + 1);
    }
}

int main(void) {
    dc_context *context;
    dc_group *world;
    must(dc_open(DC_HOST, NULL, &context));
    must(dc_group_join(context, NULL, &world));
    int rank = dc_group_rank(world), ranks = dc_group_size(world), experts = ranks * EXPERTS;

    size_t capacity = (size_t)ranks * TOKENS; /* every token might come here */
    float(*tokens)[WIDTH] = allocate(context, sizeof(float) * TOKENS * WIDTH);
    float *arrived = allocate(context, sizeof(float) * capacity * WIDTH);
    int64_t *local_counts = allocate(context, sizeof(int64_t) * experts);
    int64_t *global_counts = allocate(context, sizeof(int64_t) * experts);
    int row_of[TOKENS] = {0};
    pack(rank, experts, tokens, local_counts, row_of);

    dc_routing routing = {
        .size = sizeof routing,
        .experts = EXPERTS,
        .width = WIDTH,
        .local_counts = local_counts,
        .global_counts = global_counts,
        .local_rows = TOKENS,
        .global_rows = capacity,
        .flags = DC_ROUTING_EXCHANGE,
    };
    must(dc_dispatch(tokens, arrived, &routing, DC_FLOAT32, world, NULL));
    run_experts(rank, ranks, arrived, global_counts);
    must(dc_combine(arrived, tokens, &routing, DC_FLOAT32, world, NULL));

    for (int token = 0; token < TOKENS; token++) {
        float gain = (float)(route(rank, token, experts) + 1);
        for (int column = 0; column < WIDTH; column++)
            require(tokens[row_of[token]][column] == gain * feature(rank, token, column),
                    "a token met the wrong expert");
    }
    if (rank == 0)
        printf("%d tokens went through %d experts\n", ranks * TOKENS, experts);
    dc_close(context);
    return 0;
}
