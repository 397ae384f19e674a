/* Computation overlapped with communication: dcctl run -n 4 -- ./overlap
 *
 * A data-parallel backward pass. Each layer's gradient is averaged on the group's stream while the
 * caller computes the next one, and the optimizer waits for one layer at a time. */
#include "example.h"

enum {
    LAYERS = 8,
    WEIGHTS = 256 * 1024
};

static float gradient(int layer, int weight, float rank) {
    return (float)((layer + weight) % 100) + 2 * rank;
}

int main(void) {
    dc_context *context;
    dc_group *world;
    dc_stream *comm;
    must(dc_open(DC_HOST, NULL, &context));
    must(dc_group_join(context, NULL, &world));
    must(dc_group_stream(world, &comm));
    int rank = dc_group_rank(world), ranks = dc_group_size(world);

    float(*gradients)[WEIGHTS] = allocate(context, sizeof(float) * LAYERS * WEIGHTS);
    dc_event *averaged[LAYERS];
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        for (int weight = 0; weight < WEIGHTS; weight++)
            gradients[layer][weight] = gradient(layer, weight, (float)rank);
        must(dc_all_reduce(gradients[layer], gradients[layer], WEIGHTS, DC_FLOAT32, DC_AVG, world,
                           comm));
        must(dc_event_create(context, &averaged[layer]));
        must(dc_event_record(averaged[layer], comm));
    }

    float mean_rank = (float)(ranks - 1) / 2;
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        must(dc_event_wait(averaged[layer], DC_FOREVER, NULL));
        for (int weight = 0; weight < WEIGHTS; weight++)
            require(gradients[layer][weight] == gradient(layer, weight, mean_rank),
                    "wrong average");
    }
    if (rank == 0)
        printf("%d layers were averaged over %d ranks\n", LAYERS, ranks);
    dc_close(context);
    return 0;
}
