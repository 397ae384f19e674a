/* What a rank has done on a channel: its latest operations, and totals of all. It lies on the
 * board, because operations on one node never pass through the daemon, and so outlives the rank.
 * Only that rank writes it. A reader must treat every field as the rank's own claim.
 *
 * In protocol 2 a rank has one recorder for all its messages on a group. Its entries are numbered
 * as they come, and each says which message it is about. */
#ifndef DCP_RECORDER_H
#define DCP_RECORDER_H

#include "proto/op/kinds.h"
#include "proto/op/message_key.h"
#include "proto/op/site.h"

#include <stdalign.h>
#include <stdatomic.h>

#define DCP_RECORDER_LENGTH 256
#define DCP_RECORDER_KINDS 32
/* Bucket i counts durations below 2^i * 1024 ns and in no earlier one; the last takes the rest. */
#define DCP_RECORDER_BUCKETS 32

/* Times are dcp_quick_now()'s, and 0 until they have come. */
struct dcp_entry {
    uint64_t posted;
    uint64_t started; /* its peers had arrived and agreed */
    uint64_t ended;
    uint64_t count;  /* as in the signature */
    uint64_t bytes;  /* of the larger side */
    uint32_t root;   /* as in the signature */
    uint32_t stream; /* its number in the context; 0 is the null stream */
    uint8_t kind, type, reduction;
    uint8_t labelled, failed;
    uint8_t staged;               /* the rank had to copy device memory */
    uint8_t has_line, has_shapes; /* in its dcp_recorder_sites; undefined in protocol 1 */
};

struct dcp_totals {
    uint64_t waiting, moving; /* nanoseconds before and after operations had started */
    uint64_t failures;
    uint64_t durations[DCP_RECORDER_BUCKETS];
    struct {
        uint64_t operations, bytes; /* that succeeded */
    } kinds[DCP_RECORDER_KINDS];    /* by dcp_recorder_index */
};

struct dcp_recorder {
    alignas(128) struct dcp_totals totals;
    struct dcp_recorder_line {
        alignas(64) _Atomic uint64_t stamp; /* the operation's number + 1; 0 while it is replaced */
        struct dcp_entry entry;
    } lines[DCP_RECORDER_LENGTH];
    char labels[DCP_RECORDER_LENGTH][DCP_LABEL_SIZE]; /* apart, so that unused ones cost no pages */
};

/* The rest of a flight recorder in protocol 2. As with labels, unused texts cost no pages. */
struct dcp_recorder_sites {
    alignas(64) char lines[DCP_RECORDER_LENGTH][DCP_SITE_TEXT_SIZE];
    char shapes[DCP_RECORDER_LENGTH][DCP_SITE_TEXT_SIZE];
};

/* One rank's flight recorder, as a process has it mapped. */
struct dcp_tape {
    struct dcp_recorder *recorder;
    struct dcp_recorder_sites *sites; /* NULL in protocol 1 */
};

/* Kinds beyond dc_op_kind count down from the end. */
static inline unsigned dcp_recorder_index(unsigned kind) {
    return (kind < DCP_OP_SHAPE ? kind : DCP_RECORDER_KINDS - 1 - (kind - DCP_OP_SHAPE)) %
           DCP_RECORDER_KINDS;
}

/* Starts an operation's entry. On a channel, the entry that it replaces has ended, since the
 * recorder is far longer than a ring of slots. A message may outlast its entry. */
struct dcp_entry *dcp_recorder_open(struct dcp_tape tape, uint64_t sequence,
                                    const struct dcp_record *record, const struct dcp_site *site,
                                    uint64_t bytes, uint32_t stream, uint64_t now);

/* For the rank itself. NULL once the entry has been replaced. */
static inline struct dcp_entry *dcp_recorder_find(struct dcp_recorder *recorder,
                                                  uint64_t sequence) {
    struct dcp_recorder_line *line = &recorder->lines[sequence % DCP_RECORDER_LENGTH];
    return atomic_load_explicit(&line->stamp, memory_order_relaxed) == sequence + 1 ? &line->entry
                                                                                    : NULL;
}

static inline void dcp_recorder_erase(struct dcp_recorder *recorder, uint64_t sequence) {
    if (dcp_recorder_find(recorder, sequence))
        recorder->lines[sequence % DCP_RECORDER_LENGTH].stamp = 0;
}

/* A message's entry keeps its key in place of the count and the root: the sequence in one, and in
 * the other the graph, the rank's end of the pair, and the peer. */
static inline void dcp_entry_set_message(struct dcp_entry *entry, struct dcp_key key,
                                         uint32_t end) {
    entry->count = key.sequence;
    entry->root = DCP_CAPTURE_OF(key.channel) << 18 | end << 17 | DCP_PAIR_END(key.channel, !end);
}

static inline struct dcp_key dcp_entry_message(const struct dcp_entry *entry, uint32_t rank,
                                               uint32_t *end) {
    uint32_t peer = entry->root & 0x1ffff;
    *end = entry->root >> 17 & 1;
    uint64_t pair = *end ? DCP_PAIR(peer, rank) : DCP_PAIR(rank, peer);
    return (struct dcp_key){DCP_CAPTURED(pair, entry->root >> 18) | DCP_MATCHED, entry->count};
}

/* One thread at a time. */
void dcp_recorder_close(struct dcp_recorder *recorder, struct dcp_entry *entry, bool failed,
                        uint64_t now);

/* Copies an entry with its label and its site, whose texts it terminates. False if the flight
 * recorder does not hold it. */
bool dcp_recorder_read(struct dcp_tape tape, uint64_t sequence, struct dcp_entry *entry,
                       char label[DCP_LABEL_SIZE], struct dcp_site *site);

/* The number after the latest operation's. */
uint64_t dcp_recorder_end(const struct dcp_recorder *recorder);

#endif
