/* dc_alloc for a framework's caching allocator, whose hooks carry a device but no context. */
#include "client/lib/api/allocator.h"

#include "client/lib/state/context.h"

#define MAX_DEVICES 256

static dc_context *_Atomic attached[MAX_DEVICES];

dc_status dc_allocator_attach(dc_context *context) {
    DCP_TRY(dcc_context_check(context));
    if (!context->device)
        return dcc_invalid("dc_allocator_attach: the context is on the host; open a CUDA device");
    int device = dcc_device_ordinal(context->device);
    if (device >= MAX_DEVICES)
        return dcp_fail(dcc_error(), DC_ERR_LIMIT,
                        "dc_allocator_attach: device %d is not among the first %d", device,
                        MAX_DEVICES);
    DCP_TRY(dcp_connection_check(&context->daemon, dcc_error()));
    attached[device] = context;
    return DC_OK;
}

void dcc_allocator_detach(dc_context *context) {
    int device = context->device ? dcc_device_ordinal(context->device) : MAX_DEVICES;
    if (device < MAX_DEVICES)
        atomic_compare_exchange_strong(&attached[device], &context, NULL);
}

/* NULL, with the cause in dc_last_error, if there is none that this process may use. */
static dc_context *attached_to(int device, const char *call) {
    dc_context *context = device >= 0 && device < MAX_DEVICES ? attached[device] : NULL;
    if (!context)
        dcp_error_set(dcc_error(), DC_ERR_INVALID,
                      "%s: no context is attached for device %d; call dc_allocator_attach", call,
                      device);
    return context && dcc_context_check(context) == DC_OK ? context : NULL;
}

void *dc_allocator_alloc(size_t bytes, int device, void *cuda_stream) {
    (void)cuda_stream;
    dc_context *context = attached_to(device, __func__);
    void *memory = NULL;
    return context && dc_alloc(context, bytes, &memory) == DC_OK ? memory : NULL;
}

/* A caching allocator frees blocks that kernels still use, and counts on cudaFree to wait for them.
 * Waiting for the block's own stream would not do: a graph may be replayed on any other. */
void dc_allocator_free(void *memory, size_t bytes, int device, void *cuda_stream) {
    (void)bytes, (void)cuda_stream;
    dc_context *context = memory ? attached_to(device, __func__) : NULL;
    struct dcc_allocation *block = NULL;
    if (!context || dcc_device_synchronize(context->device, dcc_error()) != DC_OK ||
        dcc_contexts_find_memory(context, memory, 0, &block, dcc_error()) != DC_OK)
        return;
    /* Its context may be one that was attached earlier. */
    (void)dc_free(block ? (dc_context *)block->context : context, memory);
    dcc_allocation_unref(block);
}
