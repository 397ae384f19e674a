/* Subgroups, whose ranks work out their own places and then join. */
#include "client/lib/api/group/group.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

/* ---- Splitting */

static dc_op gathering(const struct dcc_formation *formation) {
    return (dc_op){.size = sizeof(dc_op),
                   .kind = DC_OP_ALL_GATHER,
                   .type = DC_INT32,
                   .group = formation->parent,
                   .count = 2,
                   .in.data = formation->choices[formation->parent->join.rank],
                   .out.data = formation->choices,
                   .label = dcc_label_or("dc_group_split")};
}

/* A stream gives the collective its place among the parent's before the call returns. */
static dc_status start_gathering(dc_context *context, struct dcc_formation *formation,
                                 struct dcp_error *error) {
    dc_op op = gathering(formation);
    DCP_TRY(dcc_stream_create_on_host(context, &formation->stream));
    formation->committed = true;
    if (dcc_submit(&op, NULL, 1, formation->stream) == DC_OK)
        return DC_OK;
    struct dcp_error cause = *error;
    dcc_stream_free(formation->stream);
    return dcc_report(&cause, NULL);
}

static dc_status finish_gathering(dc_context *context, struct dcc_formation *formation) {
    dc_op op = gathering(formation);
    if (!formation->stream)
        return dcc_submit_here(&op, NULL);
    /* Not by the free alone, which would ask the program's callback on this thread. */
    pthread_mutex_lock(&context->streams->lock);
    dcc_stream_await(formation->stream, formation->stream->pushed, DCC_NEVER, false);
    pthread_mutex_unlock(&context->streams->lock);
    return dcc_stream_free(formation->stream);
}

static dc_status begin_split(dc_group *group, const dc_group_options *options,
                             struct dcp_error *error) {
    (void)options;
    struct dcc_formation *formation = group->formation;
    dc_group *parent = formation->parent;
    if (!(formation->choices = calloc(parent->join.ranks, sizeof *formation->choices)))
        return dcp_fail_memory(error);
    formation->choices[parent->join.rank][0] = formation->color;
    formation->choices[parent->join.rank][1] = formation->key;
    atomic_fetch_add(&parent->splits, 1);
    dc_status status =
        formation->in_background ? start_gathering(group->context, formation, error) : DC_OK;
    if (status != DC_OK)
        free(formation->choices);
    return status;
}

static int compare_keys(const void *a, const void *b, void *choices) {
    int first = *(const int *)a, second = *(const int *)b;
    int32_t first_key = ((int32_t(*)[2])choices)[first][1];
    int32_t second_key = ((int32_t(*)[2])choices)[second][1];
    return first_key != second_key ? (first_key < second_key ? -1 : 1) : first - second;
}

static void sort_by_key(dc_group *group, const dc_group *parent, int32_t (*choices)[2]) {
    struct dcp_join *join = &group->join;
    uint32_t self = parent->join.rank;
    for (uint32_t rank = 0; rank < parent->join.ranks; rank++)
        if (choices[rank][0] == choices[self][0])
            group->parent_ranks[join->ranks++] = (int)rank;
    qsort_r(group->parent_ranks, join->ranks, sizeof(int), compare_keys, choices);
    for (uint32_t rank = 0; rank < join->ranks; rank++)
        if (group->parent_ranks[rank] == (int)self)
            join->rank = rank;
}

static dc_status finish_split(dc_group *group, int *fd, struct dcp_error *error) {
    struct dcc_formation *formation = group->formation;
    dc_status status = finish_gathering(group->context, formation);
    bool takes_part = status == DC_OK && formation->color != DC_NO_COLOR;
    if (takes_part)
        sort_by_key(group, formation->parent, formation->choices);
    free(formation->choices);
    if (!takes_part)
        return status;
    formation->since = dcp_run_clock();
    DCP_TRY(dcc_join_begin(group, NULL, error));
    return dcc_join_finish(group, fd, error);
}

/* Everything that could refuse the call, before the other ranks count it as made. */
static dc_status prepare_split(dc_group *parent, int color, int key, dc_group_options *options,
                               const dc_group_options *given, dc_group **group) {
    DCP_TRY(dcc_group_options_read(options, given, DCC_NO_EXTRA));
    if (color < DC_NO_COLOR)
        return dcc_invalid("colour %d is negative, and not DC_NO_COLOR", color);
    unsigned split = atomic_load(&parent->splits);
    struct dcp_join join = {.lineage = dcp_hash(dcp_hash(0, split), (uint64_t)color)};
    snprintf(join.name, sizeof join.name, "%.200s/split%u.%d", parent->join.name, split, color);
    struct dcc_formation formation = {.begin = begin_split,
                                      .finish = finish_split,
                                      .parent = parent,
                                      .discarded = color == DC_NO_COLOR,
                                      .color = color,
                                      .key = key};
    return dcc_group_create(parent->context, &formation, &join, options, group);
}

dc_status dc_group_split(dc_group *parent, int color, int key, const dc_group_options *options,
                         dc_group **group) {
    DCC_NOTE_CALLER();
    DCC_REQUIRE(group);
    *group = NULL;
    DCP_TRY(dcc_group_check(parent));
    dc_group_options read;
    dc_status status = prepare_split(parent, color, key, &read, options, group);
    return status == DC_OK ? dcc_formation_run(group, &read) : dcc_refuse(status, __func__, parent);
}

/* ---- Picking ranks */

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
    DCP_TRY(dcc_group_options_read(&read, options, DCC_NO_EXTRA));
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
    struct dcc_formation formation = {
        .begin = dcc_join_begin, .finish = dcc_join_finish, .parent = parent};
    DCP_TRY(dcc_group_create(parent->context, &formation, &join, &read, group));
    memcpy((*group)->parent_ranks, ranks, (size_t)count * sizeof *ranks);
    return dcc_formation_run(group, &read);
}
