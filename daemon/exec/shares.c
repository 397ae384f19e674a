#include "daemon/exec/shares.h"

#include "daemon/exec/exchange/state.h"

#include <assert.h>
#include <stdlib.h>

#define WINDOW DCP_MIB

/* However large the chunks, two fit, so that one travels while the other is acknowledged. */
static uint64_t weight(const struct dcd_parcel *parcel) {
    return dcp_min(parcel->outgoing_size, WINDOW / 2);
}

struct dcd_share {
    struct dcp_list link; /* among those that are due */
    struct dcd_share *next_on_host;
    uint64_t job;
    unsigned groups;
    uint64_t in_flight;
    struct dcp_list queue; /* of parcels */
};

static struct dcd_share **find(const struct dcd_group *group, uint32_t host) {
    struct dcd_share **entry = &group->dcd->shares[host];
    while (*entry && (*entry)->job != group->job_key)
        entry = &(*entry)->next_on_host;
    return entry;
}

dc_status dcd_shares_enter(struct dcd_group *group, struct dcp_error *error) {
    for (; group->shares < group->roster.placement.nodes; group->shares++) {
        struct dcd_share **entry = find(group, dcd_group_host(group, group->shares));
        if (!*entry) {
            if (!(*entry = malloc(sizeof **entry)))
                return dcp_fail_memory(error);
            **entry = (struct dcd_share){.job = group->job_key};
            dcp_list_init(&(*entry)->link);
            dcp_list_init(&(*entry)->queue);
        }
        (*entry)->groups++;
    }
    return DC_OK;
}

void dcd_shares_leave(struct dcd_group *group) {
    while (group->shares) {
        struct dcd_share **entry = find(group, dcd_group_host(group, --group->shares));
        struct dcd_share *share = *entry;
        if (share && --share->groups == 0) {
            *entry = share->next_on_host;
            dcp_list_remove(&share->link);
            free(share);
        }
    }
}

static bool has_room(const struct dcd *dcd, const struct dcd_parcel *parcel) {
    bool alone = !dcd->shares[parcel->transfer.host]->next_on_host;
    return alone || parcel->share->in_flight < WINDOW;
}

static void launch(struct dcd *dcd, struct dcd_parcel *parcel) {
    parcel->share->in_flight += weight(parcel);
    if (dcd->fabric)
        dcd_fabric_send(dcd->fabric, &parcel->transfer, sizeof(struct dcd_mail), parcel->outgoing,
                        parcel->outgoing_size);
    else
        parcel->transfer.done(&parcel->transfer, false);
}

void dcd_share_send(struct dcd_parcel *parcel, const void *payload, size_t size) {
    const struct dcd_group *group = parcel->op->channel->group;
    parcel->share = *find(group, parcel->transfer.host);
    assert(parcel->share); /* the group has entered every one of its nodes */
    parcel->outgoing = payload;
    parcel->outgoing_size = size;
    if (size == 0 || (dcp_list_empty(&parcel->share->queue) && has_room(group->dcd, parcel)))
        launch(group->dcd, parcel);
    else
        dcp_list_append(&parcel->share->queue, &parcel->link);
}

/* This runs within the fabric, which must not be called from there. */
void dcd_share_sent(const struct dcd_parcel *parcel) {
    struct dcd_share *share = parcel->share;
    share->in_flight -= weight(parcel);
    if (!dcp_list_empty(&share->queue) && dcp_list_empty(&share->link))
        dcp_list_append(&parcel->op->channel->group->dcd->due_shares, &share->link);
}

bool dcd_shares_advance(struct dcd *dcd) {
    bool moved = false;
    DCP_EACH (struct dcd_share, share, &dcd->due_shares) {
        /* A send can end at once. Counting it all the same keeps the loop's turn short. */
        uint64_t launched = 0;
        DCP_EACH (struct dcd_parcel, parcel, &share->queue) {
            if (launched >= WINDOW || !has_room(dcd, parcel))
                break;
            launched += weight(parcel);
            dcp_list_remove(&parcel->link);
            launch(dcd, parcel);
        }
        moved |= launched > 0;
        if (launched < WINDOW || dcp_list_empty(&share->queue))
            dcp_list_remove(&share->link);
    }
    return moved;
}
