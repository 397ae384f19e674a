#include "daemon/group/staging.h"

#include "daemon/client/quota.h"
#include "daemon/exec/poller.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define IDLE_TIME (5 * DCP_SECOND)
#define SWEEP_MS 1000

struct trim {
    uv_work_t work;
    struct dcd_channel *channel;
};

static uint64_t scratch_held(const struct dcd_channel *channel) {
    uint64_t bytes = 0;
    for (uint32_t region = 0; region < channel->engine.board.depth; region++)
        bytes += channel->staged.scratch[region];
    return bytes;
}

void dcd_staging_discharge(struct dcd_channel *channel) {
    dcd_quota_give(channel->group->dcd, channel->group->uid, DCD_WORKING_BYTES,
                   scratch_held(channel) + channel->staged.plans);
    memset(&channel->staged, 0, sizeof channel->staged);
}

static uint64_t scratch_size(const struct dcp_board *board) {
    return board->size - (uint64_t)(board->scratch - (char *)board->header);
}

static void punch(uv_work_t *work) {
    struct dcd_channel *channel = ((struct trim *)work)->channel;
    const struct dcp_board *board = &channel->engine.board;
    fallocate(channel->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              board->scratch - (char *)board->header, (off_t)scratch_size(board));
}

static void on_trimmed(uv_work_t *work, int status) {
    (void)status;
    struct dcd_channel *channel = ((struct trim *)work)->channel;
    channel->regions = 0;
    dcd_poller_touch(channel);
    dcd_poller_reap(channel->group->dcd);
    free(work);
}

/* A device would go on using pages that are punched out while it has them pinned. */
static void on_unpinned(void *argument, const struct dcp_error *error) {
    struct trim *trim = argument;
    if (error) {
        on_trimmed(&trim->work, 0);
        return;
    }
    trim->channel->pinned = false;
    uv_queue_work(trim->channel->group->dcd->loop, &trim->work, punch, on_trimmed);
}

/* In a failed group, a rank that was stopped may be in the middle of a step. */
static bool can_trim(const struct dcd_channel *channel) {
    const struct dcd_group *group = channel->group;
    return !group->failed && !group->ending && !group->dcd->stopping &&
           (channel->staged.plans || scratch_held(channel));
}

static void start_trim(struct dcd_channel *channel) {
    const struct dcp_board *board = &channel->engine.board;
    struct trim *trim = malloc(sizeof *trim);
    if (!trim)
        return;
    trim->channel = channel;
    /* With every region taken, new operations wait. */
    channel->regions = UINT32_MAX >> (32 - board->depth);
    dcp_channel_forget_plans(&channel->engine);
    dcd_staging_discharge(channel);
    if (channel->pinned)
        dcd_device_unpin(channel->group->dcd->devices, board->scratch, scratch_size(board),
                         on_unpinned, trim);
    else
        on_unpinned(trim, NULL);
}

static void on_sweep(uv_timer_t *timer) {
    struct dcd *dcd = DCP_CONTAINER(timer, struct dcd, sweeper);
    uint64_t now = dcp_now();
    bool any_left = false;
    DCP_EACH (struct dcd_group, group, &dcd->groups) {
        DCP_EACH (struct dcd_channel, channel, &group->channels) {
            if (can_trim(channel) && !channel->regions && now - channel->last_activity > IDLE_TIME)
                start_trim(channel);
            any_left |= can_trim(channel);
        }
    }
    if (!any_left)
        uv_timer_stop(timer);
}

dc_status dcd_staging_take(struct dcd_group *group, uint64_t bytes, struct dcp_error *error) {
    struct dcd *dcd = group->dcd;
    if (!uv_is_active((uv_handle_t *)&dcd->sweeper))
        uv_timer_start(&dcd->sweeper, on_sweep, SWEEP_MS, SWEEP_MS);
    if (dcd_quota_take(dcd, group->uid, DCD_WORKING_BYTES, bytes, error) == DC_OK)
        return DC_OK;
    DCP_EACH (struct dcd_group, other, &dcd->groups)
        DCP_EACH (struct dcd_channel, channel, &other->channels)
            if (other->uid == group->uid && can_trim(channel) && !channel->regions)
                start_trim(channel);
    return dcd_quota_take(dcd, group->uid, DCD_WORKING_BYTES, bytes, error);
}

static dc_status raise_to(struct dcd_channel *channel, uint64_t *held, uint64_t bytes,
                          struct dcp_error *error) {
    if (bytes <= *held)
        return DC_OK;
    DCP_TRY(dcd_staging_take(channel->group, bytes - *held, error));
    *held = bytes;
    return DC_OK;
}

dc_status dcd_staging_use(struct dcd_channel *channel, uint32_t region, uint64_t bytes,
                          struct dcp_error *error) {
    return raise_to(channel, &channel->staged.scratch[region], bytes, error);
}

void dcd_staging_count_plans(struct dcd_channel *channel) {
    struct dcp_error ignored;
    uint64_t cached = atomic_load(&channel->engine.cached_bytes);
    if (raise_to(channel, &channel->staged.plans, cached, &ignored) != DC_OK)
        dcp_channel_forget_plans(&channel->engine);
}
