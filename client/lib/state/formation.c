#include "client/lib/state/formation.h"

#include "client/lib/state/trial.h"
#include "client/lib/state/wait.h"
#include "proto/base/thread.h"
#include "proto/shm/doorbell.h"

#include <math.h>
#include <stdlib.h>

/* ---- The handle */

dc_status dcc_formation_create(dc_context *context, const struct dcc_formation *formation,
                               const struct dcp_join *join, int id, dc_group **group) {
    dc_group *made = malloc(sizeof *made);
    if (!made)
        return dcp_fail_memory(dcc_error());
    const dc_group *parent = formation->parent;
    *made = (dc_group){.context = context,
                       .references = 1,
                       .join = *join,
                       .formation = malloc(sizeof *formation),
                       .parent_ranks = parent ? calloc(parent->join.ranks, sizeof(int)) : NULL,
                       .roster.exact = join->flags & DCP_JOIN_EXACT,
                       .roster.tree = join->flags & DCP_JOIN_TREE,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    dcp_list_init(&made->link);
    dcp_roster_name(&made->roster, join->job, join->name);
    if (made->formation) {
        *made->formation = *formation;
        bool is_newcomer = join->flags & DCP_JOIN_NEWCOMER;
        made->formation->rank = is_newcomer ? -1 : (int)(parent ? parent->join.rank : join->rank);
    }
    dc_status status = made->formation && (!parent || made->parent_ranks)
                           ? dcc_group_register(made, id, !formation->discarded)
                           : dcp_fail_memory(dcc_error());
    if (status == DC_OK)
        *group = made;
    else
        dcc_group_leave(made);
    return status;
}

/* ---- Forming */

static dc_status complete(dc_group *group, struct dcp_error *error) {
    int fd = -1;
    DCP_TRY(group->formation->finish(group, &fd, error));
    if (fd < 0)
        return DC_OK;
    DCP_TRY(dcc_channels_open(group, fd, error));
    if (!group->context->collectives || !group->roster.executor ||
        group->roster.executor->state != DCP_EXECUTOR_ON_TRIAL)
        return DC_OK;
    group->formation->is_on_trial = true;
    return dcc_trial_run(group, error);
}

/* With the context's lock, after which this thread must not touch the context. */
static void release_parent(dc_context *context, dc_group *parent) {
    if (parent)
        atomic_fetch_sub(&parent->children, 1);
    dcc_wake_sleepers(context);
}

/* With the context's lock. The daemon may have let the rank in, though too late. */
static void end_in_failure(dc_group *group, const struct dcp_error *error) {
    const struct dcc_formation *formation = group->formation;
    struct dcp_report report = {{group->joined.group, DCP_COLLECTIVES}, formation->reason};
    bool aborted = formation->reason.status != DC_OK;
    if (group->joined.group && aborted)
        dcp_notify(&group->context->daemon, DCP_FAIL, &report, sizeof report);
    if (group->joined.group)
        dcp_notify(&group->context->daemon, DCP_LEAVE, &report.address, sizeof report.address);
    group->joined.group = 0;
    group->failure = aborted ? formation->reason : *error;
    group->state = DCC_GROUP_UNFORMED;
}

static void *form_in_background(void *argument) {
    dc_group *group = argument;
    dc_context *context = group->context;
    struct dcc_formation *formation = group->formation;
    struct dcp_error *error = dcc_error();
    dc_status status = complete(group, error);
    pthread_mutex_lock(&context->lock);
    if (status == DC_OK && formation->withdrawn)
        status = dcc_fail_interrupted(error);
    dc_group *parent = formation->parent;
    bool discarded = formation->discarded;
    if (status == DC_OK)
        group->state = DCC_GROUP_ACTIVE;
    else
        end_in_failure(group, error);
    if (discarded) {
        pthread_mutex_unlock(&context->lock);
        dcc_group_leave(group);
        pthread_mutex_lock(&context->lock);
    }
    release_parent(context, parent);
    pthread_mutex_unlock(&context->lock);
    return NULL;
}

/* Without a thread, the call blocks rather than leave the other ranks with half a formation. */
static void start_thread(dc_group *group) {
    pthread_t thread;
    struct dcp_error ignored;
    if (dcp_thread_start(&thread, "dc-forming", form_in_background, group, &ignored) == DC_OK)
        pthread_detach(thread);
    else
        form_in_background(group);
}

dc_status dcc_formation_run(dc_group **group, const dc_group_options *options) {
    dc_group *made = *group;
    struct dcc_formation *formation = made->formation;
    struct dcp_error *error = dcc_error();
    formation->in_background = options->flags & DC_GROUP_NONBLOCKING;
    formation->since = dcp_run_clock();
    dc_status status = formation->begin(made, options, error);
    if (status != DC_OK || formation->discarded)
        *group = NULL;
    if (status == DC_OK && formation->in_background) {
        if (formation->parent)
            atomic_fetch_add(&formation->parent->children, 1);
        start_thread(made);
        return DC_OK;
    }
    if (status == DC_OK && (status = complete(made, error)) == DC_OK && *group) {
        made->state = DCC_GROUP_ACTIVE;
        return DC_OK;
    }
    *group = NULL;
    dcc_group_leave(made);
    return status;
}

/* ---- Giving up */

bool dcc_formation_is_cancelled(const dc_group *group) {
    const struct dcc_formation *formation = group->formation;
    return formation->in_background ? formation->withdrawn : dcc_interrupted(group->context);
}

/* With the context's lock. */
static void cancel(dc_group *group, const struct dcp_error *reason) {
    if (group->formation->withdrawn)
        return;
    if (reason)
        group->formation->reason = *reason;
    group->formation->withdrawn = true;
    dcp_doorbell_ring(&group->context->wait_table->doorbell);
}

void dcc_formations_cancel(dc_group *parent) {
    pthread_mutex_lock(&parent->context->lock);
    DCP_EACH (dc_group, group, &parent->context->groups)
        if (group->state == DCC_GROUP_FORMING && group->formation->parent == parent)
            cancel(group, NULL);
    pthread_mutex_unlock(&parent->context->lock);
}

static enum dcc_progress poll_withdrawal(void *work, struct dcc_poll *poll) {
    const dc_group *group = work;
    poll->shares_core = true;
    return group->state != DCC_GROUP_FORMING || group->formation->committed ? DCC_DONE : DCC_IDLE;
}

bool dcc_formation_withdraw(dc_group *group, const struct dcp_error *reason) {
    pthread_mutex_lock(&group->context->lock);
    bool forming = group->state == DCC_GROUP_FORMING;
    if (forming)
        cancel(group, reason);
    pthread_mutex_unlock(&group->context->lock);
    /* A trial may take a moment to stop its kernels, and only the handle's end must follow that. */
    if (forming && !(reason && group->formation->is_on_trial))
        dcc_wait(group->context, poll_withdrawal, group, DCC_NEVER);
    return forming;
}

bool dcc_formation_discard(dc_group *group) {
    if (!dcc_formation_withdraw(group, NULL))
        return false;
    pthread_mutex_lock(&group->context->lock);
    bool taken_over = group->formation->discarded = group->state == DCC_GROUP_FORMING;
    if (taken_over)
        dcc_group_unregister(group);
    pthread_mutex_unlock(&group->context->lock);
    return taken_over;
}

/* ---- Waiting */

/* Why it has not formed and never will, or NULL. An abort counts even while it is committed. */
static const struct dcp_error *failure_to_form(const dc_group *group) {
    const struct dcc_formation *formation = group->formation;
    if (group->state == DCC_GROUP_UNFORMED)
        return &group->failure;
    return formation->withdrawn && formation->reason.status != DC_OK ? &formation->reason : NULL;
}

dc_status dcc_group_refuse_unformed(const dc_group *group) {
    if (failure_to_form(group))
        return dcc_report(failure_to_form(group), NULL);
    return dcc_invalid("%s is still forming; wait for it with dc_group_wait", group->roster.title);
}

dc_status dc_group_status(dc_group *group, dc_outcome *outcome) {
    DCP_TRY(dcc_group_check_handle(group));
    if (!dcc_group_has_formed(group))
        return failure_to_form(group) ? dcc_report(failure_to_form(group), outcome)
                                      : dcc_report_pending(outcome);
    dcc_group_check_daemon(group);
    return dcc_report(dcc_group_failure(group), outcome);
}

struct group_wait {
    const dc_group *group;
    bool interrupted;
};

static enum dcc_progress poll_forming(void *work, struct dcc_poll *poll) {
    struct group_wait *wait = work;
    const dc_group *group = wait->group;
    poll->shares_core = true;
    if (group->state != DCC_GROUP_FORMING || failure_to_form(group))
        return DCC_DONE;
    wait->interrupted = poll->check && dcc_interrupted(group->context);
    return wait->interrupted ? DCC_DONE : DCC_IDLE;
}

dc_status dc_group_wait(dc_group *group, double seconds, dc_outcome *outcome) {
    DCP_TRY(dcc_group_check_handle(group));
    if (isnan(seconds))
        return dcc_invalid("dc_group_wait: the time is not a number");
    struct group_wait wait = {.group = group};
    dcc_wait(group->context, poll_forming, &wait, dcp_deadline(dcc_nanoseconds(seconds)));
    return wait.interrupted ? dcc_fail_interrupted(dcc_error()) : dc_group_status(group, outcome);
}

dc_status dc_group_abort(dc_group *group, const char *reason) {
    DCP_TRY(dcc_group_check_handle(group));
    bool formed = dcc_group_has_formed(group);
    struct dcp_error error;
    int rank = formed ? (int)group->join.rank : group->formation->rank;
    char who[32] = "a newcomer";
    if (rank >= 0)
        snprintf(who, sizeof who, "rank %d", rank);
    dcp_error_set(&error, DC_ERR_ABORTED, "%s: %s%s aborted it%s%s", group->roster.title, who,
                  !formed && group->formation->parent ? " of its parent" : "", reason ? ": " : "",
                  reason ? reason : "");
    error.rank = formed || !group->formation->parent ? rank : -1;
    if (!dcc_formation_withdraw(group, &error) && dcc_group_has_formed(group))
        dcc_group_fail(group, &error);
    return DC_OK;
}
