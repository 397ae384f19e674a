#include "client/dcctl/launch/job.h"

#include "client/dcctl/cli/command.h"
#include "client/dcctl/cli/output.h"
#include "client/dcctl/launch/cluster.h"
#include "client/dcctl/launch/keeper.h"
#include "client/dcctl/launch/process.h"
#include "proto/base/limits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static dc_status check_shape(const struct dcctl_job *job, struct dcp_error *error) {
    if (job->nodes > job->ranks)
        return dcp_fail(error, DC_ERR_INVALID,
                        "%" PRIu64 " nodes need at least as many ranks, not %" PRIu64, job->nodes,
                        job->ranks);
    uint64_t per_node = dcp_divide_up(job->ranks, dcp_max(job->nodes, 1));
    if (per_node > DCP_MAX_SEATS)
        return dcp_fail(error, DC_ERR_LIMIT,
                        "a node takes up to %d ranks of a job, not %" PRIu64 "; raise --nodes",
                        DCP_MAX_SEATS, per_node);
    return DC_OK;
}

static dc_status choose_names(struct dcctl_keeper *keeper, struct dcp_error *error) {
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return dcp_fail_errno(error, "drawing a name for the job");
    snprintf(keeper->name, sizeof keeper->name, "run-%012" PRIx64, random >> 16);
    dcctl_cluster_choose_folder(keeper->name, keeper->folder, sizeof keeper->folder);
    return DC_OK;
}

/* What nohup and the like ignore stays ignored. */
static void choose_signals(sigset_t *signals) {
    static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigemptyset(signals);
    sigaddset(signals, SIGCHLD);
    for (size_t i = 0; i < DCP_LENGTH(passed_on); i++) {
        struct sigaction action;
        if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(signals, passed_on[i]);
    }
}

/* Returns the keeper's wait status, and the signal that stopped the job if there was one. */
static int pass_signals_on(pid_t keeper, int socket, int *stopped_by) {
    sigset_t signals;
    choose_signals(&signals);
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
    choose_signals(&blocked);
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
    /* A shell leaves its loop only if the command dies of the signal. */
    if (stopped_by && stopped_by != SIGQUIT && dcctl_exit_code(status) == 128 + stopped_by)
        raise(stopped_by);
    return dcctl_exit_code(status);
}

int dcctl_job_run(const struct dcctl_job *job) {
    struct dcp_error error;
    if (check_shape(job, &error) != DC_OK)
        return dcctl_usage_error(NULL, "%s", error.text);
    struct dcctl_keeper keeper = {.job = job, .group = getpgrp()};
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
    return await_keeper(&keeper, pid, ends[0]);
}
