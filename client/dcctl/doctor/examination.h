/* What the checks of dcctl doctor share. */
#ifndef DCCTL_DOCTOR_EXAMINATION_H
#define DCCTL_DOCTOR_EXAMINATION_H

#include "client/dcctl/state/state.h"

enum dcctl_health {
    DCCTL_FINE,
    DCCTL_DOUBTFUL,
    DCCTL_BROKEN
};

struct dcctl_examination {
    struct dcp_connection connection;
    cJSON *state; /* the daemon's status, or NULL */
    cJSON *findings;
    bool broken;
};

/* Takes over `finding` and `remedy`, which may be NULL. */
void dcctl_add_finding(struct dcctl_examination *exam, const char *check, enum dcctl_health health,
                       char *finding, char *remedy);

/* The daemon's soft limit, as /proc names it, or DCP_UNLIMITED. False if its process is out of our
 * sight. */
bool dcctl_daemon_limit(const struct dcctl_examination *exam, const char *name, uint64_t *limit);

size_t dcctl_count_files(const char *pattern);

/* Without a daemon, this makes the checks that need none. */
void dcctl_check_gpus(struct dcctl_examination *exam);

/* UCX, the peers, and the way from each GPU to its adapter. */
void dcctl_check_network(struct dcctl_examination *exam);

/* Has the daemon send data over every rail to every peer. */
void dcctl_check_rails(struct dcctl_examination *exam);

#endif
