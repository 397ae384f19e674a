/* The property test on the kinds of memory that $TEST_MEMORY lists. With $TEST_CONTIGUOUS, no
 * tensor has strides. */
#include "tests/cuda/memory.h"

int main(int argc, char **argv) {
    const struct memory_kind *kinds[16] = {&heap_memory, &shared_memory};
    struct platform platform = {.device = device_of_rank(), .kinds = kinds, .kind_count = 2};
    platform.contiguous = getenv("TEST_CONTIGUOUS") != NULL;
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
