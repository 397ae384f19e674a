/* What the host and the collective kernel tell each other. Compiled as C and as CUDA.
 * docs/kernels.md describes the protocol. */
#ifndef DCC_COLLECTIVE_ORDER_H
#define DCC_COLLECTIVE_ORDER_H

#include "client/lib/cuda/copy.h"

#define DCC_MOST_LEGS 8
#define DCC_MOST_BLOCKS 64
#define DCC_LEAST_THREADS 128
#define DCC_MOST_THREADS 512
#define DCC_MOST_ORDERS 16  /* in a launch */
#define DCC_MOST_ROUTES 512 /* ranks times the experts of each */
#define DCC_NO_LEG 0xff

/* A block takes this much of all its legs together in one go, so less is not worth another. */
#define DCC_SWEEP_BYTES (64 * 1024)

/* ---- Ports: device memory of one rank, in which one of its peers writes */

#define DCC_CELLS 16
#define DCC_INLINE_BYTES (28 * 1024) /* of all peers together */

/* A word has 32 bits of data below the generation of its cell, and arrives whole. So the reader
 * needs neither a separate flag nor a fence to know that the data is that of this operation. */
typedef uint64_t dcc_word;

enum dcc_entry_field {
    DCC_KEY,
    DCC_BALANCE, /* sums to 0 over all parties if they agree */
    DCC_LONGEST, /* of the writer's legs, in bytes */
    DCC_SOURCE,  /* where the reader finds the writer's input */
    DCC_RESULT,  /* and, in two shots, the slice that the writer has made */
    DCC_FACTOR,
    DCC_SHAPE, /* see block.h */
    DCC_ENTRY_FIELDS
};

/* The writer's part in one operation. Each use of a cell is a turn. */
struct dcc_cell {
    dcc_word entry[2 * DCC_ENTRY_FIELDS];
    uint32_t revoked; /* the latest turn that the writer has given up */
    uint32_t reserved[3];
    dcc_word steps[DCC_MOST_BLOCKS]; /* how many barriers each of its blocks has reached */
};

/* Followed by the words of each cell's inline data. */
struct dcc_port {
    /* Of the cells that the owner writes, in the peer's port: the latest turns that the owner
     * has ended, and those that the peer has finished with. A cell is free while the two are equal.
     */
    uint32_t claimed[DCC_CELLS], acknowledged[DCC_CELLS];
    struct dcc_cell cells[DCC_CELLS];
};

/* ---- Seats: see seats.h */

#define DCC_WIDE_SEATS 64
#define DCC_SPARE_SEATS 32
#define DCC_SEAT_BYTES (512 * 1024)
#define DCC_MINUTES_BYTES 512

struct dcc_seating {
    uint64_t wide, spare; /* a bit for each that is taken */
    /* By an operation's first seat: what its leader tells its other blocks. */
    uint64_t minutes[DCC_WIDE_SEATS][DCC_MINUTES_BYTES / 8];
};

/* Where the blocks of an operation find each other. They leave it all 0, but for `launches`. */
struct dcc_desk {
    uint32_t tickets, seats, outcome, departures;
    uint64_t launches;
    uint64_t chore; /* of the serving kernel */
};

/* ---- Reports, in pinned memory */

enum dcc_kernel_state {
    DCC_KERNEL_QUEUED,
    DCC_KERNEL_STARTED,
    DCC_KERNEL_REFUSED,    /* it cannot run the operation, and waits to be told what to do */
    DCC_KERNEL_RETREATING, /* it has failed, and waits for peers that may be reading its memory */
    DCC_KERNEL_DONE,
    DCC_KERNEL_FAILED
};

#define DCC_STATE_BITS 8

struct dcc_report {
    /* By the kernel. Launches count from 1. */
    DCC_SHARED(uint64_t) progress;                        /* the latest launch, above its state */
    DCC_SHARED(uint64_t) first_failed;                    /* launch, or 0 */
    DCC_SHARED(uint64_t) reached_at, agreed_at, ended_at; /* on the GPU's clock */
    DCC_SHARED(uint64_t) bytes;                           /* of the larger side, if it is routed */
    DCC_SHARED(uint32_t) stragglers; /* a bit for each leg that a retreat waits for */
    /* By the host. */
    DCC_SHARED(uint32_t) abandoned; /* a retreat waits no longer */
    DCC_SHARED(uint64_t)
    handed_over; /* the launch that plays these gates, while the daemon does the work */
    uint32_t first_gate, gates;
    struct dcc_gate_words words;
};

/* ---- Orders */

/* What this rank has for one party to the operation, and what it takes from it. */
struct dcc_leg {
    uint64_t in, out; /* addresses. In two shots, of the party's slice of either */
    uint64_t in_bytes, out_bytes;
    /* Addresses at which the party's kernels reach this rank's memory, or 0. */
    uint64_t lent_in, lent_result, lent_seats;
    struct dcc_port *near, *far; /* the party's port here, and this rank's there */
};

/* The counts of a dispatch or a combine, from which the kernel works out its legs. */
struct dcc_routing {
    const int64_t *by_rank, *by_expert;
    uint64_t capacity[2]; /* of their buffers, in rows */
    uint64_t row_bytes, experts;
};

enum dcc_order_flag {
    DCC_UNEVEN = 1 << 0,   /* the digest does not imply the sizes of the legs */
    DCC_COMMON = 1 << 1,   /* every party takes the same input */
    DCC_TWO_SHOT = 1 << 2, /* each makes a slice of the result, and then they take each other's */
    DCC_SENDS = 1 << 3,
    DCC_RECEIVES = 1 << 4,
    DCC_DISPATCHES = 1 << 5,
    DCC_COMBINES = 1 << 6,
    DCC_REPLAYED = 1 << 7, /* by a graph, so each launch is another operation */
};

/* Followed by its legs, and then by its routing if it has one. */
struct dcc_order {
    uint64_t key;    /* names the operation, alike on all parties */
    uint64_t digest; /* of its signature */
    uint64_t factor; /* of DC_PREMUL_SUM, unless it has an address */
    const void *factor_address;
    uint64_t *fetched; /* pinned: where a hand-over leaves that factor, or the routing's counts */
    const uint32_t *stop; /* pinned; not 0 once the group has failed or is gone */
    /* An eager collective starts once *lane has reached `after`, and ends by storing `number`. So
     * those that wait on several streams leave a cell for the earliest. */
    uint64_t *lane;
    uint64_t after, number;
    uint64_t launch; /* what the desk had counted before the first */
    struct dcc_report *report;
    struct dcc_desk *desk;
    uint32_t inline_bytes; /* a leg of up to so many travels in its cell */
    uint8_t type, reduction, flags;
    uint8_t legs, self, root; /* `self` is DCC_NO_LEG in a message */
    uint8_t blocks;
    uint8_t wide_seats; /* that the context may fill */
    uint8_t stages;     /* it may need a seat's memory */
    uint8_t reserved[3];
};

/* Orders run side by side, each on blocks of its own. */
struct dcc_launch_head {
    struct dcc_seating *seating;
    char *seats;
    uint32_t *flags[3];              /* that a graph's launch raises for the host, or NULL */
    uint16_t ends[DCC_MOST_ORDERS];  /* of each order's blocks */
    uint16_t words[DCC_MOST_ORDERS]; /* where each starts */
};

#define DCC_LAUNCH_WORDS 480 /* kernels take 4 KiB of arguments */

struct dcc_launch {
    struct dcc_launch_head head;
    uint64_t words[DCC_LAUNCH_WORDS];
};

#endif
