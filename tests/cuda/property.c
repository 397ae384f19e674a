/* The property test on the kinds of memory that $TEST_MEMORY lists. With $TEST_CONTIGUOUS, no
 * tensor has strides. With $TEST_WARM_UP, a group on one node starts with a copy. */
#include "tests/cuda/memory.h"

#define COPIED_BYTES 65536

/* The daemon may run a context's first operation that needs a copy, if a peer's kernel is waiting
 * already. It has no need of a kernel for this one. */
static void copy_once(dc_context *context, dc_group *group) {
    CUdeviceptr in = 0, out = 0;
    CU(cuMemAlloc(&in, COPIED_BYTES));
    CU(cuMemAlloc(&out, (size_t)dc_group_size(group) * COPIED_BYTES));
    OK(dc_all_gather((void *)in, (void *)out, COPIED_BYTES, DC_UINT8, group, NULL));
    OK(dc_stream_sync(context, NULL));
    CU(cuMemFree(in));
    CU(cuMemFree(out));
}

int main(int argc, char **argv) {
    const struct memory_kind *kinds[16] = {&heap_memory, &shared_memory};
    struct platform platform = {.device = device_of_rank(), .kinds = kinds, .kind_count = 2};
    platform.contiguous = getenv("TEST_CONTIGUOUS") != NULL;
    platform.warm_up = getenv("TEST_WARM_UP") ? copy_once : NULL;
    if (platform.device != DC_HOST) {
        const char *list = getenv("TEST_MEMORY");
        char names[256], *rest = names;
        snprintf(names, sizeof names, "%s", list ? list : "dc_alloc");
        use_device(platform.device);
        for (platform.kind_count = 0; rest && platform.kind_count < LENGTH(kinds);) {
            const struct memory_kind *kind = memory_named(strsep(&rest, ","));
            if (memory_is_allowed(kind))
                kinds[platform.kind_count++] = kind;
        }
        CHECK(platform.kind_count > 0);
    }
    return property_main(argc, argv, &platform);
}
