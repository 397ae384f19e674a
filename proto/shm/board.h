/* The shared memory on which a channel's local ranks and the daemon meet. The daemon creates it,
 * and trusts nothing on it for its own safety. Each local rank has a cursor and a ring of `depth`
 * slots there, and so has the daemon, which comes after them.
 *
 *   header | cursors | slots | a flight recorder for each rank | plans | long payloads | scratch
 *
 * In protocol 2, the flight recorders' sites come ahead of the scratch, and so does the executor on
 * a group's first board.
 *
 * Operation n uses slot n % depth of every ring. A rank posts it once all have retired operation
 * n - depth. The file is sparse, so only what is used costs memory.
 *
 * A group may have thousands of pairs, so in protocol 2 their boards are small and lie in shared
 * segments: see ring.h. Their flight recorders and scratch are on the mailbox's board, which has no
 * slots, and has a directory instead. */
#ifndef DCP_BOARD_H
#define DCP_BOARD_H

#include "proto/op/message_key.h"
#include "proto/schedule/plan.h"
#include "proto/shm/executor.h"
#include "proto/shm/recorder.h"
#include "proto/shm/ring.h"

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

#define DCP_LINE 128 /* two cache lines, which processors fetch together */
#define DCP_PAYLOAD_SIZE 4096
/* What one rank may have to read of the others' long payloads. Each of them has a share of it. */
#define DCP_LONG_PAYLOADS (64 * DCP_KIB)
#define DCP_LEADING_BYTES 16 /* of a payload, which share the line of the stamp */
#define DCP_SLOT_RECORD_SIZE 1760
#define DCP_MAX_DEPTH 32
#define DCP_MESSAGE_SCRATCH_ROUND DCP_MIB

struct dcp_board_header {
    alignas(DCP_LINE) atomic_uint sleepers; /* some local rank may be asleep */
    /* The rest is used on a group's first board only, for all its channels. */
    /* Set by anyone after the halt, and before a rank's buffers may change under a step that is
     * still claimed. Such a step no longer counts as done. */
    atomic_uint revoked;
    alignas(DCP_LINE) atomic_uint halt;     /* set by anyone: no step may start */
    atomic_uint failed;                     /* set by the daemon; publishes `failure` */
    atomic_uchar gone[DCP_MAX_LOCAL_RANKS]; /* the process has died, so its claims are void */
    struct dcp_error failure;
    uint32_t ranks, this_host; /* each rank's host follows the header */
    /* As in the roster. A group of protocol 1 leaves both 0. */
    uint32_t version, step_kinds;
    /* Who keeps such a group at protocol 1, for refusals. A daemon of protocol 1 leaves it "". */
    char old_member[100];
    atomic_uint newcomers; /* that wait to join the group; set by the daemon */
};

struct dcp_cursor {
    alignas(DCP_LINE) _Atomic uint64_t retired; /* every earlier operation is finished with */
    alignas(DCP_LINE) atomic_uint asleep;       /* whoever clears it rings the doorbell */
    uint64_t doorbell;                          /* the arena that starts with it */
    atomic_int cpu;                             /* where it last waited, plus 1 */
};

/* How the daemon lets the ranks start an operation in which it has a part. */
struct dcp_grant {
    uint64_t rounds;
    uint32_t region; /* of the scratch */
    struct dcp_topology topology;
};

/* The part of a slot that follows its payload. */
struct dcp_slot_body {
    /* The counters of this executor's steps: see engine/run.c. */
    alignas(DCP_LINE) _Atomic uint64_t claims[DCP_COUNTERS];
    _Atomic uint64_t opened; /* the operation's number + 1, once this rank has copied all records */
    /* The rounds that a chunked record has the data for, once `supplied_for` is its number + 1. */
    _Atomic uint64_t supplied, supplied_for;
    _Atomic uint64_t plan_asked, plan_offered, plan_taken; /* see engine/handover.c */
    struct dcp_key message; /* that a pair's transfer carries, in protocol 2 */
    union {
        /* A rank's: how often its process has given pages of shared memory back. The paths
         * for small operations leave it out, since the network never borrows their buffers. */
        uint64_t page_returns;
        /* The daemon's: the operation's number + 1, while an adapter may touch the ranks' buffers.
         */
        _Atomic uint64_t borrowed;
    };
    alignas(DCP_LINE) struct dcp_location record_at; /* if it does not fit below */
    alignas(16) char record[DCP_SLOT_RECORD_SIZE];
    uint64_t factor; /* of DC_PREMUL_SUM: the bits of one element, all of which are valid */
};

/* In a stamp: the rank's own kernel is waiting in the operation, and the slot has only the record's
 * head. That counts as an arrival, but nobody can run the operation until the rank posts it. */
#define DCP_IN_KERNEL ((uint64_t)1 << 63)

/* On a pair's small board, the payload and the record's room are cut short. */
struct dcp_slot {
    /* A small operation is one cache line: its stamp, signature and first 16 bytes. */
    alignas(DCP_LINE) _Atomic uint64_t stamp; /* the operation's number + 1; publishes the rest */
    struct dcp_signature signature;
    uint32_t flags; /* the record's */
    uint32_t record_size;
    uint64_t retired; /* a copy from its cursor, which spares the others a second cache miss */
    alignas(16) union {
        char payload[DCP_PAYLOAD_SIZE];
        struct dcp_grant grant;
    };
    /* They follow the body's `claims`. Few plans need them, so it is the daemon that resets them.
     */
    _Atomic uint64_t more_claims[DCP_MORE_COUNTERS];
    struct dcp_slot_body body;
};

static_assert(DCP_PAYLOAD_SIZE == DCP_SMALL_SEND, "a small send fits its slot");
static_assert(sizeof(struct dcp_slot) == 6144, "the slot's layout is part of the protocol");
static_assert(offsetof(struct dcp_slot, payload) == 48, "a small payload shares the stamp's line");
static_assert(sizeof(struct dcp_record) == 128, "the record's layout is part of the protocol");

/* Of a local rank. */
struct dcp_inbox {
    alignas(DCP_LINE) atomic_uint sources; /* rises after the daemon has added to its set of them */
    /* Its offers and clearances whose transfers have not ended. To leave then is to fail. */
    atomic_uint transfers;
};

/* Followed by sets of ranks: those that have departed, and for each local rank those that have a
 * pair to it. A rank counts as departed once it has left and its last envelope is here. */
struct dcp_directory {
    alignas(DCP_LINE) atomic_uint departed; /* how many; it rises after the set has changed */
    atomic_uint last_departed;              /* the rank that was added last */
    struct dcp_inbox inboxes[];
};

/* One process's view of a board. */
struct dcp_board {
    struct dcp_board_header *header;
    struct dcp_cursor *cursors;
    struct dcp_recorder *recorders;   /* by local rank; NULL on a board that has a ring */
    struct dcp_recorder_sites *sites; /* likewise, and NULL in protocol 1 */
    struct dcp_ring *ring;            /* of a pair, in protocol 2 */
    struct dcp_directory *directory;  /* of the mailbox */
    struct dcp_executor *executor;    /* if it has one */
    bool has_executor, has_sites;
    char *slots, *plans, *payloads, *scratch;
    uint32_t slot_size, body_offset;
    uint32_t record_room;   /* in a slot */
    uint64_t inline_room;   /* for an input on the board */
    uint64_t plan_piece;    /* the room for each slot's plan; 0 in protocol 1 */
    uint64_t long_payload;  /* the room for a payload that does not fit its slot, or 0 */
    uint64_t size;          /* of its file, if it has its own */
    uint64_t scratch_round; /* a region has DCP_PIPELINE of these */
    uint32_t regions;
    uint32_t local_ranks; /* which is also the index of the daemon's cursor and ring */
    uint32_t depth;       /* a power of 2, or 0 */
};

/* Sizes the board of `channel`. */
void dcp_board_measure(struct dcp_board *board, uint32_t version, uint64_t channel,
                       const struct dcp_placement *placement);

/* Shrinks the scratch until the board fits `size` bytes, as far as it can. Operations then take
 * more rounds. The daemon does this for a group of protocol 2 that is short of room, and the ranks
 * follow it with the size of the file. */
void dcp_board_fit(struct dcp_board *board, uint64_t size);

/* Points a measured board at its mapping. */
void dcp_board_attach(struct dcp_board *board, uint32_t ranks, void *base);

static inline uint32_t *dcp_board_hosts(struct dcp_board_header *header) {
    return (uint32_t *)(header + 1);
}

static inline struct dcp_tape dcp_board_tape(const struct dcp_board *board, uint32_t local_rank) {
    return (struct dcp_tape){&board->recorders[local_rank],
                             board->sites ? &board->sites[local_rank] : NULL};
}

static inline struct dcp_slot *dcp_board_slot(const struct dcp_board *board, uint32_t local_rank,
                                              uint64_t sequence) {
    size_t index = (size_t)local_rank * board->depth + (sequence & (board->depth - 1));
    return (struct dcp_slot *)(board->slots + index * board->slot_size);
}

static inline struct dcp_slot_body *dcp_board_body(const struct dcp_board *board,
                                                   uint32_t local_rank, uint64_t sequence) {
    char *slot = (char *)dcp_board_slot(board, local_rank, sequence);
    return (struct dcp_slot_body *)(slot + board->body_offset);
}

static inline bool dcp_board_posted(const struct dcp_board *board, uint32_t local_rank,
                                    uint64_t sequence) {
    return atomic_load_explicit(&dcp_board_slot(board, local_rank, sequence)->stamp,
                                memory_order_acquire) == sequence + 1;
}

/* Whether the rank has got to the operation, now or earlier. A kernel that does not have to wait
 * leaves no stamp. */
static inline bool dcp_board_has_arrived(const struct dcp_board *board, uint32_t local_rank,
                                         uint64_t sequence) {
    return (dcp_board_slot(board, local_rank, sequence)->stamp & ~DCP_IN_KERNEL) > sequence ||
           board->cursors[local_rank].retired > sequence;
}

/* Where an inline input of `size` bytes lies. It must fit the slot, or else `long_payload`. The
 * ranks trade places at each lap of the ring, since a core writes fastest to lines that it read
 * last. */
static inline char *dcp_board_payload(const struct dcp_board *board, uint32_t local_rank,
                                      uint64_t sequence, uint64_t size) {
    if (size <= DCP_PAYLOAD_SIZE)
        return dcp_board_slot(board, local_rank, sequence)->payload;
    uint64_t place = (local_rank * board->depth + sequence) % (board->local_ranks * board->depth);
    return board->payloads + place * board->long_payload;
}

static inline char *dcp_board_plan(const struct dcp_board *board, uint64_t sequence) {
    return board->plans + (sequence & (board->depth - 1)) * board->plan_piece;
}

static inline uint64_t dcp_board_scratch_size(const struct dcp_board *board) {
    return board->scratch_round * DCP_PIPELINE * board->regions;
}

static inline char *dcp_board_region(const struct dcp_board *board, uint32_t region) {
    return board->scratch + (size_t)region * DCP_PIPELINE * board->scratch_round;
}

/* ---- The directory's sets, in a group of `ranks` ranks */

static inline size_t dcp_rank_set_words(uint32_t ranks) {
    return dcp_divide_up(ranks, 64);
}

static inline bool dcp_rank_set_has(const _Atomic uint64_t *set, uint32_t rank) {
    return atomic_load(&set[rank / 64]) >> rank % 64 & 1;
}

static inline void dcp_rank_set_add(_Atomic uint64_t *set, uint32_t rank) {
    atomic_fetch_or(&set[rank / 64], (uint64_t)1 << rank % 64);
}

static inline _Atomic uint64_t *dcp_board_departed(const struct dcp_board *mailbox) {
    return (_Atomic uint64_t *)&mailbox->directory->inboxes[mailbox->local_ranks];
}

static inline _Atomic uint64_t *dcp_board_sources(const struct dcp_board *mailbox, uint32_t ranks,
                                                  uint32_t local_rank) {
    return dcp_board_departed(mailbox) + (1 + local_rank) * dcp_rank_set_words(ranks);
}

#endif
