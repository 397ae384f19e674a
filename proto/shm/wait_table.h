/* What a context has yet to do: its streams, and its threads that are blocked in the library. The
 * boards show only what was posted, so this is how the daemon learns why something was not.
 *
 * It lies at the start of the context's first arena, and so can be read while the process is
 * stopped. A queue is listed only by a wait that has lasted, about ten times a second. A reader
 * must treat every field as the client's own claim. */
#ifndef DCP_WAIT_TABLE_H
#define DCP_WAIT_TABLE_H

#include "proto/op/record.h"
#include "proto/op/site.h"

#include <stdalign.h>
#include <stdatomic.h>

#define DCP_WAIT_TABLE_QUEUES 256
#define DCP_WAIT_TABLE_ITEMS 32

enum dcp_item_state {
    DCP_ITEM_QUEUED,  /* its stream has not got there */
    DCP_ITEM_NO_SLOT, /* the channel is full until `awaited` ends, or a message's ring is full */
    DCP_ITEM_POSTED,  /* for a message, that it has been matched */
    /* Of messages in protocol 2. */
    DCP_ITEM_UNMATCHED,
    DCP_ITEM_CROWDED, /* a receive that cannot look further, since too much has been set aside */
};

struct dcp_item {
    uint64_t group; /* the membership's handle */
    uint64_t channel, sequence;
    /* `sequence`, unless it has no slot. For a receive of protocol 2: 0, or 1 + the tag of the
     * oldest message from its source that has been set aside. */
    uint64_t awaited;
    uint64_t timeout, bytes;
    uint32_t end; /* its rank in the channel */
    uint8_t state, kind, type;
    uint8_t cancellable; /* a posted receive, which the program may withdraw at any time */
    char label[DCP_LABEL_SIZE];
};

enum dcp_queue_role {
    DCP_QUEUE_FREE,
    DCP_QUEUE_STREAM,
    DCP_QUEUE_THREAD,
    DCP_QUEUE_GRAPH, /* one launch of a CUDA graph */
    DCP_QUEUE_POSTS, /* the context's operations from dc_post */
};

/* What keeps a queue from moving. */
enum dcp_hold {
    DCP_HOLD_NONE,
    DCP_HOLD_OPERATIONS, /* all its items that are not DCP_ITEM_QUEUED */
    DCP_HOLD_DEVICE,
    DCP_HOLD_STREAM,
};

struct dcp_wait_state {
    uint64_t since;     /* when it last moved; 0 if nothing is listed */
    uint64_t submitted; /* the queue's count then */
    uint64_t position;  /* the batches that a stream had finished */
    uint64_t awaited_position;
    uint32_t awaited_stream;
    uint32_t count; /* of items */
    uint8_t hold;
    uint8_t whole; /* no item was left out */
    uint8_t sole; /* the process has no other thread that could submit, and this one cannot leave */
    /* With DCP_HOLD_DEVICE: how many the process has, if another stream's gate holds one. Else 0.
     */
    uint8_t hardware_queues;
};

struct dcp_queue {
    alignas(128) atomic_uint role;
    atomic_uint version; /* odd while the wait state or its items change */
    /* Of a stream. */
    uint32_t stream;
    int32_t priority;
    _Atomic uint64_t submitted, completed; /* operations */
    struct dcp_wait_state wait_state;
};

#define DCP_WANTS_STACKS 1 /* a bit of a question's number */

struct dcp_wait_table {
    atomic_uint doorbell;          /* see doorbell.h */
    atomic_uint lifeline;          /* the process's, once it has sent DCP_WATCH */
    atomic_uint has_answerer;      /* a thread will say where the program stands */
    atomic_uint question;          /* the daemon stores a new number here to ask for that */
    atomic_uint question_bell;     /* and then rings this doorbell */
    alignas(128) atomic_uint used; /* no queue from here on was ever taken */
    atomic_uint overflowed;        /* a stream has found none free */
    atomic_uint has_sites;         /* it is the start of a dcp_sited_wait_table */
    struct dcp_queue queues[DCP_WAIT_TABLE_QUEUES];
    struct dcp_item items[DCP_WAIT_TABLE_QUEUES][DCP_WAIT_TABLE_ITEMS];
};

/* What a library of protocol 2 has. */
struct dcp_sited_wait_table {
    struct dcp_wait_table table;
    struct dcp_site sites[DCP_WAIT_TABLE_QUEUES][DCP_WAIT_TABLE_ITEMS]; /* of the items */
};

/* A private copy of a queue. */
struct dcp_queue_copy {
    uint32_t role, stream;
    int32_t priority;
    uint64_t submitted, completed;
    struct dcp_wait_state wait_state;
    struct dcp_item items[DCP_WAIT_TABLE_ITEMS];
    struct dcp_site sites[DCP_WAIT_TABLE_ITEMS];
};

/* NULL if all are taken. */
struct dcp_queue *dcp_queue_take(struct dcp_wait_table *wait_table, enum dcp_queue_role role);
void dcp_queue_give(struct dcp_wait_table *wait_table, struct dcp_queue *queue);

/* One thread at a time for each queue, of a table that has sites. */
void dcp_queue_list(struct dcp_wait_table *wait_table, struct dcp_queue *queue,
                    const struct dcp_wait_state *wait_state, const struct dcp_item *items,
                    const struct dcp_site *const *sites);
void dcp_queue_unlist(struct dcp_wait_table *wait_table, struct dcp_queue *queue);

/* Changes only that field of its wait state, and returns what it was. */
bool dcp_queue_set_sole(struct dcp_queue *queue, bool sole);

/* The number of queues worth reading. */
uint32_t dcp_wait_table_length(const struct dcp_wait_table *wait_table);

/* Whether a stream or a graph has reached an operation, and has been waiting there for a while. */
bool dcp_wait_table_has_held_stream(const struct dcp_wait_table *wait_table);

/* Never waits: a wait state that is being changed comes back empty. Texts are terminated.
 * `size` is that of the memory which the table starts, and which need not have room for sites. */
void dcp_wait_table_read(const struct dcp_wait_table *wait_table, uint64_t size, uint32_t index,
                         struct dcp_queue_copy *copy);

#endif
