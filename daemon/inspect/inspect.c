#include "daemon/inspect/inspect.h"

#include "daemon/base/dispose.h"
#include "daemon/inspect/checkup.h"
#include "daemon/inspect/metrics/metrics.h"
#include "daemon/inspect/reports/reports.h"
#include "daemon/membership/waitlist.h"
#include "daemon/monitor/facts/archive.h"
#include "daemon/monitor/query.h"
#include "proto/base/text.h"
#include "proto/wire/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_PENDING 8 /* of one user, that wait for a query */
#define RECENT_DEPTH 64

static const struct report {
    const char *name;
    dcd_stage *const *of_node;
    dcd_job_report *of_jobs;
    enum dcd_topic topic;
    uint32_t depth;
    bool ended_jobs; /* are included */
    enum dcd_detail detail;
} reports[] = {
    {"status", .of_node = dcd_report_status},
    {"streams", .of_node = dcd_report_streams},
    {"ops", .of_node = dcd_report_ops},
    {"metrics", .of_node = dcd_report_metrics},
    {"new_checkup", .of_node = dcd_report_new_checkup},
    {"checkup", .of_node = dcd_report_checkup},
    {"why", .of_jobs = dcd_report_why, DCD_ABOUT_WAITS, .detail = DCD_ASK_LINES},
    {"stacks", .of_jobs = dcd_report_stacks, DCD_ABOUT_WAITS, .detail = DCD_ASK_STACKS},
    {"lateness", .of_jobs = dcd_report_history, DCD_ABOUT_LIVE_HISTORY, RECENT_DEPTH, false},
    {"history", .of_jobs = dcd_report_history, DCD_ABOUT_HISTORY, DCP_RECORDER_LENGTH, true},
    {"trace", .of_jobs = dcd_report_trace, DCD_ABOUT_HISTORY, DCP_RECORDER_LENGTH, true},
};

static dc_status open_report(struct dcd_json_writer *writer, struct dcp_error *error) {
    int fd = dcp_memfd_create("dc-report");
    *writer = (struct dcd_json_writer){.out = fd < 0 ? NULL : fdopen(fd, "w")};
    if (writer->out)
        return DC_OK;
    dc_status status = dcp_fail_errno(error, "starting a report");
    if (fd >= 0)
        close(fd);
    return status;
}

static void send_report(struct dcd_client *client, struct dcd_json_writer *writer) {
    struct dcp_error error;
    dcd_writer_end(writer);
    if (fflush(writer->out) == 0 && !ferror(writer->out) && !writer->failed) {
        dcd_client_reply(client, NULL, 0, fileno(writer->out));
    } else {
        if ((uint64_t)lseek(fileno(writer->out), 0, SEEK_END) >= dcp_rlimit(RLIMIT_FSIZE))
            errno = EFBIG;
        else
            errno = ENOMEM;
        (void)dcp_fail_errno(&error, "writing the report");
        dcd_client_reply_error(client, &error);
    }
    /* If the client has gone, the last close frees the report's pages. */
    int fd = fcntl(fileno(writer->out), F_DUPFD_CLOEXEC, 0);
    fclose(writer->out);
    if (fd >= 0)
        dcd_dispose(client->dcd->loop, fd, NULL, 0);
}

/* ---- Reports on this node */

struct node_request {
    struct dcd_node_report report;
    struct dcd_client *client;
    struct dcp_error error; /* if the report could not start */
};

/* Its file is opened only once its turn has come, since no quota counts that descriptor. */
static bool write_node_report(struct dcd_task *task) {
    struct node_request *request = DCP_CONTAINER(task, struct node_request, report.walk.task);
    struct dcd_json_writer *writer = &request->report.writer;
    if (!writer->out && (request->client->closed || open_report(writer, &request->error) != DC_OK))
        return false;
    return dcd_walk_step(task);
}

static void on_node_report_written(struct dcd_task *task) {
    struct node_request *request = DCP_CONTAINER(task, struct node_request, report.walk.task);
    if (request->report.writer.out)
        send_report(request->client, &request->report.writer);
    else
        dcd_client_reply_error(request->client, &request->error);
    dcd_client_unref(request->client);
    free(request);
}

static dc_status start_node_report(struct dcd_client *client, dcd_stage *const *stages,
                                   struct dcp_error *error) {
    static const struct dcd_task_kind reporting = {"writing a report", write_node_report,
                                                   on_node_report_written};
    struct node_request *request = calloc(1, sizeof *request);
    if (!request)
        return dcp_fail_memory(error);
    request->report.viewer = request->client = client;
    dcd_client_ref(client);
    dcd_walk_start(&request->report.walk, client->dcd, &reporting, client->uid, stages);
    return DC_OK;
}

/* ---- Reports on whole jobs */

struct dcd_pending_reports {
    struct dcp_list list;
};

void dcd_inspect_init(struct dcd *dcd) {
    dcd->pending_reports = dcd_module_alloc(dcd, sizeof *dcd->pending_reports);
    dcp_list_init(&dcd->pending_reports->list);
    dcd_checkup_init(dcd);
}

/* A report on whole jobs, while their nodes are being queried. */
struct pending_report {
    struct dcp_list link;
    struct dcd_client *client;
    const struct report *report;
    struct dcp_inspect request;
    bool scope_overflowed; /* some job did not fit in the scope */
    struct dcd_walk walk;  /* that chooses the jobs */
    struct dcd_json_writer writer;
    struct dcd_query query;
};

/* This is the only check of permission for a report on jobs. The other daemons answer for whatever
 * jobs it lets into the scope. */
static void add_job_to_scope(struct dcd_walk *walk, struct dcd_job job, uint64_t stem) {
    struct pending_report *pending = DCP_CONTAINER(walk, struct pending_report, walk);
    uint64_t wanted = dcd_name_hash(pending->request.job);
    if (dcd_client_may_see_tenant(pending->client, job.uid, &job.token) &&
        (!pending->request.job[0] || wanted == job.name || wanted == stem))
        pending->scope_overflowed |= !dcd_scope_add(&pending->query.request.scope, &job);
}

static bool choose_by_join(struct dcd_walk *walk) {
    const struct dcd_join *join = DCD_WALK_TAKE(struct dcd_join, walk, dcd_join_list(walk->dcd));
    if (join && join->waiting && join->client) {
        const struct dcd_announcement *announced = &join->announcement;
        const char *name = announced->join.job;
        add_job_to_scope(walk, dcd_job_named(announced->uid, &announced->token, name),
                         dcd_stem_hash(name));
    }
    return join != NULL;
}

static bool takes_ended_jobs(struct dcd_walk *walk) {
    return DCP_CONTAINER(walk, struct pending_report, walk)->report->ended_jobs;
}

static bool choose_by_group(struct dcd_walk *walk) {
    const struct dcd_group *group = dcd_walk_take_group(walk);
    if (group && (!dcd_group_has_ended(group) || takes_ended_jobs(walk)))
        add_job_to_scope(walk, dcd_job_of(group), dcd_stem_hash(group->join.job));
    return group != NULL;
}

static bool choose_by_record(struct dcd_walk *walk) {
    uint64_t stem = 0;
    const struct dcd_job *job = takes_ended_jobs(walk) ? dcd_archive_take_job(walk, &stem) : NULL;
    if (job)
        add_job_to_scope(walk, *job, stem);
    return job != NULL;
}

static void write_report(struct dcd_query *query) {
    struct pending_report *pending = DCP_CONTAINER(query, struct pending_report, query);
    pending->report->of_jobs(&pending->writer, &query->facts, &pending->request);
    if (pending->scope_overflowed)
        dcd_writer_add(&pending->writer, dcd_json_gap(NULL, true));
}

static void free_pending(struct pending_report *pending) {
    dcd_client_unref(pending->client);
    dcp_list_remove(&pending->link);
    free(pending);
}

static void on_report_written(struct dcd_query *query) {
    struct pending_report *pending = DCP_CONTAINER(query, struct pending_report, query);
    send_report(pending->client, &pending->writer);
    free_pending(pending);
}

static dc_status start_query(struct pending_report *pending, struct dcp_error *error) {
    const struct dcd_client *client = pending->client;
    const struct report *report = pending->report;
    if (pending->request.job[0] && !pending->query.request.scope.count)
        return dcp_fail(error, DC_ERR_INVALID, "node %s has no %s \"%s\" that you may see",
                        client->dcd->config.cluster.node,
                        report->ended_jobs ? "record of a job" : "job", pending->request.job);
    DCP_TRY(open_report(&pending->writer, error));
    pending->query.request.depth = report->depth;
    pending->query.request.detail = report->detail;
    dcd_query_start(&pending->query, client->dcd, client->uid, report->topic, write_report,
                    on_report_written);
    return DC_OK;
}

static void on_jobs_chosen(struct dcd_task *task) {
    struct pending_report *pending = DCP_CONTAINER(task, struct pending_report, walk.task);
    struct dcp_error error;
    if (start_query(pending, &error) == DC_OK)
        return;
    dcd_client_reply_error(pending->client, &error);
    free_pending(pending);
}

static dc_status start_job_report(struct dcd_client *client, const struct report *report,
                                  const struct dcp_inspect *request, struct dcp_error *error) {
    static const struct dcd_task_kind choosing = {"choosing a report's jobs", dcd_walk_step,
                                                  on_jobs_chosen};
    static dcd_stage *const stages[] = {choose_by_join, choose_by_group, choose_by_record, NULL};
    unsigned others = 0;
    DCP_EACH (struct pending_report, other, &client->dcd->pending_reports->list)
        others += other->client->uid == client->uid && other->client->admin == client->admin;
    if (others >= MOST_PENDING)
        return dcp_fail(error, DC_ERR_LIMIT,
                        "user %u is waiting for %d reports, which is the limit; try again",
                        client->uid, MOST_PENDING);
    struct pending_report *pending = calloc(1, sizeof *pending);
    if (!pending)
        return dcp_fail_memory(error);
    pending->client = client;
    pending->report = report;
    pending->request = *request;
    dcd_client_ref(client);
    dcp_list_append(&client->dcd->pending_reports->list, &pending->link);
    dcd_walk_start(&pending->walk, client->dcd, &choosing, client->uid, stages);
    return DC_OK;
}

dc_status dcd_inspect_request(struct dcd_client *client, struct dcp_inspect *request,
                              struct dcp_error *error) {
    const struct report *report = reports;
    dcp_text_sanitize(request->topic, sizeof request->topic);
    dcp_text_sanitize(request->group, sizeof request->group);
    request->job[sizeof request->job - 1] = '\0';
    while (report < reports + DCP_LENGTH(reports) && strcmp(report->name, request->topic) != 0)
        report++;
    if (report == reports + DCP_LENGTH(reports))
        return dcp_fail(error, DC_ERR_VERSION, "dcd %s cannot report on \"%s\"", DC_VERSION,
                        request->topic);
    return report->of_jobs ? start_job_report(client, report, request, error)
                           : start_node_report(client, report->of_node, error);
}
