/* The life of a message: how it is made and sent, and where one that arrives is put. */
#include "daemon/base/dispose.h"
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/reconnect.h"
#include "daemon/exec/relay.h"

#include <stdlib.h>

#define LARGEST_MESSAGE (256 * DCP_MIB)

/* A transfer that fails stays in its tally, and reconnect.c fails the group with the cause. */
static void on_transferred(struct dcd_transfer *transfer, bool ok) {
    struct dcd_message *message = (struct dcd_message *)transfer;
    struct dcd_op *op = message->op;
    struct dcd_exchange *exchange = op->exchange;
    const struct dcd_header *header = dcd_message_header(message);
    op->in_flight--;
    if (message->send.window)
        dcd_fairness_on_sent(op->channel->group->dcd, &message->send);
    dcd_poller_activate(op->channel);
    if (ok && message->incoming) {
        exchange->remotes[header->node].agreements += !!(header->flags & DCD_AGREEMENT);
        exchange->remotes[header->node].data += !!(header->flags & (DCD_DATA | DCD_COMMIT));
    }
    if (ok && message->holds_payload) {
        bool is_for_a_step = !(header->flags & ~(DCD_DATA | DCD_ZERO_COPY | DCD_COMMIT));
        dcp_list_append(is_for_a_step ? &exchange->deliveries : &exchange->agreements,
                        &message->link);
        return;
    }
    if (ok && message->step)
        dcd_end_round(message);
    dcd_dispose_memory(message);
}

struct dcd_message *dcd_message_allocate(size_t room) {
    struct dcd_message *message = room <= LARGEST_MESSAGE ? malloc(sizeof *message + room) : NULL;
    if (message)
        message->size = room;
    return message;
}

void dcd_message_begin(struct dcd_message *message, struct dcd_op *op, uint32_t node) {
    message->transfer.done = on_transferred;
    message->transfer.registration = NULL;
    uint32_t rank = dcd_op_first_rank(op, node);
    message->transfer.host = op->channel->group->ranks[rank].host;
    message->transfer.tally = dcd_tally_of(op->channel->group, rank);
    message->op = op;
    message->step = NULL;
    message->send.window = NULL;
    message->incoming = message->holds_payload = false;
    op->in_flight++;
}

struct dcd_message *dcd_message_create(struct dcd_op *op, uint32_t node, size_t room) {
    struct dcd_message *message = dcd_message_allocate(room);
    if (!message) {
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_NO_MEMORY,
                      "the daemon has no memory for a message of %zu bytes", room);
        dcd_op_fail(op, &error);
        return NULL;
    }
    dcd_message_begin(message, op, node);
    return message;
}

/* With zero-copy data, a receiver of protocol 1 tells the last round from `rounds`. */
struct dcd_header dcd_header_from_here(const struct dcd_op *op, unsigned flags) {
    return (struct dcd_header){.epoch = op->channel->group->epoch,
                               .channel = op->channel->engine.id,
                               .sequence = op->run.sequence,
                               .node = dcd_op_placement(op)->node,
                               .flags = (uint8_t)flags,
                               .signature = op->run.operation.records[0]->signature,
                               .rounds = flags & DCD_ZERO_COPY ? op->run.plan->rounds
                                                               : op->exchange->own_rounds,
                               .checksum = op->exchange->own_checksum};
}

void dcd_message_send(struct dcd_message *message, struct dcd_header header, const void *payload,
                      size_t size) {
    *dcd_message_header(message) = header;
    message->send = (struct dcd_send){.transfer = &message->transfer,
                                      .header_size = sizeof header,
                                      .payload = payload,
                                      .size = size};
    dcd_fairness_send(message->op->channel->group, &message->send);
}

void dcd_fail_misfit(struct dcd_op *op, uint32_t node) {
    struct dcp_error error;
    dcp_error_set(&error, DC_ERR_PEER, "the daemon of rank %u sent data that fits no plan",
                  dcd_op_first_rank(op, node));
    dcd_op_fail(op, &error);
}

/* ---- Arrivals */

/* Also counts the message. */
static struct dcd_channel *find_channel(struct dcd *dcd, const struct dcd_header *header) {
    struct dcd_group *group = dcd_group_find(dcd, header->epoch);
    if (!group || dcd_group_has_failed(group) || !group->present)
        return NULL;
    struct dcd_channel *channel = NULL;
    struct dcp_error error;
    if (dcd_channel_get(group, header->channel, &channel, &error) != DC_OK) {
        dcd_group_fail(group, &error);
        return NULL;
    }
    const struct dcp_placement *placement = &channel->engine.placement;
    if (header->node >= placement->nodes || header->node == placement->node)
        return NULL;
    uint32_t rank = dcp_channel_member(&channel->engine, dcp_rank_on(placement, header->node, 0));
    dcd_tally_of(group, rank)->arrived++;
    return channel;
}

static struct dcd_op *find_op(struct dcd_channel *channel, const struct dcd_header *header) {
    /* Anything else is for an operation that exists, or is credit for one that has ended. */
    if (!(header->flags & (DCD_AGREEMENT | DCD_BUNDLE)))
        return dcd_op_find(channel, header->sequence);
    struct dcd_op *op = dcd_op_get(channel, header->sequence);
    if (!op) {
        struct dcp_error error;
        (void)dcp_fail_memory(&error);
        dcd_group_fail(channel->group, &error);
    } else if (channel->relay && header->node == 1) {
        dcp_ring_clear(channel->engine.board.ring, header->sequence, (uint32_t)header->round);
        dcp_channel_wake(&channel->engine, false);
    }
    return op;
}

/* Data for a running plan lands in the scratch. Everything else waits in its own message. */
static struct dcd_transfer *on_arriving(void *context, const void *bytes, size_t header_size,
                                        size_t size, bool is_copied, void **payload) {
    struct dcd_header header;
    if (header_size < sizeof header)
        return NULL;
    struct dcd_channel *channel = find_channel(context, memcpy(&header, bytes, sizeof header));
    if (channel && channel->relay && header.flags & (DCD_ENVELOPE | DCD_CREDIT))
        return dcd_relay_arriving(channel, &header, size, payload);
    struct dcd_op *op = channel ? find_op(channel, &header) : NULL;
    if (!op)
        return NULL;
    struct dcd_remote *remote = &op->exchange->remotes[header.node];
    remote->credit = dcp_max(remote->credit, header.credit);
    dcd_poller_activate(op->channel);
    if (!header.flags)
        return NULL;
    bool lands = (header.flags & ~DCD_ZERO_COPY) == DCD_DATA && op->state == DCD_OP_RUNNING &&
                 !(is_copied && op->pools);
    struct dcd_transfer_step *step = NULL;
    char *place = lands ? dcd_place_data(op, &header, size, &step) : NULL;
    struct dcd_message *message = dcd_message_create(op, header.node, place ? 0 : size);
    if (!message)
        return NULL;
    *dcd_message_header(message) = header;
    message->step = step;
    message->incoming = true;
    message->holds_payload = !place;
    message->transfer.registration = place ? op->registration : NULL;
    *payload = place ? place : message->payload;
    return &message->transfer;
}

static void on_broken(void *context, uint32_t host, const char *cause) {
    dcd_reconnect_on_broken(context, host, cause);
}

static void on_opening(void *context, uint32_t host, bool under_way) {
    dcd_reconnect_on_opening(context, host, under_way);
}

static void on_wake(void *context) {
    dcd_poller_wake(context);
}

const struct dcd_fabric_handler dcd_exchange_handler = {on_arriving, on_broken, on_opening,
                                                        on_wake};
