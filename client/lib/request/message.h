/* A send or a receive of protocol 2, up to the point at which its data has moved or is about to.
 *
 *     send:     UNREACHED -> READY -> DELIVERED, or OFFERED -> CLEARED
 *     receive:  UNREACHED -> WANTED -> ARRIVED -> DELIVERED, or IN_LINE -> CLEARED
 *
 * From CLEARED on, the task runs on its pair's board like any other. Before that it only waits, and
 * a rank may have a great many that do. So they are parked: nobody polls them, and whichever thread
 * moves the mailbox on wakes those that have something to do. */
#ifndef DCC_MESSAGE_H
#define DCC_MESSAGE_H

#include "client/lib/request/request.h"
#include "client/lib/state/mailbox.h"
#include "client/lib/state/wait.h"

enum dcc_stage {
    DCC_DETACHED,  /* no message, or one that the mailbox no longer knows */
    DCC_UNREACHED, /* it has its place in the order, but its stream has not got there */
    DCC_READY,     /* waits for room in the ring */
    DCC_OFFERED,
    DCC_WANTED,
    DCC_ARRIVED,
    DCC_IN_LINE, /* for its pair's board */
    DCC_CLEARED,
    DCC_DELIVERED,
    DCC_CANCELLED
};

/* Guarded by the mailbox's lock. */
struct dcc_message {
    enum dcc_stage stage;
    struct dcp_list link;        /* in one of its pair's lists, if its stage has one */
    struct dcp_list parked_link; /* points to itself unless it is parked */
    struct dcc_receive receive;
    uint32_t peer;          /* DCP_ANY_SOURCE until such a receive has its message */
    uint32_t place, number; /* as in an envelope; a receive's number is known when it has one */
    uint32_t overtaken, offer;
    uint64_t transfer; /* its number on the board, once a send has been cleared */
    uint64_t ordinal;  /* by which a kernel finds the other end's: see dcc_receive_ordinal */
    bool is_posted;
    bool transfers;         /* it counts in the inbox */
    atomic_bool unwanted;   /* dc_cancel was called, perhaps too late to withdraw it */
    uint64_t entry, posted; /* in the flight recorder, and when; 0 before it was reached */
    struct dcc_allocation *upload;
};

struct dcc_task;
struct dcc_runlist;

/* ---- message.c: one task's side. None of these is called with the mailbox's lock. */

/* Gives it its place in the order. One from a graph has its `place` and `number` already. */
void dcc_message_enlist(struct dcc_task *task);

/* What the thread that drives a task does next. */
enum dcc_verdict {
    DCC_KEEP_POLLING,
    DCC_LOOK_AGAIN,
    DCC_PARKED,    /* nothing, until the task is woken */
    DCC_TRANSFER,  /* runs it on its endpoint's board */
    DCC_WIND_DOWN, /* lets it fail with its group */
    DCC_SUCCEED,
    DCC_GIVE_UP /* ends it, with the error that it now has, and leaves its group alone */
};

enum dcc_verdict dcc_message_advance(struct dcc_task *task, struct dcc_poll *poll);

/* Whether the other end has yet to come. It rings the doorbell when it does. */
bool dcc_message_awaits_late_peer(const struct dcc_task *task);

/* For a receive that is about to post its transfer: lets the sender post too. */
void dcc_message_clear(struct dcc_task *task);

void dcc_message_end(struct dcc_task *task, bool succeeded);

/* Any thread may. A receive that has not been matched then never will be. */
void dcc_message_cancel(struct dcc_task *task);

/* How the daemon should see it: its key, and the `state` and `awaited` of a wait table's item. */
struct dcp_item dcc_message_describe(const struct dcc_task *task);

/* Gives the key of a refused call. False if the daemon must not hear of it: a tagged call has no
 * number, so the peer's wait for an earlier message would be taken for a wait for this one. */
bool dcc_message_note_refusal(struct dcc_endpoint *endpoint, uint32_t tag, struct dcp_key *key);

/* ---- rings.c. All but the first two are called with the lock. */

/* Before a receive from any source looks at the rings. A failure fails the group. */
void dcc_mailbox_look_for_sources(struct dcc_mailbox *mailbox);

/* Moves the mailbox's messages on, for a thread that drives `runlist`. True if any moved. */
bool dcc_mailbox_advance(struct dcc_mailbox *mailbox, const struct dcc_runlist *runlist,
                         struct dcc_poll *poll);

/* The same for one pair, or with NULL for receives from any source. */
bool dcc_pair_advance(struct dcc_mailbox *mailbox, struct dcc_pair *pair,
                      const struct dcc_runlist *runlist, struct dcc_poll *poll);

/* Hands the task back to its runlist, if it is parked. */
void dcc_message_wake(struct dcc_task *task, const struct dcc_runlist *driven);

/* A receive stops wanting its message. */
void dcc_message_unwant(struct dcc_mailbox *mailbox, struct dcc_task *task);
void dcc_offer_withdraw(struct dcc_mailbox *mailbox, struct dcc_task *task);

bool dcc_pair_has_room(struct dcc_pair *pair);

/* Writes an envelope, with the operation's data if that is small. Follow it with
 * dcc_pair_wake_receiver. */
void dcc_pair_write(struct dcc_pair *pair, const struct dcc_op *op, struct dcp_envelope envelope);
void dcc_pair_wake_receiver(struct dcc_mailbox *mailbox, struct dcc_pair *pair);

/* After envelopes have been taken. */
void dcc_pair_wake_sender(struct dcc_pair *pair);

/* Whether the pair's other end, or its daemon, may need this core. */
bool dcc_pair_shares_core(struct dcc_mailbox *mailbox, const struct dcc_pair *pair);

/* ---- The flight recorder, with the lock */

static inline struct dcp_recorder *dcc_mailbox_recorder(struct dcc_mailbox *mailbox) {
    return &mailbox->channel.engine.board.recorders[dcc_mailbox_endpoint(mailbox)->local_rank];
}

/* The entry's number is the mailbox's latest. */
static inline struct dcp_entry *dcc_mailbox_record(struct dcc_mailbox *mailbox,
                                                   const struct dcc_op *op, struct dcp_key key,
                                                   uint32_t stream, uint64_t now) {
    struct dcc_endpoint *own = dcc_mailbox_endpoint(mailbox);
    struct dcp_entry *entry = dcp_recorder_open(
        dcp_board_tape(&mailbox->channel.engine.board, own->local_rank),
        dcc_endpoint_take_number(own), op->record, &op->site, op->bytes, stream, now);
    dcp_entry_set_message(entry, key, dcc_endpoint_receives(op->endpoint));
    return entry;
}

/* The mailbox's cursor counts the messages that have succeeded. */
static inline void dcc_mailbox_close_entry(struct dcc_mailbox *mailbox, struct dcp_entry *entry,
                                           bool succeeded, uint64_t now) {
    struct dcc_endpoint *own = dcc_mailbox_endpoint(mailbox);
    dcp_recorder_close(dcc_mailbox_recorder(mailbox), entry, !succeeded, now);
    atomic_store_explicit(&mailbox->channel.engine.board.cursors[own->local_rank].retired,
                          own->completions.retired += succeeded, memory_order_relaxed);
}

#endif
