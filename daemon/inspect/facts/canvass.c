#include "daemon/inspect/facts/canvass.h"

#include "daemon/cluster/cluster.h"
#include "daemon/inspect/facts/recorder.h"
#include "daemon/inspect/facts/survey.h"
#include "daemon/inspect/inspection.h"

#include <stdlib.h>
#include <string.h>

#define ANSWER_MS 1500                          /* a time-out must be worded within 3 s */
#define NODE_BYTES (4 * DCP_MIB - 16 * DCP_KIB) /* fits a link's frame */
#define ALL_BYTES (64 * DCP_MIB)
#define ALL_ENTRIES 65536

static size_t asking_size(uint32_t jobs) {
    return offsetof(struct dcd_asking, scope.jobs) + jobs * sizeof(struct dcd_job);
}

static uint64_t wall_less_monotonic(void) {
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    return (uint64_t)wall.tv_sec * DCP_SECOND + (uint64_t)wall.tv_nsec - dcp_now();
}

static void find_hosts(const struct dcd *dcd, const struct dcd_asking *question,
                       struct dcd_hosts *hosts) {
    DCP_EACH (struct dcd_group, group, &dcd->groups)
        if (dcd_scope_has_group(&question->scope, group))
            dcd_hosts_add_group(hosts, group);
    if (question->topic == DCD_ABOUT_HISTORY)
        dcd_recorder_hosts(dcd, &question->scope, hosts);
}

/* This node's answer, which the caller frees. NULL if there is no memory. */
static struct dcd_telling *answer(const struct dcd *dcd, const struct dcd_asking *question,
                                  size_t *size) {
    struct dcd_facts facts = {.limit = NODE_BYTES};
    uint64_t heard_at = dcp_now();
    if (question->topic == DCD_ABOUT_WAITS)
        dcd_survey_waits(dcd, &question->scope, &facts);
    else
        dcd_recorder_read(dcd, &question->scope, question->depth, question->entries, &facts);
    if (question->topic == DCD_ABOUT_HISTORY)
        dcd_recorder_recall(dcd, &question->scope, &facts);
    *size = sizeof(struct dcd_telling) + dcd_facts_packed_size(&facts);
    struct dcd_telling *telling = malloc(*size);
    if (telling) {
        *telling = (struct dcd_telling){.ticket = question->ticket,
                                        .asked_at = question->asked_at,
                                        .heard_at = heard_at,
                                        .wall = wall_less_monotonic(),
                                        .partial = facts.partial};
        find_hosts(dcd, question, &telling->hosts);
        dcd_facts_pack(&facts, telling + 1);
        telling->told_at = dcp_now();
    }
    dcd_facts_free(&facts);
    return telling;
}

bool dcd_canvass_hear_asking(struct dcd *dcd, uint32_t host, const void *body, size_t size) {
    struct dcd_asking question;
    if (size < asking_size(0) || size > sizeof question)
        return false;
    memcpy(&question, body, size);
    if (size != asking_size(question.scope.count))
        return false;
    struct dcd_telling *telling = answer(dcd, &question, &size);
    if (telling)
        dcd_peer_send(dcd, host, DCD_TELL, telling, size);
    free(telling);
    return true;
}

static void add_node(struct dcd_canvass *canvass, struct dcd_node_fact node) {
    snprintf(node.name, sizeof node.name, "%s", dcd_host_name(canvass->dcd, (uint32_t)node.host));
    dcd_facts_add(&canvass->facts, DCD_NODES, &node);
}

static void on_work(uv_work_t *work) {
    struct dcd_canvass *canvass = DCP_CONTAINER(work, struct dcd_canvass, work);
    dcd_facts_sort(&canvass->facts);
    canvass->study(canvass);
    dcd_facts_free(&canvass->facts);
}

static void on_studied(uv_work_t *work, int status) {
    (void)status;
    struct dcd_canvass *canvass = DCP_CONTAINER(work, struct dcd_canvass, work);
    dcp_list_remove(&canvass->link);
    canvass->finish(canvass);
}

static void on_timer_closed(uv_handle_t *handle) {
    struct dcd_canvass *canvass = DCP_CONTAINER(handle, struct dcd_canvass, timer);
    uv_queue_work(handle->loop, &canvass->work, on_work, on_studied);
}

static void conclude(uv_timer_t *timer) {
    struct dcd_canvass *canvass = DCP_CONTAINER(timer, struct dcd_canvass, timer);
    const struct dcd *dcd = canvass->dcd;
    for (uint32_t host = 0; host < DCP_MAX_NODES; host++)
        if (dcd_hosts_have(&canvass->unheard, host))
            add_node(canvass, (struct dcd_node_fact){.host = host});
    dcd_survey_absent(dcd, &canvass->question.scope, &canvass->unheard, &canvass->facts);
    if (canvass->question.topic == DCD_ABOUT_WAITS)
        dcd_survey_joins(dcd, &canvass->question.scope, &canvass->facts);
    canvass->unheard = (struct dcd_hosts){0};
    uv_close((uv_handle_t *)timer, on_timer_closed);
}

static void ask(struct dcd_canvass *canvass, const struct dcd_hosts *hosts) {
    struct dcd *dcd = canvass->dcd;
    for (uint32_t host = 0; host < dcd->config.cluster.node_count; host++) {
        if (!dcd_hosts_have(hosts, host) || dcd_hosts_have(&canvass->asked, host))
            continue;
        dcd_hosts_add(&canvass->asked, host);
        dcd_hosts_add(&canvass->unheard, host);
        canvass->awaited += dcd_peer_is_up(dcd, host);
        canvass->question.asked_at = dcp_now();
        dcd_peer_send(dcd, host, DCD_ASK, &canvass->question,
                      asking_size(canvass->question.scope.count));
    }
}

static bool take(struct dcd_canvass *canvass, uint32_t host, const struct dcd_telling *telling,
                 size_t size) {
    uint64_t clock = dcd_align_clock(telling, dcp_now(), wall_less_monotonic());
    size_t first = canvass->facts.tables[DCD_ENTRIES].count;
    if (!dcd_facts_unpack(&canvass->facts, telling + 1, size - sizeof *telling))
        return false;
    struct dcd_entry_fact *entries = (void *)canvass->facts.tables[DCD_ENTRIES].rows;
    for (size_t i = first; i < canvass->facts.tables[DCD_ENTRIES].count; i++) {
        entries[i].entry.posted += clock;
        entries[i].entry.started += clock;
        entries[i].entry.ended += clock;
    }
    add_node(canvass,
             (struct dcd_node_fact){.host = host,
                                    .heard = true,
                                    .partial = telling->partial || canvass->facts.partial});
    dcd_hosts_remove(&canvass->unheard, host);
    return true;
}

bool dcd_canvass_hear_telling(struct dcd *dcd, uint32_t host, const void *body, size_t size) {
    const struct dcd_telling *telling = body;
    if (size < sizeof *telling)
        return false;
    DCP_EACH (struct dcd_canvass, canvass, &dcd->inspection->canvasses) {
        if (canvass->question.ticket != telling->ticket || !dcd_hosts_have(&canvass->unheard, host))
            continue;
        if (!take(canvass, host, telling, size))
            return false;
        ask(canvass, &telling->hosts);
        if (--canvass->awaited == 0)
            conclude(&canvass->timer);
    }
    return true;
}

void dcd_canvass_start(struct dcd_canvass *canvass, struct dcd *dcd, enum dcd_topic topic,
                       dcd_canvass_callback *study, dcd_canvass_callback *finish) {
    struct dcd_asking *question = &canvass->question;
    canvass->dcd = dcd;
    canvass->study = study;
    canvass->finish = finish;
    question->topic = topic;
    struct dcd_hosts hosts = {0};
    uint32_t self = dcd_this_host(dcd), nodes = 0;
    find_hosts(dcd, question, &hosts);
    dcd_hosts_add(&hosts, self);
    for (size_t i = 0; i < sizeof hosts.bits; i++)
        nodes += (uint32_t)__builtin_popcount(hosts.bits[i]);
    question->ticket = ++dcd->last_id;
    question->entries = ALL_ENTRIES / (uint32_t)dcp_max(nodes, 4);
    canvass->facts.limit = ALL_BYTES;
    dcp_list_append(&dcd->inspection->canvasses, &canvass->link);
    uv_timer_init(dcd->loop, &canvass->timer);
    uv_update_time(dcd->loop);
    uv_timer_start(&canvass->timer, conclude, ANSWER_MS, 0);

    dcd_hosts_add(&canvass->asked, self);
    dcd_hosts_add(&canvass->unheard, self);
    ask(canvass, &hosts);
    size_t size = 0;
    question->asked_at = dcp_now();
    struct dcd_telling *own = answer(dcd, question, &size);
    if (own)
        take(canvass, self, own, size);
    free(own);
    if (canvass->awaited == 0)
        conclude(&canvass->timer);
}
