/* A pipeline with dynamic shapes: dcctl run -n 4 -- ./pipeline
 *
 * Each rank is a stage. Rank 0 makes micro-batches of varying length, and the later stages learn
 * each shape as it arrives. A stage sends on a stream, so it can take in the next micro-batch while
 * the last one leaves. */
#include "example.h"

enum {
    MICRO_BATCHES = 16,
    HIDDEN = 256
};

static int64_t tokens_in(int batch) {
    return 1 + batch * 37 % 101;
}

static float embedding(int batch, size_t index) {
    return (float)((batch + index) % 1000);
}

static size_t elements(const dc_shape *shape) {
    return (size_t)(shape->extents[0] * shape->extents[1]);
}

static float *take_input(dc_group *stages, int batch, dc_shape *shape) {
    int stage = dc_group_rank(stages);
    if (stage > 0) {
        void *received;
        must(dc_recv_shaped(&received, shape, DC_FLOAT32, stage - 1, stages, NULL));
        return received;
    }
    *shape = (dc_shape){2, {tokens_in(batch), HIDDEN}};
    float *made = allocate(dc_group_context(stages), elements(shape) * sizeof(float));
    for (size_t i = 0; i < elements(shape); i++)
        made[i] = embedding(batch, i);
    return made;
}

static void check_output(const float *activations, const dc_shape *shape, int batch, int stages) {
    int added = stages * (stages + 1) / 2;
    require(shape->ndim == 2 && shape->extents[0] == tokens_in(batch), "wrong shape");
    for (size_t i = 0; i < elements(shape); i++)
        require(activations[i] == embedding(batch, i) + (float)added, "wrong activation");
}

int main(void) {
    dc_context *context;
    dc_group *stages;
    dc_stream *outgoing;
    must(dc_open(DC_HOST, NULL, &context));
    must(dc_group_join(context, NULL, &stages));
    must(dc_group_stream(stages, &outgoing));
    int stage = dc_group_rank(stages), last = dc_group_size(stages) - 1;

    for (int batch = 0; batch < MICRO_BATCHES; batch++) {
        dc_shape shape;
        float *activations = take_input(stages, batch, &shape);
        for (size_t i = 0; i < elements(&shape); i++)
            activations[i] += (float)(stage + 1);

        dc_tensor tensor = {activations, shape.ndim, shape.extents, NULL};
        if (stage < last)
            must(dc_send_shaped(&tensor, DC_FLOAT32, stage + 1, stages, outgoing));
        else
            check_output(activations, &shape, batch, last + 1);
        must(dc_free(context, activations)); /* safe while the send is in flight */
    }

    must(dc_stream_sync(context, outgoing));
    if (stage == last)
        printf("%d micro-batches passed through %d stages\n", MICRO_BATCHES, last + 1);
    dc_close(context);
    return 0;
}
