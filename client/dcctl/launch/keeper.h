/* The process that owns a job. See job.h. */
#ifndef DCCTL_KEEPER_H
#define DCCTL_KEEPER_H

#include "client/dcctl/launch/job.h"

#include <limits.h>
#include <signal.h>
#include <sys/types.h>

/* What the launcher writes to the keeper for each signal. End of file means that it died. */
struct dcctl_signal {
    int number;
    bool delivered; /* the terminal sent it to the ranks as well */
};

struct dcctl_keeper {
    const struct dcctl_job *job;
    char name[32];         /* the job's, and unique */
    char folder[PATH_MAX]; /* for private daemons; made only if needed */
    int launcher;          /* a socket of dcctl_signal */
    pid_t group;           /* the launcher's process group */
    sigset_t mask;         /* the launcher's blocked signals, which the ranks inherit */
};

static inline bool dcctl_signal_stops(int number) {
    return number != SIGUSR1 && number != SIGUSR2;
}

/* Call with all signals blocked. Returns the exit code. */
int dcctl_keeper_main(const struct dcctl_keeper *keeper);

#endif
