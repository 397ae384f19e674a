#include "client/lib/state/kernels.h"

#include "client/lib/state/lending.h"
#include "proto/base/thread.h"
#include "proto/base/units.h"

#include <stdlib.h>

#define USUAL_BLOCKS 32
#define USUAL_COPY_BYTES (256 * DCP_MIB)
#define TRIAL_STREAMS 2   /* more are made if more groups form at once */
#define CLOCK_DRIFT 10000 /* the two clocks differ by less than one part in so many */

static dc_status read_settings(struct dcc_kernels *kernels, struct dcp_error *error) {
    const char *blocks = secure_getenv("DC_DEVICE_BLOCKS");
    const char *bytes = secure_getenv("DC_DEVICE_COPY_BYTES");
    char *end = NULL;
    long count = blocks && *blocks ? strtol(blocks, &end, 10) : USUAL_BLOCKS;
    if ((end && *end) || count < 1 || count > DCC_MOST_BLOCKS)
        return dcp_fail(error, DC_ERR_INVALID, "DC_DEVICE_BLOCKS is \"%s\"; use 1 to %d", blocks,
                        DCC_MOST_BLOCKS);
    kernels->most_blocks = (unsigned)count;
    kernels->copy_bytes = USUAL_COPY_BYTES;
    if (bytes && *bytes && dcp_parse_size(bytes, &kernels->copy_bytes, error) != DC_OK)
        return dcp_fail(error, DC_ERR_INVALID, "DC_DEVICE_COPY_BYTES: %s", error->text);
    return DC_OK;
}

static dc_status make_stream(dc_context *context, struct dcc_trial_stream **result,
                             struct dcp_error *error) {
    struct dcc_trial_stream *made = malloc(sizeof *made);
    dc_status status = made ? dcc_device_stream_create(context->device, 0, &made->stream, error)
                            : dcp_fail_memory(error);
    if (status == DC_OK)
        *result = made;
    else
        free(made);
    return status;
}

dc_status dcc_trial_stream_take(dc_context *context, struct dcc_trial_stream **stream,
                                struct dcp_error *error) {
    struct dcc_kernels *kernels = context->collectives;
    pthread_mutex_lock(&kernels->lock);
    if ((*stream = DCP_FIRST(struct dcc_trial_stream, &kernels->spare_streams)))
        dcp_list_remove(&(*stream)->link);
    pthread_mutex_unlock(&kernels->lock);
    return *stream ? DC_OK : make_stream(context, stream, error);
}

void dcc_trial_stream_give(struct dcc_kernels *kernels, struct dcc_trial_stream *stream) {
    pthread_mutex_lock(&kernels->lock);
    dcp_list_append(&kernels->spare_streams, &stream->link);
    pthread_mutex_unlock(&kernels->lock);
}

dc_status dcc_kernels_open(dc_context *context, struct dcp_error *error) {
    if (!context->device || context->kernels == DCP_KERNELS_DAEMON)
        return DC_OK;
    struct dcc_kernels *kernels = context->collectives = calloc(1, sizeof *kernels);
    if (!kernels)
        return dcp_fail_memory(error);
    pthread_mutex_init(&kernels->setup_lock, NULL);
    pthread_mutex_init(&kernels->lock, NULL);
    dcp_list_init(&kernels->spare_streams);
    dcp_list_init(&kernels->abandoned_trials);
    DCP_TRY(read_settings(kernels, error));
    for (unsigned i = 0; i < TRIAL_STREAMS; i++) {
        struct dcc_trial_stream *stream = NULL;
        DCP_TRY(make_stream(context, &stream, error));
        dcc_trial_stream_give(kernels, stream);
    }
    if (context->daemon.welcome.features & DCP_FEATURE_CLUSTER)
        DCP_TRY(dcc_server_load(context->device, error));
    return dcc_collective_load(context->device, error);
}

/* Its memory goes with the context's. */
void dcc_kernels_close(dc_context *context) {
    struct dcc_kernels *kernels = context->collectives;
    if (!kernels)
        return;
    if (kernels->has_seat_maker)
        pthread_join(kernels->seat_maker, NULL);
    DCP_EACH (struct dcc_trial_stream, spare, &kernels->spare_streams) {
        dcc_device_stream_destroy(spare->stream);
        free(spare);
    }
    free(kernels);
}

dc_status dcc_kernels_zero(struct dcc_device_stream *stream, const struct dcc_allocation *memory,
                           struct dcc_gates *done, struct dcp_error *error) {
    struct dcc_gates gates = {0};
    DCP_TRY(dcc_device_zero(stream, memory->start, memory->size, error));
    dcc_gates_number(stream, &gates);
    DCP_TRY(dcc_gates_enqueue(stream, gates, error));
    *done = gates;
    return DC_OK;
}

/* Memory whose zeroing has failed stays taken, since a part of that may yet run. */
static dc_status make_furniture(dc_context *context, struct dcc_device_stream *stream,
                                struct dcp_error *error) {
    struct dcc_kernels *kernels = context->collectives;
    struct dcc_allocation *made = NULL;
    DCP_TRY(dcc_memory_reserve(context, false, sizeof *kernels->furniture, &made, error));
    DCP_TRY(dcc_kernels_zero(stream, made, &kernels->furniture_zeroed, error));
    kernels->furniture = (struct dcc_furniture *)made->start;
    return DC_OK;
}

dc_status dcc_kernels_furnish(dc_context *context, struct dcc_device_stream *stream,
                              struct dcp_error *error) {
    struct dcc_kernels *kernels = context->collectives;
    pthread_mutex_lock(&kernels->setup_lock);
    dc_status status = kernels->furniture ? DC_OK : make_furniture(context, stream, error);
    pthread_mutex_unlock(&kernels->setup_lock);
    return status;
}

static void *make_seats(void *argument) {
    dc_context *context = argument;
    struct dcc_allocation *seats = NULL;
    if (dcc_memory_reserve(context, false,
                           (uint64_t)(DCC_WIDE_SEATS + DCC_SPARE_SEATS) * DCC_SEAT_BYTES, &seats,
                           &(struct dcp_error){0}) == DC_OK)
        context->collectives->seats = seats;
    context->collectives->has_tried_seats = true;
    context->collectives->is_making_seats = false;
    dcc_lending_on_arenas_changed(context);
    return NULL;
}

/* The driver may hold up a new arena until the kernels that are running have ended, and those may
 * be waiting for what the caller does next. So another thread asks for it. */
void dcc_kernels_order_seats(dc_context *context) {
    struct dcc_kernels *kernels = context->collectives;
    pthread_mutex_lock(&kernels->lock);
    if (!kernels->is_making_seats && !kernels->seats) {
        if (kernels->has_seat_maker)
            pthread_join(kernels->seat_maker, NULL);
        kernels->is_making_seats = true;
        kernels->has_seat_maker = dcp_thread_start(&kernels->seat_maker, "dc-seats", make_seats,
                                                   context, &(struct dcp_error){0}) == DC_OK;
        if (!kernels->has_seat_maker)
            kernels->is_making_seats = false;
    }
    pthread_mutex_unlock(&kernels->lock);
}

/* What a failed attempt has got stays for the next. */
static dc_status equip(dc_context *context, struct dcc_workshop *workshop,
                       struct dcp_error *error) {
    if (!workshop->tables)
        DCP_TRY(dcc_pinned_alloc(context->device, DCP_BAYS * sizeof *workshop->tables,
                                 (void **)&workshop->tables, error));
    if (!workshop->errands) {
        DCP_TRY(dcc_memory_reserve(context, true, DCP_BAYS * sizeof(struct dcp_errand),
                                   &workshop->errands, error));
        struct dcp_errand *errands = (struct dcp_errand *)workshop->errands->start;
        for (unsigned bay = 0; bay < DCP_BAYS; bay++)
            errands[bay].turn = DCP_ERRAND_VACANT;
    }
    if (!workshop->bays)
        DCP_TRY(
            dcc_memory_reserve(context, false, DCP_BAYS * DCP_BAY_BYTES, &workshop->bays, error));
    return DC_OK;
}

dc_status dcc_kernels_workshop(dc_context *context, struct dcp_workshop *where,
                               struct dcp_error *error) {
    struct dcc_workshop *workshop = &context->collectives->workshop;
    pthread_mutex_lock(&context->collectives->setup_lock);
    dc_status status = equip(context, workshop, error);
    pthread_mutex_unlock(&context->collectives->setup_lock);
    if (status == DC_OK)
        *where = (struct dcp_workshop){workshop->errands->location, workshop->bays->location,
                                       (uintptr_t)workshop->bays->start};
    return status;
}

void dcc_draft_begin(struct dcc_draft *draft, const struct dcc_kernels *kernels) {
    const struct dcc_allocation *seats = kernels->seats;
    draft->orders = draft->words = draft->threads = 0;
    draft->launch.head = (struct dcc_launch_head){.seating = &kernels->furniture->seating,
                                                  .seats = seats ? seats->start : NULL};
}

uint32_t dcc_desk_take(struct dcc_kernels *kernels) {
    pthread_mutex_lock(&kernels->lock);
    uint32_t desk = kernels->free_desk;
    if (desk)
        kernels->free_desk = kernels->desks[desk].next_free;
    else if (kernels->desks_used < DCC_DESKS)
        desk = ++kernels->desks_used;
    pthread_mutex_unlock(&kernels->lock);
    return desk;
}

void dcc_desk_give(struct dcc_kernels *kernels, uint32_t desk, uint64_t launches) {
    pthread_mutex_lock(&kernels->lock);
    kernels->desks[desk].launches += launches;
    kernels->desks[desk].next_free = kernels->free_desk;
    kernels->free_desk = desk;
    pthread_mutex_unlock(&kernels->lock);
}

/* A report is read some time after it was written, so the least difference is the best. It may
 * creep up as fast as the clocks can drift. Threads that race here lose only a sample. */
uint64_t dcc_kernels_host_time(struct dcc_kernels *kernels, uint64_t reported, uint64_t now) {
    uint64_t set_at = atomic_load_explicit(&kernels->clock_set_at, memory_order_relaxed);
    int64_t offset = atomic_load_explicit(&kernels->clock_offset, memory_order_relaxed) +
                     (int64_t)((now - dcp_min(set_at, now)) / CLOCK_DRIFT);
    int64_t seen = (int64_t)(now - reported);
    if (set_at && seen > offset)
        return reported + (uint64_t)offset;
    atomic_store_explicit(&kernels->clock_offset, seen, memory_order_relaxed);
    atomic_store_explicit(&kernels->clock_set_at, now, memory_order_relaxed);
    return now;
}
