/* The life of a message: how it is made and sent, and where one that arrives is put. */
#include "daemon/base/dispose.h"
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/reconnect.h"
#include "daemon/exec/relay.h"

#include <stdlib.h>

#define LARGEST_MESSAGE (256 * DCP_MIB)

static void fail_for_rail(const struct dcd_message *message) {
    const struct dcd_transfer *transfer = &message->transfer;
    struct dcd_op *op = message->op;
    struct dcp_error error;
    uint32_t rank = dcd_op_first_rank(op, ((const struct dcd_header *)transfer->header)->node);
    dcp_error_set(&error, DC_ERR_PEER,
                  "no rail carries device memory from node %s, which serves rank %u (rail %s: %s)",
                  dcd_host_name(op->channel->group->dcd, transfer->host), rank, transfer->rail,
                  transfer->trouble);
    error.rank = (int32_t)rank;
    dcd_op_fail(op, &error);
}

/* A transfer that fails with its connection stays in its tally, and reconnect.c fails the group. */
static void on_transferred(struct dcd_transfer *transfer, bool ok) {
    struct dcd_message *message = (struct dcd_message *)transfer;
    struct dcd_op *op = message->op;
    struct dcd_exchange *exchange = op->exchange;
    const struct dcd_header *header = dcd_message_header(message);
    if (!ok && transfer->rail)
        fail_for_rail(message);
    op->in_flight--;
    exchange->sending -= message->step && !message->incoming;
    dcp_list_remove(&message->link);
    dcp_list_remove(&message->on_rails);
    dcd_message_give_back(message);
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
    message->transfer.memory.owner = 0;
    message->transfer.bulk = NULL;
    message->transfer.rail = NULL;
    uint32_t rank = dcd_op_first_rank(op, node);
    message->transfer.host = op->channel->group->ranks[rank].host;
    message->transfer.tally = dcd_tally_of(op->channel->group, rank);
    message->op = op;
    message->step = NULL;
    message->send.window = NULL;
    message->incoming = message->holds_payload = message->borrows = false;
    dcp_list_init(&message->link);
    dcp_list_init(&message->on_rails);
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

void dcd_message_send(struct dcd_message *message, struct dcd_header header, void *payload,
                      size_t size) {
    *dcd_message_header(message) = header;
    message->transfer.payload = payload;
    message->transfer.size = size;
    message->send = (struct dcd_send){.transfer = &message->transfer, .header_size = sizeof header};
    dcd_fairness_send(message->op->channel->group, &message->send);
}

void dcd_message_take_rails(struct dcd_message *message) {
    dcp_list_append(&message->op->exchange->on_rails, &message->on_rails);
}

void dcd_exchange_cancel(struct dcd_op *op) {
    struct dcp_list *all = &op->exchange->on_rails;
    for (struct dcp_list *link = all->next, *next; link != all; link = next) {
        struct dcd_message *message = DCP_CONTAINER(link, struct dcd_message, on_rails);
        next = link->next;
        if (message->transfer.bulk)
            dcd_fabric_cancel(&message->transfer);
        else
            dcd_fairness_cancel(&message->send);
    }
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

/* NULL once it has failed the group. */
static struct dcd_message *create_incoming(struct dcd_op *op, const struct dcd_header *header,
                                           size_t room) {
    struct dcd_message *message = dcd_message_create(op, header->node, room);
    if (!message)
        return NULL;
    *dcd_message_header(message) = *header;
    message->incoming = true;
    message->transfer.payload = NULL;
    return message;
}

/* A device takes only what the rails bring, and a rank's buffer nothing that cannot be stopped. */
static bool can_land(const struct dcd_op *op, const struct dcp_step *receive,
                     enum dcd_arrival arrival) {
    return arrival == DCD_OFFERED ||
           (receive->moves.count ? arrival == DCD_COPIED : !dcd_op_pool_of(op, receive));
}

/* Data for a running plan lands in its place. An offer waits for that, and anything else waits in
 * its own message. */
static struct dcd_message *receive(struct dcd_op *op, const struct dcd_header *header, size_t size,
                                   enum dcd_arrival arrival) {
    bool is_data = (header->flags & ~DCD_ZERO_COPY) == DCD_DATA;
    struct dcd_transfer_step *step =
        is_data && op->state == DCD_OP_RUNNING ? dcd_find_place(op, header, size) : NULL;
    bool lands = step && can_land(op, step->planned, arrival) &&
                 !dcd_place_is_in_use(op, step->planned, header->round);
    if (arrival == DCD_OFFERED && !is_data) {
        dcd_fail_misfit(op, header->node);
        return NULL;
    }
    struct dcd_message *message =
        create_incoming(op, header, lands || arrival == DCD_OFFERED ? 0 : size);
    if (!message)
        return NULL;
    message->transfer.size = size;
    if (arrival == DCD_OFFERED)
        dcd_message_take_rails(message);
    if (lands) {
        message->step = step;
        if (dcd_message_aim(message))
            return message;
        on_transferred(&message->transfer, false);
        return NULL;
    }
    message->holds_payload = arrival != DCD_OFFERED;
    if (message->holds_payload)
        message->transfer.payload = message->payload;
    else
        dcp_list_append(&op->exchange->offers, &message->link);
    return message;
}

static struct dcd_transfer *on_arriving(void *context, const void *bytes, size_t header_size,
                                        size_t size, enum dcd_arrival arrival) {
    struct dcd_header header;
    if (header_size < sizeof header)
        return NULL;
    struct dcd_channel *channel = find_channel(context, memcpy(&header, bytes, sizeof header));
    if (channel && channel->relay && header.flags & (DCD_ENVELOPE | DCD_CREDIT))
        return arrival == DCD_OFFERED ? NULL : dcd_relay_arriving(channel, &header, size);
    struct dcd_op *op = channel ? find_op(channel, &header) : NULL;
    if (!op)
        return NULL;
    struct dcd_remote *remote = &op->exchange->remotes[header.node];
    remote->credit = dcp_max(remote->credit, header.credit);
    dcd_poller_activate(op->channel);
    struct dcd_message *message = header.flags ? receive(op, &header, size, arrival) : NULL;
    return message ? &message->transfer : NULL;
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

static bool is_in_use(void *context) {
    return !dcp_list_empty(&((const struct dcd *)context)->groups);
}

const struct dcd_fabric_handler dcd_exchange_handler = {on_arriving, on_broken, on_opening, on_wake,
                                                        is_in_use};
