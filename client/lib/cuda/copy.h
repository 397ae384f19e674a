/* The orders of the copy kernel, in pinned memory. A stream's commands are fixed when they are
 * enqueued, but these are written while it waits at the gate ahead of the kernel. So they can
 * depend on the plan, on counts that the GPU computed, and on which peer came first. */
#ifndef DCC_COPY_H
#define DCC_COPY_H

#include "proto/base/box.h"

/* A word of pinned memory that a kernel and the host both use. */
#ifdef __CUDACC__
#define DCC_SHARED(type) type
#else
#define DCC_SHARED(type) _Atomic type
#endif

#define DCC_COPY_THREADS 256
#define DCC_COPY_WORD 16 /* the most bytes that a thread moves at once */

/* Between some elements of a tensor and the same elements side by side. */
struct dcc_copy {
    uint64_t position; /* in the list's bytes, which the blocks divide; a multiple of the word */
    char *tensor, *packed;
    uint64_t first, bytes; /* `first` counts the box's elements */
    uint32_t element;      /* bytes */
    uint32_t word;         /* bytes that are aligned and side by side in both places */
    struct dcp_box box;
};

struct dcc_copy_list {
    struct dcc_copy *copies;
    uint64_t count, bytes;
};

/* Behind a gate the stream first unpacks outputs, and then packs inputs, perhaps in their place. */
struct dcc_copies {
    uint32_t gate; /* the kernels behind any other do nothing */
    struct dcc_copy_list unpack, pack;
};

/* In pinned memory. Gates are numbered, and comparisons wrap, as the driver's do. */
struct dcc_gate_words {
    DCC_SHARED(uint32_t) reached;    /* the latest gate that the stream has got to */
    DCC_SHARED(uint32_t) opened;     /* the latest that it may pass */
    const struct dcc_copies *copies; /* what it copies behind a gate, or NULL */
    DCC_SHARED(uint64_t) errand; /* a table for the serving kernel, which clears this when done */
};

#endif
