#include "daemon/inspect/waits/patrol.h"

#include "daemon/cluster/cluster.h"
#include "daemon/inspect/facts/canvass.h"
#include "daemon/inspect/inspection.h"
#include "daemon/inspect/waits/wording.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_LOOK (750 * DCP_MILLISECOND)
#define PAUSE_MS 300
#define WARNING_AFTER (5 * DCP_SECOND) /* of a cycle that another thread may yet break */

struct finding {
    uint64_t signature;
    bool certain;
    uint64_t epoch; /* of the group that is to fail, or to be warned of */
    char job[DCP_NAME_SIZE], group[DCP_NAME_SIZE];
    struct dcp_error error;
};

struct patrol {
    struct dcp_list link;
    struct dcd *dcd;
    struct dcd_job job;
    uv_timer_t pause;
    bool again;
    uint64_t seen[DCD_MOST_CYCLES]; /* the signatures of the last round's findings */
    struct finding findings[DCD_MOST_CYCLES];
    size_t finding_count;
    struct dcd_canvass canvass;
};

/* Only the first time-out of a cycle is inevitable: it may set the other operations free. */
static const struct dcd_step *first_to_time_out(const struct dcd_cycle *cycle) {
    const struct dcd_step *first = cycle->steps;
    for (size_t i = 1; i < cycle->length; i++)
        if (cycle->steps[i].wait->patience < first->wait->patience)
            first = &cycle->steps[i];
    return first;
}

static bool is_worth_reporting(const struct dcd_cycle *cycle) {
    for (size_t i = 0; i < cycle->length && !cycle->certain; i++)
        if (cycle->steps[i].wait->waited < WARNING_AFTER)
            return false;
    return dcd_cycle_was_asked_about(cycle);
}

static void word_finding(const struct dcd_graph *graph, const struct dcd_cycle *cycle,
                         struct finding *finding) {
    const struct dcd_step *step = first_to_time_out(cycle);
    const struct dcd_wait *wait = step->wait;
    struct dcp_roster roster;
    char what[DCP_WHAT_SIZE] = "";
    *finding = (struct finding){
        .signature = cycle->signature, .certain = cycle->certain, .epoch = wait->key.epoch};
    memcpy(finding->job, wait->group->job, sizeof finding->job);
    memcpy(finding->group, wait->group->name, sizeof finding->group);
    dcp_roster_name(&roster, finding->job, finding->group);
    dcd_word_operation(wait->named, what, sizeof what);
    struct dcp_error *error = &finding->error;
    dcp_error_set(error, DC_ERR_TIMEOUT, "%s in %s: %s", what, roster.title,
                  cycle->certain ? "it could only time out: " : "");
    dcd_word_cycle(graph, cycle, error->text, sizeof error->text);
    dcp_text_sanitize(error->text, sizeof error->text);
    error->rank = (int32_t)step->suspect->rank;
    error->sequence = wait->key.sequence;
}

static void study(struct dcd_canvass *canvass) {
    struct patrol *patrol = DCP_CONTAINER(canvass, struct patrol, canvass);
    struct dcd_graph graph;
    struct dcd_cycles cycles;
    dcd_graph_build(&graph, &canvass->facts, NULL);
    dcd_cycles_find(&graph, &cycles);
    patrol->finding_count = 0;
    for (size_t i = 0; i < cycles.count; i++)
        if (is_worth_reporting(&cycles.found[i]))
            word_finding(&graph, &cycles.found[i], &patrol->findings[patrol->finding_count++]);
    dcd_cycles_free(&cycles);
    dcd_graph_free(&graph);
}

static void act_on(struct dcd *dcd, const struct finding *finding) {
    struct dcd_group *group = dcd_group_find(dcd, finding->epoch);
    struct dcd_verdict verdict = {finding->epoch, finding->error};
    if (!finding->certain)
        dcd_log_group(DCD_WARNING, finding->job, finding->group, "%s", finding->error.text);
    else if (group)
        dcd_group_fail(group, &finding->error);
    else /* Nodes that do not hold the group ignore it. */
        dcd_peers_send(dcd, DCD_FAIL, &verdict, sizeof verdict);
}

static bool was_seen(const struct patrol *patrol, uint64_t signature) {
    for (size_t i = 0; i < DCD_MOST_CYCLES; i++)
        if (patrol->seen[i] == signature)
            return true;
    return false;
}

static void begin_round(struct patrol *patrol);

static void on_closed(uv_handle_t *handle) {
    free(DCP_CONTAINER(handle, struct patrol, pause));
}

static void on_pause_over(uv_timer_t *timer) {
    struct patrol *patrol = DCP_CONTAINER(timer, struct patrol, pause);
    if (patrol->again && !patrol->dcd->stopping) {
        begin_round(patrol);
        return;
    }
    dcp_list_remove(&patrol->link);
    uv_close((uv_handle_t *)timer, on_closed);
}

/* The nodes are not read at one instant, so a cycle counts when two rounds in a row show it. */
static void finish(struct dcd_canvass *canvass) {
    struct patrol *patrol = DCP_CONTAINER(canvass, struct patrol, canvass);
    uint64_t seen[DCD_MOST_CYCLES] = {0};
    for (size_t i = 0; i < patrol->finding_count; i++) {
        const struct finding *finding = &patrol->findings[i];
        if (was_seen(patrol, finding->signature)) {
            act_on(patrol->dcd, finding);
        } else {
            seen[i] = finding->signature;
            patrol->again = true;
        }
    }
    memcpy(patrol->seen, seen, sizeof seen);
    uv_timer_start(&patrol->pause, on_pause_over, PAUSE_MS, 0);
}

static void begin_round(struct patrol *patrol) {
    struct dcd_canvass *canvass = &patrol->canvass;
    patrol->again = false;
    *canvass = (struct dcd_canvass){0};
    dcd_scope_add(&canvass->question.scope, &patrol->job);
    dcd_canvass_start(canvass, patrol->dcd, DCD_ABOUT_WAITS, study, finish);
}

void dcd_patrol_request(struct dcd *dcd, const struct dcd_job *job) {
    DCP_EACH (struct patrol, patrol, &dcd->inspection->patrols) {
        if (dcd_job_equal(&patrol->job, job)) {
            patrol->again = true;
            return;
        }
    }
    struct patrol *patrol = dcd->stopping ? NULL : calloc(1, sizeof *patrol);
    if (!patrol)
        return;
    patrol->dcd = dcd;
    patrol->job = *job;
    dcp_list_append(&dcd->inspection->patrols, &patrol->link);
    uv_timer_init(dcd->loop, &patrol->pause);
    begin_round(patrol);
}

void dcd_patrol_note_wait(struct dcd_group *group, uint64_t waited) {
    struct dcd *dcd = group->dcd;
    uint64_t now = dcp_now();
    if (group->failed || waited < FIRST_LOOK || now - group->last_patrol < waited / 2)
        return;
    group->last_patrol = now;
    struct dcd_job job = dcd_job_of(group);
    uint32_t first = dcd_this_host(dcd);
    DCP_EACH (struct dcd_group, other, &dcd->groups) {
        uint32_t host = dcd_group_host(other, 0);
        /* Once its ranks have left, a node knows the job no more. */
        if (host >= first || other->failed || other->ranks[0].departure ||
            !dcd_peer_is_up(dcd, host))
            continue;
        struct dcd_job its = dcd_job_of(other);
        if (dcd_job_equal(&its, &job))
            first = host;
    }
    if (first == dcd_this_host(dcd))
        dcd_patrol_request(dcd, &job);
    else
        dcd_peer_send(dcd, first, DCD_STALLED, &job, sizeof job);
}
