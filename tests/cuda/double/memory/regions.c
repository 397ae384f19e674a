/* The devices' address space. It is one inaccessible mapping, so the host faults on it. */
#include "tests/cuda/double/memory/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPACE_BYTES (256 * DCP_GIB)
#define ALIGNMENT 512

struct reservation {
    struct dcp_list link;
    CUdeviceptr address;
    size_t size;
};

pthread_rwlock_t double_memory_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
struct dcp_list double_regions = {&double_regions, &double_regions};
uint64_t double_region_removals;

static struct dcp_list reservations = {&reservations, &reservations}; /* ascending */
static CUdeviceptr space;

/* The first place from `address` on. What fits into a block does not straddle two. */
static CUdeviceptr place(CUdeviceptr address, size_t size, size_t alignment) {
    address = dcp_round_up(address, alignment);
    bool straddles = size <= BLOCK_BYTES && address % BLOCK_BYTES + size > BLOCK_BYTES;
    return straddles ? dcp_round_up(address, BLOCK_BYTES) : address;
}

CUdeviceptr double_reserve(size_t size, size_t alignment) {
    if (!space) {
        void *start =
            mmap(NULL, SPACE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED)
            return 0;
        space = (CUdeviceptr)start;
    }
    CUdeviceptr address = place(space, size, alignment);
    struct dcp_list *before = &reservations;
    DCP_EACH (struct reservation, taken, &reservations) {
        if (size <= SPACE_BYTES && address + size <= taken->address) {
            before = &taken->link;
            break;
        }
        address = place(taken->address + taken->size, size, alignment);
    }
    if (!dcp_within(address - space, size, SPACE_BYTES))
        return 0;
    struct reservation *fresh = double_alloc(sizeof *fresh);
    *fresh = (struct reservation){.address = address, .size = size};
    dcp_list_append(before, &fresh->link);
    return address;
}

bool double_is_device_address(CUdeviceptr address) {
    return space && address - space < SPACE_BYTES;
}

bool double_reservation_at(CUdeviceptr address, CUdeviceptr *start, size_t *size) {
    DCP_EACH (struct reservation, taken, &reservations)
        if (address - taken->address < taken->size) {
            *start = taken->address;
            *size = taken->size;
            return true;
        }
    return false;
}

bool double_is_reserved(CUdeviceptr address, size_t size) {
    CUdeviceptr start = 0;
    size_t reserved = 0;
    return double_reservation_at(address, &start, &reserved) &&
           dcp_within(address - start, size, reserved);
}

bool double_unreserve(CUdeviceptr address) {
    DCP_EACH (struct reservation, taken, &reservations)
        if (taken->address == address) {
            dcp_list_remove(&taken->link);
            free(taken);
            return true;
        }
    return false;
}

struct region *double_region_add(struct region region) {
    static unsigned long long last_id;
    struct region *fresh = double_alloc(sizeof *fresh);
    *fresh = region;
    fresh->id = ++last_id;
    dcp_list_append(double_regions.next, &fresh->link); /* first, so it hides any that it covers */
    return fresh;
}

/* Opened handles share the addresses of their block. */
static void unreserve_block(CUdeviceptr block) {
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a region leaves the list before it is freed
    DCP_EACH (struct region, region, &double_regions)
        if (region->address - block < BLOCK_BYTES)
            return;
    double_unreserve(block);
}

void double_region_remove(struct region *region) {
    dcp_list_remove(&region->link);
    double_region_removals++;
    if (region->kind != REGION_REGISTERED)
        munmap(region->bytes, region->size);
    if (region->kind == REGION_OPENED)
        unreserve_block(region->address - region->address % BLOCK_BYTES);
    else if (region->kind != REGION_MAPPED)
        double_unreserve(region->address);
    if (region->fd >= 0)
        close(region->fd);
    free(region);
}

struct region *double_region_at(CUdeviceptr address) {
    DCP_EACH (struct region, region, &double_regions)
        if (address - region->address < region->size)
            return region;
    return NULL;
}

struct region *double_registered_at(const void *host) {
    DCP_EACH (struct region, region, &double_regions)
        if (region->kind == REGION_REGISTERED &&
            (uintptr_t)host - (uintptr_t)region->bytes < region->size)
            return region;
    return NULL;
}

struct region *double_reach(CUcontext context, CUdeviceptr address, size_t size) {
    struct region *region = double_region_at(address);
    if (!region || !dcp_within(address - region->address, size, region->size))
        return NULL;
    if (region->kind == REGION_MAPPED)
        return region->access >> context->ordinal & 1 ? region : NULL;
    /* Peer access opens up what cuMemAlloc gave, and nothing else. */
    bool shared =
        region->kind >= REGION_MANAGED ||
        (region->kind == REGION_ALLOCATED && context->peers >> region->context->ordinal & 1);
    return shared || region->context == context ? region : NULL;
}

int double_memory_create(CUcontext context, size_t size) {
    char name[64];
    snprintf(name, sizeof name, MEMORY_NAME "%d", context->physical);
    int fd = size <= DEVICE_BYTES ? memfd_create(name, MFD_CLOEXEC) : -1;
    if (fd >= 0 && ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

struct region *double_memory_map(CUcontext context, enum region_kind kind, int fd,
                                 CUdeviceptr address, size_t size) {
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    if (!address && kind == REGION_ALLOCATED && size > BLOCK_BYTES / 2)
        address = double_reserve(dcp_round_up(size, BLOCK_BYTES), BLOCK_BYTES);
    else if (!address)
        address = double_reserve(size, ALIGNMENT);
    if (!address) {
        munmap(bytes, size);
        return NULL;
    }
    return double_region_add((struct region){.kind = kind,
                                             .address = address,
                                             .size = size,
                                             .bytes = bytes,
                                             .context = context,
                                             .fd = -1});
}

CUresult double_memory_identify(int fd, CUcontext *owner, size_t *size, uint64_t *inode) {
    static const char prefix[] = "/memfd:" MEMORY_NAME;
    char path[64], name[128] = {0};
    struct stat file;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    REQUIRE(readlink(path, name, sizeof name - 1) > 0 && fstat(fd, &file) == 0, INVALID_VALUE);
    REQUIRE(strncmp(name, prefix, sizeof prefix - 1) == 0, INVALID_VALUE);
    *size = (size_t)file.st_size;
    *inode = file.st_ino;
    for (int ordinal = 0;; ordinal++) {
        CHECK(double_device(ordinal, owner));
        if ((*owner)->physical == name[sizeof prefix - 1] - '0')
            return CUDA_SUCCESS;
    }
}

/* Virtual mappings belong to the process, and outlive a context. */
void double_memory_close(CUcontext context) {
    MEMORY_LOCKED(wr);
    DCP_EACH (struct region, region, &double_regions)
        if (region->context == context && region->kind != REGION_MAPPED)
            double_region_remove(region);
}
