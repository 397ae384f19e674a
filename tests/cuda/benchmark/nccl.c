/* NCCL, from $BENCH_NCCL or wherever the loader finds it. */
#include "tests/cuda/benchmark/bench.h"

#if HAVE_NCCL

#include <dlfcn.h>
#include <nccl.h>

#define FUNCTIONS(X)      \
    X(ncclAllReduce)      \
    X(ncclCommDestroy)    \
    X(ncclCommInitRank)   \
    X(ncclGetErrorString) \
    X(ncclGetUniqueId)    \
    X(ncclGroupEnd)       \
    X(ncclGroupStart)     \
    X(ncclRecv)           \
    X(ncclSend)

static struct {
#define MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    FUNCTIONS(MEMBER)
} loaded;

static ncclComm_t communicator;
static size_t ranks;

static void check(const char *name, ncclResult_t result) {
    if (result != ncclSuccess)
        FAIL("%s: %s", name, loaded.ncclGetErrorString(result));
}

#define NCCL(name, ...) check(#name, loaded.name(__VA_ARGS__))

static void open_nccl(const struct bench *bench) {
    /* NCCL refuses ranks that share a GPU unless it takes them for different hosts. */
    char host[32];
    snprintf(host, sizeof host, "rank%zu", bench->rank);
    if (bench->shares_gpu) {
        setenv("NCCL_HOSTID", host, 1);
        setenv("NCCL_NET", "Socket", 1);
    }
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    const char *path = getenv("BENCH_NCCL");
    void *library = dlopen(path ? path : "libnccl.so.2", RTLD_NOW);
    if (!library)
        FAIL("%s", dlerror());
#define LOAD(name) CHECK((loaded.name = (__typeof__(loaded.name))dlsym(library, #name)));
    FUNCTIONS(LOAD)
    ncclUniqueId id = {{0}};
    if (bench->rank == 0)
        NCCL(ncclGetUniqueId, &id);
    OK(dc_broadcast(&id, &id, sizeof id, DC_UINT8, 0, bench->host, NULL));
    ranks = bench->ranks;
    NCCL(ncclCommInitRank, &communicator, (int)ranks, id, (int)bench->rank);
}

static void all_reduce(const float *in, float *out, size_t count) {
    NCCL(ncclAllReduce, in, out, count, ncclFloat32, ncclSum, communicator, NULL);
}

static void all_to_all(const float *in, float *out, size_t block) {
    check("ncclGroupStart", loaded.ncclGroupStart());
    for (size_t peer = 0; peer < ranks; peer++) {
        NCCL(ncclSend, in + peer * block, block, ncclFloat32, (int)peer, communicator, NULL);
        NCCL(ncclRecv, out + peer * block, block, ncclFloat32, (int)peer, communicator, NULL);
    }
    check("ncclGroupEnd", loaded.ncclGroupEnd());
}

static void close_nccl(void) {
    NCCL(ncclCommDestroy, communicator);
}

const struct library nccl = {open_nccl, all_reduce, all_to_all, close_nccl};

#else

static void refuse(const struct bench *bench) {
    (void)bench;
    FAIL("this benchmark was built without nccl.h");
}

const struct library nccl = {.open = refuse};

#endif
