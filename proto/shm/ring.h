/* The shared memory through which one rank's messages reach another in protocol 2.
 *
 * Every message starts as an envelope in its pair's ring, which has one writer and one reader. A
 * small message brings its data along. A larger one is only offered: once a receive has matched it,
 * the receiver clears it, and the two move the data as an operation on the pair's board. Between
 * nodes each side has a ring, and the daemons carry envelopes from one to the other. */
#ifndef DCP_RING_H
#define DCP_RING_H

#include "proto/base/limits.h"
#include "proto/base/util.h"
#include "proto/op/record.h"

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

#define DCP_RING_LENGTH 32
#define DCP_RING_INLINE 72 /* bytes of data that fit the entry; more take a cell */
#define DCP_CELL_SIZE DCP_SMALL_SEND
#define DCP_PAIR_DEPTH 2 /* transfers that a pair has under way */
/* For each rank, how many cells keep their page once they have been read. */
#define DCP_KEPT_CELLS 256

/* A captured message matches only the receive with the same place: it is in the nth graph that
 * captured on its pair, and so many with its tag come before it there. Others have place 0. */
#define DCP_PLACE_BITS 18
#define DCP_PLACE(graph, index) ((uint32_t)(graph) << DCP_PLACE_BITS | (uint32_t)(index))

/* In an envelope's offer: the sender's own kernel is ready to hand the data to the receiver's. */
#define DCP_OFFERED_IN_KERNEL ((uint32_t)1 << 31)

struct dcp_envelope {
    struct dcp_signature signature;
    uint32_t tag, place;
    uint32_t number; /* as in its key */
    /* Messages match in the order of their calls, which streams may reach in another. This many
     * earlier ones with its tag and place have yet to be written. */
    uint32_t overtaken;
    uint32_t size;  /* of the data that it brings */
    uint32_t offer; /* 0 if that is all its data; else what its clearance must name */
};

struct dcp_ring_entry {
    alignas(128) atomic_uint stamp; /* its position + 1; publishes the rest, and its cell */
    uint32_t cell;
    struct dcp_envelope envelope;
    char data[DCP_RING_INLINE];
};

struct dcp_clearance {
    _Atomic uint64_t stamp; /* the transfer's number on the board + 1; publishes `offer` */
    uint32_t offer;
};

struct dcp_ring {
    struct dcp_ring_entry entries[DCP_RING_LENGTH];
    alignas(128) _Atomic uint64_t taken; /* the reader is through with the positions below this */
    _Atomic uint64_t in_kernels;         /* messages that the reader's kernels have received */
    /* Written by the daemon, between nodes. On the sender's, `taken` of the receiver's ring. On the
     * receiver's, the value of `taken` at which the daemon wants to be woken to report it. */
    alignas(128) _Atomic uint64_t credit;
    alignas(128) struct dcp_clearance clearances[DCP_PAIR_DEPTH];
};

static_assert(sizeof(struct dcp_ring_entry) == 128, "the entry's layout is part of the protocol");

/* Where a pair lies in this process. */
struct dcp_ring_memory {
    struct dcp_ring *ring;
    char *cells;
    uint64_t cell_stride;
};

struct dcp_ring_writer {
    struct dcp_ring_memory memory;
    uint64_t written;                 /* every position below this has been */
    uint64_t taken;                   /* as last read */
    uint32_t busy;                    /* a bit for each cell that the reader may still need */
    uint8_t cell_at[DCP_RING_LENGTH]; /* by position: its cell + 1, or 0 */
};

struct dcp_ring_reader {
    struct dcp_ring_memory memory;
    uint64_t next;
    uint32_t kept; /* a bit for each cell that counts against DCP_KEPT_CELLS */
};

/* Reads how far the reader has got, and frees the cells that it is through with. */
void dcp_ring_refresh(struct dcp_ring_writer *writer);

/* Where the data of the envelope at `position` goes. The reader must have taken the position a
 * ring's length before. Copy the data there, and then call dcp_ring_publish. */
char *dcp_ring_reserve(struct dcp_ring_writer *writer, uint64_t position, uint32_t size);

static inline struct dcp_ring_entry *dcp_ring_at(struct dcp_ring *ring, uint64_t position) {
    return &ring->entries[position % DCP_RING_LENGTH];
}

/* The reader polls the entry's line, so this writes all of it at once. */
static inline void dcp_ring_publish(struct dcp_ring_writer *writer, uint64_t position,
                                    const struct dcp_envelope *envelope) {
    struct dcp_ring_entry *entry = dcp_ring_at(writer->memory.ring, position);
    entry->cell = writer->cell_at[position % DCP_RING_LENGTH] - 1U;
    entry->envelope = *envelope;
    atomic_store_explicit(&entry->stamp, (uint32_t)position + 1, memory_order_release);
}

static inline bool dcp_ring_has(struct dcp_ring *ring, uint64_t position) {
    return atomic_load_explicit(&dcp_ring_at(ring, position)->stamp, memory_order_acquire) ==
           (uint32_t)position + 1;
}

/* NULL until the writer has got there. */
static inline const struct dcp_ring_entry *dcp_ring_peek(const struct dcp_ring_reader *reader) {
    struct dcp_ring *ring = reader->memory.ring;
    return dcp_ring_has(ring, reader->next) ? dcp_ring_at(ring, reader->next) : NULL;
}

/* The data of the entry that dcp_ring_peek gave. `size` is at most DCP_CELL_SIZE. */
static inline const char *dcp_ring_data(const struct dcp_ring_reader *reader,
                                        const struct dcp_ring_entry *entry, uint32_t size) {
    return size <= DCP_RING_INLINE
               ? entry->data
               : reader->memory.cells + entry->cell % DCP_RING_LENGTH * reader->memory.cell_stride;
}

/* Hands that entry back to the writer. A cell that it had keeps its page while *spare_cells lasts,
 * and otherwise gives it back to the system. So a burst leaves no memory behind in every pair. */
void dcp_ring_take(struct dcp_ring_reader *reader, uint32_t *spare_cells);

static inline void dcp_ring_clear(struct dcp_ring *ring, uint64_t transfer, uint32_t offer) {
    struct dcp_clearance *clearance = &ring->clearances[transfer % DCP_PAIR_DEPTH];
    clearance->offer = offer;
    atomic_store(&clearance->stamp, transfer + 1);
}

/* The offer that has been cleared for this transfer, or 0. */
static inline uint32_t dcp_ring_cleared(struct dcp_ring *ring, uint64_t transfer) {
    struct dcp_clearance *clearance = &ring->clearances[transfer % DCP_PAIR_DEPTH];
    return atomic_load(&clearance->stamp) == transfer + 1 ? clearance->offer : 0;
}

/* ---- Segments
 *
 * Pairs lie together in segments, each a sparse memfd that the daemon creates:
 *
 *     each pair's ring and board | each pair's first cell | each pair's second cell | ...
 *
 * Most pairs use no cell or only the first, so the pages in use are dense. */

#define DCP_PAIR_SIZE (12 * DCP_KIB)

static inline uint64_t dcp_segment_size(uint32_t capacity) {
    return capacity * (DCP_PAIR_SIZE + (uint64_t)DCP_RING_LENGTH * DCP_CELL_SIZE);
}

static inline struct dcp_ring_memory dcp_segment_pair(char *segment, uint32_t capacity,
                                                      uint32_t index) {
    return (struct dcp_ring_memory){(struct dcp_ring *)(segment + index * DCP_PAIR_SIZE),
                                    segment + capacity * DCP_PAIR_SIZE +
                                        (uint64_t)index * DCP_CELL_SIZE,
                                    (uint64_t)capacity * DCP_CELL_SIZE};
}

#endif
