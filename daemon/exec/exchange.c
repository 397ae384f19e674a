#include "daemon/exec/exchange.h"

#include "daemon/cluster/cluster.h"
#include "daemon/exec/devices.h"
#include "daemon/exec/poller.h"
#include "proto/plan/agreement.h"

#include <stdlib.h>

#define LARGEST_PARCEL (256 * DCP_MIB)

enum {
    AGREES = 1 << 0, /* without DATA, the payload is the sender's terms */
    DATA = 1 << 1
};

struct header {
    uint64_t epoch, channel, sequence;
    uint32_t node; /* the sender's, in the channel */
    uint8_t flags, hop, reserved[2];
    uint64_t round;
    uint64_t credit; /* the receiver may send the rounds below this */
    /* The agreement. */
    struct dcp_signature signature;
    uint64_t rounds, balance;
};

static_assert(sizeof(struct header) <= DCD_FABRIC_HEADER_SIZE, "a header fits in a transfer");

/* A message on its way in or out. One that cannot use the scratch brings its own room. */
struct parcel {
    struct dcd_transfer transfer;
    struct dcp_list link;
    struct dcd_op *op;
    bool incoming, holds_payload;
    struct dcd_upload upload;
    size_t size;
    alignas(8) char payload[];
};

struct remote {
    bool told, heard;
    uint64_t credit, granted;
    uint64_t sent[DCP_HOPS];
    uint64_t agreements, messages; /* that have arrived from it; the latter of data */
};

struct dcd_exchange {
    bool agreed;
    uint64_t own_rounds, own_balance;
    uint64_t rounds, balance; /* over the nodes heard so far */
    uint32_t heard;
    struct dcp_list agreements, deliveries; /* parcels that have arrived, and wait to be used */
    uint32_t expected[DCP_HOPS];            /* transfers in each round */
    uint32_t ended[DCP_HOPS][DCP_PIPELINE];
    uint64_t passed[DCP_HOPS];
    bool counted;
    struct remote remotes[];
};

static struct header *header_of(struct parcel *parcel) {
    return (struct header *)parcel->transfer.header;
}

static const struct dcp_placement *placement_of(const struct dcd_op *op) {
    return &op->channel->engine.placement;
}

static uint32_t first_rank_on(const struct dcd_op *op, uint32_t node) {
    return dcp_channel_member(&op->channel->engine, dcp_rank_on(placement_of(op), node, 0));
}

static char *mail_address(const struct dcd_op *op, const struct dcp_mailbox *mailbox,
                          uint64_t round) {
    return op->run.scratch + round % DCP_PIPELINE * op->run.plan->scratch + mailbox->offset;
}

bool dcd_exchange_create(struct dcd_op *op) {
    op->exchange =
        calloc(1, sizeof *op->exchange + placement_of(op)->nodes * sizeof(struct remote));
    if (!op->exchange)
        return false;
    dcp_list_init(&op->exchange->agreements);
    dcp_list_init(&op->exchange->deliveries);
    return true;
}

void dcd_exchange_free(struct dcd_op *op) {
    if (!op->exchange)
        return;
    DCP_EACH (struct parcel, parcel, &op->exchange->agreements)
        free(parcel);
    DCP_EACH (struct parcel, parcel, &op->exchange->deliveries)
        free(parcel);
    free(op->exchange);
}

static struct parcel *create_parcel(struct dcd_op *op, uint32_t node, size_t room,
                                    void (*done)(struct dcd_transfer *transfer, bool ok)) {
    struct parcel *parcel = room <= LARGEST_PARCEL ? malloc(sizeof *parcel + room) : NULL;
    if (!parcel) {
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_NO_MEMORY,
                      "the daemon has no memory for a message of %zu bytes", room);
        dcd_op_fail(op, &error);
        return NULL;
    }
    parcel->transfer.done = done;
    parcel->transfer.host = op->channel->group->ranks[first_rank_on(op, node)].host;
    parcel->transfer.registration = NULL;
    parcel->op = op;
    parcel->incoming = parcel->holds_payload = false;
    parcel->size = room;
    op->in_flight++;
    return parcel;
}

/* A transfer that fails takes the link down with it, and that fails the group with the cause. */
static void on_transferred(struct dcd_transfer *transfer, bool ok) {
    struct parcel *parcel = (struct parcel *)transfer;
    struct dcd_op *op = parcel->op;
    const struct header *header = header_of(parcel);
    op->in_flight--;
    dcd_poller_touch(op->channel);
    if (ok && parcel->incoming) {
        op->exchange->remotes[header->node].agreements += !!(header->flags & AGREES);
        op->exchange->remotes[header->node].messages += !!(header->flags & DATA);
    }
    if (ok && parcel->holds_payload) {
        dcp_list_append(header->flags & AGREES ? &op->exchange->agreements
                                               : &op->exchange->deliveries,
                        &parcel->link);
        return;
    }
    if (ok && header->flags & DATA)
        op->exchange->ended[header->hop][header->round % DCP_PIPELINE]++;
    free(parcel);
}

/* ---- Sending */

static void send_to(struct dcd_op *op, uint32_t node, unsigned flags, unsigned hop,
                    uint64_t round) {
    struct dcd_exchange *exchange = op->exchange;
    struct remote *remote = &exchange->remotes[node];
    const struct dcp_operation *operation = &op->run.operation;
    size_t size = flags == AGREES ? dcp_terms_write(operation, node, NULL) : 0;
    struct parcel *parcel = create_parcel(op, node, size, on_transferred);
    if (!parcel)
        return;
    const void *payload = parcel->payload;
    if (size)
        dcp_terms_write(operation, node, parcel->payload);
    if (flags & DATA) {
        const struct dcp_mailbox *outbox = dcp_plan_mailbox(op->run.plan, hop, DCP_OUT, node);
        payload = mail_address(op, outbox, round);
        size = outbox->size;
        parcel->transfer.registration = op->registration;
    }
    remote->told = true;
    remote->granted = DCP_PIPELINE + (op->state == DCD_RUNNING ? dcp_run_completed(&op->run) : 0);
    *header_of(parcel) = (struct header){.epoch = op->channel->group->epoch,
                                         .channel = op->channel->engine.id,
                                         .sequence = op->run.sequence,
                                         .node = placement_of(op)->node,
                                         .flags = (uint8_t)flags,
                                         .hop = (uint8_t)hop,
                                         .round = round,
                                         .credit = remote->granted,
                                         .signature = operation->records[0]->signature,
                                         .rounds = exchange->own_rounds,
                                         .balance = exchange->own_balance};
    dcd_fabric_send(op->channel->group->dcd->fabric, &parcel->transfer, sizeof(struct header),
                    payload, size);
}

void dcd_exchange_open(struct dcd_op *op, bool early) {
    struct dcd_exchange *exchange = op->exchange;
    exchange->rounds = exchange->own_rounds = op->run.plan->rounds;
    exchange->balance = exchange->own_balance = dcp_terms_balance(&op->run.operation);
    for (uint32_t node = 0; node < placement_of(op)->nodes; node++) {
        exchange->remotes[node].credit = dcp_max(exchange->remotes[node].credit, DCP_PIPELINE);
        bool rides = early && dcp_plan_mailbox(op->run.plan, 0, DCP_OUT, node)->size;
        if (node != placement_of(op)->node && !rides)
            send_to(op, node, AGREES, 0, 0);
    }
}

bool dcd_exchange_owes(const struct dcd_op *op) {
    for (uint32_t node = 0; op->state == DCD_RUNNING && node < placement_of(op)->nodes; node++)
        if (node != placement_of(op)->node && !op->exchange->remotes[node].told)
            return DCP_IS_PAIR(op->channel->engine.id) && op->light;
    return false;
}

static bool send_hop(struct dcd_op *op, unsigned hop) {
    const struct dcp_plan *plan = op->run.plan;
    uint64_t admitted = dcp_run_admitted(&op->run, dcp_hop_phase(hop));
    /* The board cannot be trusted to keep the rounds within the pipeline. */
    admitted = dcp_min(admitted, op->exchange->passed[hop] + DCP_PIPELINE);
    bool moved = false;
    for (uint32_t i = 1; i < plan->nodes; i++) {
        /* Each node starts with its successor, so that they do not all send to the same one. */
        uint32_t node = (placement_of(op)->node + i) % plan->nodes;
        struct remote *remote = &op->exchange->remotes[node];
        while (dcp_plan_mailbox(plan, hop, DCP_OUT, node)->size &&
               remote->sent[hop] < dcp_min(admitted, remote->credit)) {
            send_to(op, node, DATA | (remote->told ? 0 : AGREES), hop, remote->sent[hop]++);
            moved = true;
        }
    }
    return moved;
}

/* Credit rides on data where some is about to go the same way. */
static void grant_credit(struct dcd_op *op) {
    const struct dcp_plan *plan = op->run.plan;
    uint64_t credit = dcp_run_completed(&op->run) + DCP_PIPELINE;
    for (uint32_t node = 0; node < plan->nodes; node++) {
        const struct remote *remote = &op->exchange->remotes[node];
        bool receives = dcp_plan_mailbox(plan, 0, DCP_IN, node)->size ||
                        dcp_plan_mailbox(plan, 1, DCP_IN, node)->size;
        bool rides = dcp_plan_mailbox(plan, 0, DCP_OUT, node)->size &&
                     remote->sent[0] < dcp_min(dcp_min(credit, plan->rounds), remote->credit);
        if (receives && !rides && remote->granted < dcp_min(credit, plan->rounds))
            send_to(op, node, 0, 0, 0);
    }
}

/* ---- Receiving */

/* Where data belongs in the scratch, or NULL if the plan has no such mail now. */
static char *inbox_for(struct dcd_op *op, const struct header *header, size_t size) {
    const struct dcp_mailbox *inbox =
        dcp_plan_mailbox(op->run.plan, header->hop, DCP_IN, header->node);
    bool expected = size && size == inbox->size && header->round < op->run.plan->rounds &&
                    header->round - op->exchange->passed[header->hop] < DCP_PIPELINE;
    return expected ? mail_address(op, inbox, header->round) : NULL;
}

static struct dcd_op *find_op(struct dcd *dcd, const struct header *header) {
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
    if (!(header->flags & AGREES))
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
    struct header header;
    if (header_size < sizeof header)
        return NULL;
    struct dcd_op *op = find_op(context, memcpy(&header, bytes, sizeof header));
    if (!op)
        return NULL;
    struct remote *remote = &op->exchange->remotes[header.node];
    remote->credit = dcp_max(remote->credit, header.credit);
    dcd_poller_touch(op->channel);
    if (!header.flags)
        return NULL;
    bool lands = header.flags == DATA && op->state == DCD_RUNNING && !(is_copied && op->loan.slab);
    *payload = lands ? inbox_for(op, &header, size) : NULL;
    struct parcel *parcel = create_parcel(op, header.node, *payload ? 0 : size, on_transferred);
    if (!parcel)
        return NULL;
    *header_of(parcel) = header;
    parcel->incoming = true;
    parcel->holds_payload = !*payload;
    if (parcel->holds_payload)
        *payload = parcel->payload;
    else
        parcel->transfer.registration = op->registration;
    return &parcel->transfer;
}

static void on_uploaded(void *argument, const struct dcp_error *error) {
    struct parcel *parcel = argument;
    struct dcd_op *op = parcel->op;
    if (error)
        dcd_op_fail(op, error);
    else
        op->exchange->ended[header_of(parcel)->hop][header_of(parcel)->round % DCP_PIPELINE]++;
    op->in_flight--;
    dcd_poller_touch(op->channel);
    free(parcel);
}

static bool deliver(struct dcd_op *op) {
    bool moved = !dcp_list_empty(&op->exchange->deliveries);
    DCP_EACH (struct parcel, parcel, &op->exchange->deliveries) {
        const struct header *header = header_of(parcel);
        char *inbox = inbox_for(op, header, parcel->size);
        dcp_list_remove(&parcel->link);
        if (inbox && op->loan.slab) {
            op->in_flight++;
            dcd_op_upload(op, &parcel->upload, inbox, parcel->payload, parcel->size, on_uploaded,
                          parcel);
            continue;
        }
        if (inbox) {
            memcpy(inbox, parcel->payload, parcel->size);
            op->exchange->ended[header->hop][header->round % DCP_PIPELINE]++;
        } else {
            struct dcp_error error;
            dcp_error_set(&error, DC_ERR_PEER, "the daemon of rank %u sent data that fits no plan",
                          first_rank_on(op, header->node));
            dcd_op_fail(op, &error);
        }
        free(parcel);
    }
    return moved;
}

/* The smaller node gets the blame; of two alike, the later. */
static dc_status check_agreement(struct dcd_op *op, struct parcel *parcel,
                                 struct dcp_error *error) {
    const struct dcp_placement *placement = placement_of(op);
    const struct header *header = header_of(parcel);
    const struct dcp_record *record = op->run.operation.records[0];
    struct dcp_testimony ours = {first_rank_on(op, placement->node), &record->signature,
                                 dcp_record_spec(record), record->spec_size};
    struct dcp_testimony theirs = {first_rank_on(op, header->node), &header->signature,
                                   parcel->payload,
                                   record->spec_size && !(header->flags & DATA) ? parcel->size : 0};
    uint32_t their_seats = dcp_seats_on(placement, header->node);
    bool blames_them = their_seats != placement->seats ? their_seats < placement->seats
                                                       : header->node > placement->node;
    DCP_TRY(blames_them ? dcp_testimonies_compare(&theirs, &ours, error)
                        : dcp_testimonies_compare(&ours, &theirs, error));
    return dcp_terms_check(&op->run.operation, header->node, parcel->payload, parcel->size, error);
}

dc_status dcd_exchange_agree(struct dcd_op *op, uint64_t *rounds, bool *moved,
                             struct dcp_error *error) {
    struct dcd_exchange *exchange = op->exchange;
    DCP_EACH (struct parcel, parcel, &exchange->agreements) {
        const struct header *header = header_of(parcel);
        DCP_TRY(check_agreement(op, parcel, error));
        exchange->heard += !exchange->remotes[header->node].heard;
        exchange->remotes[header->node].heard = true;
        exchange->rounds = dcp_max(exchange->rounds, header->rounds);
        exchange->balance += header->balance;
        *moved = true;
        dcp_list_remove(&parcel->link);
        if (header->flags & DATA)
            dcp_list_append(&exchange->deliveries, &parcel->link);
        else
            free(parcel);
    }
    /* If the balance is off, the node that holds the odd pair is failing the group with its values.
     */
    exchange->agreed = exchange->heard == placement_of(op)->nodes - 1 && exchange->balance == 0;
    *rounds = exchange->rounds;
    return exchange->agreed ? DC_OK : DC_PENDING;
}

bool dcd_exchange_awaits(const struct dcd_channel *channel, uint64_t sequence, uint32_t node) {
    const struct dcd_op *op = dcd_op_find(channel, sequence);
    uint64_t ahead = sequence - channel->window.retired;
    if (!op)
        return sequence >= channel->window.retired &&
               !(ahead < 64 && channel->window.ahead >> ahead & 1);
    const struct remote *remote = &op->exchange->remotes[node];
    uint64_t due = 0;
    for (unsigned hop = 0; op->state == DCD_RUNNING && hop < DCP_HOPS; hop++)
        due += dcp_plan_mailbox(op->run.plan, hop, DCP_IN, node)->size ? op->run.plan->rounds : 0;
    return !remote->agreements || remote->messages < due;
}

static void count_expected(struct dcd_op *op) {
    const struct dcp_plan *plan = op->run.plan;
    for (unsigned hop = 0; hop < DCP_HOPS; hop++)
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
            for (uint32_t node = 0; node < plan->nodes; node++)
                op->exchange->expected[hop] += dcp_plan_mailbox(plan, hop, side, node)->size > 0;
    op->exchange->counted = true;
}

static bool pass_rounds(struct dcd_op *op, unsigned hop) {
    struct dcd_exchange *exchange = op->exchange;
    uint64_t admitted = dcp_run_admitted(&op->run, dcp_hop_phase(hop)),
             passed = exchange->passed[hop];
    for (; passed < admitted &&
           exchange->ended[hop][passed % DCP_PIPELINE] == exchange->expected[hop];
         passed++)
        exchange->ended[hop][passed % DCP_PIPELINE] = 0;
    if (passed == exchange->passed[hop])
        return false;
    exchange->passed[hop] = passed;
    dcp_run_publish(&op->run, dcp_hop_phase(hop), passed);
    return true;
}

bool dcd_exchange_advance(struct dcd_op *op) {
    if (!op->exchange->counted)
        count_expected(op);
    bool moved = deliver(op);
    for (unsigned hop = 0; hop < DCP_HOPS; hop++) {
        if (!(op->run.plan->phases >> dcp_hop_phase(hop) & 1))
            continue;
        moved |= send_hop(op, hop);
        moved |= op->exchange->agreed && pass_rounds(op, hop);
    }
    if (op->run.plan->rounds > DCP_PIPELINE)
        grant_credit(op);
    return moved;
}

static void on_broken(void *context, uint32_t host, const char *cause) {
    dcd_peer_suspect(context, host, cause);
}

static void on_wake(void *context) {
    dcd_poller_wake(context);
}

const struct dcd_fabric_handler dcd_exchange = {on_arriving, on_broken, on_wake};
