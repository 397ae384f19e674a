#include "daemon/state/executor.h"

#include "daemon/base/log.h"
#include "daemon/fabric/fabric.h"
#include "proto/base/text.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static bool object(struct dcd_group *group,
                                                         const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(group->kernels.objection, sizeof group->kernels.objection, format, arguments);
    va_end(arguments);
    return false;
}

static bool each_rank_suits(struct dcd_group *group) {
    uint32_t count = group->roster.placement.local_ranks;
    for (const struct dcd_member *member = group->members; member < group->members + count;
         member++) {
        if (member->client->device == DCP_ON_HOST)
            return object(group, "rank %u has no GPU", member->rank);
        if (member->client->delegates)
            return object(group, "DC_SUBMIT is socket in rank %u", member->rank);
        if (member->client->kernels == DCP_KERNELS_DAEMON)
            return object(group, "DC_DEVICE_KERNELS is daemon in rank %u", member->rank);
    }
    if (count > DCP_MAX_LENDERS)
        return object(group, "the node has %u of its ranks, and the limit is %d", count,
                      DCP_MAX_LENDERS);
    return true;
}

/* Without MPS, kernels that wait for each other on one GPU take turns, a time slice each. */
static bool each_pair_suits(struct dcd_group *group) {
    const struct dcd_member *end = group->members + group->roster.placement.local_ranks;
    struct dcp_topology topology = {0};
    dcd_devices_islands(group->dcd->devices, topology.island);
    for (const struct dcd_member *first = group->members; first < end; first++) {
        for (const struct dcd_member *second = first + 1; second < end; second++) {
            const struct dcd_client *a = first->client, *b = second->client;
            bool insist = a->kernels == DCP_KERNELS_RANK && b->kernels == DCP_KERNELS_RANK;
            if (!dcp_devices_are_linked(&topology, a->device, b->device))
                return object(group, "the GPUs of ranks %u and %u have no peer access%s",
                              first->rank, second->rank,
                              group->dcd->config.cuda.peer_access ? ""
                                                                  : ", as cuda.peer_access is off");
            if (a->device == b->device && !(a->has_mps && b->has_mps) && !insist)
                return object(group, "ranks %u and %u share a GPU without MPS", first->rank,
                              second->rank);
        }
    }
    return true;
}

static bool suits(struct dcd_group *group) {
    if (group->roster.version == 1)
        return object(group, "%s speaks only protocol 1", group->old_member);
    return each_rank_suits(group) && each_pair_suits(group);
}

static void put_on_trial(struct dcd_group *group) {
    struct dcp_executor *executor = group->roster.executor;
    uint32_t count = group->roster.placement.local_ranks;
    for (uint32_t local_rank = 0; local_rank < count; local_rank++)
        for (uint32_t other = 0; other < count; other++)
            executor->lenders[local_rank].sharers +=
                group->members[other].client->device == group->members[local_rank].client->device;
    executor->has_pools = group->dcd->fabric && dcd_fabric_takes_devices(group->dcd->fabric);
    group->kernels.is_candidate = true;
    group->kernels.state = DCP_EXECUTOR_ON_TRIAL;
    atomic_store(&executor->state, DCP_EXECUTOR_ON_TRIAL);
}

void dcd_executor_choose(struct dcd_group *group) {
    bool is_wished = false;
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        const struct dcd_client *client = group->members[local_rank].client;
        group->kernels.has_device |= client->device != DCP_ON_HOST;
        is_wished |= client->device != DCP_ON_HOST && client->kernels != DCP_KERNELS_DAEMON;
    }
    if (!group->kernels.has_device)
        return;
    if (suits(group)) {
        put_on_trial(group);
        return;
    }
    if (group->roster.version > 1)
        memcpy(group->roster.executor->reason, group->kernels.objection, DCP_REASON_SIZE);
    if (is_wished)
        dcd_executor_log(group);
}

enum dcp_executor_state dcd_executor_state(struct dcd_group *group) {
    if (group->kernels.state == DCP_EXECUTOR_ON_TRIAL) {
        unsigned said = atomic_load(&group->roster.executor->state);
        group->kernels.state =
            said <= DCP_EXECUTOR_RANK ? (enum dcp_executor_state)said : DCP_EXECUTOR_DAEMON;
    }
    return group->kernels.state;
}

const char *dcd_executor_describe(struct dcd_group *group, char reason[DCP_REASON_SIZE]) {
    static const char *const names[] = {[DCP_EXECUTOR_DAEMON] = "daemon",
                                        [DCP_EXECUTOR_ON_TRIAL] = "trial",
                                        [DCP_EXECUTOR_RANK] = "rank"};
    enum dcp_executor_state state = dcd_executor_state(group);
    bool failed_trial = group->kernels.is_candidate && state == DCP_EXECUTOR_DAEMON;
    memcpy(reason, failed_trial ? group->roster.executor->reason : group->kernels.objection,
           DCP_REASON_SIZE);
    dcp_text_sanitize(reason, DCP_REASON_SIZE);
    return group->kernels.has_device ? names[state] : NULL;
}

void dcd_executor_log(struct dcd_group *group) {
    char reason[DCP_REASON_SIZE];
    enum dcp_executor_state state = dcd_executor_state(group);
    if (group->kernels.is_logged || state == DCP_EXECUTOR_ON_TRIAL ||
        !dcd_executor_describe(group, reason))
        return;
    group->kernels.is_logged = true;
    if (state == DCP_EXECUTOR_RANK)
        dcd_log(DCD_INFO, "%s uses its ranks' kernels", group->roster.title);
    else
        dcd_log(group->kernels.is_candidate ? DCD_WARNING : DCD_INFO,
                "%s uses the daemon's kernels: %s", group->roster.title, reason);
}
