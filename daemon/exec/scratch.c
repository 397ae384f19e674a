#include "daemon/exec/scratch.h"

#include "daemon/base/turns.h"
#include "daemon/exec/op.h"
#include "daemon/exec/poller.h"
#include "daemon/state/mailbox.h"
#include "daemon/state/quota.h"
#include "proto/base/headroom.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define IDLE_TIME (5 * DCP_SECOND)
#define SWEEP_MS 1000
#define LARGEST_IN_HEAP (int)(2 * DCP_MIB)

struct dcd_trimmer {
    uv_timer_t timer;        /* runs while any channel has something to trim */
    struct dcp_list charged; /* of dcd_scratch, the longest idle first */
    struct dcd_work heap;
    bool has_freed, trims_heap;
};

/* A transfer from another node takes its region here first, and keeps it while it waits for one on
 * the sender's node. So the two kinds must never compete for the same regions. */
enum pool {
    GENERAL,
    INCOMING,
    POOLS
};

struct dcd_scratch {
    struct dcp_list link; /* in `charged`, or else it points to itself */
    struct dcd_channel *owner;
    uint32_t regions_in_use;        /* a bit for each */
    struct dcp_list waiting[POOLS]; /* of dcd_op_queue, in the order in which they asked */
    uint64_t last_used;
    bool pinned;
    uint64_t id; /* as the owner of registrations, which end before its pages change */
    /* What has been charged to the quota. */
    uint64_t region_bytes[DCP_MAX_DEPTH], plan_bytes;
};

struct trim {
    struct dcd_work work;
    struct dcd_channel *channel;
};

static uint64_t charged_bytes(const struct dcd_channel *channel) {
    uint64_t bytes = channel->scratch->plan_bytes;
    for (uint32_t region = 0; region < channel->engine.board.regions; region++)
        bytes += channel->scratch->region_bytes[region];
    return bytes;
}

/* Its pages are about to go. */
static void let_go(struct dcd_channel *channel) {
    struct dcd_scratch *scratch = channel->scratch;
    dcd_quota_give(channel->group->dcd, channel->group->uid, DCD_WORKING_BYTES,
                   charged_bytes(channel));
    dcd_fabric_unregister(channel->group->dcd->fabric, scratch->id);
    memset(scratch->region_bytes, 0, sizeof scratch->region_bytes);
    scratch->plan_bytes = 0;
    dcp_list_remove(&scratch->link);
}

static bool owns_scratch(const struct dcd_channel *channel) {
    return channel->scratch->owner == channel;
}

bool dcd_scratch_attach(struct dcd_channel *channel) {
    if (channel->engine.board.ring) {
        channel->scratch = dcd_mailbox_channel(channel->group)->scratch;
        return true;
    }
    struct dcd_scratch *scratch = channel->scratch = calloc(1, sizeof *scratch);
    if (!scratch)
        return false;
    scratch->owner = channel;
    scratch->id = ++channel->group->dcd->last_id;
    dcp_list_init(&scratch->link);
    for (enum pool pool = GENERAL; pool < POOLS; pool++)
        dcp_list_init(&scratch->waiting[pool]);
    return true;
}

void dcd_scratch_detach(struct dcd_channel *channel) {

    dcp_list_remove(&channel->op_queue->region_link);
    if (!owns_scratch(channel))
        return;
    assert(!channel->scratch->regions_in_use);
    let_go(channel);
    free(channel->scratch);
}

/* ---- Regions */

static uint32_t all_regions(const struct dcd_channel *channel) {
    return (uint32_t)((UINT64_C(1) << channel->engine.board.regions) - 1);
}

static uint32_t free_regions(const struct dcd_scratch *scratch, enum pool pool) {
    const struct dcd_channel *owner = scratch->owner;
    uint32_t all = all_regions(owner);
    uint32_t incoming =
        owner->engine.id == DCP_MAILBOX ? all >> owner->engine.board.regions / 2 : 0;
    return (pool == INCOMING ? incoming : all & ~incoming) & ~scratch->regions_in_use;
}

static void call_next_in_line(const struct dcd_scratch *scratch) {
    for (enum pool pool = GENERAL; pool < POOLS; pool++) {
        struct dcp_list *first = scratch->waiting[pool].next;
        if (first != &scratch->waiting[pool] && free_regions(scratch, pool))
            dcd_poller_activate(DCP_CONTAINER(first, struct dcd_op_queue, region_link)->channel);
    }
}

static void list_as_latest(struct dcd_scratch *scratch) {
    dcp_list_remove(&scratch->link);
    dcp_list_append(&scratch->owner->group->dcd->trimmer->charged, &scratch->link);
}

bool dcd_scratch_take_region(struct dcd_channel *channel, uint32_t *region) {
    struct dcd_scratch *scratch = channel->scratch;
    struct dcp_list *link = &channel->op_queue->region_link;
    enum pool pool = channel->relay && channel->engine.placement.node == 1 ? INCOMING : GENERAL;
    if (dcp_list_empty(link))
        dcp_list_append(&scratch->waiting[pool], link);
    if (scratch->waiting[pool].next != link || !free_regions(scratch, pool))
        return false;
    dcp_list_remove(link);
    *region = (uint32_t)__builtin_ctz(free_regions(scratch, pool));
    scratch->regions_in_use |= 1U << *region;
    call_next_in_line(scratch);
    return true;
}

void dcd_scratch_give_region(struct dcd_channel *channel, uint32_t region) {
    struct dcd_scratch *scratch = channel->scratch;
    assert(scratch->regions_in_use >> region & 1);
    scratch->regions_in_use &= ~(1U << region);
    scratch->last_used = dcp_now();
    if (!dcp_list_empty(&scratch->link))
        list_as_latest(scratch);
    call_next_in_line(scratch);
}

/* ---- Pinning */

void dcd_scratch_note_pinned(struct dcd_channel *channel) {
    channel->scratch->pinned = true;
}

static void on_board_unpinned(void *group, const struct dcp_error *error) {
    (void)error;
    dcd_group_unref(group);
}

void dcd_scratch_unpin(struct dcd_channel *channel) {
    const struct dcp_board *board = &channel->engine.board;
    if (!owns_scratch(channel) || !channel->scratch->pinned)
        return;
    dcd_group_ref(channel->group);
    dcd_device_unpin(channel->group->dcd->devices, (char *)board->header, board->size,
                     on_board_unpinned, channel->group);
}

/* ---- Trimming */

static uint64_t scratch_size(const struct dcp_board *board) {
    return board->size - (uint64_t)(board->scratch - (char *)board->header);
}

static void give_memory_back(struct dcd_work *work) {
    struct dcd_channel *channel = ((struct trim *)work)->channel;
    const struct dcp_board *board = &channel->engine.board;
    dcp_plan_cache_clear(channel->engine.cache);
    /* A device would go on using pages that are punched out while it has them pinned. */
    if (!channel->scratch->pinned)
        fallocate(channel->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  board->scratch - (char *)board->header, (off_t)scratch_size(board));
}

static void on_trimmed(struct dcd_work *work) {
    struct dcd_channel *channel = ((struct trim *)work)->channel;
    channel->scratch->regions_in_use = 0;
    call_next_in_line(channel->scratch);
    dcd_trimmer_note_freed(channel->group->dcd);
    dcd_channel_end_work(channel);
    free(work);
}

static void on_unpinned(void *argument, const struct dcp_error *error) {
    struct trim *trim = argument;
    if (!error)
        trim->channel->scratch->pinned = false;
    dcd_work_start(&trim->work, trim->channel->group->uid, give_memory_back, on_trimmed);
}

static void unpin_for_trim(struct dcd_task *task) {
    struct trim *trim = DCP_CONTAINER(task, struct trim, work.task);
    const struct dcd_channel *channel = trim->channel;
    const struct dcp_board *board = &channel->engine.board;
    if (channel->scratch->pinned)
        dcd_device_unpin(channel->group->dcd->devices, board->scratch, scratch_size(board),
                         on_unpinned, trim);
    else
        on_unpinned(trim, NULL);
}

/* In a failed group, a rank that was stopped may be in the middle of a step. */
static bool can_trim(const struct dcd_group *group) {
    return !dcd_group_has_failed(group) && !dcd_group_has_ended(group) && !group->dcd->stopping;
}

/* Thousands may start at once, so this does no more than it must. */
static void start_trim(struct dcd_channel *channel) {
    static const struct dcd_task_kind trimming = {"trimming scratch", NULL, unpin_for_trim};
    struct trim *trim = calloc(1, sizeof *trim);
    if (!trim)
        return;
    trim->channel = channel;
    /* New operations wait for a region, and so for the end of the trim. */
    channel->scratch->regions_in_use = all_regions(channel);
    dcd_channel_begin_work(channel);
    let_go(channel);
    dcd_task_start(&trim->work.task, &trimming, channel->group->uid);
}

static void return_free_pages(struct dcd_work *work) {
    (void)work;
    malloc_trim(0);
}

static void on_heap_trimmed(struct dcd_work *work) {
    DCP_CONTAINER(work, struct dcd_trimmer, heap)->trims_heap = false;
}

/* By itself, malloc returns only the top of a heap. */
static void trim_heap(struct dcd_trimmer *trimmer) {
    if (!trimmer->has_freed || trimmer->trims_heap)
        return;
    trimmer->has_freed = dcd_tasks_are_pending(); /* which may be freeing more */
    trimmer->trims_heap = true;
    dcd_work_start(&trimmer->heap, 0, return_free_pages, on_heap_trimmed);
}

static void on_sweep(uv_timer_t *timer) {
    struct dcd_trimmer *trimmer = DCP_CONTAINER(timer, struct dcd_trimmer, timer);
    struct dcd_slice slice = dcd_slice_begin();
    trim_heap(trimmer);
    DCP_EACH (struct dcd_scratch, scratch, &trimmer->charged) {
        if (!can_trim(scratch->owner->group))
            dcp_list_remove(&scratch->link);
        else if (scratch->regions_in_use)
            continue;
        else if (slice.began - scratch->last_used > IDLE_TIME)
            start_trim(scratch->owner);
        else
            break;
        if (!dcd_slice_goes_on(&slice, "trimming scratch")) {
            uv_timer_start(timer, on_sweep, 1, SWEEP_MS);
            return;
        }
    }
    if (dcp_list_empty(&trimmer->charged) && !trimmer->has_freed)
        uv_timer_stop(timer);
}

static void keep_sweeping(struct dcd_trimmer *trimmer) {
    if (!uv_is_active((uv_handle_t *)&trimmer->timer))
        uv_timer_start(&trimmer->timer, on_sweep, SWEEP_MS, SWEEP_MS);
}

void dcd_trimmer_note_freed(struct dcd *dcd) {
    dcd->trimmer->has_freed = true;
    keep_sweeping(dcd->trimmer);
}

void dcd_trimmer_init(struct dcd *dcd) {
    /* Otherwise these rise with the largest block, until each worker's heap keeps 64 MiB at its
     * top, where malloc_trim does not reach. */
    mallopt(M_MMAP_THRESHOLD, LARGEST_IN_HEAP);
    mallopt(M_TRIM_THRESHOLD, LARGEST_IN_HEAP);
    /* Or else one malloc merges all the small blocks that many turns have freed. */
    mallopt(M_MXFAST, 0);
    dcd->trimmer = dcd_module_alloc(dcd, sizeof *dcd->trimmer);
    dcp_list_init(&dcd->trimmer->charged);
    uv_timer_init(dcd->loop, &dcd->trimmer->timer);
}

void dcd_trimmer_close(struct dcd *dcd) {
    uv_close((uv_handle_t *)&dcd->trimmer->timer, NULL);
}

/* ---- The quota */

static dc_status take_quota(struct dcd_group *group, uint64_t bytes, struct dcp_error *error) {
    struct dcd *dcd = group->dcd;
    if (dcp_headroom_take(bytes, bytes, error) != DC_OK)
        return dcp_fail(error, DC_ERR_NO_MEMORY, "in the daemon of node %s, %s",
                        dcd->config.cluster.node, error->text);
    return dcd_quota_take(dcd, group->uid, DCD_WORKING_BYTES, bytes, error);
}

dc_status dcd_working_bytes_take(struct dcd_group *group, uint64_t bytes, struct dcp_error *error) {
    struct dcd *dcd = group->dcd;
    keep_sweeping(dcd->trimmer);
    if (take_quota(group, bytes, error) == DC_OK)
        return DC_OK;
    DCP_EACH (struct dcd_scratch, scratch, &dcd->trimmer->charged)
        if (!scratch->regions_in_use && scratch->owner->group->uid == group->uid &&
            can_trim(scratch->owner->group))
            start_trim(scratch->owner);
    return take_quota(group, bytes, error);
}

static dc_status raise_charge(struct dcd_channel *channel, uint64_t *held, uint64_t bytes,
                              struct dcp_error *error) {
    if (bytes <= *held)
        return DC_OK;
    DCP_TRY(dcd_working_bytes_take(channel->group, bytes - *held, error));
    *held = bytes;
    list_as_latest(channel->scratch);
    return DC_OK;
}

dc_status dcd_scratch_charge_region(struct dcd_channel *channel, uint32_t region, uint64_t bytes,
                                    struct dcp_error *error) {
    return raise_charge(channel, &channel->scratch->region_bytes[region], bytes, error);
}

struct dcd_memory dcd_scratch_memory(const struct dcd_channel *channel, uint32_t region) {
    return (struct dcd_memory){.owner = channel->scratch->id,
                               .start = dcp_board_region(&channel->engine.board, region),
                               .size = channel->scratch->region_bytes[region]};
}

void dcd_scratch_charge_plans(struct dcd_channel *channel) {
    struct dcp_error ignored;
    uint64_t cached = atomic_load(&channel->engine.cache->bytes);
    if (raise_charge(channel, &channel->scratch->plan_bytes, cached, &ignored) != DC_OK)
        dcp_plan_cache_clear(channel->engine.cache);
}
