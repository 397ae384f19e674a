#include "client/lib/request/batch.h"
#include "client/lib/request/follow.h"
#include "client/lib/request/slot.h"
#include "proto/base/text.h"

#include <stdlib.h>

/* With the lock. */
static struct dcp_key key_of(const struct dcc_task *task) {
    const struct dcc_op *op = task->op;
    const struct dcc_message *message = &task->message;
    const struct dcc_receive *receive = &message->receive;
    uint32_t self = op->group->join.rank, number = message->number, peer = message->peer;
    if (receive->arrival)
        peer = receive->arrival->source->untagged.source;
    if ((receive->queue || receive->arrival) &&
        (!message->place || dcc_receive_has_message(receive)))
        number = dcc_receive_number(&op->mailbox->matcher, receive);
    uint64_t pair = task->op->receives ? DCP_PAIR(peer, self) : DCP_PAIR(self, peer);
    return dcp_message_key(DCP_CAPTURED(pair, message->place >> DCP_PLACE_BITS), op->tag, number);
}

/* ---- Enlisting */

static void tell_of_correction(struct dcc_mailbox *mailbox, const struct dcc_endpoint *endpoint) {
    const struct dcc_endpoint *refused = mailbox->refused;
    if (endpoint != refused && (dcc_endpoint_pair(endpoint) || !dcc_endpoint_receives(refused)))
        return;
    const dc_group *group = mailbox->channel.group;
    struct dcp_address address = {group->joined.group, refused->channel->engine.id | DCP_MATCHED};
    dcp_notify(&group->context->daemon, DCP_CORRECTED, &address, sizeof address);
    mailbox->refused = NULL;
}

bool dcc_message_note_refusal(struct dcc_endpoint *endpoint, uint32_t tag, struct dcp_key *key) {
    struct dcc_mailbox *mailbox = endpoint->channel->group->mailbox;
    const struct dcc_pair *pair = dcc_endpoint_pair(endpoint);
    const struct dcc_queue *queue = &pair->source.untagged;
    dcc_mailbox_lock(mailbox);
    uint64_t number =
        dcc_endpoint_receives(endpoint) ? queue->messages + queue->waiting : pair->sent[0];
    bool is_clear = !tag || !pair->unfinished[endpoint->rank];
    if (is_clear)
        mailbox->refused = endpoint;
    dcc_mailbox_unlock(mailbox);
    *key = dcp_message_key(pair->channel.engine.id, tag, number % DCP_UNNUMBERED);
    return is_clear;
}

void dcc_message_enlist(struct dcc_task *task) {
    const struct dcc_op *op = task->op;
    struct dcc_mailbox *mailbox = op->mailbox;
    struct dcc_message *message = &task->message;
    struct dcc_pair *pair = dcc_endpoint_pair(op->endpoint);
    bool listed = true;
    task->matching = true;
    dcc_mailbox_lock(mailbox);
    dcp_list_init(&message->link);
    dcp_list_init(&message->parked_link);
    atomic_init(&message->unwanted, false);
    message->stage = DCC_UNREACHED;
    message->peer = pair ? pair->peer : DCP_ANY_SOURCE;
    if (pair)
        pair->unfinished[op->receives]++;
    if (mailbox->refused)
        tell_of_correction(mailbox, op->endpoint);
    if (task->op->receives) {
        listed = dcc_matcher_post(&mailbox->matcher, &message->receive, pair ? &pair->source : NULL,
                                  op->tag, message->place);
        if (pair && task->follower && !message->place)
            message->ordinal = pair->posted
                                   ? DCC_NO_ORDINAL
                                   : dcc_receive_ordinal(&mailbox->matcher, &message->receive);
        if (pair)
            pair->posted += message->is_posted;
    } else if (!message->place) {
        message->ordinal = pair->sent[op->tag != 0]++;
        message->number = message->ordinal % DCP_UNNUMBERED;
        dcp_list_append(&pair->unreached, &message->link);
    }
    /* What it has taken may be the room that another receive waits for. */
    const struct dcc_arrival *taken = message->receive.arrival;
    if (taken && DCP_CONTAINER(taken->source, struct dcc_pair, source)->crowded)
        dcc_wake_sleepers(op->group->context);
    dcc_mailbox_unlock(mailbox);
    if (listed)
        return;
    struct dcp_error error;
    (void)dcp_fail_memory(&error);
    dcc_task_fail(task, &error);
}

/* ---- Waiting. All of this is with the lock. */

static uint32_t count_overtaken(const struct dcc_pair *pair, const struct dcc_task *task) {
    uint32_t count = 0;
    for (struct dcp_list *link = task->message.link.previous;
         link != &pair->unreached && link != &task->message.link; link = link->previous)
        count += DCP_CONTAINER(link, struct dcc_task, message.link)->op->tag == task->op->tag;
    return count;
}

static void open_entry(struct dcc_task *task) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    task->message.entry = dcc_mailbox_endpoint(mailbox)->next;
    dcc_mailbox_record(mailbox, task->op, key_of(task), task->stream, task->message.posted);
}

/* Its entry, under the key that it has by now. */
static struct dcp_entry *update_entry(struct dcc_task *task) {
    struct dcp_recorder *recorder = dcc_mailbox_recorder(task->op->mailbox);
    if (!dcp_recorder_find(recorder, task->message.entry))
        open_entry(task);
    struct dcp_entry *entry = dcp_recorder_find(recorder, task->message.entry);
    dcp_entry_set_message(entry, key_of(task), task->op->receives);
    return entry;
}

static void reach(struct dcc_task *task, struct dcc_pair *pair) {
    struct dcc_message *message = &task->message;
    message->posted = dcc_task_reached_at(task);
    open_entry(task);
    if (!task->op->receives) {
        message->overtaken = count_overtaken(pair, task);
        message->stage = DCC_READY;
        dcp_list_remove(&message->link);
        dcp_list_append(&pair->ready, &message->link);
    } else if (dcc_receive_has_message(&message->receive)) {
        message->stage = DCC_ARRIVED;
    } else {
        message->stage = DCC_WANTED;
        ++*(pair ? &pair->wanted : &task->op->mailbox->wanted);
    }
}

static void pass_turn(struct dcc_task *task, const struct dcc_runlist *driven) {
    struct dcc_pair *pair = dcc_endpoint_pair(task->endpoint);
    dcp_list_remove(&task->message.link);
    if (!dcp_list_empty(&pair->turns))
        dcc_message_wake(DCP_CONTAINER(pair->turns.next, struct dcc_task, message.link), driven);
}

/* Takes it out of the mailbox, with the key that it had there. */
static void detach(struct dcc_task *task, enum dcc_stage stage) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    struct dcc_message *message = &task->message;
    struct dcp_key key = key_of(task);
    message->number = (uint32_t)key.sequence;
    message->peer = DCP_PAIR_END(key.channel, !task->op->receives);
    if (message->stage == DCC_OFFERED)
        dcc_offer_withdraw(mailbox, task);
    if (message->stage == DCC_WANTED)
        dcc_message_unwant(mailbox, task);
    if (message->stage == DCC_IN_LINE)
        pass_turn(task, task->runlist);
    dcp_list_remove(&message->link);
    dcc_matcher_finish(&mailbox->matcher, &message->receive);
    message->stage = stage;
}

/* Whether all who could match the message have left. A rank that has ever sent to itself might do
 * so again. Ask this before the last look at the rings. */
static bool is_forsaken(const struct dcc_task *task, uint32_t peer) {
    const struct dcp_board *board = &task->op->mailbox->channel.engine.board;
    const struct dcp_join *join = &task->op->group->join;
    if (peer != DCP_ANY_SOURCE)
        return dcp_rank_set_has(dcp_board_departed(board), peer);
    return join->ranks > 1 && atomic_load(&board->directory->departed) == join->ranks - 1 &&
           !task->op->mailbox->pairs[2 * (size_t)join->rank];
}

/* Whether a ring in which a receive's message could lie has not been read to its end. */
static bool has_envelopes(const struct dcc_task *task) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    const struct dcc_arrival *arrival = task->message.receive.arrival;
    const struct dcc_pair *pair = arrival ? DCP_CONTAINER(arrival->source, struct dcc_pair, source)
                                          : dcc_endpoint_pair(task->op->endpoint);
    if (pair)
        return dcp_ring_peek(&pair->reader);
    for (uint32_t i = 0; i < mailbox->source_count; i++)
        if (dcp_ring_peek(&mailbox->sources[i]->reader))
            return true;
    return dcc_mailbox_has_new_sources(mailbox);
}

static bool awaits_peer(const struct dcc_message *message) {
    return message->stage == DCC_READY || message->stage == DCC_OFFERED ||
           message->stage == DCC_WANTED;
}

/* A receiver can be through, and even leave, before the sender's kernel has ended. */
static bool may_be_received(const struct dcc_task *task) {
    const struct dcc_pair *pair = dcc_endpoint_pair(task->op->endpoint);
    return task->follower && atomic_load(&pair->writer.memory.ring->in_kernels) > pair->in_kernels;
}

bool dcc_message_awaits_late_peer(const struct dcc_task *task) {
    dcc_mailbox_lock(task->op->mailbox);
    enum dcc_stage stage = task->message.stage;
    bool awaits = stage == DCC_WANTED || (stage == DCC_OFFERED && !may_be_received(task));
    dcc_mailbox_unlock(task->op->mailbox);
    return awaits;
}

/* Takes the message as far as the rings allow. False if it waits for a rank that has left. */
static bool look_at_rings(struct dcc_task *task, bool halted, struct dcc_poll *poll) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    struct dcc_message *message = &task->message;
    struct dcc_pair *pair = dcc_endpoint_pair(task->op->endpoint);
    if (message->stage == DCC_UNREACHED && !task->deferred && !halted)
        reach(task, pair);
    /* A small message that was sent before the group halted is not lost with it. */
    if (!awaits_peer(message) || (halted && !task->op->receives))
        return true;
    bool forsaken = is_forsaken(task, DCP_PAIR_END(key_of(task).channel, !task->op->receives));
    dcc_pair_advance(mailbox, pair, task->runlist, poll);
    return halted || !forsaken || !awaits_peer(message) ||
           (task->op->receives ? has_envelopes(task) : may_be_received(task));
}

/* ---- Once a receive has its message. Only the thread that drives the task touches that. */

static void unpack(const struct dcc_op *op, const char *data) {
    uint8_t type = op->record->signature.type;
    const struct dcp_buffer *output = dcp_record_buffers(op->record, DCP_OUT);
    struct dcp_place places[] = {
        {(char *)data, NULL, 0, .device = DCP_ON_HOST},
        {op->bindings->address, output->box.ndim ? &output->box : NULL, 0, .device = DCP_ON_HOST}};
    if (output->count)
        dcp_work_run(&(struct dcp_work){
            {.source_type = type, .target_type = type}, output->count, 1, 1, places});
}

static dc_status prepare_upload(struct dcc_task *task, struct dcc_pair **pair,
                                struct dcp_error *error) {
    dc_group *group = task->op->group;
    const struct dcc_arrival *arrival = task->message.receive.arrival;
    DCP_TRY(dcc_pair_get(task->op->mailbox, DCP_UPLOADS(group->join.rank), pair, error));
    DCP_TRY(dcc_memory_reserve(group->context, true, arrival->envelope.size, &task->message.upload,
                               error));
    memcpy(task->message.upload->start, arrival->data, arrival->envelope.size);
    return DC_OK;
}

/* Gives the pair on whose board the data will move, or NULL if it is in place already. */
static dc_status open_message(struct dcc_task *task, struct dcc_pair **pair,
                              struct dcp_error *error) {
    const struct dcc_op *op = task->op;
    const struct dcc_arrival *arrival = task->message.receive.arrival;
    struct dcc_pair *source = DCP_CONTAINER(arrival->source, struct dcc_pair, source);
    struct dcp_rank_signature own = {op->group->join.rank, &op->record->signature, NULL, 0};
    struct dcp_rank_signature sent = {source->peer, &arrival->envelope.signature, NULL, 0};
    DCP_TRY(dcp_run_compare(&task->run, &own, &sent, error));
    *pair = arrival->envelope.offer ? source : NULL;
    if (*pair)
        return DC_OK;
    if (arrival->envelope.size != op->bytes)
        return dcp_fail(error, DC_ERR_MISMATCH, "rank %u sent a malformed message", source->peer);
    if (dcp_record_buffers(op->record, DCP_OUT)->space == DCP_ON_DEVICE)
        return prepare_upload(task, pair, error);
    unpack(op, arrival->data);
    return DC_OK;
}

static bool kernel_has_delivered(const struct dcc_task *task) {
    return task->follower && dcc_follower_state(task->follower) == DCC_KERNEL_DONE;
}

/* The two kernels find each other unless the receive could not know its message beforehand. */
static bool is_left_to_kernels(const struct dcc_task *task) {
    return dcc_task_offers_kernel(task) && task->message.ordinal != DCC_NO_ORDINAL &&
           task->message.receive.arrival->envelope.offer & DCP_OFFERED_IN_KERNEL;
}

static enum dcc_verdict take_message(struct dcc_task *task, bool halted) {
    struct dcc_pair *pair = NULL;
    struct dcp_error error;
    if (open_message(task, &pair, &error) != DC_OK) {
        /* The daemon looks for this rank's site under the key that the message has now. */
        dcc_mailbox_lock(task->op->mailbox);
        update_entry(task);
        dcc_mailbox_unlock(task->op->mailbox);
        dcc_task_fail(task, &error);
        return DCC_WIND_DOWN;
    }
    if (!pair || kernel_has_delivered(task))
        return DCC_SUCCEED;
    if (is_left_to_kernels(task))
        return halted ? DCC_WIND_DOWN : DCC_KEEP_POLLING;
    dcc_mailbox_lock(task->op->mailbox);
    task->endpoint = &pair->channel.endpoints[1];
    task->message.stage = DCC_IN_LINE;
    dcp_list_append(&pair->turns, &task->message.link);
    dcc_mailbox_unlock(task->op->mailbox);
    return DCC_LOOK_AGAIN;
}

/* Plays the sender of an upload, whose part ends with its record. */
static void post_upload(const struct dcc_task *task) {
    struct dcc_endpoint *sender = task->endpoint->channel->endpoints;
    struct dcp_channel *engine = &sender->channel->engine;
    const struct dcp_board *board = &engine->board;
    struct {
        struct dcp_record head;
        struct dcp_buffer input;
    } record = {.head = {.signature = task->record->signature, .buffers[DCP_IN] = 1}};
    dcp_buffer_set_flat(&record.input, DCP_SHARED, record.head.signature.count,
                        task->message.upload->location);
    struct dcp_slot *slot = dcp_board_slot(board, 0, task->sequence);
    struct dcp_slot_body *body = dcp_board_body(board, 0, task->sequence);
    dcp_slot_fill(body, task->sequence, &record.head, (struct dcp_location){0});
    body->message = key_of(task);
    dcp_slot_sign(slot, &record.head, board->cursors, NULL, 0);
    dcp_slot_stamp(slot, task->sequence);
    dcp_channel_retire(engine, 0, &sender->completions, task->sequence);
}

void dcc_message_clear(struct dcc_task *task) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    struct dcc_message *message = &task->message;
    dcc_mailbox_lock(mailbox);
    message->transfers = true;
    atomic_fetch_add(&dcc_mailbox_inbox(mailbox)->transfers, 1);
    if (message->upload)
        post_upload(task);
    else
        dcp_ring_clear(task->endpoint->channel->engine.board.ring, task->sequence,
                       message->receive.arrival->envelope.offer & ~DCP_OFFERED_IN_KERNEL);
    dcc_endpoint_take_number(task->endpoint);
    pass_turn(task, task->runlist);
    message->stage = DCC_CLEARED;
    dcc_mailbox_unlock(mailbox);
}

/* ---- Driving */

static enum dcc_verdict give_up(struct dcc_task *task, const struct dcp_error *cause) {
    char what[DCP_WHAT_SIZE];
    struct dcp_key key = dcc_task_describe(task, what);
    if (!(task->own_failure = malloc(sizeof *task->own_failure))) {
        struct dcp_error error = *cause;
        dcc_task_fail(task, &error);
        return DCC_WIND_DOWN;
    }
    *task->own_failure = *cause;
    dcp_roster_explain(&task->op->group->roster, key, what, task->own_failure);
    return DCC_GIVE_UP;
}

/* Unless somebody needs a receive, it may have been posted only in case, so its group goes on. */
static enum dcc_verdict fail_forsaken(struct dcc_task *task) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    bool any = task->message.peer == DCP_ANY_SOURCE;
    struct dcp_error error;
    dcc_mailbox_explain_departure(
        mailbox, any ? mailbox->channel.engine.board.directory->last_departed : task->message.peer,
        &error);
    if (any)
        dcp_text_append(error.text, sizeof error.text, ", so every other rank has left the group");
    if (task->op->receives && (task->batch->attention != DCC_AWAITED || task->message.unwanted))
        return give_up(task, &error);
    dcc_task_fail(task, &error);
    return DCC_WIND_DOWN;
}

static enum dcc_verdict judge(struct dcc_task *task, bool halted) {
    struct dcc_message *message = &task->message;
    if (message->stage == DCC_DELIVERED ||
        (message->stage == DCC_OFFERED && kernel_has_delivered(task)))
        return DCC_SUCCEED;
    if (halted)
        return DCC_WIND_DOWN;
    bool has_turn = message->stage == DCC_IN_LINE &&
                    dcc_endpoint_pair(task->endpoint)->turns.next == &message->link;
    if (has_turn || message->stage == DCC_CLEARED) {
        task->sequence = has_turn ? task->endpoint->next : message->transfer;
        update_entry(task)->started = dcp_quick_now();
        return DCC_TRANSFER;
    }
    if (message->stage == DCC_UNREACHED || task->follower)
        return DCC_KEEP_POLLING;
    dcp_list_append(&task->op->mailbox->parked, &message->parked_link);
    return DCC_PARKED;
}

enum dcc_verdict dcc_message_advance(struct dcc_task *task, struct dcc_poll *poll) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    bool halted = dcp_channel_halted(&mailbox->channel.engine);
    if (!halted && !dcc_endpoint_pair(task->op->endpoint))
        dcc_mailbox_look_for_sources(mailbox);
    dcc_mailbox_lock(mailbox);
    bool forsaken = !look_at_rings(task, halted, poll);
    enum dcc_stage stage = task->message.stage;
    if (forsaken)
        detach(task, DCC_DETACHED);
    bool has_news = forsaken || stage == DCC_ARRIVED || stage == DCC_CANCELLED;
    enum dcc_verdict verdict = has_news ? DCC_LOOK_AGAIN : judge(task, halted);
    dcc_mailbox_unlock(mailbox);
    if (!has_news)
        return verdict;
    if (stage == DCC_ARRIVED)
        return take_message(task, halted);
    if (kernel_has_delivered(task))
        return DCC_SUCCEED;
    struct dcp_error cancelled;
    dcp_error_set(&cancelled, DC_ERR_CANCELLED, "it was cancelled");
    return forsaken ? fail_forsaken(task) : give_up(task, &cancelled);
}

static void close_entry(struct dcc_task *task, bool succeeded) {
    struct dcp_entry *entry = update_entry(task);
    dcc_mailbox_close_entry(task->op->mailbox, entry, succeeded, dcc_task_ended_at(task, entry));
}

static void count_delivery(const struct dcc_task *task, struct dcc_pair *pair) {
    if (task->op->receives) {
        atomic_fetch_add(&pair->reader.memory.ring->in_kernels, 1);
        dcc_pair_wake_sender(pair);
    } else {
        pair->in_kernels++;
    }
}

void dcc_message_end(struct dcc_task *task, bool succeeded) {
    struct dcc_mailbox *mailbox = task->op->mailbox;
    struct dcc_message *message = &task->message;
    struct dcc_pair *pair = dcc_endpoint_pair(task->op->endpoint);
    dcc_mailbox_lock(mailbox);
    if (message->posted && task->own_failure)
        dcp_recorder_erase(dcc_mailbox_recorder(mailbox), message->entry);
    else if (message->posted)
        close_entry(task, succeeded);
    detach(task, DCC_DETACHED);
    if (pair)
        pair->unfinished[task->op->receives]--;
    if (pair && dcc_task_is_in_kernel(task) && kernel_has_delivered(task))
        count_delivery(task, pair);
    if (pair && task->op->receives)
        pair->posted -= message->is_posted;
    if (succeeded && message->transfers)
        atomic_fetch_sub(&dcc_mailbox_inbox(mailbox)->transfers, 1);
    dcc_mailbox_unlock(mailbox);
}

void dcc_message_cancel(struct dcc_task *task) {
    dcc_mailbox_lock(task->op->mailbox);
    task->message.unwanted = true;
    /* The failure of its group says more. */
    if (task->message.receive.queue && !dcp_channel_halted(&task->op->mailbox->channel.engine)) {
        detach(task, DCC_CANCELLED);
        dcc_message_wake(task, NULL);
    }
    dcc_mailbox_unlock(task->op->mailbox);
}

/* ---- For the daemon */

static void describe_wanted(const struct dcc_task *task, struct dcp_item *item) {
    const struct dcc_mailbox *mailbox = task->op->mailbox;
    const struct dcc_pair *own = dcc_endpoint_pair(task->op->endpoint);
    for (uint32_t i = 0; i < (own ? 1 : mailbox->source_count); i++) {
        const struct dcc_pair *pair = own ? own : mailbox->sources[i];
        struct dcp_list *oldest = pair->source.unexpected.next;
        if (pair->crowded)
            item->state = DCP_ITEM_CROWDED;
        if (oldest != &pair->source.unexpected)
            item->awaited =
                1 + (uint64_t)DCP_CONTAINER(oldest, struct dcc_arrival, source_link)->envelope.tag;
    }
}

struct dcp_item dcc_message_describe(const struct dcc_task *task) {
    static const uint8_t states[] = {[DCC_UNREACHED] = DCP_ITEM_QUEUED,
                                     [DCC_READY] = DCP_ITEM_NO_SLOT,
                                     [DCC_OFFERED] = DCP_ITEM_UNMATCHED,
                                     [DCC_WANTED] = DCP_ITEM_UNMATCHED};
    dcc_mailbox_lock(task->op->mailbox);
    enum dcc_stage stage = task->message.stage;
    struct dcp_key key = key_of(task);
    struct dcp_item item = {.channel = key.channel,
                            .sequence = key.sequence,
                            .state = stage <= DCC_WANTED ? states[stage] : DCP_ITEM_POSTED};
    if (stage == DCC_WANTED)
        describe_wanted(task, &item);
    dcc_mailbox_unlock(task->op->mailbox);
    return item;
}
