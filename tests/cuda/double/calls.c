/* What a call does apart from its own job: it may block, fail, or spoil a capture.
 *
 *     CUDA_DOUBLE_BLOCKING   1: every call waits until its context has no kernel and no wait for a
 * value CUDA_DOUBLE_HANG       the name of a call that never returns CUDA_DOUBLE_HANG_WHILE a path:
 * that call hangs only for as long as the file exists CUDA_DOUBLE_REFUSE     the name of a call
 * that always fails */
#include "tests/cuda/double/stream/stream.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NVIDIA does not promise that these return while a stream is held or a kernel runs, so here they
 * do not. */
static const char *const may_block[] = {"cuMemHostAlloc", "cuMemHostRegister", "cuMemSetAccess",
                                        "cuStreamCreateWithPriority", NULL};

/* What cuThreadExchangeStreamCaptureMode calls potentially unsafe. */
static const char *const unsafe_in_capture[] = {"cuEventQuery",        "cuEventSynchronize",
                                                "cuIpcCloseMemHandle", "cuIpcOpenMemHandle",
                                                "cuMemAlloc",          "cuMemAllocManaged",
                                                "cuMemFree",           "cuMemFreeHost",
                                                "cuMemHostAlloc",      "cuMemHostRegister",
                                                "cuMemHostUnregister", "cuStreamQuery",
                                                "cuStreamSynchronize", NULL};

/* cuda.h gives many calls a version, as in cuMemAlloc_v2. */
static bool is_named(const char *call, const char *name) {
    size_t length = strcspn(call, "_");
    return strncmp(call, name, length) == 0 && !name[length];
}

static bool is_among(const char *call, const char *const *names) {
    while (*names && !is_named(call, *names))
        names++;
    return *names;
}

static bool hang_lasts(void) {
    const char *path = getenv("CUDA_DOUBLE_HANG_WHILE");
    return !path || access(path, F_OK) == 0;
}

static const struct call *_Atomic made;

static void count(struct call *call) {
    if (call->count++)
        return;
    call->next = made;
    while (!atomic_compare_exchange_weak(&made, &call->next, call))
        continue;
}

uint64_t cuda_double_calls(const char *prefix) {
    uint64_t total = 0;
    for (const struct call *call = made; call; call = call->next)
        if (strncmp(call->name, prefix, strlen(prefix)) == 0)
            total += call->count;
    return total;
}

CUresult double_enter(struct call *entered) {
    const char *call = entered->name;
    count(entered);
    const char *hanging = getenv("CUDA_DOUBLE_HANG");
    if (hanging && is_named(call, hanging) && hang_lasts()) {
        fprintf(stderr, "double: %s hangs\n", hanging);
        while (hang_lasts())
            usleep(50000);
    }
    const char *refused = getenv("CUDA_DOUBLE_REFUSE");
    REQUIRE(!refused || !is_named(call, refused), NOT_SUPPORTED);
    if (is_among(call, unsafe_in_capture))
        CHECK(double_capture_check_unsafe());
    CUcontext context = NULL;
    if (double_current(&context) == CUDA_SUCCESS && context->waiting &&
        (is_among(call, may_block) || double_setting("CUDA_DOUBLE_BLOCKING", 0)))
        double_await_waiters(context);
    return CUDA_SUCCESS;
}
