/* From the caller's dc_op to a record that is safe to post. */
#include "client/lib/request/request.h"
#include "client/lib/request/tensor.h"
#include "proto/base/types.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const side_names[] = {"input", "output"};

struct encoder {
    struct dcc_op *result;
    const dc_op *op;
    const struct dcp_kind *kind;
    size_t element;
    struct dcp_error *error;
    struct dcp_record *head; /* the record, or its head while that is being sized */
    uint32_t blocks[DCP_SIDES];
};

static const dc_operand *operand_of(const struct encoder *encoder, enum dcp_side side) {
    return side == DCP_IN ? &encoder->op->in : &encoder->op->out;
}

static dc_status fail_too_large(const struct encoder *encoder, enum dcp_side side, uint64_t count) {
    return dcp_fail(
        encoder->error, DC_ERR_LIMIT,
        "the %s is too large: a count of %" PRIu64 " %s passes the limit of %" PRIu64 " bytes",
        side_names[side], count, dcp_type_name(encoder->head->signature.type), DCP_MAX_BYTES);
}

static dc_status check_peer(const struct encoder *encoder, const char *role) {
    const dc_op *op = encoder->op;
    if ((uint32_t)op->peer < op->group->join.ranks)
        return DC_OK;
    if (op->peer == DC_ANY_SOURCE)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "only a plain receive takes DC_ANY_SOURCE; name the %s", role);
    return dcp_fail(encoder->error, DC_ERR_INVALID,
                    "%s %d is out of range; the group's ranks are 0 to %u", role, op->peer,
                    op->group->join.ranks - 1);
}

static dc_status choose_pair(struct encoder *encoder) {
    const dc_op *op = encoder->op;
    struct dcc_op *result = encoder->result;
    struct dcp_error *error = encoder->error;
    result->receives = op->kind == DC_OP_RECV;
    bool any = result->receives && op->peer == DC_ANY_SOURCE && !result->extra.kind;
    DCP_TRY(any ? dcc_group_refuse_v1(op->group, "a receive from any source", error)
                : check_peer(encoder, "peer"));
    if ((uint64_t)op->tag > DC_MAX_TAG)
        return dcp_fail(error, DC_ERR_INVALID, "tag %" PRId64 " is out of range; tags are 0 to %d",
                        op->tag, DC_MAX_TAG);
    DCP_TRY(op->tag ? dcc_group_refuse_v1(op->group, "a tag", error) : DC_OK);
    DCP_TRY(dcc_endpoint_for_peer(op->group, any ? DCP_ANY_SOURCE : (uint32_t)op->peer,
                                  result->receives, &result->endpoint, error));
    result->mailbox = op->group->mailbox;
    result->tag = (uint32_t)op->tag;
    result->source = op->source;
    return DC_OK;
}

static dc_status choose_endpoint(struct encoder *encoder) {
    const dc_op *op = encoder->op;
    if (op->source && op->kind != DC_OP_RECV)
        return dcp_fail(encoder->error, DC_ERR_INVALID, "only a receive takes dc_op.source");
    if (encoder->kind->holders[DCP_OUT] == DCP_RECEIVER)
        return choose_pair(encoder);
    if (op->tag)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "it has tag %" PRId64 ", but only sends and receives take one", op->tag);
    if (dcp_kind_is_rooted(encoder->kind)) {
        DCP_TRY(check_peer(encoder, "root"));
        encoder->head->signature.root = (uint32_t)op->peer;
    }
    encoder->result->endpoint = op->group->collectives->endpoints;
    return DC_OK;
}

static dc_status sign_format(struct encoder *encoder) {
    const char *format = encoder->op->format;
    struct dcp_signature *signature = &encoder->head->signature;
    static_assert(DC_MAX_FORMAT == sizeof signature->digest, "the digest holds the name");
    size_t length = strnlen(format, DC_MAX_FORMAT + 1);
    if (length == 0 || length > DC_MAX_FORMAT)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "a format's name has 1 to %d characters; NULL is none", DC_MAX_FORMAT);
    if (encoder->kind->reduces)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "elements with a format cannot be reduced, since their type is a stand-in");
    signature->variant = DCP_STAND_IN;
    memcpy(&signature->digest, format, length);
    return DC_OK;
}

static dc_status sign(struct encoder *encoder) {
    const dc_op *op = encoder->op;
    struct dcp_signature *signature = &encoder->head->signature;
    struct dcp_error *error = encoder->error;
    bool barrier = signature->kind == DC_OP_BARRIER;
    encoder->element = barrier ? 1 : dcp_type_size(op->type);
    if (!encoder->element)
        return dcp_fail(error, DC_ERR_INVALID, "unknown type %d; use a dc_type such as DC_FLOAT32",
                        op->type);
    signature->type = (uint8_t)(barrier ? DC_UINT8 : op->type);
    signature->count = barrier ? 0 : op->count;
    if (encoder->kind->uneven)
        signature->count = signature->kind == DC_OP_ALL_TO_ALL_V && op->parts ? op->parts : 1;
    if (encoder->kind->uneven && signature->count > DCP_MAX_BLOCKS / op->group->join.ranks)
        return dcp_fail(error, DC_ERR_LIMIT, "%zu parts for each rank pass the limit of %u blocks",
                        op->parts, DCP_MAX_BLOCKS);
    if (signature->count > DCP_MAX_BYTES)
        return fail_too_large(encoder, DCP_IN, signature->count);
    if (op->format && !barrier)
        DCP_TRY(sign_format(encoder));
    if (!encoder->kind->reduces)
        return DC_OK;
    if (!dcp_reduction_name(op->reduction))
        return dcp_fail(error, DC_ERR_INVALID,
                        "unknown reduction %d; use a dc_reduction such as DC_SUM", op->reduction);
    if (!dcp_reduction_takes(op->reduction, op->type))
        return dcp_fail(error, DC_ERR_INVALID, "the reduction %s does not take %s",
                        dcp_reduction_name(op->reduction), dcp_type_name(op->type));
    signature->reduction = (uint8_t)op->reduction;
    return DC_OK;
}

static dc_status size_side(struct encoder *encoder, enum dcp_side side) {
    const dc_operand *operand = operand_of(encoder, side);
    uint32_t blocks =
        (uint32_t)dcp_kind_blocks(&encoder->head->signature, side, encoder->result->endpoint->rank,
                                  encoder->result->endpoint->channel->engine.placement.ranks);
    if (encoder->result->extra.spec) {
        encoder->head->buffers[side] = (uint32_t)operand->tensor_count;
        return DC_OK;
    }
    if (blocks && (operand->counts || operand->offsets) &&
        !(encoder->kind->uneven && encoder->kind->many[side]))
        return dcp_fail(
            encoder->error, DC_ERR_INVALID,
            "the %s has counts or offsets, which only the N blocks of an uneven (_V) kind take",
            side_names[side]);
    if (blocks && operand->tensors && operand->tensor_count != 1 && operand->tensor_count != blocks)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "the %s is a list of %zu tensors; it takes %u, or one that holds them all",
                        side_names[side], operand->tensor_count, blocks);
    encoder->blocks[side] = blocks;
    encoder->head->blocks[side] = encoder->kind->uneven ? blocks : 0;
    encoder->head->buffers[side] =
        blocks && operand->tensors ? (uint32_t)operand->tensor_count : blocks > 0;
    return DC_OK;
}

/* One block has the record, the bindings and room for an inline input's box. */
static dc_status allocate_record(struct encoder *encoder) {
    struct dcc_op *op = encoder->result;
    uint64_t size = dcp_record_size(encoder->head);
    uint64_t buffers = (uint64_t)encoder->head->buffers[DCP_IN] + encoder->head->buffers[DCP_OUT];
    op->record = malloc(size + buffers * sizeof *op->bindings + sizeof *op->inline_box);
    if (!op->record)
        return dcp_fail_memory(encoder->error);
    op->bindings = (struct dcc_binding *)((char *)op->record + size);
    *op->record = *encoder->head;
    encoder->head = op->record;
    if (op->extra.spec)
        memcpy(dcp_record_spec(op->record), op->extra.spec, op->extra.spec_size);
    return DC_OK;
}

/* Lays out a side's blocks, and says how many elements its only buffer must then have. */
static dc_status place_blocks(struct encoder *encoder, enum dcp_side side, uint64_t *needed) {
    const dc_operand *operand = operand_of(encoder, side);
    const struct dcp_record *record = encoder->result->record;
    const struct dcp_buffer *buffers = dcp_record_buffers(record, side);
    bool listed = record->buffers[side] > 1,
         varies = encoder->kind->uneven && encoder->kind->many[side];
    *needed = encoder->kind->uneven ? 0 : encoder->blocks[side] * encoder->op->count;
    uint64_t total = 0;
    for (uint32_t i = 0; i < (listed ? encoder->blocks[side] : record->blocks[side]); i++) {
        uint64_t count = encoder->op->count;
        if (varies && operand->counts)
            count = operand->counts[i];
        else if (varies && operand->tensors && operand->tensor_count == encoder->blocks[side])
            count = buffers[i].count;
        uint64_t start = varies && operand->offsets ? operand->offsets[i] : total;
        if (listed || count == 0)
            start = 0;
        if (count > DCP_MAX_BYTES || start > DCP_MAX_BYTES || (total += count) > DCP_MAX_BYTES)
            return fail_too_large(encoder, side, dcp_max(count, start));
        if (listed && buffers[i].count != count)
            return dcp_fail(encoder->error, DC_ERR_INVALID,
                            "%s tensor %u has %" PRIu64 " elements, but its block has %" PRIu64,
                            side_names[side], i, buffers[i].count, count);
        if (record->blocks[side])
            dcp_record_blocks(record, side)[i] = (struct dcp_block){start, count};
        *needed = dcp_max(*needed, start + count);
    }
    return DC_OK;
}

static dc_status describe_side(struct encoder *encoder, enum dcp_side side) {
    const dc_operand *operand = operand_of(encoder, side);
    const struct dcp_record *record = encoder->result->record;
    struct dcp_buffer *buffers = dcp_record_buffers(record, side);
    for (uint32_t i = 0; i < record->buffers[side]; i++) {
        const void *data = operand->tensors ? operand->tensors[i].data : operand->data;
        buffers[i] = (struct dcp_buffer){.device = DCP_ON_HOST, .origin = (uintptr_t)data};
        if (operand->tensors)
            DCP_TRY(dcc_tensor_read(&operand->tensors[i], side_names[side], &buffers[i].count,
                                    &buffers[i].box, encoder->error));
    }
    if (!encoder->blocks[side])
        return DC_OK;
    uint64_t needed = 0;
    DCP_TRY(place_blocks(encoder, side, &needed));
    bool gaps = encoder->kind->uneven && operand->offsets;
    if (!operand->tensors)
        buffers->count = needed;
    else if (record->buffers[side] == 1 &&
             (gaps ? buffers->count < needed : buffers->count != needed))
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "the %s tensor has %" PRIu64 " elements, but its blocks take %" PRIu64,
                        side_names[side], buffers->count, needed);
    return DC_OK;
}

/* Finds out whose memory a buffer is, and checks its range against that. */
static dc_status bind_buffer(struct encoder *encoder, enum dcp_side side,
                             const struct dcp_buffer *buffer) {
    dc_context *context = encoder->op->group->context;
    struct dcc_binding *binding = &encoder->result->bindings[encoder->result->buffers++];
    *binding = (struct dcc_binding){.address = (char *)(uintptr_t)buffer->origin};
    int64_t low = 0, high = 0;
    if (!dcp_buffer_span(buffer, encoder->element, &low, &high))
        return fail_too_large(encoder, side, buffer->count);
    if (buffer->count == 0)
        return DC_OK;
    if (!binding->address)
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "the %s buffer is NULL, but must hold %" PRIu64 " elements",
                        side_names[side], buffer->count);
    char *start = binding->address + low;
    uint64_t size = (uint64_t)(high - low);
    DCP_TRY(dcc_contexts_find_memory(context, start, size, &binding->allocation, encoder->error));
    if (!context->device || (binding->allocation && binding->allocation->context == context))
        return DC_OK;
    DCP_TRY(dcc_device_view(context->device, start, size, &binding->view, encoder->error));
    binding->view.offset -= (uint64_t)low;
    return DC_OK;
}

/* Another context's dc_alloc memory is reached as any other memory is. */
static void locate_buffer(struct dcp_buffer *buffer, const struct dcc_binding *binding,
                          const dc_context *context) {
    bool own = binding->allocation && binding->allocation->context == context;
    struct dcp_location at = own ? dcc_location(binding->allocation, binding->address)
                                 : (struct dcp_location){binding->view.arena, binding->view.offset};
    if (binding->view.staged)
        buffer->space = DCP_ON_DEVICE; /* located when its stream gets there */
    if (!at.arena)
        return;
    buffer->device = own ? binding->allocation->device : binding->view.device;
    buffer->space = buffer->device == DCP_ON_HOST ? DCP_SHARED : DCP_ON_DEVICE;
    buffer->arena = at.arena;
    buffer->origin = at.offset;
}

static bool is_on_device(const struct dcc_op *op, const struct dcc_binding *binding) {
    const struct dcc_allocation *allocation = binding->allocation;
    return binding->view.arena || binding->view.staged ||
           (allocation && allocation->context == op->group->context &&
            allocation->device != DCP_ON_HOST);
}

static void stage(struct dcc_binding *binding) {
    if (binding->view.arena)
        dcc_device_view_release(&binding->view);
    binding->view = (struct dcc_device_view){.staged = true};
}

/* In place, a tensor is bound twice, and the driver may agree to share it only the second time.
 * Both bindings must name the same memory, so one that is staged has all the others staged too. */
static void stage_alike(struct dcc_op *op) {
    bool staged = false;
    for (uint32_t i = 0; i < op->buffers; i++)
        staged |= op->bindings[i].view.staged;
    for (struct dcc_binding *it = op->bindings; staged && it < op->bindings + op->buffers; it++)
        if (it->view.arena)
            stage(it);
}

/* Between nodes, the daemon launches no kernel for a group that has its own, and its copy engines
 * take only contiguous data. A redistribution stays with the daemon's kernels, and so does a
 * message, since staging would change what it holds up. */
static void stage_strided(const struct encoder *encoder) {
    struct dcc_op *op = encoder->result;
    const struct dcp_buffer *buffers = dcp_record_buffers(op->record, DCP_IN);
    if (!op->group->ports || op->group->roster.placement.nodes == 1 || op->mailbox ||
        op->extra.spec)
        return;
    bool is_strided = false;
    for (uint32_t i = 0; i < op->buffers; i++)
        is_strided |= buffers[i].box.ndim && is_on_device(op, &op->bindings[i]);
    for (uint32_t i = 0; is_strided && i < op->buffers; i++)
        if (is_on_device(op, &op->bindings[i]) &&
            (buffers[i].box.ndim || op->record->flags & DCP_IN_PLACE))
            stage(&op->bindings[i]);
}

static void locate_buffers(struct dcc_op *op) {
    struct dcp_record *record = op->record;
    struct dcp_buffer *buffers = dcp_record_buffers(record, DCP_IN);
    op->has_allocations = op->factor.allocation != NULL;
    for (uint32_t i = 0; i < op->buffers; i++) {
        locate_buffer(&buffers[i], &op->bindings[i], op->group->context);
        if (buffers[i].space == DCP_ON_DEVICE)
            record->flags |= DCP_NEEDS_DAEMON;
        if (op->bindings[i].view.staged)
            record->flags |= DCP_STAGED;
        op->has_allocations |= op->bindings[i].allocation != NULL;
    }
    if (op->group->context->delegates)
        record->flags |= DCP_NEEDS_DAEMON | DCP_DELEGATED;
}

static void choose_path(struct encoder *encoder) {
    struct dcc_op *op = encoder->result;
    struct dcp_record *record = op->record;
    struct dcp_buffer *input = dcp_record_buffers(record, DCP_IN);
    const struct dcp_channel *engine = &op->endpoint->channel->engine;
    bool needs_plan = record->buffers[DCP_OUT] > 1 || record->flags & DCP_NEEDS_DAEMON ||
                      !dcp_kind_is_uniform(encoder->kind) || engine->placement.nodes > 1;
    /* A long payload is there to spare a plan. With shared memory, the plan spares a copy. */
    uint64_t room = needs_plan ? 0 : engine->board.long_payload;
    uint64_t inline_limit = dcp_max(DCP_PAYLOAD_SIZE, op->has_allocations ? room / 4 : room);
    bool inlined = record->buffers[DCP_IN] == 1 && input->space != DCP_ON_DEVICE &&
                   input->count * encoder->element <= inline_limit;
    if (inlined) {
        input->space = DCP_INLINE;
        op->inline_size = (uint32_t)(input->count * encoder->element);
        op->eager = DCP_IS_PAIR(engine->id);
    }
    if (inlined && input->box.ndim) {
        op->inline_box = (struct dcp_box *)(op->bindings + op->buffers);
        *op->inline_box = input->box;
        input->box = (struct dcp_box){0};
    }
    if (op->mailbox) {
        op->small = op->receives ? input->space != DCP_ON_DEVICE && !input->box.ndim &&
                                       op->bytes <= DCP_SMALL_SEND && engine->board.ring
                                 : op->eager;
        return;
    }
    if (needs_plan || (!inlined && record->buffers[DCP_IN]))
        return;
    record->flags |= DCP_SMALL;
    struct dcp_place out = {.device = DCP_ON_HOST};
    if (record->buffers[DCP_OUT]) {
        const struct dcp_box *box = &input[op->buffers - 1].box;
        out.address = op->bindings[op->buffers - 1].address;
        out.box = box->ndim ? box : NULL;
    }
    dcp_small_bind(&op->output, &record->signature, &engine->board, op->endpoint->local_rank,
                   inlined && !op->inline_box ? op->bindings->address : NULL, out);
    /* A rank without an input is DCP_SMALL at any size, so it must also look at the others'. Only
     * a task posts a factor, or says who has sent. */
    op->small = !op->inline_box && !out.box && !op->source &&
                record->signature.reduction != DC_PREMUL_SUM &&
                record->signature.count * encoder->element <= inline_limit;
}

static dc_status choose_kind(struct encoder *encoder) {
    const struct dcc_extra *extra = &encoder->result->extra;
    unsigned kind = encoder->op->kind == DC_OP_RECV ? DCP_OP_MESSAGE : encoder->op->kind;
    if (!extra->kind && (kind >= DCP_OP_SHAPE || !dcp_kind(kind)))
        return dcp_fail(encoder->error, DC_ERR_INVALID,
                        "unknown kind %u; use a dc_op_kind such as DC_OP_ALL_REDUCE", kind);
    encoder->head->signature.kind = extra->kind ? extra->kind : (uint8_t)kind;
    encoder->kind = dcp_kind(encoder->head->signature.kind);
    encoder->head->signature.variant = extra->variant;
    encoder->head->signature.digest = extra->row;
    encoder->head->spec_size = extra->spec_size;
    for (uint32_t i = 0; i < extra->spec_size; i++)
        encoder->head->signature.digest =
            dcp_hash(encoder->head->signature.digest, ((const uint8_t *)extra->spec)[i]);
    return DC_OK;
}

/* Does all that depends on where the buffers are. Their origins are addresses until then. */
static dc_status bind_buffers(struct encoder *encoder) {
    struct dcc_op *op = encoder->result;
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
        for (uint32_t i = 0; i < op->record->buffers[side]; i++)
            DCP_TRY(bind_buffer(encoder, side, &dcp_record_buffers(op->record, side)[i]));
    DCP_TRY(dcc_overlap_check(op->record, op->endpoint->rank,
                              op->endpoint->channel->engine.placement.ranks, encoder->error));
    if (op->record->flags & DCP_IN_PLACE && op->group->context->device)
        stage_alike(op);
    stage_strided(encoder);
    locate_buffers(op);
    choose_path(encoder);
    return DC_OK;
}

void dcc_op_set_caller(struct dcc_op *op, const struct dcc_caller *caller) {
    op->caller = caller->address;
    dcc_caller_locate(caller, &op->site);
    memset(op->record->label, 0, sizeof op->record->label);
    if (caller->label)
        memcpy(op->record->label, caller->label, strnlen(caller->label, DCP_LABEL_SIZE - 1));
}

dc_status dcc_op_encode(struct dcc_op *op, const dc_op *given, struct dcp_error *error) {
    struct dcp_record head = {0};
    struct encoder encoder = {op, given, .error = error, .head = &head};
    DCP_TRY(choose_kind(&encoder));
    DCP_TRY(choose_endpoint(&encoder));
    DCP_TRY(sign(&encoder));
    DCP_TRY(size_side(&encoder, DCP_IN));
    DCP_TRY(size_side(&encoder, DCP_OUT));
    DCP_TRY(allocate_record(&encoder));
    DCP_TRY(describe_side(&encoder, DCP_IN));
    DCP_TRY(describe_side(&encoder, DCP_OUT));
    DCP_TRY(dcc_factor_bind(op, given, error));
    op->bytes = dcc_record_bytes(op->record);
    struct dcc_caller caller = dcc_caller_of(given);
    dcc_op_set_caller(op, &caller);
    return bind_buffers(&encoder);
}

void dcc_op_unbind(struct dcc_op *op) {
    for (; op->buffers; op->buffers--) {
        struct dcc_binding *binding = &op->bindings[op->buffers - 1];
        dcc_allocation_unref(binding->allocation);
        if (binding->view.arena)
            dcc_device_view_release(&binding->view);
    }
}

dc_status dcc_op_rebind(struct dcc_op *op, const dc_op *given, struct dcp_error *error) {
    struct dcp_record *record = op->record;
    struct encoder encoder = {op,
                              given,
                              &dcp_kinds[record->signature.kind],
                              dcp_type_size(record->signature.type),
                              error,
                              .head = record};
    dcc_op_unbind(op);
    record->flags = op->inline_size = 0;
    op->small = false;
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++) {
        struct dcp_buffer *buffer = dcp_record_buffers(record, side);
        if (record->buffers[side])
            dcp_buffer_set_flat(
                buffer, DCP_PRIVATE, buffer->count,
                (struct dcp_location){0, (uintptr_t)operand_of(&encoder, side)->data});
    }
    return bind_buffers(&encoder);
}
