/* Device memory in the daemon: the clients', mapped, and the slabs of its own pool. All calls need
 * the device's context current.
 *
 * The driver packs small allocations into blocks, and an IPC handle maps its whole block. Nothing
 * promises that closing one handle leaves the others in that block mapped, so they stay open until
 * none has a reference, and then close together. */
#ifndef DCD_CUDA_IMPORTS_H
#define DCD_CUDA_IMPORTS_H

#include "daemon/device/cuda/gpu.h"

/* Beyond dcp_arena_kind. */
#define DCD_ARENA_SLAB UINT32_MAX

struct dcd_import {
    struct dcp_list link;
    struct dcp_arena_add what;
    int32_t device;
    CUcontext context;
    CUdeviceptr address;
    uint64_t size, references;
    struct dcp_list block; /* a ring, without a head, of the imports that share its block */
    size_t abandoned;      /* belongs to the loop's thread */
    /* By device; each is written by that device's thread. See peers.h. */
    _Atomic(struct dcd_peer_mapping *) peer_mappings[DCP_PEER_DEVICES];
};

/* Goes round the imports of one block. */
static inline struct dcd_import *dcd_import_neighbour(const struct dcd_import *import) {
    return DCP_CONTAINER(import->block.next, struct dcd_import, block);
}

/* `fd` stays the caller's. DC_PENDING: an older handle for the same addresses is still open. */
dc_status dcd_import_open(struct dcd_gpu *gpu, struct dcp_list *imports,
                          const struct dcp_arena_add *what, int fd, struct dcd_import **import,
                          struct dcp_error *error);
dc_status dcd_import_allocate_slab(struct dcd_gpu *gpu, struct dcp_list *imports, uint64_t size,
                                   struct dcd_import **import, struct dcp_error *error);

/* Drops a reference. False if that was the block's last and peers have yet to let go; call it
 * again when they have. */
bool dcd_import_close(struct dcd_gpu *gpu, struct dcd_import *import);

/* A device that still maps some of the block as a peer, or else its own. */
int32_t dcd_import_next_holder(const struct dcd_import *import);

/* Opens the import's IPC handle in the current context. May give DC_PENDING, as above. */
dc_status dcd_import_open_handle(const struct dcd_import *import, CUdeviceptr *address,
                                 struct dcp_error *error);

#endif
