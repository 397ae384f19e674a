/* First every path gets a few bytes, many paths at once, which opens the connections and finds the
 * dead ones. Then the others are timed one at a time, so that they do not slow each other. */
#include "daemon/inspect/checkup.h"

#include "daemon/cluster/cluster.h"
#include "daemon/state/client.h"

#include <stdlib.h>
#include <string.h>

#define GREETINGS_AT_ONCE 32
#define GREETING_BYTES 8
#define PATIENCE_MS 3000
#define FIRST_BYTES (256 * DCP_KIB)
#define TIMINGS 4 /* of which the best counts, since jobs may be using the rail */
#define MOST_TIME_FOR_A_PATH DCP_SECOND
#define MOST_TIME_FOR_A_RAIL (20 * DCP_SECOND)
#define SHORTEST_REST (10 * DCP_SECOND)
#define REST_FACTOR 20 /* times as long as the last checkup took */

/* One rail to one peer. */
struct path {
    struct dcd_checkup *checkup;
    uint32_t host;
    unsigned rail;
    unsigned timings;
    size_t size; /* of the next probe */
    uint64_t nanoseconds, bytes_per_second;
    char trouble[96];
};

struct round {
    struct path *paths;
    size_t count;
    uint64_t began, ended;
};

struct dcd_checkup {
    struct dcd *dcd;
    struct dcd_task task;
    struct round last, current;
    uint32_t uid;
    uint64_t time_for_a_path;
    size_t greeted, timed; /* paths whose greeting has been sent, and whose timing is over */
    unsigned in_flight;
};

void dcd_checkup_init(struct dcd *dcd) {
    dcd->checkup = dcd_module_alloc(dcd, sizeof *dcd->checkup);
    dcd->checkup->dcd = dcd;
}

void dcd_checkup_free(struct dcd *dcd) {
    free(dcd->checkup->last.paths);
    free(dcd->checkup->current.paths);
}

/* ---- Probing */

static void resume(struct dcd_checkup *checkup);

static void on_probed(void *argument, uint64_t nanoseconds, const char *trouble) {
    struct path *path = argument;
    if (trouble) {
        snprintf(path->trouble, sizeof path->trouble, "%s", trouble);
    } else if (path->size == GREETING_BYTES) {
        path->size = FIRST_BYTES;
    } else {
        path->timings++;
        path->nanoseconds += nanoseconds;
        path->bytes_per_second =
            dcp_max(path->bytes_per_second, path->size * DCP_SECOND / dcp_max(nanoseconds, 1));
        if (nanoseconds * (DCD_PROBE_LIMIT / FIRST_BYTES) < path->checkup->time_for_a_path)
            path->size = DCD_PROBE_LIMIT;
    }
    path->checkup->in_flight--;
    resume(path->checkup);
}

static void probe(struct path *path) {
    path->checkup->in_flight++;
    dcd_fabric_probe(path->checkup->dcd->fabric, path->host, path->rail, path->size, PATIENCE_MS,
                     on_probed, path);
}

static bool needs_timing(const struct path *path) {
    return !*path->trouble && path->timings < TIMINGS &&
           path->nanoseconds < path->checkup->time_for_a_path;
}

/* False when it has to wait for a probe, or has nothing left to do. */
static bool advance(struct dcd_task *task) {
    struct dcd_checkup *checkup = DCP_CONTAINER(task, struct dcd_checkup, task);
    struct round *round = &checkup->current;
    bool is_greeting = checkup->greeted < round->count;
    if (checkup->dcd->stopping || !round->paths ||
        checkup->in_flight >= (is_greeting ? GREETINGS_AT_ONCE : 1))
        return false;
    if (is_greeting) {
        probe(&round->paths[checkup->greeted++]);
    } else if (checkup->timed == round->count) {
        free(checkup->last.paths);
        checkup->last = *round;
        checkup->last.ended = dcp_now();
        *round = (struct round){0};
    } else if (needs_timing(&round->paths[checkup->timed])) {
        probe(&round->paths[checkup->timed]);
    } else {
        checkup->timed++;
    }
    return true;
}

static void resume(struct dcd_checkup *checkup) {
    static const struct dcd_task_kind checking = {"checking the rails", advance, NULL};
    if (!checkup->dcd->stopping && !dcd_task_is_under_way(&checkup->task))
        dcd_task_start(&checkup->task, &checking, checkup->uid);
}

/* Each node begins with its successor, so that nodes which check at once seldom meet. */
static void list_paths(struct dcd_checkup *checkup) {
    const struct dcd *dcd = checkup->dcd;
    struct round *round = &checkup->current;
    size_t hosts = dcd->config.cluster.node_count;
    for (size_t i = 1; i < hosts; i++) {
        uint32_t host = (uint32_t)((dcd_this_host(dcd) + i) % hosts);
        uint32_t rails =
            dcd_peer_is_up(dcd->cluster, host) ? dcd_fabric_rails_with(dcd->fabric, host) : 0;
        for (; rails; rails &= rails - 1)
            round->paths[round->count++] = (struct path){
                checkup, host, (unsigned)__builtin_ctz(rails), .size = GREETING_BYTES};
    }
}

static bool is_resting(const struct round *last) {
    uint64_t rest = dcp_max(SHORTEST_REST, REST_FACTOR * (last->ended - last->began));
    return last->count && dcp_now() - last->ended < rest;
}

static bool start(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    struct dcd_checkup *checkup = walk->dcd->checkup;
    if (!walk->dcd->fabric || checkup->current.paths ||
        (!report->viewer->admin && is_resting(&checkup->last)))
        return false;
    size_t hosts = walk->dcd->config.cluster.node_count;
    checkup->current =
        (struct round){calloc(hosts * DCD_MAX_RAILS, sizeof(struct path)), .began = dcp_now()};
    if (!checkup->current.paths) {
        report->writer.failed = true;
        return false;
    }
    checkup->uid = report->viewer->uid;
    checkup->time_for_a_path = dcp_min(MOST_TIME_FOR_A_PATH, MOST_TIME_FOR_A_RAIL / hosts);
    checkup->greeted = checkup->timed = 0;
    list_paths(checkup);
    resume(checkup);
    return false;
}

/* ---- The report */

static bool add_progress(struct dcd_walk *walk) {
    struct dcd_json_writer *writer = &dcd_node_report_of(walk)->writer;
    const struct dcd_checkup *checkup = walk->dcd->checkup;
    cJSON *fields = cJSON_CreateObject();
    cJSON_AddBoolToObject(fields, "running", checkup->current.paths != NULL);
    dcd_json_seconds_if(fields, "age_seconds", checkup->last.paths,
                        dcp_now() - checkup->last.ended);
    dcd_writer_fields(writer, fields);
    dcd_writer_list(writer, "paths");
    dcd_node_report_of(walk)->rows = checkup->current.paths ? 0 : checkup->last.count;
    return false;
}

static bool add_path(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    const struct dcd *dcd = walk->dcd;
    const struct round *last = &dcd->checkup->last;
    if (!dcd->fabric || walk->index >= dcp_min(report->rows, last->count))
        return false;
    const struct path *path = &last->paths[walk->index++];
    size_t count = 0;
    const struct dcd_port *ports = dcd_fabric_ports(dcd->fabric, &count);
    if (path->rail >= count || !dcd_config_has_host(&dcd->config, path->host))
        return true;
    cJSON *item = cJSON_CreateObject();
    dcd_json_text(item, "peer", dcd_host_name(dcd, path->host));
    dcd_json_text(item, "rail", ports[path->rail].name);
    dcd_json_count_if(item, "bytes_per_second", !*path->trouble, path->bytes_per_second);
    dcd_json_text(item, "trouble", *path->trouble ? path->trouble : NULL);
    dcd_writer_add(&report->writer, item);
    return true;
}

dcd_stage *const dcd_report_new_checkup[] = {start, add_progress, add_path, NULL};
dcd_stage *const dcd_report_checkup[] = {add_progress, add_path, NULL};
