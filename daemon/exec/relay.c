#include "daemon/exec/relay.h"

#include "daemon/exec/fairness.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/reconnect.h"
#include "daemon/state/mailbox.h"

#include <stdlib.h>

/* Credit costs a message, so it goes back in batches while the sender is sure to have room. */
#define CREDIT_BATCH (DCP_RING_LENGTH / 2)

struct dcd_relay {

    uint64_t credit; /* the latest that has been sent, or has arrived */
    union {
        struct dcp_ring_reader reader; /* on the sender's node */
        struct dcp_ring_writer writer; /* on the receiver's */
    };
    struct dcp_completions delivered; /* positions, which the fabric may reorder */
};

/* An envelope and its data, or credit, on the fabric. */
struct parcel {
    struct dcd_transfer transfer;
    struct dcd_send send;
    struct dcd_channel *channel;
    uint64_t position;
    uint32_t size; /* of the data */
    struct dcp_envelope envelope;
    char data[];
};

static_assert(offsetof(struct parcel, data) ==
                  offsetof(struct parcel, envelope) + sizeof(struct dcp_envelope),
              "the two are one payload");

static bool has_sender(const struct dcd_channel *channel) {
    return channel->engine.placement.node == 0;
}

bool dcd_relay_attach(struct dcd_channel *channel) {
    if (!channel->engine.board.ring || channel->engine.placement.nodes == 1)
        return true;
    struct dcd_relay *relay = channel->relay = calloc(1, sizeof *relay);
    if (!relay)
        return false;
    struct dcp_ring_memory memory = dcd_pair_find(channel->group, channel->engine.id)->memory;
    if (has_sender(channel))
        relay->reader.memory = memory;
    else
        relay->writer.memory = memory;
    return true;
}

uint64_t dcd_relay_count(const struct dcd_channel *channel) {
    return has_sender(channel) ? channel->relay->reader.next : channel->relay->delivered.retired;
}

static void fail_misfit(struct dcd_channel *channel) {
    char text[80];
    uint32_t rank = DCP_PAIR_END(channel->engine.id, has_sender(channel));
    snprintf(text, sizeof text, "the daemon of rank %u sent an envelope that fits no ring", rank);
    dcd_group_fail_for_rank(channel->group, rank, text);
}

/* NULL once it has failed the group. */
static struct parcel *create_parcel(struct dcd_channel *channel, uint32_t size,
                                    void (*done)(struct dcd_transfer *, bool)) {
    struct parcel *parcel = malloc(sizeof *parcel + size);
    if (!parcel) {
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_NO_MEMORY, "%s: the daemon has no memory for a message",
                      channel->group->roster.title);
        dcd_group_fail(channel->group, &error);
        return NULL;
    }
    parcel->transfer.done = done;
    parcel->transfer.memory.owner = 0;
    parcel->transfer.payload = &parcel->envelope;
    parcel->transfer.size = sizeof parcel->envelope + size;
    uint32_t other = DCP_PAIR_END(channel->engine.id, has_sender(channel));
    parcel->transfer.host = channel->group->ranks[other].host;
    parcel->transfer.tally = dcd_tally_of(channel->group, other);
    parcel->channel = channel;
    parcel->size = size;
    dcd_channel_begin_work(channel);
    return parcel;
}

static void free_parcel(struct parcel *parcel) {
    dcd_channel_end_work(parcel->channel);
    free(parcel);
}

/* A transfer that fails stays in its tally, and reconnect.c fails the group with the cause. */
static void on_sent(struct dcd_transfer *transfer, bool ok) {
    (void)ok;
    struct parcel *parcel = (struct parcel *)transfer;
    dcd_fairness_on_sent(parcel->channel->group->dcd, &parcel->send);
    free_parcel(parcel);
}

static void send_parcel(struct parcel *parcel, unsigned flags, uint64_t position) {
    const struct dcd_channel *channel = parcel->channel;
    *(struct dcd_header *)parcel->transfer.header =
        (struct dcd_header){.epoch = channel->group->epoch,
                            .channel = channel->engine.id,
                            .sequence = position,
                            .node = channel->engine.placement.node,
                            .flags = (uint8_t)flags};
    if (flags != DCD_ENVELOPE)
        parcel->transfer.size = 0;
    parcel->send =
        (struct dcd_send){.transfer = &parcel->transfer, .header_size = sizeof(struct dcd_header)};
    dcd_fairness_send(channel->group, &parcel->send);
}

/* ---- The sender's node */

static bool forward_envelopes(struct dcd_channel *channel) {
    struct dcd_relay *relay = channel->relay;
    struct dcp_ring_reader *reader = &relay->reader;
    uint64_t first = reader->next;
    for (const struct dcp_ring_entry *entry;
         reader->next < relay->credit + DCP_RING_LENGTH && (entry = dcp_ring_peek(reader));) {
        uint32_t size =
            (uint32_t)dcp_min(*(const volatile uint32_t *)&entry->envelope.size, DCP_CELL_SIZE);
        struct parcel *parcel = create_parcel(channel, size, on_sent);
        if (!parcel)
            break;
        parcel->envelope = entry->envelope;
        memcpy(parcel->data, dcp_ring_data(reader, entry, size), size);
        dcp_ring_take(reader, &channel->group->spare_cells);
        send_parcel(parcel, DCD_ENVELOPE, reader->next - 1);
    }
    return reader->next > first;
}

static void take_credit(struct dcd_channel *channel, uint64_t credit) {
    struct dcd_relay *relay = channel->relay;
    relay->credit = dcp_max(relay->credit, dcp_min(credit, relay->reader.next));
    atomic_store(&relay->reader.memory.ring->credit, relay->credit);
    dcp_channel_wake(&channel->engine, false);
}

/* ---- The receiver's node */

/* The sender may be waiting once it has filled the ring, so then any room is reported. */
static uint64_t credit_due_at(const struct dcd_relay *relay) {
    bool full = relay->delivered.retired == relay->credit + DCP_RING_LENGTH;
    return relay->credit + (full ? 1 : CREDIT_BATCH);
}

static void ask_for_wake_up(const struct dcd_relay *relay) {
    _Atomic uint64_t *due = &relay->writer.memory.ring->credit;
    if (atomic_load(due) != credit_due_at(relay))
        atomic_store(due, credit_due_at(relay));
}

static bool return_credit(struct dcd_channel *channel) {
    struct dcd_relay *relay = channel->relay;
    dcp_ring_refresh(&relay->writer);
    struct parcel *parcel =
        relay->writer.taken >= credit_due_at(relay) ? create_parcel(channel, 0, on_sent) : NULL;
    if (!parcel)
        return false;
    relay->credit = relay->writer.taken;
    ask_for_wake_up(relay);
    send_parcel(parcel, DCD_CREDIT, relay->credit);
    return true;
}

static bool is_expected(const struct dcd_relay *relay, uint64_t position) {
    return position >= relay->delivered.retired && position < relay->credit + DCP_RING_LENGTH &&
           !(relay->delivered.ahead >> (position - relay->delivered.retired) & 1);
}

static void deliver(struct parcel *parcel) {
    struct dcd_channel *channel = parcel->channel;
    struct dcd_relay *relay = channel->relay;
    struct dcd_group *group = channel->group;
    parcel->envelope.size = parcel->size;
    memcpy(dcp_ring_reserve(&relay->writer, parcel->position, parcel->size), parcel->data,
           parcel->size);
    dcp_ring_publish(&relay->writer, parcel->position, &parcel->envelope);
    dcp_completions_add(&relay->delivered, parcel->position);
    relay->writer.written = relay->delivered.retired;
    ask_for_wake_up(relay);
    dcp_channel_fence_and_wake(&channel->engine, false);
    dcp_channel_wake_one(
        &dcd_mailbox_channel(group)->engine,
        group->roster.placement.local_rank_of[DCP_PAIR_END(channel->engine.id, 1)]);
    dcd_poller_activate(channel);
    dcd_relay_settle(group, DCP_PAIR_END(channel->engine.id, 0));
}

static void on_arrived(struct dcd_transfer *transfer, bool ok) {
    struct parcel *parcel = (struct parcel *)transfer;
    if (ok && is_expected(parcel->channel->relay, parcel->position))
        deliver(parcel);
    else if (ok)
        fail_misfit(parcel->channel);
    free_parcel(parcel);
}

struct dcd_transfer *dcd_relay_arriving(struct dcd_channel *channel,
                                        const struct dcd_header *header, size_t size) {
    if (header->flags == DCD_CREDIT && has_sender(channel)) {
        take_credit(channel, header->sequence);
        return NULL;
    }
    size_t data = size - sizeof(struct dcp_envelope);
    if (header->flags != DCD_ENVELOPE || has_sender(channel) || data > DCP_CELL_SIZE) {
        fail_misfit(channel);
        return NULL;
    }
    struct parcel *parcel = create_parcel(channel, (uint32_t)data, on_arrived);
    if (!parcel)
        return NULL;
    parcel->position = header->sequence;
    return &parcel->transfer;
}

bool dcd_relay_advance(struct dcd_channel *channel) {
    if (dcd_group_has_failed(channel->group) || channel->group->dcd->stopping)
        return false;
    return has_sender(channel) ? forward_envelopes(channel) : return_credit(channel);
}

/* ---- Ranks that have left */

static bool lacks_envelopes(const struct dcd_group *group, const struct dcd_departure *departure) {
    const struct dcp_placement *placement = &group->roster.placement;
    for (uint32_t i = 0; i < departure->channel_count; i++) {
        const struct dcd_channel_progress *sent = &departure->progress[i];
        uint32_t to = DCP_PAIR_END(sent->channel, 1);
        if (sent->channel != DCP_PAIR(departure->rank, to) || to >= placement->ranks ||
            !dcp_is_local(placement, to))
            continue;
        const struct dcd_channel *channel =
            dcd_channel_find(group->dcd, group->epoch, sent->channel);
        if ((channel && channel->relay ? dcd_relay_count(channel) : 0) < sent->finished)
            return true;
    }
    return false;
}

bool dcd_relay_settle(struct dcd_group *group, uint32_t rank) {
    const struct dcd_rank *known = &group->ranks[rank];
    if (!known->departure || !dcp_roster_has_mailbox(&group->roster))
        return false;
    bool lacks = lacks_envelopes(group, known->departure);
    if (!lacks || known->link_lost)
        dcd_mailbox_note_departed(group, rank);
    return lacks;
}

void dcd_relays_on_link_down(struct dcd *dcd, uint32_t host) {
    DCP_EACH (struct dcd_group, group, &dcd->groups)
        for (uint32_t rank = 0; group->departed && rank < group->join.ranks; rank++)
            if (group->ranks[rank].host == host && !dcd_group_has_ended(group))
                dcd_relay_settle(group, rank);
}
