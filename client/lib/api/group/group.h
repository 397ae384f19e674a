/* What the calls that make groups have in common. */
#ifndef DCC_API_GROUP_H
#define DCC_API_GROUP_H

#include "client/lib/api/submit.h"
#include "client/lib/state/formation.h"

/* How long a formation sleeps. The daemon rings the doorbell when its answer changes, but
 * it notices some things only when it is asked. */
#define DCC_ASK_PERIOD (200 * DCP_MILLISECOND)

/* ---- options.c */

/* The options that only some calls take. */
enum dcc_group_extra {
    DCC_NO_EXTRA,
    DCC_MAY_BE_NEWCOMER,
    DCC_MAY_EXCLUDE
};

dc_status dcc_group_options_read(dc_group_options *options, const dc_group_options *given,
                                 enum dcc_group_extra extra);

/* A successor or a larger group reduces as its parent does. */
dc_status dcc_group_options_check_order(const dc_group_options *options, const dc_group *parent,
                                        const char *call);

dc_status dcc_copy_name(char name[DCP_NAME_SIZE], const char *given, const char *what);

/* Makes the handle, for dcc_formation_run. What `join` says gives way to the options, and a
 * subgroup takes the rest from its parent. */
dc_status dcc_group_create(dc_context *context, const struct dcc_formation *formation,
                           struct dcp_join *join, const dc_group_options *options,
                           dc_group **group);

/* ---- join.c: the two halves of a formation that joins as `group->join` says */

dc_status dcc_join_begin(dc_group *group, const dc_group_options *options, struct dcp_error *error);
dc_status dcc_join_finish(dc_group *group, int *fd, struct dcp_error *error);

/* ---- group.c */

/* For a context that closes. Afterwards no group of it forms in the background. */
void dcc_groups_end_formations(dc_context *context);

#endif
