/* Starts a job's ranks on this machine, waits for them, and leaves nothing behind.
 *
 * The calling process only passes signals on. A child of it, the keeper, owns the ranks, the
 * private daemons and their folder. Whichever of the two is killed, the other cleans up. The ranks
 * stay in the caller's process group, so the terminal treats them as the foreground job; the keeper
 * and the daemons leave it, so that ^C reaches the ranks while their daemon still serves. */
#ifndef DCCTL_JOB_H
#define DCCTL_JOB_H

#include "proto/base/util.h"

#define DCCTL_MAX_RANKS 4096
#define DCCTL_MAX_NODES 256
#define DCCTL_DEFAULT_GRACE (3 * DCP_SECOND)

struct dcctl_job {
    uint64_t ranks;
    uint64_t
        nodes; /* private daemons; 0: the node's own daemon if it answers, else a private one */
    uint64_t grace; /* nanoseconds that ranks get to end by themselves */
    bool bind;      /* each rank to one CPU */
    char **command;
};

/* Returns the exit code: that of the first rank to fail, if one does. After a signal to stop, it
 * ends this process with that signal. */
int dcctl_job_run(const struct dcctl_job *job);

#endif
