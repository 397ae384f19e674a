#include "proto/engine/agenda.h"

#include "proto/base/util.h"

#include <string.h>

#define READ_ATTEMPTS 3

struct dcp_queue *dcp_queue_take(struct dcp_agenda *agenda, enum dcp_queue_role role) {
    for (unsigned i = 0; i < DCP_AGENDA_QUEUES; i++) {
        unsigned vacant = DCP_QUEUE_FREE;
        if (!atomic_compare_exchange_strong(&agenda->queues[i].role, &vacant, role))
            continue;
        unsigned used = atomic_load(&agenda->used);
        while (used <= i && !atomic_compare_exchange_weak(&agenda->used, &used, i + 1))
            continue;
        return &agenda->queues[i];
    }
    if (role == DCP_QUEUE_STREAM)
        atomic_store(&agenda->overflowed, 1);
    return NULL;
}

void dcp_queue_give(struct dcp_agenda *agenda, struct dcp_queue *queue) {
    dcp_queue_unlist(agenda, queue);
    queue->stream = 0;
    queue->priority = 0;
    atomic_store(&queue->submitted, 0);
    atomic_store(&queue->completed, 0);
    atomic_store(&queue->role, DCP_QUEUE_FREE);
}

void dcp_queue_list(struct dcp_agenda *agenda, struct dcp_queue *queue,
                    const struct dcp_listing *listing, const struct dcp_item *items) {
    atomic_fetch_add(&queue->version, 1);
    queue->listing = *listing;
    if (listing->count)
        memcpy(agenda->items[queue - agenda->queues], items, listing->count * sizeof *items);
    atomic_fetch_add(&queue->version, 1);
}

void dcp_queue_unlist(struct dcp_agenda *agenda, struct dcp_queue *queue) {
    if (queue->listing.since)
        dcp_queue_list(agenda, queue, &(struct dcp_listing){0}, NULL);
}

uint32_t dcp_agenda_length(const struct dcp_agenda *agenda) {
    return (uint32_t)dcp_min(atomic_load(&agenda->used), DCP_AGENDA_QUEUES);
}

static bool try_read(const struct dcp_agenda *agenda, uint32_t index, struct dcp_queue_copy *copy) {
    const struct dcp_queue *queue = &agenda->queues[index];
    unsigned version = atomic_load(&queue->version);
    copy->role = atomic_load(&queue->role);
    copy->stream = queue->stream;
    copy->priority = queue->priority;
    copy->completed = atomic_load(&queue->completed);
    copy->submitted = dcp_max(atomic_load(&queue->submitted), copy->completed);
    copy->listing = queue->listing;
    /* Or the compiler could read the count again after it was checked. */
    atomic_signal_fence(memory_order_seq_cst);
    copy->listing.count = (uint32_t)dcp_min(copy->listing.count, DCP_AGENDA_ITEMS);
    memcpy(copy->items, agenda->items[index], copy->listing.count * sizeof *copy->items);
    atomic_thread_fence(memory_order_acquire);
    return version % 2 == 0 && atomic_load(&queue->version) == version;
}

void dcp_agenda_read(const struct dcp_agenda *agenda, uint32_t index, struct dcp_queue_copy *copy) {
    bool read = false;
    for (int attempt = 0; attempt < READ_ATTEMPTS && !read; attempt++)
        read = try_read(agenda, index, copy);
    if (!read || !copy->listing.since)
        copy->listing = (struct dcp_listing){0};
    for (uint32_t i = 0; i < copy->listing.count; i++)
        copy->items[i].label[DCP_LABEL_SIZE - 1] = '\0';
}
