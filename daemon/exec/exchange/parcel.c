#include "daemon/exec/exchange/state.h"
#include "daemon/exec/poller.h"

#include <stdlib.h>

#define LARGEST_PARCEL (256 * DCP_MIB)

static void count_arrival(struct dcd_exchange *exchange, const struct dcd_mail *mail) {
    struct dcd_remote *remote = &exchange->remotes[mail->node];
    bool ends_loan = mail->flags & DCD_MAIL_LENT && mail->round + 1 == mail->rounds;
    int unsealed = ends_loan - !!(mail->flags & DCD_MAIL_SEAL);
    remote->agreements += !!(mail->flags & DCD_MAIL_AGREES);
    remote->messages += !!(mail->flags & DCD_MAIL_DATA);
    remote->unsealed += unsealed;
    exchange->unsealed += unsealed;
}

/* A transfer that fails takes the link down with it, and that fails the group with the cause. */
static void on_transferred(struct dcd_transfer *transfer, bool ok) {
    struct dcd_parcel *parcel = (struct dcd_parcel *)transfer;
    struct dcd_op *op = parcel->op;
    struct dcd_exchange *exchange = op->exchange;
    const struct dcd_mail *mail = dcd_parcel_mail(parcel);
    op->in_flight--;
    if (parcel->share)
        dcd_share_sent(parcel);
    dcd_poller_touch(op->channel);
    if (ok && parcel->incoming)
        count_arrival(exchange, mail);
    else if (ok && mail->flags & DCD_MAIL_LENT)
        exchange->lending--;
    if (ok && parcel->holds_payload) {
        dcp_list_append(mail->flags & ~(DCD_MAIL_DATA | DCD_MAIL_LENT) ? &exchange->agreements
                                                                       : &exchange->deliveries,
                        &parcel->link);
        return;
    }
    if (ok && mail->flags & DCD_MAIL_DATA)
        exchange->ended[mail->hop][mail->round % DCP_PIPELINE]++;
    free(parcel);
}

struct dcd_parcel *dcd_parcel_create(struct dcd_op *op, uint32_t node, size_t room) {
    struct dcd_parcel *parcel = room <= LARGEST_PARCEL ? malloc(sizeof *parcel + room) : NULL;
    if (!parcel) {
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_NO_MEMORY,
                      "the daemon has no memory for a message of %zu bytes", room);
        dcd_op_fail(op, &error);
        return NULL;
    }
    parcel->transfer.done = on_transferred;
    parcel->transfer.registration = NULL;
    parcel->transfer.host = op->channel->group->ranks[dcd_op_first_rank(op, node)].host;
    parcel->op = op;
    parcel->share = NULL;
    parcel->incoming = parcel->holds_payload = false;
    parcel->size = room;
    op->in_flight++;
    return parcel;
}
