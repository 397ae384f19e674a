#include "daemon/exec/errands.h"

#include "daemon/exec/passes.h"
#include "daemon/exec/poller.h"
#include "daemon/state/arena.h"

#include <stdlib.h>
#include <string.h>

/* An errand goes through the last three for each of its passes. */
enum stage {
    WAITING, /* for a bay */
    FETCHING,
    ASKING,
    DELIVERING,
};

struct dcd_errand {
    struct dcp_list link;    /* in its operation */
    struct dcp_list in_line; /* at its client, while it waits for a bay */
    struct dcd_op *op;
    struct dcd_device_job job;
    const struct dcd_member *server;
    struct dcd_arena *bays;     /* a reference */
    struct dcp_errand *errands; /* in a host arena, which lasts as long as its client */
    enum stage stage;
    uint32_t bay;
    uint64_t turn;
    bool is_copying;
    struct dcp_error error; /* its status stays DC_OK on success */
    struct dcd_passes passes;
};

/* ---- Who serves. What a rank has written on the board is only used once it has been checked. */

static const struct dcd_member *find_server(const struct dcd_op *op, int32_t device) {
    const struct dcp_operation *operation = &op->run.operation;
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcd_member *member = dcd_channel_member_at(op->channel, local_rank);
        if (operation->records[local_rank]->flags & DCP_SERVES && !member->left &&
            member->client->device == device)
            return member;
    }
    return NULL;
}

static struct dcd_arena *find_range(const struct dcd_client *client, struct dcp_location at,
                                    uint64_t size, int32_t device) {
    struct dcd_arena *arena = dcd_arena_find(client, at.arena);
    return arena && arena->memory.device == device && at.offset % alignof(struct dcp_errand) == 0 &&
                   dcp_within(at.offset, size, arena->memory.size)
               ? arena
               : NULL;
}

static uint32_t local_rank_of(const struct dcd_member *member) {
    return (uint32_t)(member - member->group->members);
}

static bool find_workshop(struct dcd_errand *errand) {
    const struct dcd_client *client = errand->server->client;
    const struct dcp_executor *executor = errand->server->group->roster.executor;
    struct dcp_workshop workshop =
        *(const volatile struct dcp_workshop *)&executor->lenders[local_rank_of(errand->server)]
             .workshop;
    const struct dcd_arena *host =
        find_range(client, workshop.errands, DCP_BAYS * sizeof *errand->errands, DCP_ON_HOST);
    errand->bays = find_range(client, workshop.bays, DCP_BAYS * DCP_BAY_BYTES, client->device);
    if (!host || !errand->bays)
        return false;
    errand->errands = (struct dcp_errand *)(host->memory.address + workshop.errands.offset);
    errand->passes.bay = (struct dcd_window){errand->bays->memory.address + workshop.bays.offset,
                                             DCP_BAY_BYTES, workshop.bays_address, client->device};
    return true;
}

/* A wrong address in a loan harms only the kernel of the rank that wrote it. */
static void add_window(struct dcd_errand *errand, const struct dcd_arena *arena) {
    const struct dcd_group *group = errand->server->group;
    const struct dcd_device_memory *memory = &arena->memory;
    struct dcd_passes *passes = &errand->passes;
    for (size_t i = 0; i < passes->window_count; i++)
        if (passes->windows[i].base == memory->address)
            return;
    uint64_t address = 0;
    for (uint32_t owner = 0; !address && owner < group->roster.placement.local_ranks; owner++)
        if (group->members[owner].client == arena->client)
            address = dcp_loan_find(group->roster.executor, local_rank_of(errand->server), owner,
                                    arena->id);
    if (address)
        passes->windows[passes->window_count++] =
            (struct dcd_window){memory->address, memory->size, address, memory->device};
}

static void find_windows(struct dcd_errand *errand) {
    const struct dcd_op *op = errand->op;
    for (size_t i = 0; i < op->arena_count && errand->passes.window_count < DCD_MOST_WINDOWS; i++)
        if (op->arenas[i]->memory.device != DCP_ON_HOST && op->arenas[i]->fd >= 0)
            add_window(errand, op->arenas[i]);
}

/* ---- Bays */

/* One that an errand has left TAKEN is still in the hands of a kernel. */
static bool take_bay(struct dcd_errand *errand) {
    struct dcd_client *client = errand->server->client;
    for (uint32_t bay = 0; bay < DCP_BAYS; bay++) {
        if (client->busy_bays >> bay & 1 ||
            dcp_turn_state(atomic_load(&errand->errands[bay].turn)) == DCP_ERRAND_TAKEN)
            continue;
        client->busy_bays |= 1U << bay;
        errand->bay = bay;
        errand->passes.bay.base += bay * DCP_BAY_BYTES;
        errand->passes.bay.address += bay * DCP_BAY_BYTES;
        dcp_list_remove(&errand->in_line);
        return true;
    }
    return false;
}

static void give_bay(const struct dcd_errand *errand) {
    struct dcd_client *client = errand->server->client;
    client->busy_bays &= ~(1U << errand->bay);
    for (struct dcp_list *link = client->bay_line.next; link != &client->bay_line;
         link = link->next)
        dcd_poller_activate(DCP_CONTAINER(link, struct dcd_errand, in_line)->op->channel);
}

/* ---- Passes */

static void on_copied(void *argument, const struct dcp_error *error) {
    struct dcd_errand *errand = argument;
    if (error)
        errand->error = *error;
    errand->is_copying = false;
    dcd_poller_activate(errand->op->channel);
}

static void start_copies(struct dcd_errand *errand, enum stage stage,
                         const struct dcd_work_list *copies) {
    struct dcd_device_job job = errand->job;
    job.works = copies->works;
    job.count = copies->count;
    job.done = on_copied;
    job.argument = errand;
    errand->stage = stage;
    errand->is_copying = copies->count > 0;
    if (copies->count)
        dcd_device_run(errand->server->group->dcd->devices, errand->passes.bay.device, &job);
}

/* The table is made in the daemon's own memory, since making it reads it too. */
static void ask(struct dcd_errand *errand) {
    struct dcp_errand *shared = &errand->errands[errand->bay];
    struct dcp_channel *engine = &errand->op->channel->engine;
    struct dcp_short_table table;
    dcd_passes_tabulate(&errand->passes, &table);
    memcpy(&shared->table, &table, sizeof table.head + table.head.bytes);
    shared->group = errand->server->handle;
    shared->channel = engine->id;
    shared->sequence = errand->op->run.sequence;
    errand->turn = ++errand->server->group->dcd->last_id * DCP_ERRAND_STATES + DCP_ERRAND_ASKED;
    errand->stage = ASKING;
    atomic_store(&shared->turn, errand->turn);
    dcp_channel_wake_one(engine, engine->placement.local_rank_of[errand->server->rank]);
}

static void free_errand(struct dcd_errand *errand) {
    dcp_list_remove(&errand->link);
    dcp_list_remove(&errand->in_line);
    dcd_arena_unref(errand->bays);
    dcd_passes_close(&errand->passes);
    free(errand);
}

/* It does not wait for a rank that has taken the errand. That rank's peers do, by the board. */
static void end_errand(struct dcd_errand *errand) {
    uint64_t asked = errand->turn;
    if (errand->stage == ASKING)
        atomic_compare_exchange_strong(&errand->errands[errand->bay].turn, &asked,
                                       dcp_turn_with(asked, DCP_ERRAND_VACANT));
    if (errand->stage != WAITING)
        give_bay(errand);
    errand->job.done(errand->job.argument, errand->error.status == DC_OK ? NULL : &errand->error);
    free_errand(errand);
}

enum outcome {
    STILL,
    MOVED,
    ENDED
};

static enum outcome begin_pass(struct dcd_errand *errand) {
    if (!dcd_passes_cut(&errand->passes)) {
        end_errand(errand);
        return ENDED;
    }
    start_copies(errand, FETCHING, &errand->passes.fetches);
    return MOVED;
}

/* If no other errand has a bay, nothing would say when one comes free. */
static enum outcome await_bay(struct dcd_errand *errand) {
    const struct dcd_client *client = errand->server->client;
    if (take_bay(errand))
        return begin_pass(errand);
    if (client->busy_bays)
        return STILL;
    dcd_device_run(client->dcd->devices, errand->passes.bay.device, &errand->job);
    free_errand(errand);
    return ENDED;
}

static enum outcome take_step(struct dcd_errand *errand, bool given_up) {
    if (errand->is_copying)
        return STILL;
    if (given_up && errand->error.status == DC_OK)
        dcp_error_set(&errand->error, DC_ERR_ABORTED, "the daemon gave the operation up");
    if (errand->error.status != DC_OK) {
        end_errand(errand);
        return ENDED;
    }
    switch (errand->stage) {
    case WAITING:
        return await_bay(errand);
    case FETCHING:
        ask(errand);
        return MOVED;
    case ASKING:
        if (atomic_load(&errand->errands[errand->bay].turn) !=
            dcp_turn_with(errand->turn, DCP_ERRAND_DONE))
            return STILL;
        start_copies(errand, DELIVERING, &errand->passes.deliveries);
        return MOVED;
    default:
        return begin_pass(errand);
    }
}

static bool advance_errand(struct dcd_errand *errand, bool given_up) {
    enum outcome first = take_step(errand, given_up);
    for (enum outcome latest = first; latest == MOVED;)
        latest = take_step(errand, given_up);
    return first != STILL;
}

bool dcd_errands_advance(struct dcd_op *op, bool given_up) {
    bool moved = false;
    DCP_EACH (struct dcd_errand, errand, &op->errands)
        moved |= advance_errand(errand, given_up);
    return moved;
}

static bool prepare_errand(struct dcd_errand *errand) {
    if (!find_workshop(errand))
        return false;
    find_windows(errand);
    return dcd_passes_open(&errand->passes, &errand->job);
}

void dcd_errand_start(struct dcd_op *op, int32_t device, const struct dcd_device_job *job) {
    const struct dcd_member *server = find_server(op, device);
    struct dcd_errand *errand = server ? malloc(sizeof *errand) : NULL;
    if (errand)
        *errand = (struct dcd_errand){.op = op, .job = *job, .server = server};
    if (errand && prepare_errand(errand)) {
        dcd_arena_ref(errand->bays);
        dcp_list_append(&op->errands, &errand->link);
        dcp_list_append(&server->client->bay_line, &errand->in_line);
        advance_errand(errand, false);
        return;
    }
    if (errand)
        dcd_passes_close(&errand->passes);
    free(errand);
    dcd_device_run(op->channel->group->dcd->devices, device, job);
}
