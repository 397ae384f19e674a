/* The process that stays in the foreground while the keeper runs the job. See keeper.h. */
#include "client/dcctl/cli/output.h"
#include "client/dcctl/launch/cluster.h"
#include "client/dcctl/launch/keeper.h"
#include "client/dcctl/launch/process.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static dc_status choose_names(struct dcctl_keeper *keeper, struct dcp_error *error) {
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return dcp_fail_errno(error, "drawing a name for the job");
    snprintf(keeper->name, sizeof keeper->name, "run-%012" PRIx64, random >> 16);
    dcctl_cluster_choose_folder(keeper->name, keeper->folder, sizeof keeper->folder);
    /* Hosts share the name, but not the folder: they may share a /tmp. */
    if (keeper->part)
        snprintf(keeper->name, sizeof keeper->name, "run-%.12s", keeper->part->ticket.token.text);
    return DC_OK;
}

/* Returns the keeper's wait status, and the signal that stopped the job if there was one. */
static int pass_signals_on(pid_t keeper, int socket, int *stopped_by) {
    sigset_t signals;
    dcctl_choose_signals(&signals);
    int status = 0;
    while (waitpid(keeper, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(&signals, &info);
        if (number < 0 || number == SIGCHLD)
            continue;
        /* A hang-up may go to the session's leader alone. */
        struct dcctl_signal message = {0};
        message.number = number;
        message.delivered = info.si_code == SI_KERNEL && number != SIGHUP;
        send(socket, &message, sizeof message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (dcctl_signal_stops(number))
            *stopped_by = number;
    }
    return status;
}

static int await_keeper(const struct dcctl_keeper *keeper, pid_t pid, int socket) {
    sigset_t blocked;
    dcctl_choose_signals(&blocked);
    sigorset(&blocked, &blocked, &keeper->mask);
    sigprocmask(SIG_SETMASK, &blocked, NULL);

    int stopped_by = 0;
    int status = pass_signals_on(pid, socket, &stopped_by);
    close(socket);
    if (WIFSIGNALED(status)) {
        dcctl_complain("the job's keeper %s", dcctl_describe_exit(status).text);
        dcctl_end_children(NULL, 0, 0);
        dcctl_cluster_remove_folder(keeper->folder);
    }
    sigprocmask(SIG_SETMASK, &keeper->mask, NULL);
    return dcctl_end_as_stopped(stopped_by, dcctl_exit_code(status));
}

int dcctl_keep(const struct dcctl_job *job, const struct dcctl_part *part) {
    struct dcp_error error;
    struct dcctl_keeper keeper = {.job = job, .part = part, .group = getpgrp()};
    if (choose_names(&keeper, &error) != DC_OK)
        return dcctl_report(&error);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        dcp_fail_errno(&error, "creating a socket pair");
        return dcctl_report(&error);
    }

    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &keeper.mask);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0) {
        dcp_fail_errno(&error, "starting the job");
        return dcctl_report(&error);
    }
    if (pid == 0) {
        close(ends[0]);
        keeper.launcher = ends[1];
        exit(dcctl_keeper_main(&keeper));
    }
    close(ends[1]);
    if (part) {
        close(part->link);
        close(part->listener);
    }
    return await_keeper(&keeper, pid, ends[0]);
}
