/* How the nodes find out that their ranks mean the same operation, and settle on its rounds. */
#include "proto/op/agreement.h"
#include "daemon/base/dispose.h"
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/offload.h"
#include "proto/op/bruck.h"

#include <stdlib.h>

#define LOOP_COUNTS_BYTES (64 * DCP_KIB) /* a worker checks more */

bool dcd_exchange_create(struct dcd_op *op) {
    op->exchange =
        calloc(1, sizeof *op->exchange + dcd_op_placement(op)->nodes * sizeof(struct dcd_remote));
    if (!op->exchange)
        return false;
    dcp_list_init(&op->exchange->agreements);
    dcp_list_init(&op->exchange->deliveries);
    dcp_list_init(&op->exchange->offers);
    dcp_list_init(&op->exchange->on_rails);
    return true;
}

void dcd_exchange_free(struct dcd_op *op) {
    if (!op->exchange)
        return;
    DCP_EACH (struct dcd_message, message, &op->exchange->agreements)
        dcd_dispose_memory(message);
    DCP_EACH (struct dcd_message, message, &op->exchange->deliveries)
        dcd_dispose_memory(message);
    for (uint32_t node = 0; node < dcd_op_placement(op)->nodes; node++) {
        free(op->exchange->remotes[node].contribution);
        dcd_dispose_memory(op->exchange->remotes[node].counts);
    }
    if (op->run.channel->roster->version == 1)
        dcd_fabric_unregister(op->channel->group->dcd->fabric, op->exchange->serial);
    free(op->exchange->steps);
    free(op->exchange);
}

dc_status dcd_exchange_prepare(struct dcd_op *op, struct dcp_error *error) {
    const struct dcp_operation *operation = &op->run.operation;
    bool uneven = dcp_kind(operation->records[0]->signature.kind)->uneven;
    op->exchange->own_checksum = dcp_counts_checksum(operation);
    for (uint32_t node = 0; uneven && node < operation->placement->nodes; node++) {
        if (node == operation->placement->node)
            continue;
        struct dcd_message *counts = dcd_message_allocate(dcp_counts_write(operation, node, NULL));
        if (!counts)
            return dcp_fail_memory(error);
        dcp_counts_write(operation, node, counts->payload);
        op->exchange->remotes[node].counts = counts;
    }
    return DC_OK;
}

/* Its payload is the counts, or else the spec, if there is one. */
static struct dcd_message *take_agreement(struct dcd_op *op, uint32_t node) {
    struct dcd_message *message = op->exchange->remotes[node].counts;
    op->exchange->remotes[node].counts = NULL;
    if (message) {
        dcd_message_begin(message, op, node);
        return message;
    }
    size_t size = dcp_counts_write(&op->run.operation, node, NULL);
    message = dcd_message_create(op, node, size);
    if (message && size)
        dcp_counts_write(&op->run.operation, node, message->payload);
    return message;
}

static void send_agreement(struct dcd_op *op, uint32_t node) {
    struct dcd_message *message = take_agreement(op, node);
    if (!message)
        return;
    struct dcd_header header = dcd_header_to(op, node, DCD_AGREEMENT);
    struct dcp_ring *ring = op->channel->engine.board.ring;
    if (ring && node == 0)
        header.round = dcp_ring_cleared(ring, op->run.sequence);
    dcd_message_send(message, header, message->payload, message->size);
}

/* Marks the nodes that get the agreement along with eager data. True if there is one. */
static bool mark_eager_sends(const struct dcp_plan *plan, bool gets_data[DCP_MAX_NODES]) {
    bool any = false;
    DCP_EACH_STEP (step, plan) {
        if (dcd_step_hears_others(step))
            break;
        if (step->kind == DCP_STEP_SEND)
            any = gets_data[step->node] = true;
    }
    return any;
}

void dcd_exchange_open(struct dcd_op *op, bool eager) {
    struct dcd_exchange *exchange = op->exchange;
    const struct dcp_placement *placement = dcd_op_placement(op);
    const struct dcp_kind *kind = dcp_kind(op->run.operation.records[0]->signature.kind);
    exchange->rounds = exchange->own_rounds = op->run.plan->rounds;
    exchange->checksum = exchange->own_checksum;
    /* Counts differ from node to node, so an all-gather can carry only the signature with them. */
    bool bruck = dcp_uses_bruck(placement->nodes), by_bruck = bruck && dcp_kind_is_uniform(kind);
    bool gets_data[DCP_MAX_NODES];
    memset(gets_data, 0, placement->nodes);
    bool sends_data = eager && mark_eager_sends(op->run.plan, gets_data);
    for (uint32_t node = 0; node < placement->nodes; node++) {
        struct dcd_remote *remote = &exchange->remotes[node];
        remote->credit = dcp_max(remote->credit, DCP_PIPELINE);
        remote->granted = DCP_PIPELINE;
        remote->told = by_bruck;
        if (node != placement->node && !gets_data[node] && !by_bruck)
            send_agreement(op, node);
    }
    if (bruck && !sends_data)
        dcd_bruck_contribute(op, by_bruck ? DCD_AGREEMENT : DCD_SIGNATURE_ONLY, NULL, 0);
}

bool dcd_exchange_owes(const struct dcd_op *op) {
    for (uint32_t node = 0; op->state == DCD_OP_RUNNING && node < dcd_op_placement(op)->nodes;
         node++)
        if (node != dcd_op_placement(op)->node && !op->exchange->remotes[node].told)
            return DCP_IS_PAIR(op->channel->engine.id) && !op->channel->relay && op->is_small;
    return false;
}

/* If the two nodes disagree, the error blames the one with fewer ranks, or else the one with the
 * higher number. So both report the same rank. */
static dc_status check_agreement(struct dcd_op *op, void *argument, struct dcp_error *error) {
    struct dcd_message *message = argument;
    const struct dcp_placement *placement = dcd_op_placement(op);
    const struct dcd_header *header = dcd_message_header(message);
    const struct dcp_record *record = op->run.operation.records[0];
    struct dcp_rank_signature ours = {dcd_op_first_rank(op, placement->node), &record->signature,
                                      dcp_record_spec(record), record->spec_size};
    struct dcp_rank_signature theirs = {
        dcd_op_first_rank(op, header->node), &header->signature, message->payload,
        record->spec_size && header->flags == DCD_AGREEMENT ? message->size : 0};
    /* Specs are compared, and shown, when the counts bring them. */
    if (header->flags == DCD_SIGNATURE_ONLY && record->spec_size &&
        header->signature.kind == record->signature.kind)
        return DC_OK;
    uint32_t their_ranks = dcp_ranks_on(placement, header->node);
    bool blames_them = their_ranks != placement->local_ranks ? their_ranks < placement->local_ranks
                                                             : header->node > placement->node;
    DCP_TRY(blames_them ? dcp_run_compare(&op->run, &theirs, &ours, error)
                        : dcp_run_compare(&op->run, &ours, &theirs, error));
    if (header->flags == DCD_SIGNATURE_ONLY)
        return DC_OK;
    return dcp_run_check_counts(&op->run, header->node, message->payload, message->size, error);
}

/* A bundle of Bruck's all-gather holds the agreements of several nodes. They take its place. */
static void open_bundles(struct dcd_op *op) {
    DCP_EACH (struct dcd_message, message, &op->exchange->agreements) {
        if (!(dcd_message_header(message)->flags & DCD_BUNDLE))
            continue;
        dcd_bruck_receive(op, message, dcd_message_header(message)->node);
        dcp_list_remove(&message->link);
        dcd_dispose_memory(message);
    }
}

dc_status dcd_exchange_agree(struct dcd_op *op, uint64_t *rounds, bool *moved,
                             struct dcp_error *error) {
    struct dcd_exchange *exchange = op->exchange;
    open_bundles(op);
    DCP_EACH (struct dcd_message, message, &exchange->agreements) {
        const struct dcd_header *header = dcd_message_header(message);
        bool is_long = message->size > LOOP_COUNTS_BYTES && op->state == DCD_OP_AGREEING;
        DCP_TRY(is_long ? dcd_offload_call(op, check_agreement, message, exchange->checked, error)
                        : check_agreement(op, message, error));
        exchange->checked++;
        if (header->flags & DCD_AGREEMENT) {
            exchange->heard += !exchange->remotes[header->node].heard;
            exchange->remotes[header->node].heard = true;
            exchange->rounds = dcp_max(exchange->rounds, header->rounds);
            exchange->checksum += header->checksum;
        }
        *moved = true;
        dcp_list_remove(&message->link);
        if (header->flags & DCD_DATA)
            dcp_list_append(&exchange->deliveries, &message->link);
        else
            dcd_dispose_memory(message);
    }
    *moved |= dcd_bruck_forward(op);
    /* The checksums cancel out if all counts match. If they do not, this only waits: the node that
     * holds the mismatched pair of counts fails the group, and can name both. */
    exchange->agreed = exchange->heard == dcd_op_placement(op)->nodes - 1 &&
                       exchange->checksum == 0 && dcd_bruck_is_over(op);
    *rounds = exchange->rounds;
    return exchange->agreed ? DC_OK : DC_PENDING;
}
