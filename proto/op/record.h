/* One rank's part in one operation, as a flat blob that any process of the node can read. */
#ifndef DCP_RECORD_H
#define DCP_RECORD_H

#include "proto/kernels/work.h"
#include "proto/op/flow.h"

#include <stddef.h>

/* What all ranks must agree on. Fields that a kind does not use are 0. */
struct dcp_signature {
    uint8_t kind, type, reduction, variant;
    uint32_t root;
    uint64_t count;  /* of a block; in an uneven kind, the number of blocks per rank */
    uint64_t digest; /* of the spec, or of the shape of a row; or the characters of a format */
};

/* Tells apart calls that move data alike but must not match each other. */
enum dcp_variant {
    DCP_DISPATCH = 1,
    DCP_COMBINE,
    DCP_STAND_IN, /* the type stands in for a dc_op.format */
};

/* The digest of a row has its number of elements in the low bits, for error messages, and a hash of
 * its shape above them. */
#define DCP_ROW_BITS 45
#define DCP_ROW_MASK (((uint64_t)1 << DCP_ROW_BITS) - 1)

enum dcp_space {
    DCP_PRIVATE,   /* only its owner can touch it; `origin` is an address */
    DCP_SHARED,    /* in a host arena */
    DCP_INLINE,    /* an input that was copied into the board */
    DCP_ON_DEVICE, /* in a device arena; only the daemon can touch it */
};

struct dcp_buffer {
    uint32_t space;
    int32_t device; /* the daemon's index, or DCP_ON_HOST */
    uint64_t count;
    struct dcp_box box;
    /* Plans do not depend on what follows. */
    uint64_t arena;
    uint64_t origin; /* of the box, in bytes */
};

struct dcp_block {
    uint64_t start, count;
};

struct dcp_location {
    uint64_t arena, offset;
};

enum dcp_record_flag {
    DCP_IN_PLACE = 1 << 0,     /* what this rank sends to itself is already there */
    DCP_NEEDS_DAEMON = 1 << 1, /* for device memory, or to do this rank's share */
    DCP_DELEGATED = 1 << 2,    /* this rank runs only the steps that nobody else can */
    DCP_SMALL = 1 << 3,        /* the input is inline, and the rank can compute its own output */
    DCP_STAGED = 1 << 4,       /* a buffer is a copy of device memory that cannot be shared */
    DCP_CHUNKED = 1 << 5,      /* its staged buffers are rings; see dcp_record_least_rounds */
    DCP_SERVES = 1 << 7,       /* its stream runs a kernel that takes errands: see shm/workshop.h */
};

#define DCP_ROUNDS_SHIFT 8 /* of the rounds that a chunked record keeps above its flags */

#define DCP_LABEL_SIZE 64
#define DCP_CHUNK_ALIGNMENT 64 /* elements, of a large chunk */

/* Followed by the buffers of both sides, their blocks (uneven kinds only), and the spec. */
struct dcp_record {
    struct dcp_signature signature;
    uint32_t flags;
    uint32_t spec_size; /* a multiple of 8 */
    uint32_t buffers[DCP_SIDES];
    uint32_t blocks[DCP_SIDES];
    /* Plans do not depend on what follows. */
    struct dcp_location workspace;
    char label[DCP_LABEL_SIZE];
};

static inline struct dcp_buffer *dcp_record_buffers(const struct dcp_record *record,
                                                    enum dcp_side side) {
    return (struct dcp_buffer *)(record + 1) + (side == DCP_OUT ? record->buffers[DCP_IN] : 0);
}

static inline struct dcp_block *dcp_record_blocks(const struct dcp_record *record,
                                                  enum dcp_side side) {
    struct dcp_buffer *end = dcp_record_buffers(record, DCP_OUT) + record->buffers[DCP_OUT];
    return (struct dcp_block *)end + (side == DCP_OUT ? record->blocks[DCP_IN] : 0);
}

static inline void *dcp_record_spec(const struct dcp_record *record) {
    return dcp_record_blocks(record, DCP_OUT) + record->blocks[DCP_OUT];
}

static inline uint64_t dcp_record_size(const struct dcp_record *record) {
    uint64_t buffers = (uint64_t)record->buffers[DCP_IN] + record->buffers[DCP_OUT];
    uint64_t blocks = (uint64_t)record->blocks[DCP_IN] + record->blocks[DCP_OUT];
    return sizeof *record + buffers * sizeof(struct dcp_buffer) +
           blocks * sizeof(struct dcp_block) + record->spec_size;
}

/* Leaves the unused part of the box as it is. */
static inline void dcp_buffer_set_flat(struct dcp_buffer *buffer, enum dcp_space space,
                                       uint64_t count, struct dcp_location at) {
    buffer->space = space;
    buffer->device = DCP_ON_HOST;
    buffer->count = count;
    buffer->box.ndim = 0;
    buffer->arena = at.arena;
    buffer->origin = at.offset;
}

/* A side with several buffers has one for each block. */
static inline uint32_t dcp_record_buffer_of(const struct dcp_record *record, enum dcp_side side,
                                            uint32_t block) {
    return record->buffers[side] > 1 ? block : 0;
}

static inline struct dcp_block dcp_record_block(const struct dcp_record *record, enum dcp_side side,
                                                uint32_t block) {
    if (record->blocks[side])
        return dcp_record_blocks(record, side)[block];
    uint64_t count = record->signature.count;
    const struct dcp_box *box = &dcp_record_buffers(record, side)->box;
    bool has_rings = record->flags & DCP_CHUNKED && !(record->flags >> DCP_ROUNDS_SHIFT);
    uint64_t pitch = has_rings && box->ndim ? box->shape[1] * box->shape[2] : count;
    return (struct dcp_block){record->buffers[side] > 1 ? 0 : block * pitch, count};
}

/* A chunked record holds only a part of some blocks at a time. Each goes round a ring of two
 * chunks: the box is [blocks, laps, ring], and a lap has stride 0. The owner refills the rings, and
 * says in its slot which rounds may run. Returns how many rounds it takes for each to fit a chunk,
 * or 0.
 *
 * From protocol 2 the record states that number. In protocol 1 it follows from the first box, so
 * there the kind must be even, and every box a ring. */
uint64_t dcp_record_least_rounds(const struct dcp_record *record);

/* The bytes that a buffer spans, relative to its origin: [*low, *high). False if it is malformed
 * or too large. */
bool dcp_buffer_span(const struct dcp_buffer *buffer, size_t element, int64_t *low, int64_t *high);

/* The bytes that a side's blocks hold. */
uint64_t dcp_record_bytes(const struct dcp_record *record, enum dcp_side side);

/* Whether a record of `size` bytes is well formed for `rank` of `ranks`, so that every plan made
 * from it stays within its buffers. */
bool dcp_record_is_valid(const struct dcp_record *record, uint64_t size, uint32_t rank,
                         uint32_t ranks);

/* Whether two valid records differ only in what plans do not depend on. */
bool dcp_records_plan_alike(const struct dcp_record *a, const struct dcp_record *b);

#endif
