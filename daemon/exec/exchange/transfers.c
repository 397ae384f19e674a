/* Runs the plan's sends and receives, and gives credit for the latter. */
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/poller.h"
#include "proto/base/types.h"
#include "proto/op/bruck.h"

#include <stdlib.h>

dc_status dcd_exchange_start(struct dcd_op *op, struct dcp_error *error) {
    struct dcd_exchange *exchange = op->exchange;
    const struct dcp_plan *plan = op->run.plan;
    DCP_EACH_STEP (step, plan)
        exchange->sends += step->kind == DCP_STEP_SEND;
    exchange->steps = calloc(plan->steps.count, sizeof *exchange->steps);
    if (!exchange->steps)
        return dcp_fail_memory(error);
    struct dcd_transfer_step *send = exchange->steps, *receive = send + exchange->sends;
    bool leading = true;
    DCP_EACH_STEP (step, plan) {
        struct dcd_remote *remote = &exchange->remotes[step->node];
        leading &= !dcd_step_hears_others(step);
        if (step->kind == DCP_STEP_SEND) {
            *send = (struct dcd_transfer_step){.planned = step, .zero_copy = step->moves.count};
            remote->leading_send = leading ? send : remote->leading_send;
            send++;
        } else if (step->kind == DCP_STEP_RECEIVE) {
            *receive = (struct dcd_transfer_step){.planned = step, .next = remote->receives};
            remote->receives = receive++;
        }
    }
    return DC_OK;
}

static void tell_engine(struct dcd_op *op, const struct dcd_transfer_step *step) {
    uint64_t rounds = step->ended.retired;
    bool lacks_commit = rounds == op->run.plan->rounds && step->zero_copy && !step->committed;
    dcp_run_note_transfer(&op->run, step->planned, rounds - lacks_commit);
}

void dcd_end_round(struct dcd_message *message) {
    const struct dcd_header *header = dcd_message_header(message);
    struct dcd_transfer_step *step = message->step;
    step->zero_copy |= header->flags & DCD_ZERO_COPY;
    /* A faulty peer may send a round twice. */
    if (header->round >= step->ended.retired)
        dcp_completions_add(&step->ended, header->round);
    tell_engine(message->op, step);
}

/* ---- Credit */

/* The rounds that a node may send: those that every receive from it has room for. */
static uint64_t credit_for(struct dcd_op *op, const struct dcd_remote *remote) {
    uint64_t credit = remote->receives ? UINT64_MAX : 0;
    for (const struct dcd_transfer_step *step = remote->receives; step; step = step->next)
        credit = dcp_min(credit, dcp_run_admitted(&op->run, step->planned));
    return dcp_max(credit, DCP_PIPELINE);
}

struct dcd_header dcd_header_to(struct dcd_op *op, uint32_t node, unsigned flags) {
    struct dcd_remote *remote = &op->exchange->remotes[node];
    struct dcd_header header = dcd_header_from_here(op, flags);
    remote->told = true;
    header.credit = remote->granted = credit_for(op, remote);
    return header;
}

static void send_header_alone(struct dcd_op *op, uint32_t node, unsigned flags, uint8_t tag) {
    struct dcd_message *message = dcd_message_create(op, node, 0);
    struct dcd_header header = dcd_header_to(op, node, flags);
    header.tag = tag;
    if (message)
        dcd_message_send(message, header, message->payload, 0);
}

/* Credit gets a message of its own only where no data is about to go the same way. */
static void send_credit(struct dcd_op *op) {
    for (uint32_t node = 0; node < dcd_op_placement(op)->nodes; node++) {
        const struct dcd_remote *remote = &op->exchange->remotes[node];
        uint64_t credit = credit_for(op, remote);
        bool data_follows =
            remote->leading_send && remote->leading_send->started < dcp_min(credit, remote->credit);
        if (!data_follows && remote->granted < credit)
            send_header_alone(op, node, 0, 0);
    }
}

/* ---- Sends */

/* A zero-copy send is shorter in the round in which its input ends. */
static const char *payload_of(const struct dcd_op *op, const struct dcp_step *step, uint64_t round,
                              size_t *size) {
    *size = step->size;
    if (!step->moves.count)
        return dcp_run_peer_buffer(&op->run, step, round);
    struct dcp_place source;
    struct dcp_work work =
        dcp_run_work(&op->run, &dcp_plan_moves(op->run.plan)[step->moves.first], 0, round, &source);
    size_t element = dcp_type_size(work.reducer.source_type);
    *size = work.count * element;
    return source.address + (work.count ? source.start * element : 0);
}

static void send_round(struct dcd_op *op, struct dcd_transfer_step *step) {
    uint32_t node = step->planned->node;
    uint64_t round = step->started++;
    struct dcd_message *message = dcd_message_create(op, node, 0);
    if (!message)
        return;
    unsigned flags = DCD_DATA | (step->zero_copy ? DCD_ZERO_COPY : 0) |
                     (op->exchange->remotes[node].told ? 0 : DCD_AGREEMENT);
    struct dcd_header header = dcd_header_to(op, node, flags);
    header.tag = step->planned->tag;
    header.round = round;
    message->step = step;
    message->transfer.registration = op->registration;
    size_t size = 0;
    const char *payload = payload_of(op, step->planned, round, &size);
    dcd_message_send(message, header, payload, size);
}

/* A rank halts its group before it gives up, so without a halt its buffer is as it was. */
static bool commit(struct dcd_op *op, struct dcd_transfer_step *step) {
    if (!step->zero_copy || step->committed || step->ended.retired < op->run.plan->rounds ||
        dcp_channel_halted(&op->channel->engine))
        return false;
    step->committed = true;
    send_header_alone(op, step->planned->node, DCD_COMMIT, step->planned->tag);
    tell_engine(op, step);
    return true;
}

/* An eager operation among many nodes has the same data for all of them. That goes into this
 * node's contribution to Bruck's all-gather, which then stands for all the sends. */
static bool send_by_bruck(struct dcd_op *op) {
    struct dcd_exchange *exchange = op->exchange;
    const struct dcp_step *first = exchange->steps->planned;
    if (!dcp_run_admitted(&op->run, first))
        return false;
    for (struct dcd_transfer_step *step = exchange->steps; step < exchange->steps + exchange->sends;
         step++) {
        step->started = step->ended.retired = 1;
        tell_engine(op, step);
    }
    dcd_bruck_contribute(op, DCD_AGREEMENT | DCD_DATA, dcp_run_peer_buffer(&op->run, first, 0),
                         first->size);
    return true;
}

static bool run_sends(struct dcd_op *op) {
    struct dcd_exchange *exchange = op->exchange;
    if (dcp_uses_bruck(dcd_op_placement(op)->nodes) && !exchange->bruck.known && exchange->sends)
        return send_by_bruck(op);
    bool moved = false;
    uint64_t admitted = 0;
    for (struct dcd_transfer_step *step = exchange->steps; step < exchange->steps + exchange->sends;
         step++) {
        const struct dcp_step *planned = step->planned;
        /* Hundreds of sends in a row may share their dependencies. */
        if (step == exchange->steps ||
            memcmp(&planned->dependencies, &step[-1].planned->dependencies,
                   sizeof planned->dependencies) != 0)
            admitted = dcp_run_admitted(&op->run, planned);
        /* The board cannot be trusted to keep the rounds within the pipeline. */
        uint64_t allowed = dcp_min(admitted, exchange->remotes[planned->node].credit);
        for (; step->started < dcp_min(allowed, step->ended.retired + DCP_PIPELINE); moved = true)
            send_round(op, step);
        moved |= commit(op, step);
    }
    return moved;
}

/* ---- Receives */

static struct dcd_transfer_step *find_receive(const struct dcd_op *op,
                                              const struct dcd_header *header) {
    struct dcd_transfer_step *step = op->exchange->remotes[header->node].receives;
    while (step && step->planned->tag != header->tag)
        step = step->next;
    return step;
}

char *dcd_place_data(struct dcd_op *op, const struct dcd_header *header, size_t size,
                     struct dcd_transfer_step **step) {
    struct dcd_transfer_step *found = find_receive(op, header);
    if (!found || header->round >= op->run.plan->rounds ||
        header->round - found->ended.retired >= DCP_PIPELINE ||
        (header->flags & DCD_ZERO_COPY ? size > found->planned->size
                                       : size != found->planned->size))
        return NULL;
    *step = found;
    return dcp_run_peer_buffer(&op->run, found->planned, header->round);
}

static void on_uploaded(void *argument, const struct dcp_error *error) {
    struct dcd_message *message = argument;
    struct dcd_op *op = message->op;
    if (error)
        dcd_op_fail(op, error);
    else
        dcd_end_round(message);
    op->in_flight--;
    dcd_poller_activate(op->channel);
    free(message);
}

/* Takes a message that could not go straight into the scratch. */
static void deliver(struct dcd_op *op, struct dcd_message *message) {
    const struct dcd_header *header = dcd_message_header(message);
    struct dcd_transfer_step *committed =
        header->flags == DCD_COMMIT ? find_receive(op, header) : NULL;
    char *place =
        header->flags & DCD_DATA ? dcd_place_data(op, header, message->size, &message->step) : NULL;
    if (place && op->pools && message->size) {
        op->in_flight++;
        dcd_op_upload(op, message->step->planned, &message->upload, place, message->payload,
                      message->size, on_uploaded, message);
        return;
    }
    if (place) {
        memcpy(place, message->payload, message->size);
        dcd_end_round(message);
    } else if (committed) {
        committed->committed = true;
        tell_engine(op, committed);
    } else {
        dcd_fail_misfit(op, header->node);
    }
    free(message);
}

bool dcd_exchange_advance(struct dcd_op *op) {
    bool moved = !dcp_list_empty(&op->exchange->deliveries);
    DCP_EACH (struct dcd_message, message, &op->exchange->deliveries) {
        dcp_list_remove(&message->link);
        deliver(op, message);
    }
    moved |= run_sends(op);
    moved |= op->exchange->agreed && dcp_run_publish(&op->run);
    if (op->run.plan->rounds > DCP_PIPELINE)
        send_credit(op);
    return moved;
}

bool dcd_exchange_awaits(const struct dcd_channel *channel, uint64_t sequence, uint32_t node) {
    const struct dcd_op *op = dcd_op_find(channel, sequence);
    if (!op)
        return !dcd_op_has_completed(channel, sequence);
    const struct dcd_remote *remote = &op->exchange->remotes[node];
    uint64_t due = 0;
    for (const struct dcd_transfer_step *step = remote->receives; step; step = step->next)
        due += op->run.plan->rounds + step->zero_copy;
    return !remote->agreements || remote->data < due || !dcd_bruck_is_over(op);
}
