#include "daemon/cluster/cluster.h"
#include "daemon/exec/exchange/state.h"
#include "daemon/exec/poller.h"

#include <stdlib.h>

/* Where data belongs in the scratch, or NULL if the plan has no such mail now. */
static char *inbox_for(struct dcd_op *op, const struct dcd_mail *header, size_t size) {
    const struct dcp_mailbox *inbox =
        dcp_plan_mailbox(op->run.plan, header->hop, DCP_IN, header->node);
    bool fits = header->flags & DCD_MAIL_LENT ? size <= inbox->size : size == inbox->size;
    bool expected = inbox->size && fits && header->round < op->run.plan->rounds &&
                    header->round - op->exchange->passed[header->hop] < DCP_PIPELINE;
    return expected ? dcd_op_mailbox(op, inbox, header->round) : NULL;
}

static struct dcd_op *find_op(struct dcd *dcd, const struct dcd_mail *header) {
    struct dcd_group *group = dcd_group_find(dcd, header->epoch);
    if (!group || group->failed || !group->present || header->hop >= DCP_HOPS)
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
    /* Anything else is for an operation that exists, or is credit for one that has ended. */
    if (!(header->flags & (DCD_MAIL_AGREES | DCD_MAIL_BUNDLE)))
        return dcd_op_find(channel, header->sequence);
    struct dcd_op *op = dcd_op_get(channel, header->sequence);
    if (!op) {
        (void)dcp_fail_memory(&error);
        dcd_group_fail(group, &error);
    }
    return op;
}

static struct dcd_transfer *on_arriving(void *context, const void *bytes, size_t header_size,
                                        size_t size, bool is_copied, void **payload) {
    struct dcd_mail header;
    if (header_size < sizeof header)
        return NULL;
    struct dcd_op *op = find_op(context, memcpy(&header, bytes, sizeof header));
    if (!op)
        return NULL;
    struct dcd_remote *remote = &op->exchange->remotes[header.node];
    remote->credit = dcp_max(remote->credit, header.credit);
    dcd_poller_touch(op->channel);
    if (!header.flags)
        return NULL;
    bool lands = (header.flags & ~DCD_MAIL_LENT) == DCD_MAIL_DATA && op->state == DCD_RUNNING &&
                 !(is_copied && op->loan.slab);
    *payload = lands ? inbox_for(op, &header, size) : NULL;
    struct dcd_parcel *parcel = dcd_parcel_create(op, header.node, *payload ? 0 : size);
    if (!parcel)
        return NULL;
    *dcd_parcel_mail(parcel) = header;
    parcel->incoming = true;
    parcel->holds_payload = !*payload && header.flags != DCD_MAIL_SEAL;
    if (!*payload)
        *payload = parcel->payload;
    else
        parcel->transfer.registration = op->registration;
    return &parcel->transfer;
}

static void on_uploaded(void *argument, const struct dcp_error *error) {
    struct dcd_parcel *parcel = argument;
    struct dcd_op *op = parcel->op;
    if (error)
        dcd_op_fail(op, error);
    else
        op->exchange
            ->ended[dcd_parcel_mail(parcel)->hop][dcd_parcel_mail(parcel)->round % DCP_PIPELINE]++;
    op->in_flight--;
    dcd_poller_touch(op->channel);
    free(parcel);
}

void dcd_fail_misfit(struct dcd_op *op, uint32_t node) {
    struct dcp_error error;
    dcp_error_set(&error, DC_ERR_PEER, "the daemon of rank %u sent data that fits no plan",
                  dcd_op_first_rank(op, node));
    dcd_op_fail(op, &error);
}

bool dcd_deliver(struct dcd_op *op) {
    bool moved = !dcp_list_empty(&op->exchange->deliveries);
    DCP_EACH (struct dcd_parcel, parcel, &op->exchange->deliveries) {
        const struct dcd_mail *header = dcd_parcel_mail(parcel);
        char *inbox = inbox_for(op, header, parcel->size);
        dcp_list_remove(&parcel->link);
        if (inbox && op->loan.slab && parcel->size) {
            op->in_flight++;
            dcd_op_upload(op, &parcel->upload, inbox, parcel->payload, parcel->size, on_uploaded,
                          parcel);
            continue;
        }
        if (inbox) {
            memcpy(inbox, parcel->payload, parcel->size);
            op->exchange->ended[header->hop][header->round % DCP_PIPELINE]++;
        } else {
            dcd_fail_misfit(op, header->node);
        }
        free(parcel);
    }
    return moved;
}

static void on_broken(void *context, uint32_t host, const char *cause) {
    dcd_peer_suspect(context, host, cause);
}

static void on_wake(void *context) {
    dcd_poller_wake(context);
}

const struct dcd_fabric_handler dcd_exchange = {on_arriving, on_broken, on_wake};
