/* Going on without the ranks that are lost or excluded. */
#include "client/lib/api/group/group.h"
#include "proto/v1/records.h"

#include <string.h>
#include <unistd.h>

/* After the time-out, for the ranks that did come to agree on going on without the rest. */
#define AGREEMENT_TIME (10 * DCP_SECOND)

static dc_status exclude_ranks(dc_group *group, const dc_group_options *options,
                               struct dcp_error *error) {
    dc_group *parent = group->formation->parent;
    struct dcp_connection *daemon = &parent->context->daemon;
    struct dcp_exclude request = {.group = parent->joined.group};
    struct dcp_call call = {.type = DCP_EXCLUDE, .body = &request, .size = sizeof request};
    for (int i = 0; i < options->exclude_count; i++) {
        request.ranks[request.count++] = (uint32_t)options->exclude[i];
        if (request.count == DCP_EXCLUDE_RANKS || i + 1 == options->exclude_count) {
            DCP_TRY(dcp_daemon_refuse_v1(daemon, "excluding ranks", error));
            DCP_TRY(dcp_call(daemon, &call, error));
            request.count = 0;
        }
    }
    return DC_OK;
}

static dc_status learn_survivors(dc_group *group, const dc_group *parent, struct dcp_error *error) {
    struct dcp_address address = {.group = parent->joined.group};
    uint8_t members[DCP_MAX_RANKS / 8];
    struct dcp_call call = {DCP_SURVIVORS, &address, sizeof address,
                            NULL,          members,  dcp_divide_up(parent->join.ranks, 8),
                            NULL};
    DCP_TRY(dcp_call(&group->context->daemon, &call, error));
    for (uint32_t rank = 0; rank < parent->join.ranks; rank++) {
        if (rank == parent->join.rank)
            group->join.rank = group->join.ranks;
        if (members[rank / 8] >> rank % 8 & 1)
            group->parent_ranks[group->join.ranks++] = (int)rank;
    }
    return DC_OK;
}

static dc_status await_survivors(dc_group *group, int *fd, struct dcp_error *error) {
    dc_context *context = group->context;
    const dc_group *parent = group->formation->parent;
    struct dcp_shrink request = {.group = parent->joined.group};
    memcpy(request.name, group->join.name, sizeof request.name);
    struct dcp_call ask = {DCP_SHRINK,           &request, sizeof request, NULL, &group->joined,
                           sizeof group->joined, fd};
    uint64_t timeout = atomic_load(&group->timeout);
    for (bool first = true;; first = false) {
        unsigned heard = atomic_load(&context->wait_table->doorbell);
        bool cancelled =
            group->formation->withdrawn || (!first && dcc_formation_is_cancelled(group));
        request.waited = dcp_run_clock() - group->formation->since;
        if (request.waited >= timeout)
            request.patience =
                request.waited - timeout < AGREEMENT_TIME ? DCP_IMPATIENT : DCP_GIVING_UP;
        if (cancelled)
            request.patience = DCP_GIVING_UP;
        dc_status status = dcp_call(&context->daemon, &ask, error);
        if (status == DC_PENDING) {
            dcc_await_doorbell(context, heard, dcp_min(DCC_ASK_PERIOD, timeout - request.waited));
            continue;
        }
        if (status == DC_OK && (cancelled || (status = learn_survivors(group, parent, error))))
            close(*fd);
        return cancelled ? dcc_fail_interrupted(error) : status;
    }
}

static dc_status check_excluded(const dc_group *parent, const int *ranks, int count) {
    if (count < 0 || (count && !ranks))
        return dcc_invalid("dc_group_shrink: exclude_count is %d%s", count,
                           ranks ? "" : ", and `exclude` is NULL");
    for (int i = 0; i < count; i++) {
        if ((uint32_t)ranks[i] >= parent->join.ranks)
            return dcc_invalid("dc_group_shrink: rank %d is not in %s, whose ranks are 0 to %u",
                               ranks[i], parent->roster.title, parent->join.ranks - 1);
        if ((uint32_t)ranks[i] == parent->join.rank)
            return dcc_invalid("dc_group_shrink: this is rank %d, which is excluded; only the "
                               "ranks that go on call",
                               ranks[i]);
    }
    return DC_OK;
}

dc_status dc_group_shrink(dc_group *parent, const dc_group_options *options, dc_group **group) {
    DCC_REQUIRE(group);
    *group = NULL;
    DCP_TRY(dcc_group_check(parent));
    dc_group_options read;
    DCP_TRY(dcc_group_options_read(&read, options, DCC_MAY_EXCLUDE));
    DCP_TRY(check_excluded(parent, read.exclude, read.exclude_count));
    DCP_TRY(dcc_group_options_check_order(&read, parent, __func__));
    struct dcc_formation formation = {
        .begin = exclude_ranks, .finish = await_survivors, .parent = parent};
    struct dcp_join join = {0};
    memcpy(join.name, parent->join.name, sizeof join.name);
    DCP_TRY(dcc_group_create(parent->context, &formation, &join, &read, group));
    return dcc_formation_run(group, &read);
}
