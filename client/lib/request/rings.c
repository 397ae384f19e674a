/* Moving a mailbox on: writing the envelopes of sends, and reading those that receives wait for. A
 * ring is read only while some receive may want what is in it. Until then it fills up, and that
 * holds its sender back. */
#include "client/lib/request/follow.h"
#include "client/lib/request/runlist.h"
#include "client/lib/request/slot.h"

#include <stdlib.h>

/* What one call works with. */
struct pass {
    struct dcc_mailbox *mailbox;
    const struct dcc_runlist *driven;
    bool moved, out_of_memory;
};

static struct dcc_task *task_of(struct dcp_list *link) {
    return DCP_CONTAINER(link, struct dcc_task, message.link);
}

void dcc_message_wake(struct dcc_task *task, const struct dcc_runlist *driven) {
    if (dcp_list_empty(&task->message.parked_link))
        return;
    dcp_list_remove(&task->message.parked_link);
    dcc_runlist_wake(task);
    if (task->runlist != driven)
        dcc_wake_sleepers(task->op->group->context);
}

static void enter_stage(struct pass *pass, struct dcc_task *task, enum dcc_stage stage) {
    task->message.stage = stage;
    dcc_message_wake(task, pass->driven);
}

/* ---- Sending */

bool dcc_pair_has_room(struct dcc_pair *pair) {
    struct dcp_ring_writer *writer = &pair->writer;
    if (writer->written < pair->room_until)
        return true;
    dcp_ring_refresh(writer);
    pair->room_until = DCP_RING_LENGTH + (pair->peer_local_rank == DCC_REMOTE
                                              ? atomic_load(&writer->memory.ring->credit)
                                              : writer->taken);
    return writer->written < pair->room_until;
}

void dcc_pair_write(struct dcc_pair *pair, const struct dcc_op *op, struct dcp_envelope envelope) {
    struct dcp_ring_writer *writer = &pair->writer;
    envelope.signature = op->record->signature;
    envelope.tag = op->tag;
    envelope.size = op->inline_size;
    char *data = dcp_ring_reserve(writer, writer->written, envelope.size);
    if (op->inline_box)
        dcc_pack_input(op, data);
    else if (envelope.size)
        memcpy(data, op->bindings->address, envelope.size);
    dcp_ring_publish(writer, writer->written++, &envelope);
}

void dcc_pair_wake_receiver(struct dcc_mailbox *mailbox, struct dcc_pair *pair) {
    bool remote = pair->peer_local_rank == DCC_REMOTE;
    dcp_channel_fence_and_wake(&pair->channel.engine, remote);
    if (!remote)
        dcp_channel_wake_one(&mailbox->channel.engine, pair->peer_local_rank);
}

static bool add_offer(struct dcc_mailbox *mailbox, struct dcc_task *task) {
    if (!mailbox->free_offer) {
        uint32_t capacity = 2 * mailbox->offer_capacity + 16;
        struct dcc_offer *grown = reallocarray(mailbox->offers, capacity, sizeof *grown);
        if (!grown)
            return false;
        mailbox->offers = grown;
        while (mailbox->offer_capacity < capacity) {
            grown[mailbox->offer_capacity++] = (struct dcc_offer){NULL, mailbox->free_offer};
            mailbox->free_offer = mailbox->offer_capacity;
        }
    }
    task->message.offer = mailbox->free_offer;
    struct dcc_offer *offer = &mailbox->offers[task->message.offer - 1];
    mailbox->free_offer = offer->next_free;
    offer->task = task;
    dcc_endpoint_pair(task->endpoint)->offers++;
    task->message.transfers = true;
    atomic_fetch_add(&dcc_mailbox_inbox(mailbox)->transfers, 1);
    return true;
}

void dcc_offer_withdraw(struct dcc_mailbox *mailbox, struct dcc_task *task) {
    mailbox->offers[task->message.offer - 1] = (struct dcc_offer){NULL, mailbox->free_offer};
    mailbox->free_offer = task->message.offer;
    dcc_endpoint_pair(task->endpoint)->offers--;
}

static void write_envelopes(struct pass *pass, struct dcc_pair *pair) {
    uint64_t first = pair->writer.written;
    while (!dcp_list_empty(&pair->ready) && dcc_pair_has_room(pair)) {
        struct dcc_task *task = task_of(pair->ready.next);
        struct dcc_message *message = &task->message;
        if (!task->op->eager && !add_offer(pass->mailbox, task)) {
            pass->out_of_memory = true;
            break;
        }
        dcp_list_remove(&message->link);
        uint32_t how = dcc_task_offers_kernel(task) ? DCP_OFFERED_IN_KERNEL : 0;
        dcc_pair_write(pair, task->op,
                       (struct dcp_envelope){.place = message->place,
                                             .number = message->number,
                                             .overtaken = message->overtaken,
                                             .offer = message->offer | how});
        enter_stage(pass, task, task->op->eager ? DCC_DELIVERED : DCC_OFFERED);
    }
    if (pair->writer.written == first)
        return;
    dcc_pair_wake_receiver(pass->mailbox, pair);
    pass->moved = true;
}

/* An offer is gone only if its group has halted. */
static void read_clearances(struct pass *pass, struct dcc_pair *pair) {
    struct dcc_mailbox *mailbox = pass->mailbox;
    struct dcc_endpoint *endpoint = pair->channel.endpoints;
    while (pair->offers) {
        uint32_t index = dcp_ring_cleared(pair->writer.memory.ring, endpoint->next) - 1;
        struct dcc_task *task =
            index < mailbox->offer_capacity ? mailbox->offers[index].task : NULL;
        if (!task || task->endpoint != endpoint)
            return;
        dcc_offer_withdraw(mailbox, task);
        task->message.transfer = dcc_endpoint_take_number(endpoint);
        enter_stage(pass, task, DCC_CLEARED);
        pass->moved = true;
    }
}

/* ---- Receiving */

void dcc_message_unwant(struct dcc_mailbox *mailbox, struct dcc_task *task) {
    struct dcc_pair *pair = dcc_endpoint_pair(task->op->endpoint);
    --*(pair ? &pair->wanted : &mailbox->wanted);
}

void dcc_pair_wake_sender(struct dcc_pair *pair) {
    atomic_thread_fence(memory_order_seq_cst);
    dcp_channel_wake(&pair->channel.engine,
                     pair->peer_local_rank == DCC_REMOTE &&
                         pair->reader.next >= atomic_load(&pair->reader.memory.ring->credit));
}

static void read_envelopes(struct pass *pass, struct dcc_pair *pair) {
    struct dcc_mailbox *mailbox = pass->mailbox;
    struct dcp_ring_reader *reader = &pair->reader;
    uint64_t first = reader->next;
    /* At most one lap, or a busy sender could keep this thread from all others. */
    for (const struct dcp_ring_entry *entry; reader->next - first < DCP_RING_LENGTH &&
                                             (pair->wanted || mailbox->wanted) &&
                                             (entry = dcp_ring_peek(reader));) {
        struct dcp_envelope envelope = entry->envelope;
        struct dcc_receive *receive = NULL;
        envelope.size = (uint32_t)dcp_min(envelope.size, DCP_CELL_SIZE);
        dc_status status =
            dcc_matcher_arrive(&mailbox->matcher, &pair->source, &envelope,
                               dcp_ring_data(reader, entry, envelope.size), &receive);
        /* A receive whose sender has left was given the benefit of the doubt until now. */
        if (pair->crowded && status == DC_OK)
            mailbox->departed = 0;
        pair->crowded = status == DC_PENDING;
        pass->out_of_memory |= status == DC_ERR_NO_MEMORY;
        if (status != DC_OK)
            break;
        dcp_ring_take(reader, &mailbox->spare_cells);
        struct dcc_task *task =
            receive ? DCP_CONTAINER(receive, struct dcc_task, message.receive) : NULL;
        if (task && task->message.stage == DCC_WANTED) {
            dcc_message_unwant(mailbox, task);
            enter_stage(pass, task, DCC_ARRIVED);
        }
    }
    if (reader->next == first)
        return;
    dcc_pair_wake_sender(pair);
    pass->moved = true;
}

/* ---- Polling */

bool dcc_pair_shares_core(struct dcc_mailbox *mailbox, const struct dcc_pair *pair) {
    const struct dcc_endpoint *own = dcc_mailbox_endpoint(mailbox);
    const struct dcp_cursor *cursors = mailbox->channel.engine.board.cursors;
    int core = dcc_publish_core(own);
    return pair->peer_local_rank == DCC_REMOTE ||
           (pair->peer_local_rank != own->local_rank &&
            atomic_load_explicit(&cursors[pair->peer_local_rank].cpu, memory_order_relaxed) ==
                core);
}

static void poll_pair(struct pass *pass, struct dcc_pair *pair, struct dcc_poll *poll) {
    struct dcc_channel *channel = &pair->channel;
    if (poll->will_sleep)
        dcp_channel_mark_asleep(&channel->engine, channel->endpoints[pair->wanted > 0].local_rank);
    write_envelopes(pass, pair);
    read_clearances(pass, pair);
    if (pair->wanted)
        read_envelopes(pass, pair);
    bool waits = pair->wanted || pair->offers || !dcp_list_empty(&pair->ready);
    if (!waits)
        dcp_list_remove(&pair->link);
    else if (dcp_list_empty(&pair->link))
        dcp_list_append(&pass->mailbox->active, &pair->link);
    poll->shares_core = poll->shares_core || (waits && dcc_pair_shares_core(pass->mailbox, pair));
}

/* Each time from the source after the one that last had something, so that none is starved. */
static void poll_sources(struct pass *pass, struct dcc_poll *poll) {
    struct dcc_mailbox *mailbox = pass->mailbox;
    struct dcc_endpoint *own = dcc_mailbox_endpoint(mailbox);
    if (poll->will_sleep)
        dcp_channel_mark_asleep(&mailbox->channel.engine, own->local_rank);
    /* A pair that is new by now has to be opened before this thread may sleep. */
    pass->moved |= dcc_mailbox_has_new_sources(mailbox);
    for (uint32_t i = 0; i < mailbox->source_count && mailbox->wanted; i++)
        read_envelopes(pass, mailbox->sources[mailbox->next_source++ % mailbox->source_count]);
    poll->shares_core = poll->shares_core || mailbox->channel.engine.placement.nodes > 1 ||
                        dcc_core_is_shared(own, dcc_publish_core(own), DCP_NO_SEQUENCE);
}

static bool end_pass(const struct pass *pass) {
    if (pass->out_of_memory) {
        dc_group *group = pass->mailbox->channel.group;
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_NO_MEMORY, "%s: rank %u has no memory for its messages",
                      group->roster.title, group->join.rank);
        error.rank = (int32_t)group->join.rank;
        dcc_group_fail(group, &error);
    }
    return pass->moved;
}

bool dcc_pair_advance(struct dcc_mailbox *mailbox, struct dcc_pair *pair,
                      const struct dcc_runlist *runlist, struct dcc_poll *poll) {
    struct pass pass = {.mailbox = mailbox, .driven = runlist};
    if (pair)
        poll_pair(&pass, pair, poll);
    else
        poll_sources(&pass, poll);
    return end_pass(&pass);
}

void dcc_mailbox_look_for_sources(struct dcc_mailbox *mailbox) {
    struct dcp_error error;
    if (dcc_mailbox_find_sources(mailbox, &error) != DC_OK)
        dcc_group_fail(mailbox->channel.group, &error);
}

bool dcc_mailbox_advance(struct dcc_mailbox *mailbox, const struct dcc_runlist *runlist,
                         struct dcc_poll *poll) {
    struct pass pass = {.mailbox = mailbox, .driven = runlist};
    const struct dcp_channel *engine = &mailbox->channel.engine;
    if (poll->check)
        dcc_group_check_daemon(mailbox->channel.group);
    bool halted = dcp_channel_halted(engine);
    dcc_mailbox_lock(mailbox);
    if (!halted && mailbox->wanted && dcc_mailbox_has_new_sources(mailbox)) {
        dcc_mailbox_unlock(mailbox);
        dcc_mailbox_look_for_sources(mailbox);
        dcc_mailbox_lock(mailbox);
    }
    /* Each task finds out for itself what a halt or a departure means to it. */
    unsigned departed = atomic_load(&engine->board.directory->departed);
    if (halted || departed != mailbox->departed) {
        mailbox->departed = departed;
        while (!dcp_list_empty(&mailbox->parked))
            dcc_message_wake(
                DCP_CONTAINER(mailbox->parked.next, struct dcc_task, message.parked_link), runlist);
    } else {
        DCP_EACH (struct dcc_pair, pair, &mailbox->active)
            poll_pair(&pass, pair, poll);
        if (mailbox->wanted)
            poll_sources(&pass, poll);
    }
    dcc_mailbox_unlock(mailbox);
    return end_pass(&pass);
}
