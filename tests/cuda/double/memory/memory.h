/* The address space of the devices, and the memory in it. */
#ifndef CUDA_DOUBLE_MEMORY_H
#define CUDA_DOUBLE_MEMORY_H

#include "tests/cuda/double/double.h"

/* cuMemAlloc packs allocations of up to half this size into blocks, and gives a larger one whole
 * blocks. Nothing lies between neighbours but their alignment. */
#define BLOCK_BYTES (2 * DCP_MIB)

enum region_kind {
    REGION_NONE,
    REGION_ALLOCATED, /* cuMemAlloc */
    REGION_OPENED,    /* cuIpcOpenMemHandle */
    REGION_POOLED,    /* cuMemAllocAsync */
    REGION_MAPPED,    /* cuMemMap */
    REGION_MANAGED,
    REGION_PINNED,     /* cuMemHostAlloc */
    REGION_REGISTERED, /* cuMemHostRegister: its device address differs from the host's */
};

/* A range of device addresses. Unless the host shares it, the range itself is inaccessible and its
 * bytes are at `bytes`. */
struct region {
    struct dcp_list link;
    enum region_kind kind;
    CUdeviceptr address;
    size_t size;
    char *bytes;
    CUcontext context;
    CUcontext owner; /* of an opened handle: where the memory is */
    unsigned long long id;
    int fd;              /* or -1 */
    unsigned access;     /* of a mapping: a bit for each ordinal that cuMemSetAccess has named */
    unsigned references; /* of an opened handle */
    uint64_t inode;
    int exporter;            /* of an opened handle: the process, */
    CUdeviceptr exported_at; /* and the address there */
};

/* Readers use the regions and their bytes; writers add and remove them. */
extern pthread_rwlock_t double_memory_lock;
extern struct dcp_list double_regions;
extern uint64_t double_region_removals;

static inline void double_memory_unlock(pthread_rwlock_t **lock) {
    pthread_rwlock_unlock(*lock);
}

#define MEMORY_LOCKED(how)                                                                    \
    pthread_rwlock_##how##lock(&double_memory_lock);                                          \
    __attribute__((cleanup(double_memory_unlock), unused)) pthread_rwlock_t *memory_locked_ = \
        &double_memory_lock

/* These need the memory lock. Addresses are reused as early as they can be. */
CUdeviceptr double_reserve(size_t size, size_t alignment);
bool double_is_reserved(CUdeviceptr address, size_t size);
bool double_reservation_at(CUdeviceptr address, CUdeviceptr *start, size_t *size);
bool double_is_device_address(CUdeviceptr address);
bool double_unreserve(CUdeviceptr address);
struct region *double_region_add(struct region region);
void double_region_remove(struct region *region);
struct region *double_region_at(CUdeviceptr address);
struct region *double_registered_at(const void *host);

/* The region that holds the whole range, if the context's kernels may touch it. */
struct region *double_reach(CUcontext context, CUdeviceptr address, size_t size);

/* A file of device memory, and a region that maps all of one. `address` 0 picks one. */
int double_memory_create(CUcontext context, size_t size);
struct region *double_memory_map(CUcontext context, enum region_kind kind, int fd,
                                 CUdeviceptr address, size_t size);

/* The device that a file of memory is on. Fails for any other file. */
CUresult double_memory_identify(int fd, CUcontext *owner, size_t *size, uint64_t *inode);

void double_memory_close(CUcontext context);

#endif
