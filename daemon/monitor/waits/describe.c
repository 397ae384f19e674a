#include "daemon/monitor/waits/describe.h"

#include "daemon/base/ranges.h"
#include "daemon/monitor/facts/sites.h"
#include "daemon/monitor/waits/whereabouts.h"
#include "proto/base/text.h"
#include "proto/cuda/queues.h"
#include "proto/engine/channel.h"

#include <stdlib.h>
#include <string.h>

#define NAMED_SUSPECTS 3
#define RING_RANKS 12

void dcd_describe_operation(const struct dcd_need_fact *need, char *text, size_t size) {
    char what[DCP_WHAT_SIZE];
    dcp_channel_describe(need->key.channel, need->key.sequence, need->kind, need->label, what,
                         sizeof what);
    dcp_text_append(text, size, "%s", what);
}

static void describe_place(const struct dcd_need_fact *need, const struct dcd_group_fact *group,
                           char *text, size_t size) {
    dcd_describe_operation(need, text, size);
    dcp_text_append(text, size, " of group \"%.48s\"", group->name);
}

static void describe_line(const struct dcd_graph *graph, const struct dcd_need_fact *need,
                          char *text, size_t size) {
    const struct dcp_site *site = dcd_need_site(graph->facts, need);
    if (site->line[0])
        dcp_text_append(text, size, " at %s", site->line);
}

static void describe_rank(const struct dcd_graph *graph, uint32_t rank,
                          const struct dcd_member_fact *member, char *text, size_t size) {
    dcp_text_append(text, size, "rank %u", rank);
    if (member)
        dcp_text_append(text, size, " (pid %u on %.64s)", member->pid,
                        dcd_find_node(graph->facts, member->host)->name);
}

static void describe_ends(const struct dcd_wait *wait, enum dcd_presence presence, char *text,
                          size_t size) {
    uint64_t channel = wait->key.channel;
    if (!dcd_has_two_ends(channel) || !wait->ends) {
        dcd_ranges_append(text, size, wait->presence, wait->ends, presence);
        return;
    }
    bool sender = wait->presence[0] == presence, receiver = wait->presence[1] == presence;
    if (sender && receiver)
        dcp_text_append(text, size, "ranks %u, %u", DCP_PAIR_END(channel, 0),
                        DCP_PAIR_END(channel, 1));
    else if (sender || receiver)
        dcp_text_append(text, size, "rank %u", DCP_PAIR_END(channel, receiver));
    else
        dcp_text_append(text, size, "no rank");
}

static bool has(const struct dcd_wait *wait, enum dcd_presence presence) {
    return wait->ends && memchr(wait->presence, presence, wait->ends);
}

void dcd_describe_arrivals(const struct dcd_wait *wait, char *text, size_t size) {
    describe_ends(wait, DCD_IS_THERE, text, size);
    dcp_text_append(text, size, " arrived");
    if (has(wait, DCD_IS_MISSING)) {
        bool any_will_do = dcp_is_any_source(wait->key.channel) && wait->absent > 1;
        dcp_text_append(text, size, "; missing: %s", any_will_do ? "any of " : "");
        describe_ends(wait, DCD_IS_MISSING, text, size);
    }
    if (has(wait, DCD_IS_UNHEARD)) {
        dcp_text_append(text, size, "; not heard from: ");
        describe_ends(wait, DCD_IS_UNHEARD, text, size);
    }
}

void dcd_describe_matching(const struct dcd_graph *graph, const struct dcd_wait *wait, char *text,
                           size_t size) {
    const struct dcd_operation_key *key = &wait->key;
    const struct dcd_task_fact *receive = dcd_first_row(
        DCD_FIND(graph->facts, DCD_TASKS, key->epoch, key->channel, key->sequence, 1));
    if (!dcp_is_message(key->channel) || !receive)
        return;
    if (receive->state == DCP_ITEM_CROWDED)
        dcp_text_append(text, size,
                        "; rank %u has set aside %u MiB of a sender's messages with other tags, "
                        "which is the limit, and must receive some of those first",
                        DCP_PAIR_END(key->channel, 1), (unsigned)(DCP_MAX_UNEXPECTED / DCP_MIB));
    else if (receive->state == DCP_ITEM_UNMATCHED && receive->awaited)
        dcp_text_append(text, size, "; a message with tag %u has come instead",
                        (uint32_t)(receive->awaited - 1));
}

static void describe_stream(const struct dcd_suspect *suspect, char *text, size_t size) {
    if (!suspect->queue || suspect->queue->role != DCP_QUEUE_STREAM)
        return;
    if (suspect->queue->stream)
        dcp_text_append(text, size, " on stream %u", suspect->queue->stream);
    else
        dcp_text_append(text, size, " on the null stream");
}

static void describe_edge(const struct dcd_graph *graph, const struct dcd_suspect *suspect,
                          char *text, size_t size) {
    bool moving = suspect->activity == DCD_TRANSFERRING;
    if (suspect->queue) {
        dcp_text_append(text, size, "has it queued");
        describe_stream(suspect, text, size);
        dcp_text_append(text, size, " behind %s", moving ? "the transfer of " : "");
    } else {
        dcp_text_append(text, size, moving ? "is still transferring " : "is waiting in ");
    }
    describe_place(suspect->edges->need, suspect->edges->to->group, text, size);
    describe_line(graph, suspect->edges->need, text, size);
}

void dcd_describe_activity(const struct dcd_graph *graph, const struct dcd_wait *wait,
                           const struct dcd_suspect *suspect, char *text, size_t size) {
    static const char *const phrases[] = {[DCD_HAS_LEFT] = "has left the group",
                                          [DCD_NOT_SUBMITTED] = "has not submitted it",
                                          [DCD_UNKNOWN] =
                                              "is out of sight: no answer from its daemon",
                                          [DCD_AWAITS_GPU] = "is waiting for its GPU",
                                          [DCD_ARRIVED] = "has arrived"};
    if (suspect->activity == DCD_TRANSFERRING || suspect->activity == DCD_BLOCKED)
        describe_edge(graph, suspect, text, size);
    else if (suspect->activity == DCD_JOINING)
        dcp_text_append(text, size, "is joining group \"%.48s\"", suspect->join->name);
    else
        dcp_text_append(text, size, "%s", phrases[suspect->activity]);
    if (suspect->activity != DCD_AWAITS_GPU)
        return;
    if (suspect->queue)
        dcp_text_append(text, size, " to reach it");
    else if (DCP_CAPTURE_OF(wait->key.channel))
        dcp_text_append(text, size, ", or has not launched the graph");
    describe_stream(suspect, text, size);
    unsigned queues = suspect->queue ? suspect->queue->hardware_queues : 0;
    if (queues)
        dcp_text_append(text, size,
                        ", perhaps behind another stream's operation, as its process has %u "
                        "hardware queue%s (raise " DCP_CUDA_QUEUES_VARIABLE ")",
                        queues, queues == 1 ? "" : "s");
}

void dcd_describe_ring(const struct dcd_graph *graph, const struct dcd_cycle *cycle, char *text,
                       size_t size) {
    for (size_t i = 0; i <= cycle->length; i++) {
        if (i == RING_RANKS && i + 1 < cycle->length) {
            dcp_text_append(text, size, " -> (%zu more)", cycle->length - i);
            i = cycle->length;
        }
        dcp_text_append(text, size, "%s %u", i ? " ->" : "rank",
                        dcd_process_rank(graph->facts, dcd_step_before(cycle, i)->suspect->member));
    }
}

void dcd_describe_step(const struct dcd_graph *graph, const struct dcd_cycle *cycle, size_t index,
                       char *text, size_t size) {
    const struct dcd_cycle_step *before = dcd_step_before(cycle, index),
                                *step = &cycle->steps[index];
    describe_rank(graph, before->edge->need->rank, before->suspect->member, text, size);
    dcp_text_append(text, size, " waits in ");
    describe_place(before->edge->need, step->wait->group, text, size);
    describe_line(graph, before->edge->need, text, size);
    dcp_text_append(text, size, " for rank %u", step->suspect->rank);
}

void dcd_describe_cycle(const struct dcd_graph *graph, const struct dcd_cycle *cycle, char *text,
                        size_t size) {
    static const char rest[] = "; ...";
    dcp_text_append(text, size, cycle->certain ? "deadlock, " : "possible deadlock, ");
    dcd_describe_ring(graph, cycle, text, size);
    for (size_t i = 0; i < cycle->length; i++) {
        char step[512] = "";
        dcd_describe_step(graph, cycle, i, step, sizeof step);
        if (strlen(text) + strlen(step) + 2 + sizeof rest > size) {
            dcp_text_append(text, size, rest);
            break;
        }
        dcp_text_append(text, size, "%s %s", i ? ";" : ":", step);
    }
}

static void describe_suspect(const struct dcd_graph *graph, const struct dcd_wait *wait,
                             const struct dcd_suspect *suspect, char *text, size_t size) {
    describe_rank(graph, suspect->rank, suspect->member, text, size);
    if (suspect->stopped)
        dcp_text_append(text, size, " is stopped");
    if (suspect->activity == DCD_ARRIVED)
        return;
    if (suspect->stopped)
        dcp_text_append(text, size, " and");
    else if (suspect->activity == DCD_NOT_SUBMITTED)
        dcp_text_append(text, size, " is running, but");
    dcp_text_append(text, size, " ");
    dcd_describe_activity(graph, wait, suspect, text, size);
}

/* The wait that holds up the likeliest suspect. NULL if the chain ends with that suspect. */
static const struct dcd_wait *next_on_trail(const struct dcd_wait *wait) {
    const struct dcd_suspect *suspect = wait->suspect_count ? wait->suspects : NULL;
    if (!suspect || suspect->stopped || !suspect->edge_count)
        return NULL;
    return suspect->edges->to->suspect_count ? suspect->edges->to : NULL;
}

static void describe_waiters(const struct dcd_graph *graph, const struct dcd_wait *wait, char *text,
                             size_t size) {
    struct dcd_sites sites = dcd_sites_of_wait(graph->facts, &wait->key);
    if (sites.begin != sites.end) {
        dcp_text_append(text, size, "; ");
        dcd_sites_describe(&sites, text, size);
        dcp_text_append(text, size, " waited for it");
    }
    free(sites.begin);
}

void dcd_describe_wait(const struct dcd_graph *graph, const struct dcd_wait *wait, char *text,
                       size_t size) {
    const struct dcd_wait *last = wait;
    for (size_t hops = 0; !last->cycle && next_on_trail(last) && hops < graph->count; hops++)
        last = next_on_trail(last);
    const struct dcd_cycle *cycle = last->cycle;
    dcd_describe_arrivals(wait, text, size);
    if (!wait->absent)
        dcp_text_append(text, size, ", but no data moves");
    dcd_describe_matching(graph, wait, text, size);
    /* The end of the chain of waits tells more than further suspects would, so it gets their
     * room. */
    for (uint32_t i = 0;
         i < dcp_min(wait->suspect_count, cycle || last != wait ? 1 : NAMED_SUSPECTS); i++) {
        dcp_text_append(text, size, "; ");
        describe_suspect(graph, wait, &wait->suspects[i], text, size);
    }
    describe_waiters(graph, wait, text, size);
    if (cycle) {
        dcp_text_append(text, size, "; ");
        dcd_describe_cycle(graph, cycle, text, size);
    } else if (last != wait) {
        dcp_text_append(text, size, "; the trail ends at ");
        describe_place(last->labelled, last->group, text, size);
        dcp_text_append(text, size, ", where ");
        describe_suspect(graph, last, last->suspects, text, size);
        const char *line = dcd_whereabouts_of(graph->facts, 0, last->suspects->member).line;
        if (*line)
            dcp_text_append(text, size, ", and is at %s", line);
    }
}
