#include "daemon/base/ranges.h"
#include "daemon/inspect/reports/reports.h"
#include "daemon/inspect/reports/stacks.h"
#include "daemon/monitor/waits/describe.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

#define LISTED_SUSPECTS 64
#define TEXT_SIZE 1024

static void add_ranks(cJSON *object, const char *key, uint64_t channel, const uint8_t *presence,
                      uint32_t ends, enum dcd_presence wanted) {
    cJSON *ranks = cJSON_AddArrayToObject(object, key);
    for (uint32_t end = 0; ranks && end < ends; end++)
        if (presence[end] == wanted)
            cJSON_AddItemToArray(ranks, cJSON_CreateNumber(dcd_rank_at_end(channel, end)));
}

static void add_suspect(cJSON *item, const struct dcd_graph *graph, const struct dcd_wait *wait,
                        const struct dcd_suspect *suspect) {
    static const char *const activities[] = {
        [DCD_HAS_LEFT] = "left",   [DCD_NOT_SUBMITTED] = "not_submitted",
        [DCD_UNKNOWN] = "unknown", [DCD_AWAITS_GPU] = "waiting_for_gpu",
        [DCD_JOINING] = "joining", [DCD_TRANSFERRING] = "transferring",
        [DCD_BLOCKED] = "blocked", [DCD_ARRIVED] = "arrived"};
    bool seen = suspect->activity != DCD_UNKNOWN && suspect->activity != DCD_HAS_LEFT;
    char detail[TEXT_SIZE] = "";
    dcd_describe_activity(graph, wait, suspect, detail, sizeof detail);
    dcd_json_rank(item, graph->facts, suspect->rank, suspect->member);
    dcd_json_text(item, "process", suspect->stopped ? "stopped" : seen ? "running" : "unknown");
    dcd_json_text(item, "activity", activities[suspect->activity]);
    dcd_json_text(item, "detail", detail);
    dcd_json_line(item, graph->facts, suspect->member);
}

static cJSON *describe_wait(const struct dcd_graph *graph, const struct dcd_wait *wait) {
    cJSON *item = cJSON_CreateObject();
    char arrivals[TEXT_SIZE] = "";
    dcd_describe_arrivals(wait, arrivals, sizeof arrivals);
    dcd_describe_matching(graph, wait, arrivals, sizeof arrivals);
    dcd_json_group(item, wait->group);
    dcd_json_operation(item, &wait->key, wait->labelled->kind, wait->labelled->label);
    dcd_json_sites(item, dcd_sites_of_wait(graph->facts, &wait->key));
    dcd_json_seconds(item, "waited_seconds", wait->waited);
    dcd_json_text(item, "summary", arrivals);
    cJSON_AddBoolToObject(item, "in_cycle", wait->cycle != NULL);
    add_ranks(item, "arrived", wait->key.channel, wait->presence, wait->ends, DCD_IS_THERE);
    add_ranks(item, "missing", wait->key.channel, wait->presence, wait->ends, DCD_IS_MISSING);
    add_ranks(item, "unheard", wait->key.channel, wait->presence, wait->ends, DCD_IS_UNHEARD);
    cJSON *suspects = cJSON_AddArrayToObject(item, "suspects");
    for (uint32_t i = 0; i < dcp_min(wait->suspect_count, LISTED_SUSPECTS); i++)
        add_suspect(dcd_json_item(suspects), graph, wait, &wait->suspects[i]);
    dcd_json_missing(item, graph->facts, wait);
    return item;
}

/* Lower for a wait that lacks a rank which is not itself held up. */
static unsigned distance_from_cause(const struct dcd_wait *wait) {
    if (!wait->suspect_count)
        return DCD_ARRIVED + 1;
    return wait->suspects->stopped ? 0 : wait->suspects->activity + 1;
}

static int compare_waits(const void *first, const void *second) {
    const struct dcd_wait *a = *(const struct dcd_wait *const *)first;
    const struct dcd_wait *b = *(const struct dcd_wait *const *)second;
    if (distance_from_cause(a) != distance_from_cause(b))
        return distance_from_cause(a) < distance_from_cause(b) ? -1 : 1;
    return a->waited != b->waited ? (a->waited > b->waited ? -1 : 1) : (a > b) - (a < b);
}

static void list_waits(struct dcd_json_writer *writer, const struct dcd_graph *graph) {
    const struct dcd_wait **order = calloc(graph->count + 1, sizeof *order);
    writer->failed |= !order;
    dcd_writer_list(writer, "waits");
    if (!order)
        return;
    for (size_t i = 0; i < graph->count; i++)
        order[i] = &graph->waits[i];
    qsort(order, graph->count, sizeof *order, compare_waits);
    for (size_t i = 0; i < graph->count; i++)
        if (order[i]->group->asked_about && order[i]->ends)
            dcd_writer_add(writer, describe_wait(graph, order[i]));
    free(order);
}

static cJSON *describe_cycle(const struct dcd_graph *graph, const struct dcd_cycle *cycle) {
    cJSON *item = cJSON_CreateObject();
    char ring[TEXT_SIZE] = "";
    dcd_describe_ring(graph, cycle, ring, sizeof ring);
    cJSON_AddBoolToObject(item, "certain", cycle->certain);
    dcd_json_text(item, "summary", ring);
    cJSON *steps = cJSON_AddArrayToObject(item, "steps");
    for (size_t i = 0; i < cycle->length; i++) {
        const struct dcd_cycle_step *before = dcd_step_before(cycle, i);
        const struct dcd_need_fact *need = before->edge->need;
        char detail[TEXT_SIZE] = "";
        dcd_describe_step(graph, cycle, i, detail, sizeof detail);
        cJSON *step = dcd_json_item(steps);
        dcd_json_group(step, cycle->steps[i].wait->group);
        dcd_json_rank(step, graph->facts, need->rank, before->suspect->member);
        dcd_json_operation(step, &need->key, need->kind, need->label);
        dcd_json_site(step, dcd_need_site(graph->facts, need));
        dcd_json_count(step, "waits_for", cycle->steps[i].suspect->rank);
        dcd_json_text(step, "detail", detail);
        dcd_json_line(step, graph->facts, before->suspect->member);
    }
    return item;
}

/* Describes the group that `first` waits for, and sets `told` for each of the rows that belong to
 * it. */
static cJSON *describe_join(const struct dcd_join_fact *first, size_t count, bool *told) {
    uint32_t ranks = first->newcomer ? 0 : (uint32_t)dcp_min(first->ranks, DCP_MAX_RANKS);
    uint8_t presence[DCP_MAX_RANKS];
    memset(presence, DCD_IS_MISSING, ranks);
    for (size_t i = 0; i < count; i++) {
        told[i] |= first[i].group == first->group;
        if (first[i].group == first->group && first[i].rank < ranks)
            presence[first[i].rank] = DCD_IS_THERE;
    }
    char arrivals[TEXT_SIZE] = "";
    dcd_ranges_append(arrivals, sizeof arrivals, presence, ranks, DCD_IS_THERE);
    dcp_text_append(arrivals, sizeof arrivals, " arrived; missing: ");
    dcd_ranges_append(arrivals, sizeof arrivals, presence, ranks, DCD_IS_MISSING);
    cJSON *item = cJSON_CreateObject();
    dcd_json_text(item, "job", first->job);
    dcd_json_text(item, "group", first->name);
    dcd_json_count(item, "uid", first->uid);
    dcd_json_count(item, "ranks", ranks);
    dcd_json_text(item, "summary",
                  first->newcomer ? "newcomers, until its ranks grow the group" : arrivals);
    add_ranks(item, "arrived", DCP_COLLECTIVES, presence, ranks, DCD_IS_THERE);
    return item;
}

static void list_joins(struct dcd_json_writer *writer, const struct dcd_facts *facts) {
    const struct dcd_join_fact *joins = DCD_ALL(facts, DCD_JOINS).begin;
    size_t count = facts->tables[DCD_JOINS].count;
    bool *told = calloc(count + 1, sizeof *told);
    writer->failed |= !told;
    dcd_writer_list(writer, "joins");
    for (size_t i = 0; told && i < count; i++)
        if (!told[i] && joins[i].asked_about)
            dcd_writer_add(writer, describe_join(&joins[i], count - i, &told[i]));
    free(told);
}

static void list_failures(struct dcd_json_writer *writer, const struct dcd_facts *facts) {
    const struct dcd_group_fact *previous = NULL;
    dcd_writer_list(writer, "failures");
    DCD_EACH_ROW (struct dcd_failure_fact, failure, DCD_ALL(facts, DCD_FAILURES)) {
        const struct dcd_group_fact *group = dcd_find_group(facts, failure->epoch);
        if (!group || group == previous || !group->asked_about)
            continue;
        previous = group;
        cJSON *item = cJSON_CreateObject();
        dcd_json_group(item, group);
        dcd_json_text(item, "failure", failure->error.text);
        dcd_writer_add(writer, item);
    }
}

void dcd_report_why(struct dcd_json_writer *writer, const struct dcd_facts *facts,
                    const struct dcp_inspect *request) {
    (void)request;
    struct dcd_graph graph;
    struct dcd_cycles cycles;
    dcd_graph_build(&graph, facts, NULL);
    dcd_cycles_find(&graph, &cycles);
    dcd_writer_list(writer, "cycles");
    for (size_t i = 0; i < cycles.count; i++)
        if (dcd_cycle_was_asked_about(&cycles.found[i]))
            dcd_writer_add(writer, describe_cycle(&graph, &cycles.found[i]));
    list_waits(writer, &graph);
    list_joins(writer, facts);
    list_failures(writer, facts);
    dcd_writer_gaps(writer, facts);
    if (graph.partial || dcd_stacks_are_partial(facts))
        dcd_writer_add(writer, dcd_json_gap(NULL, true));
    dcd_cycles_free(&cycles);
    dcd_graph_free(&graph);
}

void dcd_report_stacks(struct dcd_json_writer *writer, const struct dcd_facts *facts,
                       const struct dcp_inspect *request) {
    dcd_writer_stacks(writer, facts);
    dcd_report_why(writer, facts, request);
}
