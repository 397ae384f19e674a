/* What the parts of an exchange share. */
#ifndef DCD_EXEC_EXCHANGE_STATE_H
#define DCD_EXEC_EXCHANGE_STATE_H

#include "daemon/exec/devices.h"
#include "daemon/exec/exchange.h"
#include "daemon/exec/exchange/wire.h"
#include "daemon/exec/fairness.h"
#include "daemon/exec/pools.h"

static_assert(sizeof(struct dcd_header) <= DCD_FABRIC_HEADER_SIZE, "a header fits in a transfer");

/* A message on its way in or out. One that cannot use the scratch brings its own room. */
struct dcd_message {
    struct dcd_transfer transfer;
    struct dcp_list link;
    struct dcp_list on_rails; /* in the exchange's list, or else it points to itself */
    struct dcd_op *op;
    struct dcd_transfer_step *step; /* whose round it carries, once that is known */
    bool incoming, holds_payload;
    bool borrows;         /* a rank's buffer */
    struct dcd_send send; /* its window is NULL unless it is being sent */
    struct dcd_upload upload;
    size_t size;
    alignas(8) char payload[];
};

/* A send or a receive of the plan. */
struct dcd_transfer_step {
    const struct dcp_step *planned;
    struct dcd_transfer_step *next; /* another of its kind, with the same node */
    uint64_t started;               /* rounds of a send */
    struct dcp_completions ended;   /* rounds */
    bool zero_copy, committed;
};

/* Another node of the channel. */
struct dcd_remote {
    bool told, heard;          /* our agreement, and its own */
    uint64_t credit, granted;  /* the rounds that we may send it, and that it may send us */
    uint64_t agreements, data; /* messages that have arrived from it; the latter with commits */
    struct dcd_transfer_step *sends, *receives;
    struct dcd_transfer_step *leading_send; /* one to it that waits for no other node */
    struct dcd_contribution *contribution;
    struct dcd_message *counts; /* for it, from dcd_exchange_prepare until they are sent */
};

struct dcd_exchange {
    bool agreed;
    uint64_t own_rounds, own_checksum;
    uint64_t rounds, checksum; /* over the nodes heard so far */
    uint32_t heard;
    uint64_t checked;                       /* agreements */
    struct dcp_list agreements, deliveries; /* messages that have arrived, and wait to be used */
    struct dcp_list offers;                 /* messages that wait for the plan to run */
    struct dcp_list on_rails;               /* all that take them, with the offers */
    struct dcd_transfer_step *steps;        /* the sends, and then the receives */
    uint32_t sends;
    uint32_t sending, borrowers; /* messages */
    uint64_t bytes;              /* that its sends carry in all */
    uint64_t serial;             /* as the owner of registrations that serve it alone */
    struct {
        uint32_t known;   /* the contributions below this distance have arrived */
        uint32_t bundles; /* that have been sent */
    } bruck;
    struct dcd_remote remotes[];
};

static inline struct dcd_header *dcd_message_header(struct dcd_message *message) {
    return (struct dcd_header *)message->transfer.header;
}

static inline const struct dcp_placement *dcd_op_placement(const struct dcd_op *op) {
    return &op->channel->engine.placement;
}

static inline uint32_t dcd_op_first_rank(const struct dcd_op *op, uint32_t node) {
    return dcp_channel_member(&op->channel->engine, dcp_rank_on(dcd_op_placement(op), node, 0));
}

/* Whether the steps from this one on may depend on another node. A plan lists each step after its
 * dependencies, so the sends before the first such step can carry the agreement, or credit. */
static inline bool dcd_step_hears_others(const struct dcp_step *step) {
    return step->kind == DCP_STEP_RECEIVE || step->flags & DCP_STEP_PUBLISHED;
}

/* ---- message.c */

/* NULL once it has failed the group. It is in flight until its transfer is done. */
struct dcd_message *dcd_message_create(struct dcd_op *op, uint32_t node, size_t room);

/* The same in two parts, of which any thread may do the first. That gives NULL without memory. */
struct dcd_message *dcd_message_allocate(size_t room);
void dcd_message_begin(struct dcd_message *message, struct dcd_op *op, uint32_t node);

struct dcd_header dcd_header_from_here(const struct dcd_op *op, unsigned flags);
void dcd_message_send(struct dcd_message *message, struct dcd_header header, void *payload,
                      size_t size);

/* Makes it go, or come, over the rails. */
void dcd_message_take_rails(struct dcd_message *message);

/* Fails the group, because that node sent what this one cannot use. */
void dcd_fail_misfit(struct dcd_op *op, uint32_t node);

/* ---- transfers.c */

/* A header for one node, which grants it all the credit there is. */
struct dcd_header dcd_header_to(struct dcd_op *op, uint32_t node, unsigned flags);

/* The receive that data of this size is for. NULL if the plan has none. */
struct dcd_transfer_step *dcd_find_place(struct dcd_op *op, const struct dcd_header *header,
                                         size_t size);

/* Whether that round of a receive must wait for a send from the same place to end. */
bool dcd_place_is_in_use(const struct dcd_op *op, const struct dcp_step *receive, uint64_t round);

/* Points the transfer of an incoming message at the place of its `step`, and cuts off the padding
 * that has no room there. False if that is a rank's buffer, and the group has halted. */
bool dcd_message_aim(struct dcd_message *message);

/* The round that a message carries has left, or lies in the scratch. */
void dcd_end_round(struct dcd_message *message);

/* ---- places.c */

/* A step that uses a rank's buffer is shorter in the rounds in which that ends. */
char *dcd_step_payload(const struct dcd_op *op, const struct dcp_step *step, uint64_t round,
                       size_t *size);
struct dcd_memory dcd_step_memory(const struct dcd_op *op, const struct dcp_step *step);

/* The first is false if the group has halted. The second accepts a message that has not borrowed.
 */
bool dcd_message_borrow(struct dcd_message *message);
void dcd_message_give_back(struct dcd_message *message);

/* ---- bruck.c */

void dcd_bruck_contribute(struct dcd_op *op, unsigned flags, const void *payload, size_t size);
void dcd_bruck_receive(struct dcd_op *op, const struct dcd_message *bundle, uint32_t sender);
bool dcd_bruck_forward(struct dcd_op *op);
bool dcd_bruck_is_over(const struct dcd_op *op);

#endif
