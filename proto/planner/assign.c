/* Gives each move to an executor that can reach its operands, and copies the operands that it
 * cannot reach through temporary memory. A rank's executor reaches shared memory and that rank's
 * private memory. The daemon's executor reaches the scratch and, in each move, devices that are
 * linked. */
#include "proto/base/types.h"
#include "proto/planner/builder.h"

#include <string.h>

static uint32_t daemon_executor(const struct dcp_builder *builder) {
    return builder->head.executors - 1;
}

static uint64_t source_bytes(const struct dcp_draft *draft) {
    return (draft->high - draft->low) * dcp_type_size(draft->reducer.source_type);
}

static uint64_t traffic(const struct dcp_draft *draft) {
    return source_bytes(draft) * (draft->source_count + draft->target_count) * draft->repeats;
}

static const struct dcp_operand *operand_of(const struct dcp_draft *draft, uint32_t index) {
    return index < draft->source_count ? &draft->sources[index]
                                       : &draft->targets[index - draft->source_count];
}

static bool has_same_shape(const struct dcp_move *move, const struct dcp_draft *draft) {
    return move->count == draft->count && move->low == draft->low && move->high == draft->high &&
           move->sources == draft->source_count && move->targets == draft->target_count &&
           move->device == draft->device &&
           memcmp(&move->reducer, &draft->reducer, sizeof move->reducer) == 0;
}

/* Whether `next` is `first` after that many even steps. The second repeat sets their size. */
static bool continues(struct dcp_operand *first, uint32_t steps, const struct dcp_operand *next) {
    if (memcmp(first, next, offsetof(struct dcp_operand, origin)) != 0)
        return false;
    if (steps == 1) {
        first->origin_step = (int32_t)(next->origin - first->origin);
        first->start_step = (int32_t)(next->start - first->start);
    }
    struct dcp_operand expected = dcp_operand_in(first, steps);
    return expected.origin == next->origin && expected.start == next->start;
}

/* Makes the draft one more repeat of the step's last move, if it is that. */
static bool repeat_last(struct dcp_builder *builder, struct dcp_assignment *step,
                        const struct dcp_draft *draft) {
    if (!step->moves.count || draft->repeats > 1 || builder->out_of_memory)
        return false;
    struct dcp_move *last = (struct dcp_move *)step->moves.items + step->moves.count - 1;
    struct dcp_operand *operands = (struct dcp_operand *)builder->operands.items + last->operands;
    bool repeats = has_same_shape(last, draft);
    for (uint32_t i = 0; repeats && i < last->sources + last->targets; i++)
        repeats = continues(&operands[i], last->repeats, operand_of(draft, i));
    last->repeats += repeats;
    return repeats;
}

/* Temporary memory is read next, and an output in place is in the cache already. */
static bool should_stream(const struct dcp_builder *builder, const struct dcp_draft *draft) {
    bool streams = builder->bytes > builder->tuning->streaming_bytes;
    for (uint32_t i = 0; streams && i < draft->target_count; i++)
        streams =
            draft->targets[i].store == DCP_USER &&
            !(draft->reducer.reduction &&
              builder->operation->records[draft->targets[i].local_rank]->flags & DCP_IN_PLACE);
    return streams;
}

/* Prefetching costs up to a third where the data is near already, and with more operands than
 * these. Two ranks pass their workspaces from core to core. */
static bool is_distant(const struct dcp_builder *builder, const struct dcp_draft *draft) {
    uint32_t operands = draft->source_count + draft->target_count;
    bool crosses = false;
    for (uint32_t i = 0; builder->head.executors == 3 && i < operands; i++)
        crosses |= operand_of(draft, i)->store == DCP_WORKSPACE;
    return builder->tuning->distant_bytes && operands <= 4 &&
           (crosses || builder->bytes > builder->tuning->distant_bytes);
}

/* Products that others have made need only the plain sum, whose kernels are faster. */
static uint8_t simplest_reduction(const struct dcp_draft *draft) {
    if (draft->reducer.reduction != DC_PREMUL_SUM)
        return draft->reducer.reduction;
    for (uint32_t i = 0; i < draft->source_count; i++)
        if (draft->sources[i].store == DCP_USER)
            return DC_PREMUL_SUM;
    return DC_SUM;
}

static void emit(struct dcp_builder *builder, struct dcp_draft *draft, uint32_t executor) {
    if (draft->target_count == 0)
        return;
    struct dcp_assignment *step = dcp_assignment_of(builder, draft->phase, executor);
    if (executor != daemon_executor(builder))
        builder->load[executor] += traffic(draft);
    draft->reducer.reduction = simplest_reduction(draft);
    draft->reducer.streaming = should_stream(builder, draft);
    draft->reducer.distant = is_distant(builder, draft);
    if (repeat_last(builder, step, draft))
        return;
    struct dcp_move move = {.reducer = draft->reducer,
                            .count = draft->count,
                            .chunk = dcp_chunk_of(draft->count, builder->head.rounds),
                            .low = draft->low,
                            .high = draft->high,
                            .repeats = draft->repeats,
                            .sources = draft->source_count,
                            .targets = draft->target_count,
                            .device = draft->device};
    size_t size = sizeof *draft->sources;
    move.operands =
        dcp_builder_append(builder, &builder->operands, draft->sources, move.sources, size);
    dcp_builder_append(builder, &builder->operands, draft->targets, move.targets, size);
    dcp_builder_append(builder, &step->moves, &move, 1, sizeof move);
    step->pinned |= executor == daemon_executor(builder);
    for (uint32_t i = 0; i < move.sources + move.targets; i++)
        step->pinned |= operand_of(draft, i)->space == DCP_PRIVATE;
    step->reduces |= move.reducer.reduction != 0;
    builder->head.widest = (uint32_t)dcp_max(builder->head.widest, move.sources + move.targets);
}

struct dcp_operand dcp_scratch_operand(const struct dcp_builder *builder, int64_t origin,
                                       uint64_t start) {
    int32_t device = dcp_scratch_device(&builder->operation->topology);
    return (struct dcp_operand){.store = DCP_SCRATCH,
                                .space = device == DCP_ON_HOST ? DCP_SHARED : DCP_ON_DEVICE,
                                .device = device,
                                .box = DCP_NO_BOX,
                                .origin = origin,
                                .start = start};
}

/* Room for the draft's part of a chunk, in the memory that belongs to an executor. */
static struct dcp_operand temporary(struct dcp_builder *builder, const struct dcp_draft *draft,
                                    uint8_t type, uint32_t executor) {
    uint64_t bytes = (draft->high - draft->low) * dcp_type_size(type);
    struct dcp_operand room = {.store = DCP_WORKSPACE,
                               .space = DCP_SHARED,
                               .local_rank = (uint16_t)executor,
                               .device = DCP_ON_HOST,
                               .box = DCP_NO_BOX,
                               .start = draft->low};
    bool in_scratch = executor == daemon_executor(builder);
    if (in_scratch)
        room = dcp_scratch_operand(builder, 0, draft->low);
    room.origin = dcp_builder_reserve(
        in_scratch ? &builder->head.scratch : &builder->workspace[executor], bytes, draft->repeats);
    room.origin_step = draft->repeats > 1 ? (int32_t)dcp_builder_pitch(bytes) : 0;
    return room;
}

static uint32_t owner(const struct dcp_builder *builder, const struct dcp_operand *operand) {
    return operand->space == DCP_ON_DEVICE ? daemon_executor(builder) : operand->local_rank;
}

static struct dcp_draft copy_of(const struct dcp_draft *draft, enum dcp_phase phase, uint8_t type,
                                struct dcp_operand *source) {
    struct dcp_draft copy = *draft;
    copy.phase = phase;
    copy.reducer = (struct dcp_reducer){.source_type = type, .target_type = type};
    copy.sources = source;
    copy.source_count = 1;
    return copy;
}

/* Has its owner copy a source to where others can read it, and points `source` there. */
static void copy_in(struct dcp_builder *builder, const struct dcp_draft *draft,
                    struct dcp_operand *source) {
    uint32_t executor = owner(builder, source);
    struct dcp_operand copied = temporary(builder, draft, draft->reducer.source_type, executor);
    struct dcp_draft copy = copy_of(draft, DCP_COPY_IN, draft->reducer.source_type, source);
    if (source->store == DCP_USER)
        copy.reducer.reduction = dcp_reduction_of_one(draft->reducer.reduction);
    copy.targets = &copied;
    copy.target_count = 1;
    copy.device = source->device;
    emit(builder, &copy, executor);
    *source = copied;
}

/* Who must write a target: a device, a rank, or ANYONE. */
#define ANYONE INT64_MIN
static int64_t writer(const struct dcp_operand *target) {
    if (target->space == DCP_ON_DEVICE)
        return target->device;
    return target->space == DCP_PRIVATE ? -1 - (int64_t)target->local_rank : ANYONE;
}

/* Moves the targets of one writer out of `draft`, and returns a draft of only those. */
static struct dcp_draft take_targets(struct dcp_draft *draft, int64_t who) {
    struct dcp_draft taken = *draft;
    taken.target_count = 0;
    for (uint32_t i = 0; i < draft->target_count; i++) {
        struct dcp_operand target = draft->targets[i];
        if (writer(&target) == who) {
            draft->targets[i] = draft->targets[taken.target_count];
            draft->targets[taken.target_count++] = target;
        }
    }
    draft->targets += taken.target_count;
    draft->target_count -= taken.target_count;
    return taken;
}

/* The local ranks whose buffers the move touches, targets first. Any can take a part of a large
 * move within the scratch. */
static uint32_t list_parties(const struct dcp_builder *builder, const struct dcp_draft *draft,
                             uint16_t local_ranks[DCP_MAX_LOCAL_RANKS]) {
    bool seen[DCP_MAX_LOCAL_RANKS] = {false};
    uint32_t found = 0;
    for (uint32_t i = 0; i < draft->target_count + draft->source_count; i++) {
        const struct dcp_operand *operand =
            i < draft->target_count ? &draft->targets[i] : &draft->sources[i - draft->target_count];
        if (operand->store != DCP_SCRATCH && !seen[operand->local_rank]) {
            seen[operand->local_rank] = true;
            local_ranks[found++] = operand->local_rank;
        }
    }
    if (found)
        return found;
    uint32_t any = draft->divisible && !builder->tuning->frozen ? daemon_executor(builder) : 1;
    do
        local_ranks[found] = (uint16_t)found;
    while (++found < any);
    return found;
}

/* Each writer computes its own targets, from sources that all of them can read. */
static void pull(struct dcp_builder *builder, struct dcp_draft draft) {
    while (draft.target_count) {
        struct dcp_draft own = take_targets(&draft, writer(&draft.targets[0]));
        own.device = own.targets[0].device;
        emit(builder, &own, owner(builder, &own.targets[0]));
    }
}

/* Runs a host move in `executor`, and copies the private operands of other ranks in or out. */
static void run_on_executor(struct dcp_builder *builder, struct dcp_draft draft,
                            uint32_t executor) {
    struct dcp_operand *sources = builder->spare, *targets = sources + draft.source_count;
    /* The result replaces a copied source where it can. Cache lines that go back and forth
     * between two cores move three times as fast as those that one keeps writing for the other. */
    const struct dcp_operand *spent = NULL;
    for (uint32_t i = 0; i < draft.source_count; i++) {
        sources[i] = draft.sources[i];
        if (sources[i].space != DCP_PRIVATE || sources[i].local_rank == executor)
            continue;
        copy_in(builder, &draft, &sources[i]);
        if (draft.reducer.reduction && draft.reducer.source_type == draft.reducer.target_type)
            spent = &sources[i];
    }
    struct dcp_operand result = {.store = DCP_USER};
    uint32_t kept = 0;
    for (uint32_t i = 0; i < draft.target_count; i++) {
        if (draft.targets[i].space != DCP_PRIVATE || draft.targets[i].local_rank == executor) {
            targets[kept++] = draft.targets[i];
            continue;
        }
        if (result.store == DCP_USER)
            targets[kept++] = result =
                spent ? *spent : temporary(builder, &draft, draft.reducer.target_type, executor);
        struct dcp_draft copy = copy_of(&draft, DCP_COPY_OUT, draft.reducer.target_type, &result);
        copy.targets = &draft.targets[i];
        copy.target_count = 1;
        emit(builder, &copy, draft.targets[i].local_rank);
    }
    draft.sources = sources;
    draft.targets = targets;
    draft.target_count = kept;
    emit(builder, &draft, executor);
}

/* What an executor would carry if each rank fetched the rest of its own output. */
static uint64_t prospect(const struct dcp_builder *builder, uint32_t local_rank) {
    return builder->load[local_rank] + builder->unassigned[local_rank];
}

static uint32_t choose_executor(struct dcp_builder *builder, const struct dcp_draft *draft,
                                const uint16_t *local_ranks, uint32_t count) {
    if (draft->targets[0].space == DCP_PRIVATE)
        return draft->targets[0].local_rank;
    uint32_t best = local_ranks[0];
    builder->unassigned[best] -= dcp_min(builder->unassigned[best], traffic(draft));
    bool may_stay = best == builder->last_executor;
    for (uint32_t i = 1; i < count; i++) {
        may_stay |= local_ranks[i] == builder->last_executor;
        if (prospect(builder, local_ranks[i]) < prospect(builder, best))
            best = local_ranks[i];
    }
    /* Moves that follow each other on one executor can become one move that repeats. */
    uint64_t slack = builder->load[best] * builder->tuning->imbalance_percent / 100;
    if (may_stay && prospect(builder, builder->last_executor) < prospect(builder, best) + slack)
        return builder->last_executor;
    return builder->last_executor = best;
}

static void divide(struct dcp_builder *builder, struct dcp_draft draft) {
    if (draft.target_count == 0)
        return;
    uint16_t local_ranks[DCP_MAX_LOCAL_RANKS];
    uint32_t parties = list_parties(builder, &draft, local_ranks);
    uint64_t parts = dcp_min(parties, traffic(&draft) / builder->tuning->part_bytes);
    if (parts < 2 ||
        !(draft.divisible || (draft.target_count > 1 && !dcp_has_ample_moves(builder)))) {
        run_on_executor(builder, draft, choose_executor(builder, &draft, local_ranks, parties));
        return;
    }
    uint64_t end = draft.high, size = dcp_round_up(dcp_divide_up(end - draft.low, parts), 64);
    for (uint32_t part = 0; part < parts && draft.low < end; part++, draft.low += size) {
        draft.high = dcp_min(draft.low + size, end);
        run_on_executor(builder, draft, local_ranks[part]);
    }
}

/* The owner of a private source writes what it can reach, and copies it in once for the rest. */
static void push(struct dcp_builder *builder, struct dcp_draft draft) {
    uint32_t local_rank = draft.sources[0].local_rank;
    struct dcp_draft direct = take_targets(&draft, ANYONE);
    direct.target_count += take_targets(&draft, writer(&draft.sources[0])).target_count;
    emit(builder, &direct, local_rank);
    if (draft.target_count)
        copy_in(builder, &draft, &draft.sources[0]);
    pull(builder, draft);
}

static void assign_on_host(struct dcp_builder *builder, struct dcp_draft draft) {
    bool stable = true; /* no source can be a target */
    for (uint32_t i = 0; i < draft.source_count; i++)
        stable &= draft.sources[i].store != DCP_USER || draft.sources[i].space == DCP_INLINE;
    if (!draft.reducer.reduction && draft.sources[0].space == DCP_PRIVATE) {
        push(builder, draft);
    } else if (!draft.reducer.reduction ||
               (stable && source_bytes(&draft) <= builder->tuning->repeat_bytes)) {
        divide(builder, take_targets(&draft, ANYONE));
        pull(builder, draft);
    } else {
        divide(builder, draft);
    }
}

/* A copy out of the scratch reaches every kind of target without a further copy. */
static void distribute(struct dcp_builder *builder, struct dcp_draft draft) {
    divide(builder, take_targets(&draft, ANYONE));
    pull(builder, draft);
}

static bool is_host_scratch(const struct dcp_operand *operand) {
    return operand->store == DCP_SCRATCH && operand->device == DCP_ON_HOST;
}

static bool reaches(const struct dcp_builder *builder, int32_t device,
                    const struct dcp_operand *operand) {
    return dcp_devices_are_linked(&builder->operation->topology, device, operand->device) ||
           is_host_scratch(operand);
}

/* Replaces the targets that `device` (or the host) cannot reach by one in the scratch. */
static void bridge_targets(struct dcp_builder *builder, struct dcp_draft *draft, int32_t device) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < draft->target_count; i++) {
        struct dcp_operand target = draft->targets[i];
        if (reaches(builder, device, &target)) {
            draft->targets[i] = draft->targets[kept];
            draft->targets[kept++] = target;
        }
    }
    if (kept == draft->target_count)
        return;
    bool has_one =
        kept && draft->targets[kept - 1].store == DCP_SCRATCH && !builder->tuning->frozen;
    struct dcp_operand result =
        has_one ? draft->targets[kept - 1]
                : temporary(builder, draft, draft->reducer.target_type, daemon_executor(builder));
    struct dcp_draft copy = copy_of(draft, DCP_COPY_OUT, draft->reducer.target_type, &result);
    copy.targets += kept;
    copy.target_count -= kept;
    distribute(builder, copy);
    draft->targets[kept] = result;
    draft->target_count = kept + !has_one;
}

/* In an all-to-all in place, another flow writes this source in the same phase. */
static bool is_overwritten(const struct dcp_builder *builder, const struct dcp_draft *draft,
                           const struct dcp_operand *source) {
    const struct dcp_record *record = builder->operation->records[source->local_rank];
    const struct dcp_kind *kind = dcp_kind(record->signature.kind);
    return draft->phase == DCP_REDUCE && source->store == DCP_USER && source->space != DCP_INLINE &&
           record->flags & DCP_IN_PLACE && kind->many[DCP_IN] && kind->many[DCP_OUT];
}

/* The devices with a buffer in the move, those of its sources first. They are linked. */
static uint32_t list_devices(const struct dcp_draft *draft, int32_t devices[DCP_PEER_DEVICES]) {
    uint32_t found = 0;
    for (uint32_t i = 0; i < draft->source_count + draft->target_count; i++) {
        const struct dcp_operand *operand =
            i < draft->source_count ? &draft->sources[i] : &draft->targets[i - draft->source_count];
        uint32_t known = 0;
        while (known < found && devices[known] != operand->device)
            known++;
        if (known == found && operand->store == DCP_USER)
            devices[found++] = operand->device;
    }
    if (found == 0)
        devices[found++] = draft->sources[0].device;
    return found;
}

/* Among several pools, the only one that the move fills or reads. Else DCP_ON_HOST. */
static int32_t only_pool(const struct dcp_builder *builder, const struct dcp_draft *draft) {
    int32_t pool = DCP_ON_HOST;
    if (dcp_pool_count(&builder->operation->topology) < 2)
        return DCP_ON_HOST;
    for (uint32_t i = 0; i < draft->source_count + draft->target_count; i++) {
        const struct dcp_operand *operand = operand_of(draft, i);
        if (operand->store != DCP_SCRATCH)
            continue;
        if (pool != DCP_ON_HOST && pool != operand->device)
            return DCP_ON_HOST;
        pool = operand->device;
    }
    return pool;
}

/* A move that has the links to itself is cut into a slice for each device. Any other runs beside
 * its pool, since the pools have equal shares, or else where it has only one operand. So the many
 * moves of a collective keep all devices busy. */
static void assign_on_devices(struct dcp_builder *builder, struct dcp_draft draft) {
    int32_t devices[DCP_PEER_DEVICES];
    uint32_t count = list_devices(&draft, devices);
    uint64_t parts =
        draft.divisible ? dcp_min(count, traffic(&draft) / builder->tuning->device_part_bytes) : 0;
    if (parts < 2) {
        int32_t pool = only_pool(builder, &draft);
        if (pool != DCP_ON_HOST)
            draft.device = pool;
        else if (draft.source_count == 1)
            draft.device = devices[0];
        else if (draft.targets[0].store == DCP_USER)
            draft.device = draft.targets[0].device;
        else
            draft.device = devices[builder->turn++ % count];
        emit(builder, &draft, daemon_executor(builder));
        return;
    }
    uint64_t end = draft.high, size = dcp_round_up(dcp_divide_up(end - draft.low, parts), 64);
    for (uint32_t part = 0; part < parts && draft.low < end; part++, draft.low += size) {
        draft.high = dcp_min(draft.low + size, end);
        draft.device = devices[part];
        emit(builder, &draft, daemon_executor(builder));
    }
}

void dcp_assign_to_rank(struct dcp_builder *builder, struct dcp_draft *draft,
                        const struct dcp_operand *own) {
    uint64_t *unassigned = &builder->unassigned[own->local_rank];
    if (own->space != DCP_PRIVATE)
        *unassigned -= dcp_min(*unassigned, traffic(draft));
    emit(builder, draft, own->local_rank);
}

void dcp_assign(struct dcp_builder *builder, struct dcp_draft draft) {
    if (draft.target_count == 0 || draft.low == draft.high)
        return;
    if (is_overwritten(builder, &draft, &draft.sources[0]))
        copy_in(builder, &draft, &draft.sources[0]);
    if (!draft.reducer.reduction && is_host_scratch(&draft.sources[0])) {
        distribute(builder, draft);
        return;
    }
    /* With one source on the host, the host reduces: the copy engines bring it the others, and no
     * kernel has to take turns with the ranks' own. */
    int32_t device = draft.sources[0].device;
    for (uint32_t i = 1; i < draft.source_count; i++)
        if (!dcp_devices_are_linked(&builder->operation->topology, device, draft.sources[i].device))
            device = DCP_ON_HOST;
    for (uint32_t i = 0; i < draft.source_count; i++)
        if (!reaches(builder, device, &draft.sources[i]))
            copy_in(builder, &draft, &draft.sources[i]);
    bridge_targets(builder, &draft, device);
    if (device == DCP_ON_HOST)
        assign_on_host(builder, draft);
    else
        assign_on_devices(builder, draft);
}
