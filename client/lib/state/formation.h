/* How a group comes to be, whichever call asks for it. The call begins the formation, so that what
 * it asks of the daemon and of the parent keeps the order of the program's calls. The rest is a
 * blocking function, which runs on the calling thread or, if the call must return at once, on a
 * thread of its own. So the other ranks never depend on this one's polling. */
#ifndef DCC_FORMATION_H
#define DCC_FORMATION_H

#include "client/lib/state/group.h"

struct dcc_formation {
    /* `finish` follows a `begin` that succeeded. It gives the group's board, or leaves *fd at -1 if
     * this rank is to be in no group. */
    dc_status (*begin)(dc_group *group, const dc_group_options *options, struct dcp_error *error);
    dc_status (*finish)(dc_group *group, int *fd, struct dcp_error *error);
    dc_group *parent; /* or NULL. It is not destroyed before the formation ends */
    int rank;         /* for messages: in the parent if there is one, and -1 for a newcomer */
    bool in_background;
    bool discarded; /* nobody has the handle, so the group is left when the formation ends */
    /* The other ranks count on this one, and it cannot make the call again. So if it is given up,
     * the group still forms, and is then failed or left. */
    bool committed;
    atomic_bool is_on_trial; /* the daemon has formed it, and the ranks try their kernels */
    atomic_bool withdrawn;   /* publishes `reason` */
    struct dcp_error reason; /* for the other ranks, unless its status is DC_OK */
    uint64_t since;          /* on dcp_run_clock */

    /* What `begin` and `finish` are given and pass on. */
    uint64_t ticket;
    int count, color, key;
    int32_t (*choices)[2];
    dc_stream *stream;
};

/* Makes a handle that has yet to form. An id that is taken is refused here,
 * without involving the other ranks. */
dc_status dcc_formation_create(dc_context *context, const struct dcc_formation *formation,
                               const struct dcp_join *join, int id, dc_group **group);

/* Forms the group, or starts to. Frees it and sets *group to NULL if that fails, or if this rank is
 * to be in no group. */
dc_status dcc_formation_run(dc_group **group, const dc_group_options *options);

/* For `finish`: whether the program no longer wants the group. That may ask its callback. */
bool dcc_formation_is_cancelled(const dc_group *group);

/* Has a group that is forming give up, and waits for that unless it is committed, or is aborted in
 * its trial. `reason` is NULL but for an abort. False if the group has formed, or had failed to. */
bool dcc_formation_withdraw(dc_group *group, const struct dcp_error *reason);

/* Withdraws, for a handle that is being destroyed. True if its formation has taken it over. */
bool dcc_formation_discard(dc_group *group);

/* Has the groups that are forming from `parent` give up, without waiting for them. */
void dcc_formations_cancel(dc_group *parent);

#endif
