#include "daemon/inspect/metrics/metrics.h"

#include "daemon/base/turns.h"
#include "daemon/cluster/cluster.h"
#include "daemon/inspect/metrics/counters.h"
#include "daemon/inspect/reports/network.h"
#include "daemon/membership/drain.h"
#include "daemon/membership/waitlist.h"
#include "daemon/monitor/watch.h"

#include <inttypes.h>
#include <string.h>

static void declare(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_count(FILE *out, const char *name, const char *type, const char *help,
                        uint64_t value) {
    declare(out, name, type, help);
    fprintf(out, "%s %" PRIu64 "\n", name, value);
}

/* The values of labels are ours, or names of nodes and devices, which need no escapes. */
static void print_labelled(FILE *out, const char *name, const char *label, const char *text,
                           uint64_t value) {
    fprintf(out, "%s{%s=\"%s\"} %" PRIu64 "\n", name, label, text, value);
}

static void print_seconds(FILE *out, const char *name, uint64_t nanoseconds) {
    fprintf(out, "%s %" PRIu64 ".%09" PRIu64 "\n", name, nanoseconds / DCP_SECOND,
            nanoseconds % DCP_SECOND);
}

static void print_daemon(FILE *out, const struct dcd *dcd) {
    size_t resident = 0;
    struct timespec cpu = {0};
    uv_resident_set_memory(&resident);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    declare(out, "dcd_build_info", "gauge", "The daemon's version.");
    print_labelled(out, "dcd_build_info", "version", DC_VERSION, 1);
    print_count(out, "dcd_uptime_seconds", "gauge", "Time since the daemon started.",
                (dcp_now() - dcd->started) / DCP_SECOND);
    print_count(out, "dcd_draining", "gauge", "Whether new jobs are refused.",
                dcd_is_draining(dcd));
    print_count(out, "process_resident_memory_bytes", "gauge", "The daemon's resident memory.",
                resident);
    declare(out, "process_cpu_seconds_total", "counter", "The daemon's CPU time.");
    print_seconds(out, "process_cpu_seconds_total",
                  (uint64_t)cpu.tv_sec * DCP_SECOND + (uint64_t)cpu.tv_nsec);
    declare(out, "dcd_longest_turn_seconds", "gauge",
            "The most CPU time that one turn of the event loop has taken.");
    print_seconds(out, "dcd_longest_turn_seconds", dcd_turns_so_far().longest);
    print_count(out, "dcd_long_turns_total", "counter", "Turns that took over 10 ms of CPU time.",
                dcd_turns_so_far().long_turns);
}

static void print_gauges(FILE *out, const struct dcd_metrics *metrics) {
    print_count(out, "dcd_clients", "gauge", "Open contexts.", metrics->clients);
    print_count(out, "dcd_mapped_bytes", "gauge", "Address space of clients' arenas.",
                metrics->mapped_bytes);
    print_count(out, "dcd_joining_ranks", "gauge", "Local ranks whose group is not complete.",
                metrics->joining_ranks);
    declare(out, "dcd_groups", "gauge", "Groups with a rank on this node.");
    print_labelled(out, "dcd_groups", "state", "ok", metrics->groups[false]);
    print_labelled(out, "dcd_groups", "state", "failed", metrics->groups[true]);
    print_count(out, "dcd_waiting_ranks", "gauge", "Local ranks in a wait of over 10 ms.",
                metrics->waiting_ranks);
    declare(out, "dcd_longest_wait_seconds", "gauge", "How long the longest of those has lasted.");
    print_seconds(out, "dcd_longest_wait_seconds", metrics->longest_wait);
}

static void print_group_totals(FILE *out, const struct dcd_totals *totals) {
    static const char name[] = "dcd_groups_failed_total";
    print_count(out, "dcd_groups_formed_total", "counter", "Groups that have formed.",
                totals->groups);
    declare(out, name, "counter", "Groups that have failed, by their first error.");
    for (dc_status status = DC_ERR_INVALID; status < DCD_STATUSES; status++)
        if (status != DC_ERR_CANCELLED && strncmp(dcp_status_name(status), "DC_", 3) == 0)
            print_labelled(out, name, "status", dcp_status_name(status),
                           totals->failed_groups[status]);
    print_count(out, "dcd_staged_operations_total", "counter",
                "Operations that copied device memory which could not be shared.",
                totals->staged_operations);
}

static void print_by_kind(FILE *out, const struct dcp_totals *totals, bool bytes, const char *name,
                          const char *help) {
    declare(out, name, "counter", help);
    for (unsigned kind = 0; kind <= UINT8_MAX; kind++) {
        unsigned index = dcp_recorder_index(kind);
        if (dcp_kind(kind))
            print_labelled(out, name, "kind", dcp_kind(kind)->name,
                           bytes ? totals->kinds[index].bytes : totals->kinds[index].operations);
    }
}

static void print_operations(FILE *out, const struct dcp_totals *totals) {
    print_by_kind(out, totals, false, "dcd_operations_total",
                  "Operations that succeeded, once for each local rank.");
    print_by_kind(out, totals, true, "dcd_operation_bytes_total",
                  "Their bytes: the larger of each rank's input and output.");
    print_count(out, "dcd_operations_failed_total", "counter", "Posted operations that failed.",
                totals->failures);
    declare(out, "dcd_operation_duration_seconds", "histogram",
            "Time from a rank's posting of an operation to its end.");
    uint64_t count = 0;
    for (unsigned i = 0; i < DCP_RECORDER_BUCKETS; i++) {
        char bound[32] = "+Inf";
        count += totals->durations[i];
        if (i + 1 < DCP_RECORDER_BUCKETS)
            snprintf(bound, sizeof bound, "%.13g", (double)((uint64_t)1024 << i) / 1e9);
        print_labelled(out, "dcd_operation_duration_seconds_bucket", "le", bound, count);
    }
    print_seconds(out, "dcd_operation_duration_seconds_sum", totals->waiting + totals->moving);
    fprintf(out, "dcd_operation_duration_seconds_count %" PRIu64 "\n", count);
}

static void print_peers(FILE *out, const struct dcd *dcd) {
    static const struct {
        const char *name, *type, *help;
    } metrics[] = {{"dcd_peer_up", "gauge", "Whether the link to a node is up."},
                   {"dcd_sent_bytes_total", "counter", "Data sent to a node."},
                   {"dcd_received_bytes_total", "counter", "Data received from a node."}};
    for (size_t i = 0; dcd->fabric && i < DCP_LENGTH(metrics); i++) {
        declare(out, metrics[i].name, metrics[i].type, metrics[i].help);
        for (uint32_t host = 0; host < dcd->config.cluster.node_count; host++) {
            uint64_t values[] = {dcd_peer_is_up(dcd->cluster, host), 0, 0};
            dcd_fabric_traffic(dcd->fabric, host, &values[1], &values[2]);
            if (host != dcd_this_host(dcd) && dcd_config_has_host(&dcd->config, host))
                print_labelled(out, metrics[i].name, "peer", dcd_host_name(dcd, host), values[i]);
        }
    }
}

static void print_rails(FILE *out, const struct dcd *dcd) {
    static const struct {
        const char *name, *type, *help;
    } metrics[] = {{"dcd_rail_up", "gauge", "Whether a rail is in use."},
                   {"dcd_rail_troubled_peers", "gauge", "Nodes to which a rail is avoided."},
                   {"dcd_rail_sent_bytes_total", "counter", "Large payloads sent over a rail."},
                   {"dcd_rail_received_bytes_total", "counter", "Those received over it."}};
    size_t count = 0;
    const struct dcd_port *ports = dcd_fabric_ports(dcd->fabric, &count);
    struct dcd_rail_totals totals[DCD_MAX_RAILS];
    for (unsigned rail = 0; rail < count; rail++)
        totals[rail] = dcd_rail_totals(dcd, rail);
    for (size_t i = 0; i < DCP_LENGTH(metrics); i++) {
        declare(out, metrics[i].name, metrics[i].type, metrics[i].help);
        for (unsigned rail = 0; rail < count; rail++) {
            uint64_t values[] = {ports[rail].is_up, totals[rail].troubled_peers, totals[rail].sent,
                                 totals[rail].received};
            print_labelled(out, metrics[i].name, "rail", ports[rail].name, values[i]);
        }
    }
}

static void print_link(FILE *out, struct dcp_link link) {
    if (!link.bytes_per_second)
        return;
    declare(out, "dcd_link_latency_seconds", "gauge", "The measured time of a small message.");
    print_seconds(out, "dcd_link_latency_seconds", link.hop_nanoseconds);
    print_count(out, "dcd_link_bytes_per_second", "gauge", "The measured rate of all rails.",
                link.bytes_per_second);
}

/* ---- The stages */

/* In the walk's first step, which decides which groups count as retired. */
static bool count_retired(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    dcd_counters_sum_retired(report->viewer, &report->metrics.totals);
    return false;
}

static bool count_client(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    const struct dcd_client *client = DCD_WALK_TAKE(struct dcd_client, walk, &walk->dcd->clients);
    if (client && dcd_client_may_see_tenant(report->viewer, client->uid, &client->token)) {
        report->metrics.clients += client->doorbell && !client->closed;
        report->metrics.mapped_bytes += client->mapped_bytes;
    }
    return client != NULL;
}

static bool count_join(struct dcd_walk *walk) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    const struct dcd_join *join = DCD_WALK_TAKE(struct dcd_join, walk, dcd_join_list(walk->dcd));
    report->metrics.joining_ranks +=
        join && join->waiting && join->client &&
        dcd_client_may_see_tenant(report->viewer, join->client->uid, &join->client->token);
    return join != NULL;
}

static bool enter_group(struct dcd_walk *walk, struct dcd_group *group) {
    struct dcd_node_report *report = dcd_node_report_of(walk);
    struct dcd_metrics *metrics = &report->metrics;
    if (!dcd_client_may_see(report->viewer, group))
        return false;
    dcd_totals_add_group(&metrics->totals, group);
    metrics->groups[dcd_group_has_failed(group)] += !dcd_group_has_ended(group);
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        const struct dcd_reported_wait *wait = dcd_watch_current_wait(&group->members[local_rank]);
        if (!wait)
            continue;
        metrics->waiting_ranks++;
        metrics->longest_wait = dcp_max(metrics->longest_wait, dcp_now() - wait->since);
    }
    return true;
}

static void count_recorder(struct dcd_walk *walk, struct dcd_channel *channel,
                           uint32_t local_rank) {
    dcd_totals_add_recorder(&dcd_node_report_of(walk)->metrics.totals, channel, local_rank);
}

static bool count_group(struct dcd_walk *walk) {
    static const struct dcd_group_visitor visitor = {enter_group, {count_recorder}, NULL};
    return dcd_walk_groups(walk, &visitor);
}

static bool print_all(struct dcd_walk *walk) {
    const struct dcd_node_report *report = dcd_node_report_of(walk);
    FILE *out = report->writer.out;
    print_daemon(out, walk->dcd);
    print_gauges(out, &report->metrics);
    print_group_totals(out, &report->metrics.totals);
    print_operations(out, &report->metrics.totals.ranks);
    print_peers(out, walk->dcd);
    if (walk->dcd->fabric) {
        print_rails(out, walk->dcd);
        print_link(out, dcd_fabric_link(walk->dcd->fabric));
    }
    return false;
}

dcd_stage *const dcd_report_metrics[] = {count_retired, count_client, count_join,
                                         count_group,   print_all,    NULL};
