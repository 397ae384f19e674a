/* What an operation needs on the host although it lies on the device: a factor of DC_PREMUL_SUM,
 * or the counts of a dispatch. The thread that posts the operation may not call the driver, so the
 * stream itself copies them on its way to the gate. A graph captures those copies, and so makes
 * them anew in each launch. A collective kernel makes them only if it hands over. */
#include "client/lib/stream/stream.h"

dc_status dcc_fetch(dc_stream *stream, struct dcc_command *command, struct dcp_error *error) {
    struct dcc_batch *batch = &command->batch;
    struct dcc_fetched *fetched = &command->fetched;
    if (!batch->request->fetched_words)
        return DC_OK;
    fetched->device = stream->context->device;
    DCP_TRY(dcc_pinned_alloc(fetched->device, batch->request->fetched_words * sizeof(uint64_t),
                             (void **)&fetched->pinned, error));
    uint64_t *next = fetched->pinned;
    for (struct dcc_task *task = batch->tasks; task < batch->tasks + batch->count; task++) {
        task->fetched = next;
        for (size_t i = 0; i < DCC_FETCHES; i++) {
            const struct dcc_fetch *fetch = &task->op->fetches[i];
            if (fetch->from && !command->kernels)
                DCP_TRY(dcc_device_copy(stream->device, next, fetch->from, fetch->size, error));
            next += dcc_fetch_words(fetch);
        }
    }
    return DC_OK;
}

void dcc_fetched_free(struct dcc_command *command) {
    if (command->fetched.pinned)
        dcc_pinned_free(command->fetched.device, command->fetched.pinned);
}
