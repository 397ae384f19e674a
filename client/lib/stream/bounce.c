#include "client/lib/stream/bounce.h"

#include "proto/base/types.h"
#include "proto/v1/records.h"

#include <stdlib.h>

#define ALIGNMENT 64 /* bytes */
#define MOST_CHUNKS (UINT32_MAX >> DCP_ROUNDS_SHIFT)

/* ---- Planning, when the batch is submitted */

/* Some elements of a staged buffer, and their place in the area. */
struct ring {
    enum dcp_side side;
    char *tensor, *packed;
    const struct dcp_box *box;
    uint64_t first, count;
    uint64_t size; /* in elements; `count` if they all fit */
};

/* One operation's part. */
struct part {
    const struct dcc_op *op;
    size_t task;
    struct part *after, *leader; /* the previous and the first that use the same memory */
    uint64_t offset, size;       /* in the area */
    bool in_place;               /* its outputs use the rings of its inputs */
    uint64_t chunks;             /* into which each block is cut */
    uint64_t padding;            /* elements that are added to each chunk */
    struct dcp_record *record;
    struct ring *rings;
    uint64_t ring_count;
    /* Of a run, in rounds. The two chunks in the rings are [unpacked, newer) and [newer, packed).
     */
    uint64_t rounds, unpacked, newer, packed, supplied;
    bool started;
};

struct dcc_bounce {
    struct dcc_staging *staging;
    struct dcc_area *area;
    uint64_t lacking_since; /* when it began to wait for an area, or 0 */
    size_t count;
    struct part parts[];
};

/* A side is cut into its blocks where that matters, and otherwise into its buffers. */
static bool goes_by_block(const struct part *part) {
    return part->chunks > 1 || dcp_kind(part->op->record->signature.kind)->uneven;
}

static uint32_t count_pieces(const struct part *part, enum dcp_side side) {
    const struct dcp_record *record = part->op->record;
    const struct dcc_endpoint *endpoint = part->op->endpoint;
    return goes_by_block(part)
               ? (uint32_t)dcp_kind_blocks(&record->signature, side, endpoint->rank,
                                           endpoint->channel->engine.placement.ranks)
               : record->buffers[side];
}

/* Returns the index of the piece's buffer among all the record's. */
static uint32_t find_piece(const struct part *part, enum dcp_side side, uint32_t index,
                           struct dcp_block *piece) {
    const struct dcp_record *record = part->op->record;
    uint32_t buffer = dcp_record_buffer_of(record, side, index);
    *piece = goes_by_block(part)
                 ? dcp_record_block(record, side, index)
                 : (struct dcp_block){0, dcp_record_buffers(record, side)[buffer].count};
    return buffer + (side == DCP_OUT ? record->buffers[DCP_IN] : 0);
}

/* Counts the part's rings, and gives the elements and the rings that take room in the area. */
static void measure_part(struct part *part, uint64_t *elements, uint64_t *rings) {
    const struct dcc_op *op = part->op;
    const struct dcp_buffer *buffers = dcp_record_buffers(op->record, DCP_IN);
    const struct dcp_kind *kind = dcp_kind(op->record->signature.kind);
    uint64_t total = 0;
    part->ring_count = 0;
    part->in_place = op->record->flags & DCP_IN_PLACE &&
                     kind->many[DCP_IN] == kind->many[DCP_OUT] &&
                     count_pieces(part, DCP_IN) == count_pieces(part, DCP_OUT);
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
        for (uint32_t i = 0; i < count_pieces(part, side); i++) {
            struct dcp_block piece;
            uint32_t buffer = find_piece(part, side, i, &piece);
            bool staged = op->bindings[buffer].view.staged;
            part->ring_count += staged;
            /* Blocks that are set later can fill their buffer, and no more. */
            if (staged)
                total += op->extra.set_blocks ? (i ? 0 : buffers[buffer].count) : piece.count;
        }
    *elements = total / (1 + part->in_place);
    *rings = part->ring_count / (1 + part->in_place);
}

/* Rounds go through blocks in order, but not through a redistribution's pieces, and an eager
 * operation has only one. */
static bool can_chunk(const struct dcc_op *op) {
    const struct dcp_signature *signature = &op->record->signature;
    const struct dcp_channel *engine = &op->endpoint->channel->engine;
    bool has_other_boxes = false;
    for (uint32_t i = 0; i < op->buffers; i++)
        has_other_boxes |=
            !op->bindings[i].view.staged && dcp_record_buffers(op->record, DCP_IN)[i].box.ndim;
    return !dcp_kind(signature->kind)->spec_is_valid &&
           dcp_roster_takes_chunks(engine->roster, op->record, has_other_boxes) &&
           !(engine->placement.nodes > 1 &&
             dcp_is_eager(&engine->placement, signature, DCP_EAGER_LIMIT));
}

/* Cuts the part into as few chunks as fit `room`. A round takes at least one element of each block,
 * so an uneven kind's small blocks run ahead of its large ones. Their padding allows for that. */
static void fit_part(struct part *part, uint64_t room) {
    const struct dcp_signature *signature = &part->op->record->signature;
    uint64_t element = dcp_type_size(signature->type), elements = 0, rings = 0;
    part->chunks = 1;
    measure_part(part, &elements, &rings);
    part->size = elements * element + ALIGNMENT * (rings - 1);
    if (part->size <= room || !can_chunk(part->op))
        return;
    part->chunks = 2;
    measure_part(part, &elements, &rings);
    assert(rings > 0);
    uint64_t half = room / element / 2;
    part->padding = DCP_CHUNK_ALIGNMENT;
    if (dcp_kind(signature->kind)->uneven)
        part->padding += dcp_max(half / 4 / rings, DCP_CHUNK_ALIGNMENT);
    uint64_t share = dcp_max(half - dcp_min(half, rings * part->padding), half / 4 + 1);
    part->chunks = dcp_min(dcp_max(dcp_divide_up(elements, share), 2), MOST_CHUNKS);
    part->size = 2 * (elements / part->chunks + rings * part->padding) * element;
}

/* If the parts do not fit side by side, each endpoint and tag gets an equal share, through which
 * its parts pass in their order. Returns the area's size. */
static uint64_t lay_out_parts(struct dcc_bounce *bounce, uint64_t limit) {
    struct part *end = bounce->parts + bounce->count;
    uint64_t size = 0, leaders = 0;
    for (struct part *part = bounce->parts; part < end; part++) {
        fit_part(part, UINT64_MAX);
        part->offset = dcp_round_up(size, ALIGNMENT);
        size = part->offset + part->size;
    }
    if (size <= limit)
        return size;
    for (struct part *part = bounce->parts; part < end; part++) {
        for (struct part *other = part; !part->after && other-- > bounce->parts;)
            part->after =
                other->op->endpoint == part->op->endpoint && other->op->tag == part->op->tag ? other
                                                                                             : NULL;
        part->leader = part->after ? part->after->leader : part;
        leaders += !part->after;
    }
    assert(leaders > 0);
    for (struct part *part = bounce->parts; part < end; part++) {
        fit_part(part, limit / leaders / ALIGNMENT * ALIGNMENT);
        part->leader->size = dcp_max(part->leader->size, part->size);
    }
    size = 0;
    for (struct part *part = bounce->parts; part < end; part++) {
        part->offset = part->after ? part->leader->offset : size;
        size += part->after ? 0 : dcp_round_up(part->size, ALIGNMENT);
    }
    return size;
}

/* Sizes come in few steps, so that a stream whose messages creep up seldom needs a new area. */
static uint64_t round_area(uint64_t size, uint64_t limit) {
    uint64_t step =
        dcp_max(DCC_SMALLEST_AREA, (uint64_t)1 << (63 - __builtin_clzll(size | 1)) >> 2);
    return dcp_min(dcp_round_up(size + !size, step), dcp_max(size, limit));
}

dc_status dcc_bounce_create(const struct dcc_op *ops, size_t count, struct dcc_staging *staging,
                            struct dcc_gates *gates, struct dcc_bounce **result,
                            struct dcp_error *error) {
    struct dcc_bounce *bounce = *result = calloc(1, sizeof *bounce + count * sizeof *bounce->parts);
    if (!bounce)
        return dcp_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        if (ops[i].record->flags & DCP_STAGED)
            bounce->parts[bounce->count++] = (struct part){&ops[i], .task = i};
    uint64_t limit = dcc_staging_limit(staging);
    uint64_t size = lay_out_parts(bounce, limit), steps = 2, copies = 0;
    for (struct part *part = bounce->parts; part < bounce->parts + bounce->count; part++) {
        assert(part->ring_count);
        part->rings = malloc(part->ring_count * sizeof *part->rings);
        part->record = malloc(dcp_record_size(part->op->record) +
                              part->ring_count * sizeof(struct dcp_buffer));
        if (!part->rings || !part->record)
            return dcp_fail_memory(error);
        /* The planner may choose more rounds than chunks, and a step packs whole rounds. So it may
         * fill only half a chunk, or a little less once the rounds are aligned. */
        steps += (part->after != NULL) + (part->chunks > 1 ? part->chunks * 9 / 4 + 1 : 0);
        copies += 2 * part->ring_count; /* a chunk may wrap round its ring */
    }
    gates->count = (uint32_t)dcp_min(steps, INT32_MAX);
    gates->copy_bytes = size + 1;
    bounce->staging = staging;
    return dcc_staging_reserve(staging, round_area(size, limit),
                               dcp_round_up(copies, DCC_FEWEST_COPIES), error);
}

void dcc_bounce_destroy(struct dcc_bounce *bounce) {
    for (size_t i = 0; bounce && i < bounce->count; i++) {
        free(bounce->parts[i].rings);
        free(bounce->parts[i].record);
    }
    if (bounce && bounce->staging)
        dcc_staging_unreserve(bounce->staging);
    free(bounce);
}

/* ---- Running */

static uint64_t ring_size(const struct part *part, uint64_t count) {
    uint64_t chunk = count / part->chunks + part->padding;
    return part->chunks == 1 || !count ? count : 2 * (chunk - chunk % DCP_CHUNK_ALIGNMENT);
}

/* Gives a side its rings from `next` on, and points the part's record at them. */
static char *place_side(struct part *part, enum dcp_side side, const struct dcc_allocation *memory,
                        char *next) {
    const struct dcp_buffer *given = dcp_record_buffers(part->op->record, DCP_IN);
    struct dcp_record *record = part->record;
    uint64_t element = dcp_type_size(record->signature.type);
    char *origin = next; /* of the latest buffer */
    for (uint32_t i = 0; i < count_pieces(part, side); i++) {
        struct dcp_block piece;
        uint32_t from = find_piece(part, side, i, &piece),
                 to = dcp_record_buffer_of(record, side, i);
        struct dcp_buffer *buffer = &dcp_record_buffers(record, side)[to];
        if (part->op->bindings[from].view.staged) {
            uint64_t size = ring_size(part, piece.count),
                     laps = size ? dcp_divide_up(piece.count, size) : 0;
            part->rings[part->ring_count++] =
                (struct ring){side,        part->op->bindings[from].address,
                              next,        &given[from].box,
                              piece.start, piece.count,
                              size};
            origin = to == i ? next : origin;
            piece.start = (uint64_t)(next - origin) / element;
            struct dcp_location at = dcc_location(memory, origin);
            *buffer = (struct dcp_buffer){DCP_ON_DEVICE, memory->device, piece.start + laps * size,
                                          .arena = at.arena, .origin = at.offset};
            if (part->chunks > 1 && size)
                buffer->box = (struct dcp_box){3, {1, laps, size}, {(int64_t)size, 0, 1}};
            next += dcp_round_up(size * element, ALIGNMENT);
        } else {
            *buffer = given[from];
        }
        if (record->blocks[side])
            dcp_record_blocks(record, side)[i] = piece;
    }
    return next;
}

/* Writes the record that the task will post. Each ring is a buffer, unless it holds its block. */
static void place_part(struct part *part, const struct dcc_allocation *memory) {
    const struct dcp_record *given = part->op->record;
    struct dcp_record *record = part->record;
    *record = *given;
    if (!part->in_place)
        record->flags &= ~(uint32_t)DCP_IN_PLACE;
    if (part->chunks > 1) {
        record->flags |= dcp_roster_chunk_flags(&part->op->group->roster, (uint32_t)part->chunks);
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
            if (given->buffers[side] &&
                part->op->bindings[side * given->buffers[DCP_IN]].view.staged)
                record->buffers[side] = count_pieces(part, side);
    }
    memcpy(dcp_record_spec(record), dcp_record_spec(given), given->spec_size);
    char *start = memory->start + part->offset;
    part->ring_count = 0;
    char *end = place_side(part, DCP_IN, memory, start);
    end = place_side(part, DCP_OUT, memory, part->in_place ? start : end);
    assert((uint64_t)(end - start) <= dcp_round_up(part->size, ALIGNMENT));
}

/* The widest word that divides every address and run of the copy. */
static uint32_t choose_word(const struct dcc_copy *copy) {
    const struct dcp_box *box = &copy->box;
    uint64_t elements = copy->first;
    for (uint64_t d = 0; d < box->ndim; d++)
        elements |= d + 1 < box->ndim     ? (uint64_t)box->stride[d]
                    : box->stride[d] == 1 ? box->shape[d]
                                          : 1;
    uint64_t bits = (uintptr_t)copy->tensor | (uintptr_t)copy->packed | elements * copy->element |
                    DCC_COPY_WORD;
    return (uint32_t)(bits & (0 - bits));
}

/* Lists the copies of one side's rounds [from, to). */
static void list_copies(const struct part *part, enum dcp_side side, uint64_t from, uint64_t to,
                        struct dcc_copy_list *list) {
    uint32_t element = (uint32_t)dcp_type_size(part->record->signature.type);
    for (const struct ring *ring = part->rings; ring < part->rings + part->ring_count; ring++) {
        uint64_t each = dcp_chunk_of(ring->count, part->rounds),
                 end = dcp_min(to * each, ring->count);
        for (uint64_t at = from * each, count; ring->side == side && at < end; at += count) {
            count = dcp_min(end - at, ring->size - at % ring->size);
            struct dcc_copy *copy = &list->copies[list->count++];
            *copy = (struct dcc_copy){
                list->bytes,      ring->tensor,    ring->packed + at % ring->size * element,
                ring->first + at, count * element, element,
                .box = *ring->box};
            copy->word = choose_word(copy);
            list->bytes += dcp_round_up(copy->bytes, DCC_COPY_WORD);
        }
    }
}

/* How many more rounds make a chunk. */
static uint64_t rounds_in_chunk(const struct part *part) {
    uint64_t rounds = part->rounds - part->packed;
    for (const struct ring *ring = part->rings; ring < part->rings + part->ring_count; ring++) {
        uint64_t each = dcp_chunk_of(ring->count, part->rounds);
        if (part->chunks > 1 && ring->count > part->packed * each + ring->size / 2)
            rounds = dcp_min(rounds, ring->size / 2 / each);
    }
    return rounds;
}

static bool can_start(const struct part *part, const struct dcc_batch *batch) {
    return !part->started && !dcc_task_ended(&batch->tasks[part->task]) &&
           (!part->after || dcc_task_ended(&batch->tasks[part->after->task]));
}

/* Whether the older of the two chunks is finished with, and there is another to take its place. */
static bool can_refill(const struct part *part, const struct dcc_task *task) {
    return part->chunks > 1 && task->state == DCC_TASK_RUNNING && task->completed >= part->newer &&
           part->packed < part->rounds;
}

static void step_part(struct part *part, struct dcc_batch *batch, struct dcc_area *area) {
    struct dcc_task *task = &batch->tasks[part->task];
    bool packs = can_refill(part, task);
    uint64_t done = task->state == DCC_TASK_SUCCEEDED ? part->packed : packs ? part->newer : 0;
    if (done > part->unpacked) {
        list_copies(part, DCP_OUT, part->unpacked, done, &area->copies->unpack);
        part->unpacked = done;
    }
    if (can_start(part, batch)) {
        part->started = true;
        if (!dcc_task_set_blocks(task))
            return;
        place_part(part, area->memory);
        task->record = part->record;
        packs = part->chunks == 1; /* more chunks wait for the plan's number of rounds */
    }
    if (packs) {
        part->newer = part->packed;
        part->packed += rounds_in_chunk(part);
        list_copies(part, DCP_IN, part->newer, part->packed, &area->copies->pack);
    }
}

/* Lets the tasks use what the last step has packed. True if another step is due. */
static bool supply_tasks(struct dcc_bounce *bounce, struct dcc_batch *batch) {
    bool due = false;
    for (struct part *part = bounce->parts; part < bounce->parts + bounce->count; part++) {
        struct dcc_task *task = &batch->tasks[part->task];
        task->deferred = task->record != part->record;
        if (part->chunks > 1 && task->state == DCC_TASK_RUNNING) {
            part->rounds = task->run.plan->rounds;
            if (part->supplied < part->packed)
                dcp_run_supply(&task->run, part->supplied = part->packed);
        }
        due |= can_start(part, batch) || can_refill(part, task);
    }
    return due;
}

void dcc_bounce_begin(struct dcc_bounce *bounce, struct dcc_task *tasks) {
    for (struct part *part = bounce->parts; part < bounce->parts + bounce->count; part++) {
        part->started = false;
        part->rounds = 1;
        part->unpacked = part->newer = part->packed = part->supplied = 0;
        tasks[part->task].deferred = true;
    }
}

/* The holder of an area may be waiting for a peer that waits for this batch. So it gives up after
 * half the time-out, before the peers can fail the group with an error that does not name the
 * cause. */
static bool await_area(struct dcc_bounce *bounce, const dc_request *request,
                       struct dcc_poll *poll) {
    struct dcc_staging *staging = bounce->staging;
    bounce->area = dcc_staging_take(staging, !bounce->lacking_since || poll->check);
    if (bounce->area)
        return true;
    poll->no_doorbell = true;
    if (!bounce->lacking_since)
        bounce->lacking_since = dcp_run_clock();
    if (poll->check && dcp_run_clock() - bounce->lacking_since > request->ops->group->timeout / 2) {
        struct dcp_error error;
        dcc_staging_explain_lack(staging, &error);
        dcc_request_fail(request, &error);
    }
    return false;
}

uint32_t dcc_bounce_step(struct dcc_bounce *bounce, struct dcc_batch *batch,
                         const struct dcc_gates *gates, uint32_t index, struct dcc_poll *poll) {
    bool ended = batch->ended == batch->count;
    if (!ended && !supply_tasks(bounce, batch))
        return index;
    if (!ended && index + 1 == gates->count) {
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_LIMIT,
                      "an operation has too many rounds for the staging "
                      "area; raise DC_STAGING_BYTES");
        dcc_request_fail(batch->request, &error);
        return index;
    }
    if (!ended && !bounce->area && !await_area(bounce, batch->request, poll))
        return index;
    struct dcc_area *area = bounce->area;
    if (area) {
        struct dcc_copy *lists = (struct dcc_copy *)(area->copies + 1);
        *area->copies = (struct dcc_copies){
            gates->first + index, {.copies = lists}, {.copies = lists + area->list_size}};
        for (size_t i = 0; i < bounce->count; i++)
            step_part(&bounce->parts[i], batch, area);
        gates->words->copies = area->copies;
    }
    uint32_t next = ended ? gates->count : index + 1;
    dcc_gate_open(gates, next - 1);
    return next;
}

void dcc_bounce_end(struct dcc_bounce *bounce, const struct dcc_gates *gates, bool reusable) {
    gates->words->copies = NULL;
    if (bounce->area && reusable)
        dcc_staging_give(bounce->staging, bounce->area);
    else
        free(bounce->area);
    bounce->area = NULL;
    bounce->lacking_since = 0;
}
