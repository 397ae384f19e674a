/* Brings a job's hosts together, and tells each what the others report. See link.h. */
#ifndef DCCTL_HUB_H
#define DCCTL_HUB_H

#include "client/dcctl/launch/link.h"

#include <sys/types.h>

struct dcctl_hub {
    const struct dcp_hosts *hosts;
    uint64_t patience;          /* nanoseconds for all hosts to arrive */
    struct dcctl_ticket ticket; /* all but its address */
    int listener;
    /* Either the hub's process started the hosts, and passes its signals on... */
    pid_t shells[DCCTL_MAX_HOSTS]; /* 0 once reaped */
    int stopped_by;                /* a signal, or 0 */
    /* ...or they find the ticket in this file, which goes once nobody needs it. */
    const char *ticket_file;
};

/* Draws the ticket, and opens its port. */
dc_status dcctl_hub_open(struct dcctl_hub *hub, struct dcp_error *error);

/* Call with dcctl_choose_signals blocked. Returns the job's exit code. */
int dcctl_hub_serve(struct dcctl_hub *hub);

#endif
