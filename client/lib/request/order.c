#include "client/lib/request/order.h"

#include "client/lib/request/follow.h"
#include "proto/base/types.h"

#define ALIGNMENT 16 /* of memory that is worth reading in place */
#define SLICE_ALIGNMENT 1024
#define FEW_THREADS_BYTES (4 * DCP_KIB)

/* What the choices below depend on. All but `self` is the same on every rank that agrees. */
struct shape {
    const struct dcc_op *op;
    const struct dcp_signature *signature;
    const struct dcp_kind *kind;
    uint32_t ranks, self; /* in the channel */
    uint64_t element;
    uint64_t bytes; /* of a block, unless the kind is uneven */
};

static struct shape shape_of(const struct dcc_op *op) {
    const struct dcp_signature *signature = &op->record->signature;
    uint64_t element = dcp_type_size(signature->type);
    return (struct shape){op,
                          signature,
                          &dcp_kinds[signature->kind],
                          op->endpoint->channel->engine.placement.ranks,
                          op->endpoint->rank,
                          element,
                          signature->count * element};
}

static bool is_routed(const struct dcc_op *op) {
    return op->extra.set_blocks != NULL;
}

/* In one shot each rank reads every input whole. Two shots cost a barrier more, and divide both the
 * reads and the arithmetic by the ranks. Between two ranks they only let an all-reduce work in
 * place. The sizes are those at which vLLM's kernels change over, and leave no slice inline. */
static bool takes_two_shots(const struct shape *shape) {
    uint8_t kind = shape->signature->kind;
    bool has_slices = kind == DC_OP_ALL_REDUCE
                          ? shape->ranks > 1
                          : (kind == DC_OP_BROADCAST || kind == DC_OP_REDUCE) && shape->ranks > 2;
    return has_slices && shape->bytes > (shape->ranks <= 4 ? 512 : 256) * DCP_KIB;
}

/* ---- Legs */

/* Some bytes of one of the operation's buffers. */
struct piece {
    const struct dcc_binding *binding;
    char *address;
    uint64_t bytes;
};

/* The block of this rank's side that it shares with `party`, which may be empty. */
static struct piece find_block(const struct shape *shape, enum dcp_side side, uint32_t party) {
    const struct dcp_record *record = shape->op->record;
    if (!record->buffers[side])
        return (struct piece){0};
    uint32_t index = shape->kind->many[side] && !is_routed(shape->op) ? party : 0;
    struct dcp_block block = is_routed(shape->op)
                                 ? (struct dcp_block){0, dcp_record_buffers(record, side)->count}
                                 : dcp_record_block(record, side, index);
    const struct dcc_binding *binding =
        &shape->op->bindings[(side == DCP_OUT ? record->buffers[DCP_IN] : 0) +
                             dcp_record_buffer_of(record, side, index)];
    if (!block.count)
        return (struct piece){0};
    return (struct piece){binding, binding->address + block.start * shape->element,
                          block.count * shape->element};
}

static struct piece slice_of(const struct shape *shape, struct piece whole, uint32_t rank) {
    uint64_t size = dcp_round_up(dcp_divide_up(shape->bytes, shape->ranks), SLICE_ALIGNMENT);
    if (whole.bytes)
        whole = (struct piece){whole.binding, whole.address + rank * size,
                               dcp_min(size, shape->bytes - rank * size)};
    return whole;
}

static uint64_t lend(const struct dcc_op *op, uint32_t local_rank, struct piece piece) {
    if (!piece.bytes || !piece.binding->allocation || (uintptr_t)piece.address % ALIGNMENT)
        return 0;
    return dcc_lent_address(op->group, local_rank, piece.binding->allocation, piece.address);
}

/* Whether this rank writes its output over input that its peers may still be reading. */
static bool overwrites_input(const struct shape *shape) {
    return shape->op->record->flags & DCP_IN_PLACE && !takes_two_shots(shape) &&
           shape->kind->many[DCP_IN] == shape->kind->many[DCP_OUT] &&
           !dcp_kind_is_rooted(shape->kind);
}

static uint32_t local_rank_of(const struct shape *shape, uint32_t party) {
    const struct dcp_channel *engine = &shape->op->endpoint->channel->engine;
    return engine->roster->placement.local_rank_of[dcp_channel_member(engine, party)];
}

static bool is_to_self(const struct shape *shape) {
    return shape->op->mailbox && local_rank_of(shape, 0) == local_rank_of(shape, 1);
}

/* True if the leg may need the seats. */
static bool lay_out_leg(const struct shape *shape, uint32_t party, struct dcc_leg *leg) {
    const struct dcc_op *op = shape->op;
    const struct dcc_ports *ports = op->group->ports;
    uint32_t local_rank = local_rank_of(shape, party);
    bool has_slices = takes_two_shots(shape), stages_result = false;
    struct piece in = find_block(shape, DCP_IN, party), out = find_block(shape, DCP_OUT, party);
    *leg = (struct dcc_leg){.near = ports->near[local_rank], .far = ports->far[local_rank]};
    if (has_slices) {
        leg->lent_result = lend(op, local_rank, slice_of(shape, out, shape->self));
        stages_result = !leg->lent_result;
        in = slice_of(shape, in, party);
        out = slice_of(shape, out, party);
        if (party == shape->self && !in.bytes)
            in.bytes = out.bytes;
    } else {
        in = dcp_kind_holds(shape->signature, DCP_OUT, party) ? in : (struct piece){0};
        out = dcp_kind_holds(shape->signature, DCP_IN, party) ? out : (struct piece){0};
    }
    leg->in = (uintptr_t)in.address;
    leg->in_bytes = in.bytes;
    leg->out = (uintptr_t)out.address;
    leg->out_bytes = out.bytes;
    if (party == shape->self)
        return false;
    /* What a combine sends to a rank is scattered over its input. */
    if (is_to_self(shape))
        leg->lent_in = leg->in;
    else if (!overwrites_input(shape) && shape->signature->variant != DCP_COMBINE)
        leg->lent_in = lend(op, local_rank, in);
    return stages_result || (in.bytes > ports->inline_bytes && !leg->lent_in);
}

/* A message has only the leg to its other end. */
static unsigned count_legs(const struct dcc_op *op) {
    return op->mailbox ? 1 : op->group->join.ranks;
}

static uint32_t party_of(const struct shape *shape, unsigned leg) {
    return shape->op->mailbox ? !shape->self : leg;
}

/* ---- What a kernel can do */

static bool has_flat_device_memory(const struct dcc_op *op) {
    const struct dcp_buffer *buffers = dcp_record_buffers(op->record, DCP_IN);
    for (uint32_t i = 0; i < op->buffers; i++)
        if (buffers[i].count && (buffers[i].space != DCP_ON_DEVICE || buffers[i].box.ndim))
            return false;
    return !op->factor.address || op->factor.on_device;
}

static bool has_known_counts(const struct shape *shape) {
    const struct dcc_op *op = shape->op;
    if (!is_routed(op))
        return !shape->kind->uneven || shape->signature->count == 1;
    return op->fetches[0].from && op->fetches[1].from && op->extra.row_elements &&
           shape->signature->count * shape->ranks <= DCC_MOST_ROUTES;
}

/* The daemon's copy engines take no multiprocessor, and for so long a copy its gate hardly counts.
 * Ranks of an uneven kind would choose differently, and so stay with their kernels. */
static bool suits_copy_engines(const struct shape *shape) {
    bool has_many = shape->kind->many[DCP_IN] || shape->kind->many[DCP_OUT];
    return !shape->kind->reduces && !shape->kind->uneven && shape->bytes &&
           shape->bytes * (has_many ? shape->ranks : 1) >=
               shape->op->group->context->collectives->copy_bytes;
}

static uint64_t lend_seats(const struct dcc_op *op, uint32_t local_rank,
                           const struct dcc_allocation *seats) {
    return seats ? dcc_lent_address(op->group, local_rank, seats, seats->start) : 0;
}

/* Memory that is lent stays so, and so the order will need no seats that this has not seen to. */
static bool has_seats_if_needed(const struct shape *shape, bool is_captured) {
    const struct dcc_op *op = shape->op;
    struct dcc_leg unused;
    for (unsigned leg = 0; leg < count_legs(op); leg++) {
        uint32_t party = party_of(shape, leg), local_rank = local_rank_of(shape, party);
        if (lay_out_leg(shape, party, &unused) &&
            !lend_seats(op, local_rank, dcc_ports_await_seats(op->group, is_captured)))
            return false;
    }
    return true;
}

bool dcc_op_suits_kernel(const struct dcc_op *op, bool is_captured) {
    if (!op->group->ports)
        return false;
    /* Only the library's matching knows who gets a message from any source. And only the host can
     * write the sender's rank before the stream goes on. */
    if (op->mailbox && (!dcc_endpoint_pair(op->endpoint) || op->source || !op->bytes))
        return false;
    struct shape shape = shape_of(op);
    return op->endpoint->channel->engine.placement.nodes == 1 && !shape.kind->spec_is_valid &&
           has_flat_device_memory(op) && has_known_counts(&shape) && !suits_copy_engines(&shape) &&
           has_seats_if_needed(&shape, is_captured);
}

/* ---- The order */

unsigned dcc_order_words(const struct dcc_op *op) {
    return dcc_order_size(count_legs(op), is_routed(op)) / sizeof(uint64_t);
}

static uint64_t digest_of(const struct dcp_signature *signature) {
    uint64_t words[sizeof *signature / sizeof(uint64_t)], digest = 0;
    memcpy(words, signature, sizeof words);
    for (size_t i = 0; i < DCP_LENGTH(words); i++)
        digest = dcp_hash(digest, words[i]);
    return digest;
}

static uint8_t flags_of(const struct shape *shape) {
    const struct dcc_op *op = shape->op;
    if (op->mailbox)
        return op->receives ? DCC_RECEIVES : DCC_SENDS;
    if (is_routed(op))
        return shape->signature->variant == DCP_DISPATCH ? DCC_DISPATCHES : DCC_COMBINES;
    if (takes_two_shots(shape))
        return DCC_TWO_SHOT;
    return (shape->kind->uneven ? DCC_UNEVEN : 0) | (shape->kind->many[DCP_IN] ? 0 : DCC_COMMON);
}

/* What a launch is sized for. The parties use the fewest blocks that any of them offers. So in an
 * uneven kind a rank offers all, unless it has only inline legs, and so stands aside. */
static uint64_t bytes_to_offer(const struct shape *shape, struct dcc_order *order) {
    uint64_t longest = 0;
    if (!shape->kind->uneven)
        return takes_two_shots(shape) ? shape->bytes : shape->bytes * order->legs;
    for (const struct dcc_leg *leg = dcc_order_legs(order);
         leg < dcc_order_legs(order) + order->legs; leg++)
        longest = dcp_max(longest, dcp_max(leg->in_bytes, leg->out_bytes));
    return is_routed(shape->op) || longest > order->inline_bytes ? DCP_MAX_BYTES
                                                                 : longest * order->legs;
}

static struct dcc_routing routing_of(const struct shape *shape) {
    const struct dcc_op *op = shape->op;
    enum dcp_side by_rank = shape->signature->variant == DCP_DISPATCH ? DCP_IN : DCP_OUT;
    uint64_t row = op->extra.row_elements;
    return (struct dcc_routing){op->fetches[0].from,
                                op->fetches[1].from,
                                {dcp_record_buffers(op->record, by_rank)->count / row,
                                 dcp_record_buffers(op->record, !by_rank)->count / row},
                                row * shape->element,
                                shape->signature->count};
}

struct dcc_order *dcc_order_write(struct dcc_draft *draft, const struct dcc_task *task,
                                  struct dcp_key key, unsigned blocks) {
    const struct dcc_op *op = task->op;
    const struct dcc_ports *ports = op->group->ports;
    struct dcc_kernels *kernels = op->group->context->collectives;
    struct shape shape = shape_of(op);
    unsigned legs = count_legs(op);
    struct dcc_order *order = dcc_draft_next(draft);
    *order = (struct dcc_order){.key = dcp_hash(dcp_hash(0, key.channel), key.sequence),
                                .digest = digest_of(shape.signature),
                                .factor = op->factor.bits,
                                .factor_address = op->factor.address,
                                .fetched = task->fetched,
                                .stop = (const uint32_t *)ports->stop,
                                .launch = kernels->desks[task->follower->desk].launches,
                                .report = task->follower->report,
                                .desk = &kernels->furniture->desks[task->follower->desk - 1],
                                .inline_bytes = is_to_self(&shape) ? 0 : ports->inline_bytes,
                                .type = shape.signature->type,
                                .reduction = shape.signature->reduction,
                                .flags = flags_of(&shape),
                                .legs = (uint8_t)legs,
                                .self = op->mailbox ? DCC_NO_LEG : (uint8_t)shape.self,
                                .root = (uint8_t)shape.signature->root,
                                .wide_seats = ports->wide_seats};
    for (unsigned leg = 0; leg < legs; leg++) {
        uint32_t party = party_of(&shape, leg);
        struct dcc_leg *written = &dcc_order_legs(order)[leg];
        if (!lay_out_leg(&shape, party, written))
            continue;
        written->lent_seats = lend_seats(op, local_rank_of(&shape, party), kernels->seats);
        order->stages = true;
    }
    if (is_routed(op))
        *(struct dcc_routing *)(dcc_order_legs(order) + legs) = routing_of(&shape);
    uint64_t bytes = bytes_to_offer(&shape, order);
    order->blocks = (uint8_t)dcp_min(dcp_max(dcp_divide_up(bytes, DCC_SWEEP_BYTES), 1), blocks);
    dcc_draft_add(draft, bytes <= FEW_THREADS_BYTES ? DCC_LEAST_THREADS : DCC_MOST_THREADS);
    return order;
}

void dcc_order_take_lane(struct dcc_order *order, const struct dcc_task *task) {
    struct dcc_ports *ports = task->op->group->ports;
    unsigned lane = task->sequence % DCC_LANES;
    uint64_t latest = atomic_exchange(&ports->latest[lane], task->sequence + 1);
    order->lane = &ports->lanes[lane];
    order->number = task->sequence + 1;
    /* Another thread may have overtaken this one since it took its number. */
    order->after = latest < order->number ? latest : 0;
}
