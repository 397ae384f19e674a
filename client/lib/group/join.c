/* The ways into a group: a join, a split, and a list of ranks. */
#include "client/lib/context/wait.h"
#include "client/lib/group/group.h"
#include "client/lib/group/launcher.h"
#include "client/lib/op/submit.h"
#include "proto/base/text.h"
#include "proto/engine/bell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ASK_PERIOD (200 * DCP_MILLISECOND)

static dc_status copy_name(char name[DCP_NAME_SIZE], const char *given, const char *what) {
    size_t length = strlen(given);
    if (length == 0)
        return dcc_invalid("the %s is empty", what);
    if (length >= DCP_NAME_SIZE)
        return dcp_fail(dcc_error(), DC_ERR_LIMIT, "the %s has %zu bytes, and the limit is %d",
                        what, length, DCP_NAME_SIZE - 1);
    memset(name, 0, DCP_NAME_SIZE);
    memcpy(name, given, length + 1);
    return DC_OK;
}

static dc_status read_options(dc_group_options *options, const dc_group_options *given) {
    DCP_TRY(dcc_read_struct(options, sizeof *options, given, "dc_group_options"));
    if (options->flags & ~(unsigned)DC_GROUP_EXACT)
        return dcc_invalid("dc_group_options.flags has unknown bits: %#x", options->flags);
    if (options->id < 0 || isnan(options->timeout))
        return dcc_invalid("a group's id must not be negative, and its time-out must be a number");
    return DC_OK;
}

/* The daemon rings the bell when the answer changes. A give-up is its to word: it knows who came.
 */
static dc_status await_ranks(dc_group *group, dc_group *parent, int *fd, struct dcp_error *error) {
    dc_context *context = group->context;
    struct dcp_ticket ticket;
    struct dcp_call join = {DCP_JOIN,      &group->join, sizeof group->join, NULL, &ticket,
                            sizeof ticket, NULL};
    struct dcp_call ask = {DCP_JOINED,           &ticket, sizeof ticket, NULL, &group->joined,
                           sizeof group->joined, fd};
    uint64_t start = dcp_now(), timeout = atomic_load(&group->timeout);
    DCP_TRY(dcp_call(&context->daemon, &join, error));
    for (bool interrupted = false;; interrupted = dcc_interrupted(context)) {
        unsigned heard = atomic_load(context->bell);
        uint64_t waited = dcp_now() - start + 1;
        const struct dcp_error *orphaned = parent ? dcc_group_failure(parent) : NULL;
        ticket.waited = interrupted || orphaned || waited >= timeout ? waited : 0;
        dc_status status = dcp_call(&context->daemon, &ask, error);
        if (status == DC_ERR_TIMEOUT && interrupted)
            return dcc_fail_interrupted(error);
        if (status == DC_ERR_TIMEOUT && parent && dcc_group_failure(parent))
            return dcc_report(&parent->failure, NULL);
        if (status != DC_PENDING)
            return status;
        dcp_bell_wait(context->bell, heard, dcp_min(ASK_PERIOD, timeout - waited));
    }
}

static dc_status fail_taken(int id) {
    return dcc_invalid("this context already has a group with id %d", id);
}

static bool id_is_taken(dc_context *context, int id) {
    DCP_EACH (dc_group, group, &context->groups)
        if (group->id == id)
            return true;
    return false;
}

/* Before the join, so that a taken id is refused without involving the other ranks. */
static dc_status enlist(dc_group *group, int id) {
    dc_context *context = group->context;
    pthread_mutex_lock(&context->lock);
    bool refused = id && id_is_taken(context, id);
    while (!refused && id_is_taken(context, id))
        id++;
    group->id = id;
    if (!refused)
        dcp_list_append(&context->groups, &group->link);
    pthread_mutex_unlock(&context->lock);
    return refused ? fail_taken(id) : DC_OK;
}

static dc_status enter(dc_group *group, dc_group *parent, const dc_group_options *options) {
    struct dcp_error *error = dcc_error();
    double seconds = options->timeout;
    if (seconds == 0)
        DCP_TRY(dcc_launcher_timeout(&seconds, error));
    atomic_store(&group->timeout, dcc_nanoseconds(seconds));
    group->roster.exact = group->join.flags & DCP_JOIN_EXACT;
    dcp_roster_name(&group->roster, group->join.job, group->join.name);
    DCP_TRY(enlist(group, options->id));
    int fd = -1;
    DCP_TRY(await_ranks(group, parent, &fd, error));
    DCP_TRY(dcc_channels_open(group, fd, error));
    atomic_store(&group->entered, true);
    return DC_OK;
}

static dc_status join_as(dc_context *context, dc_group *parent, struct dcp_join *join,
                         const dc_group_options *options, dc_group **group) {
    if (options->name)
        DCP_TRY(copy_name(join->name, options->name, "group's name"));
    if (options->flags & DC_GROUP_EXACT)
        join->flags |= DCP_JOIN_EXACT;
    dc_group *made = malloc(sizeof *made);
    if (!made)
        return dcp_fail_memory(dcc_error());
    *made = (dc_group){.context = context, .join = *join, .lock = PTHREAD_MUTEX_INITIALIZER};
    dcp_list_init(&made->link);
    dc_status status = enter(made, parent, options);
    if (status == DC_OK)
        *group = made;
    else
        dcc_group_free(made);
    return status;
}

dc_status dc_group_join(dc_context *context, const dc_group_options *options, dc_group **group) {
    DCC_REQUIRE(group);
    *group = NULL;
    DCP_TRY(dcc_context_check(context));
    dc_group_options read;
    DCP_TRY(read_options(&read, options));
    struct dcp_join join = {
        .name = "world", .rank = (uint32_t)read.rank, .ranks = (uint32_t)read.ranks};
    if (read.job)
        DCP_TRY(copy_name(join.job, read.job, "job's name"));
    else if (read.rank || read.ranks)
        return dcc_invalid("dc_group_options gives a rank and a size, so it needs a job as well");
    else
        DCP_TRY(dcc_launcher_identify(&join, dcc_error()));
    if ((int32_t)join.ranks < 1 || join.rank >= join.ranks)
        return dcc_invalid("rank %d is not in a group of %d; ranks count from 0 to the size less 1",
                           (int)join.rank, (int)join.ranks);
    return join_as(context, NULL, &join, &read, group);
}

/* The lineage is what makes it this subgroup of this parent, whatever it is called. */
static dc_status join_subgroup(dc_group *parent, struct dcp_join *join, dc_group_options *options,
                               dc_group **group) {
    memcpy(join->job, parent->join.job, sizeof join->job);
    join->lineage = dcp_hash(join->lineage, parent->joined.epoch) | 1;
    join->flags = parent->join.flags;
    if (options->timeout == 0) {
        uint64_t timeout = atomic_load(&parent->timeout);
        options->timeout = timeout == DCC_NEVER ? DC_FOREVER : (double)timeout / 1e9;
    }
    return join_as(parent->context, parent, join, options, group);
}

static dc_status gather_choices(dc_group *parent, int32_t (*choices)[2]) {
    dc_op op = {.size = sizeof op,
                .kind = DC_OP_ALL_GATHER,
                .type = DC_INT32,
                .group = parent,
                .count = 2,
                .in.data = choices[parent->join.rank],
                .out.data = choices,
                .label = "dc_group_split"};
    return dcc_submit_here(&op, NULL, 1);
}

/* Everything that could refuse the call, before the other ranks count it as made. */
static dc_status check_split(dc_context *context, int color, dc_group_options *options,
                             const dc_group_options *given) {
    char name[DCP_NAME_SIZE];
    DCP_TRY(read_options(options, given));
    if (options->name)
        DCP_TRY(copy_name(name, options->name, "group's name"));
    if (color < DC_NO_COLOR)
        return dcc_invalid("colour %d is negative, and not DC_NO_COLOR", color);
    pthread_mutex_lock(&context->lock);
    bool taken = options->id && id_is_taken(context, options->id);
    pthread_mutex_unlock(&context->lock);
    return taken ? fail_taken(options->id) : DC_OK;
}

dc_status dc_group_split(dc_group *parent, int color, int key, const dc_group_options *options,
                         dc_group **group) {
    DCC_REQUIRE(group);
    *group = NULL;
    DCP_TRY(dcc_group_check(parent));
    dc_group_options read;
    dc_status status = check_split(parent->context, color, &read, options);
    if (status != DC_OK)
        return dcc_refuse(status, __func__, parent);
    uint32_t self = parent->join.rank;
    int32_t(*choices)[2] = calloc(parent->join.ranks, sizeof *choices);
    if (!choices)
        return dcp_fail_memory(dcc_error());
    choices[self][0] = color;
    choices[self][1] = key;
    status = gather_choices(parent, choices);

    unsigned split = atomic_fetch_add(&parent->splits, 1);
    struct dcp_join join = {.lineage = dcp_hash(dcp_hash(0, split), (uint64_t)color)};
    for (uint32_t rank = 0; rank < parent->join.ranks; rank++) {
        if (choices[rank][0] != color)
            continue;
        join.ranks++;
        join.rank += choices[rank][1] < key || (choices[rank][1] == key && rank < self);
    }
    free(choices);
    if (status != DC_OK || color == DC_NO_COLOR)
        return status;
    snprintf(join.name, sizeof join.name, "%.200s/split%u.%d", parent->join.name, split, color);
    return join_subgroup(parent, &join, &read, group);
}

static dc_status check_members(const dc_group *parent, const int *ranks, int count) {
    unsigned char seen[DCP_MAX_RANKS / 8] = {0};
    for (int i = 0; i < count; i++) {
        uint32_t rank = (uint32_t)ranks[i];
        if (rank >= parent->join.ranks)
            return dcc_invalid("dc_group_create: rank %d is not in %s, whose ranks are 0 to %u",
                               ranks[i], parent->roster.title, parent->join.ranks - 1);
        if (seen[rank / 8] >> rank % 8 & 1)
            return dcc_invalid("dc_group_create: rank %d is listed twice", ranks[i]);
        seen[rank / 8] |= 1U << rank % 8;
    }
    if (!(seen[parent->join.rank / 8] >> parent->join.rank % 8 & 1))
        return dcc_invalid(
            "dc_group_create: this is rank %u, which is not listed; only members call",
            parent->join.rank);
    return DC_OK;
}

dc_status dc_group_create(dc_group *parent, const int *ranks, int count,
                          const dc_group_options *options, dc_group **group) {
    DCC_REQUIRE(group);
    *group = NULL;
    DCP_TRY(dcc_group_check(parent));
    DCC_REQUIRE(ranks);
    dc_group_options read;
    DCP_TRY(read_options(&read, options));
    DCP_TRY(check_members(parent, ranks, count));
    struct dcp_join join = {.ranks = (uint32_t)count, .lineage = UINT64_MAX};
    snprintf(join.name, sizeof join.name, "%.160s/", parent->join.name);
    for (int i = 0; i < count; i++) {
        join.lineage = dcp_hash(join.lineage, (uint64_t)ranks[i]);
        if ((uint32_t)ranks[i] == parent->join.rank)
            join.rank = (uint32_t)i;
        if (i < 8)
            dcp_text_append(join.name, sizeof join.name, "%s%d", i ? "," : "", ranks[i]);
        else if (i == 8)
            dcp_text_append(join.name, sizeof join.name, ",...");
    }
    return join_subgroup(parent, &join, &read, group);
}
