/* Deciding that a wait is hopeless, and saying why. Waiting ranks report in a few times a second,
 * so the daemon needs no timer for them. */
#ifndef DCD_WATCH_H
#define DCD_WATCH_H

#include "daemon/group/group.h"

/* A call that the library refused. It counts against its rank only if no corrected one follows. */
struct dcd_refusal {
    uint64_t channel, time;
    struct dcp_error error;
};

void dcd_watch_waiting(struct dcd_member *member, struct dcd_channel *channel,
                       const struct dcp_waiting *waiting);
void dcd_watch_refused(struct dcd_member *member, uint64_t channel, const struct dcp_error *error);
/* Whether the client has a refused call that it has yet to mend, which will soon fail its group. */
bool dcd_watch_awaits_correction(const struct dcd_client *client);
void dcd_watch_leaving(struct dcd_member *member, enum dcd_leaving how);

/* Whether the rank is still in the wait that it last reported. */
bool dcd_member_is_waiting(const struct dcd_member *member);

/* From other nodes. */
void dcd_watch_hear_departure(struct dcd_group *group, const struct dcd_departure *departure);
void dcd_watch_hear_nudge(struct dcd_group *group, const struct dcd_question *question);

#endif
