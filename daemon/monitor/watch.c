#include "daemon/monitor/watch.h"

#include "daemon/exec/exchange.h"
#include "daemon/exec/relay.h"
#include "daemon/monitor/deadlock.h"
#include "daemon/monitor/query.h"
#include "daemon/monitor/waits/describe.h"
#include "daemon/monitor/waits/whereabouts.h"
#include "daemon/state/mailbox.h"
#include "proto/base/process.h"
#include "proto/base/run_clock.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

/* How long a rank has to follow a refused call with a correct one, while others wait for it. */
#define CORRECTION_TIME DCP_SECOND
/* A waiting rank reports at least this often, unless it is stopped. */
#define REPORT_PERIOD (500 * DCP_MILLISECOND)
/* A rank that waits keeps reporting it. After this long without a report it no longer counts as
 * waiting: it may have been stopped, and then it is the one that the others wait for. */
#define REPORT_LIFETIME (3 * DCP_SECOND)
/* No board shows the end of a wait for a message, so that lapses once a report is overdue. */
#define MESSAGE_REPORT_LIFETIME DCP_SECOND
#define LOST_DATA ", and its daemon was lost before its data arrived"
#define LINES_SIZE 320
#define FIRST_DEADLOCK_CHECK (750 * DCP_MILLISECOND)

/* A call that the library refused, such as for a bad argument. */
struct refusal {
    uint64_t channel, time;
    uint64_t grace_used, checked_at; /* see use_grace */
    bool corrected; /* as the rank says, for a message of protocol 2; a board shows it for others */
    struct dcp_error error;
};

struct member_watch {
    struct dcd_reported_wait wait; /* the latest */
    uint64_t reported_at;          /* 0 before the first */
    struct refusal *refusal;       /* the latest, or NULL */
    /* While it leaves: how far it got on the channels that have been looked at. */
    struct dcd_departure *departure;
    uint32_t departure_room; /* in channels */
    bool left_unfinished;
};

struct dcd_watch {
    uint64_t last_refusal_check, last_deadlock_check;
    struct member_watch members[]; /* by local rank */
};

bool dcd_watch_attach(struct dcd_group *group) {
    size_t local_ranks = group->roster.placement.local_ranks;
    group->watch = calloc(1, sizeof *group->watch + local_ranks * sizeof(struct member_watch));
    return group->watch != NULL;
}

void dcd_watch_detach(struct dcd_group *group) {
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        free(group->watch->members[local_rank].refusal);
        free(group->watch->members[local_rank].departure);
    }
    free(group->watch);
}

static struct member_watch *watch_of(const struct dcd_member *member) {
    return &member->group->watch->members[member - member->group->members];
}

const struct dcd_reported_wait *dcd_watch_current_wait(const struct dcd_member *member) {
    const struct member_watch *watch = watch_of(member);
    const struct dcd_reported_wait *wait = &watch->wait;
    if (!watch->reported_at || member->left || dcd_group_has_failed(member->group))
        return NULL;
    uint64_t age = dcp_now() - watch->reported_at;
    bool lasts = wait->channel
                     ? age < REPORT_LIFETIME &&
                           dcp_channel_oldest(&wait->channel->engine) <= wait->key.sequence
                     : age < MESSAGE_REPORT_LIFETIME;
    return lasts ? wait : NULL;
}

bool dcd_watch_is_silent(const struct dcd_member *member) {
    return dcp_now() - watch_of(member)->reported_at >= MESSAGE_REPORT_LIFETIME;
}

/* ---- Refused calls */

/* A tagged receive has no number before it is matched, so there the tag decides. */
static bool was_refused(const struct dcd_member *member, struct dcp_key key) {
    const struct refusal *refusal = watch_of(member)->refusal;
    if (!refusal || refusal->channel != key.channel)
        return false;
    uint32_t tag = dcp_key_tag(key.channel, refusal->error.sequence);
    return tag ? tag == DCP_BAD_TAG || tag == dcp_key_tag(key.channel, key.sequence)
               : refusal->error.sequence == key.sequence;
}

/* Whether the member has posted nothing in place of its refused call. */
static bool awaits_correction(const struct dcd_member *member) {
    const struct refusal *refusal = watch_of(member)->refusal;
    const struct dcd_group *group = member->group;
    if (refusal && dcp_is_message(refusal->channel))
        return !refusal->corrected;
    const struct dcd_channel *channel =
        refusal ? dcd_channel_find(group->dcd, group->epoch, refusal->channel) : NULL;
    for (uint32_t local_rank = 0; channel && local_rank < channel->engine.placement.local_ranks;
         local_rank++)
        if (dcd_channel_member_at(channel, local_rank) == member &&
            !dcd_channel_has_posted(channel, local_rank, refusal->error.sequence))
            return true;
    return false;
}

bool dcd_watch_awaits_correction(const struct dcd_client *client) {
    DCP_EACH (struct dcd_member, member, &client->members)
        if (!dcd_group_has_failed(member->group) && awaits_correction(member) &&
            dcp_now() - watch_of(member)->refusal->time < 3 * CORRECTION_TIME)
            return true;
    return false;
}

/* False once the grace is over. The job may be suspended while this daemon runs on, so the grace is
 * counted as dcp_run_clock counts, with the waiting ranks' reports for its readings. A rank that is
 * stopped by itself starts afresh. */
static bool use_grace(const struct dcd_member *member) {
    struct refusal *refusal = watch_of(member)->refusal;
    uint64_t now = dcp_now();
    if (now - refusal->checked_at >= DCP_TICK) {
        refusal->grace_used += dcp_min(now - refusal->checked_at, REPORT_PERIOD);
        refusal->checked_at = now;
        if (dcp_process_read(member->group->ranks[member->rank].pid).stopped)
            refusal->grace_used = 0;
    }
    return refusal->grace_used < CORRECTION_TIME;
}

void dcd_watch_check_refusals(struct dcd_group *group, struct dcp_key key) {
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        const struct dcd_member *member = &group->members[local_rank];
        const struct refusal *refusal = watch_of(member)->refusal;
        if (!was_refused(member, key) || !awaits_correction(member) || use_grace(member))
            continue;
        struct dcp_error error = refusal->error;
        error.sequence = dcp_key_number(key.channel, error.sequence);
        dcd_group_fail(group, &error);
    }
}

static void check_refusals_everywhere(struct dcd_group *group, struct dcp_key key,
                                      uint64_t waited) {
    dcd_watch_check_refusals(group, key);
    if (waited < CORRECTION_TIME / 2 ||
        dcp_now() - group->watch->last_refusal_check < CORRECTION_TIME / 2)
        return;
    group->watch->last_refusal_check = dcp_now();
    struct dcd_operation_key asked = {group->epoch, key.channel, key.sequence};
    dcd_group_send(group, DCD_CHECK_REFUSALS, &asked, sizeof asked);
}

void dcd_watch_on_corrected(struct dcd_member *member, uint64_t channel) {
    struct refusal *refusal = watch_of(member)->refusal;
    if (refusal && refusal->channel == channel)
        refusal->corrected = true;
}

void dcd_watch_on_refused(struct dcd_member *member, uint64_t channel,
                          const struct dcp_error *error) {
    struct member_watch *watch = watch_of(member);
    if (!watch->refusal)
        watch->refusal = malloc(sizeof *watch->refusal);
    if (!watch->refusal)
        return;
    uint64_t now = dcp_now();
    *watch->refusal = (struct refusal){channel, now, .checked_at = now, .error = *error};
    watch->refusal->error.status = DC_ERR_MISMATCH; /* as the others will see it */
}

/* ---- Ranks that have left */

static uint64_t finished_before_leaving(const struct dcd_departure *departure, uint64_t channel) {
    for (uint32_t i = 0; i < departure->channel_count; i++)
        if (departure->progress[i].channel == channel)
            return departure->progress[i].finished;
    return 0;
}

/* Fails the group if the operation needs a rank that has left. */
static void check_departures(struct dcd_channel *channel, uint64_t sequence) {
    const struct dcd_group *group = channel->group;
    for (uint32_t i = 0; group->departed && i < channel->engine.placement.ranks; i++) {
        uint32_t rank = dcp_channel_member(&channel->engine, i);
        const struct dcd_departure *departure = group->ranks[rank].departure;
        if (!departure)
            continue;
        bool took_part = sequence < finished_before_leaving(departure, channel->engine.id);
        if (took_part &&
            !(group->ranks[rank].link_lost &&
              dcd_exchange_awaits(channel, sequence, channel->engine.placement.node_of[i])))
            continue;
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_PEER, "%s%s", departure->text, took_part ? LOST_DATA : "");
        error.rank = (int32_t)rank;
        dcd_channel_fail(channel, sequence, &error);
        return;
    }
}

bool dcd_watch_explain_departure(struct dcd_group *group, uint32_t rank, struct dcp_error *error) {
    if (rank >= group->join.ranks || !group->ranks[rank].departure)
        return false;
    dcp_error_set(error, DC_ERR_PEER, "%s%s", group->ranks[rank].departure->text,
                  dcd_relay_settle(group, rank) ? LOST_DATA : "");
    error->rank = (int32_t)rank;
    return true;
}

/* A sender may leave as soon as its data has left its node. If the link is then lost, what has not
 * arrived never will. */
static void check_lost_data(struct dcd_group *group, uint64_t pair) {
    uint32_t from = DCP_PAIR_END(pair, 0);
    const struct dcd_rank *sender = &group->ranks[from];
    if (!sender->departure || !sender->link_lost)
        return;
    struct dcd_channel *channel = dcd_channel_find(group->dcd, group->epoch, pair);
    if (!channel || !channel->relay || channel->engine.placement.node == 0)
        return;
    uint64_t oldest = dcp_channel_oldest(&channel->engine);
    for (uint64_t sequence = oldest; sequence - oldest < DCP_PAIR_DEPTH; sequence++) {
        if (!dcp_board_posted(&channel->engine.board, 0, sequence) ||
            !dcd_exchange_awaits(channel, sequence, 0))
            continue;
        struct dcp_error error;
        dcp_error_set(&error, DC_ERR_PEER, "%s" LOST_DATA, sender->departure->text);
        error.rank = (int32_t)from;
        dcd_channel_fail(channel, sequence, &error);
    }
}

/* Takes the departure. */
static void record_departure(struct dcd_group *group, struct dcd_departure *departure) {
    dcd_group_add_departure(group, departure);
    for (uint32_t local_rank = 0; local_rank < group->roster.placement.local_ranks; local_rank++) {
        const struct dcd_reported_wait *wait = dcd_watch_current_wait(&group->members[local_rank]);
        if (wait && wait->channel)
            check_departures(wait->channel, wait->key.sequence);
    }
    dcd_relay_settle(group, departure->rank);
}

void dcd_watch_on_departure(struct dcd_group *group, const struct dcd_departure *departure) {
    if (group->ranks[departure->rank].departure)
        return;
    size_t size = dcd_departure_size(departure->channel_count);
    struct dcd_departure *copy = malloc(size);
    if (copy)
        record_departure(group, memcpy(copy, departure, size));
    else
        dcd_group_fail_for_rank(group, departure->rank, departure->text);
}

/* Notes how far the member got on a channel. */
static void add_progress(const struct dcd_member *member, struct dcd_channel *channel,
                         struct dcd_departure *departure) {
    const struct dcp_board *board = &channel->engine.board;
    if (board->ring && channel->relay && channel->engine.placement.node == 0) {
        dcd_relay_advance(channel);
        departure->progress[departure->channel_count++] =
            (struct dcd_channel_progress){channel->engine.id, dcd_relay_count(channel)};
    }
    if (board->directory || board->ring)
        return;
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++) {
        if (dcd_channel_member_at(channel, local_rank) != member)
            continue;
        departure->progress[departure->channel_count++] = (struct dcd_channel_progress){
            channel->engine.id, atomic_load(&board->cursors[local_rank].retired)};
        break;
    }
}

static bool make_room_for_progress(struct member_watch *watch) {
    uint32_t count = watch->departure ? watch->departure->channel_count : 0;
    if (count < watch->departure_room)
        return true;
    struct dcd_departure *grown = realloc(watch->departure, dcd_departure_size(2 * count + 2));
    if (!grown)
        return false;
    grown->channel_count = count;
    watch->departure = grown;
    watch->departure_room = 2 * count + 2;
    return true;
}

void dcd_watch_on_channel_left(struct dcd_member *member, struct dcd_channel *channel) {
    struct member_watch *watch = watch_of(member);
    if (watch->left_unfinished || dcd_group_has_failed(member->group))
        return;
    watch->left_unfinished =
        !make_room_for_progress(watch) || dcd_channel_is_left_unfinished(channel, member);
    if (!watch->left_unfinished)
        add_progress(member, channel, watch->departure);
}

static void describe_departure(const struct dcd_member *member, enum dcd_leaving how, char *text,
                               size_t size) {
    static const char *const verbs[] = {[DCD_LEFT] = "left the group",
                                        [DCD_EXITED] = "exited",
                                        [DCD_DIED] = "died",
                                        [DCD_DISCONNECTED] = "was disconnected by its daemon"};
    dcd_group_name_rank(member->group, member->rank, text, size);
    dcp_text_append(text, size, " %s", verbs[how]);
    if (awaits_correction(member))
        dcp_text_append(text, size, " after its call was refused: %s",
                        watch_of(member)->refusal->error.text);
    dcp_text_sanitize(text, size);
}

void dcd_watch_on_leave(struct dcd_member *member, enum dcd_leaving how) {
    struct dcd_group *group = member->group;
    if (dcd_group_has_failed(group))
        return;
    struct dcd_departure head = {.epoch = group->epoch, .rank = member->rank};
    describe_departure(member, how, head.text, sizeof head.text);
    struct member_watch *watch = watch_of(member);
    if (watch->left_unfinished || !member->handle) {
        dcd_group_fail_for_rank(group, member->rank, head.text);
        return;
    }
    struct dcd_departure *departure = watch->departure;
    watch->departure = NULL;
    head.channel_count = departure->channel_count;
    *departure = head;
    dcd_group_send(group, DCD_DEPART, departure, dcd_departure_size(departure->channel_count));
    record_departure(group, departure);
    if (how == DCD_DIED || how == DCD_DISCONNECTED)
        dcd_group_on_death(group, departure);
}

/* ---- Time-outs */

/* When an operation times out, its job's nodes are asked what their ranks are doing, and the answer
 * becomes the group's failure. */
struct diagnosis {
    struct dcd_need_fact expired;
    char what[DCP_WHAT_SIZE]; /* of a message. Another operation may yet be posted with a label */
    struct dcp_error error;
    char lines[LINES_SIZE]; /* where the missing ranks stand */
    size_t cause_size;      /* the room in the error's text, after the operation and the group */
    struct dcd_query query;
};

static void find_cause(struct dcd_query *query) {
    struct diagnosis *diagnosis = DCP_CONTAINER(query, struct diagnosis, query);
    struct dcp_error *error = &diagnosis->error;
    struct dcd_graph graph;
    struct dcd_cycles cycles;
    dcd_graph_build(&graph, &query->facts, &diagnosis->expired);
    dcd_cycles_find(&graph, &cycles);
    const struct dcd_wait *wait = dcd_graph_find(&graph, &diagnosis->expired.key);
    const struct dcd_failure_fact *failure =
        dcd_first_row(DCD_FIND(&query->facts, DCD_FAILURES, diagnosis->expired.key.epoch));
    if (wait && wait->ends) {
        /* The lines end the message, and whatever else is too long gives way to them. */
        dcd_describe_missing(&query->facts, wait, diagnosis->lines, sizeof diagnosis->lines);
        diagnosis->cause_size -= strlen(diagnosis->lines);
        dcp_text_append(error->text, diagnosis->cause_size, ": ");
        dcd_describe_wait(&graph, wait, error->text, diagnosis->cause_size);
        error->rank = wait->suspect_count ? (int32_t)wait->suspects->rank : -1;
    } else if (failure) {
        dcp_text_append(error->text, diagnosis->cause_size, ": %s", failure->error.text);
    }
    dcd_cycles_free(&cycles);
    dcd_graph_free(&graph);
}

/* The time-out may be shorter than the time in which a rail is given up. */
static void name_silent_rail(const struct dcd_group *group, struct dcp_error *error, size_t size) {
    for (uint32_t node = 0; node < group->roster.placement.nodes; node++) {
        uint32_t host = dcd_group_host(group, node);
        const char *rail = dcd_fabric_silent_rail(group->dcd->fabric, host);
        if (rail) {
            dcp_text_append(error->text, size, "; rail %s from node %s to node %s is silent", rail,
                            group->dcd->config.cluster.node, dcd_host_name(group->dcd, host));
            return;
        }
    }
}

static void on_diagnosed(struct dcd_query *query) {
    struct diagnosis *diagnosis = DCP_CONTAINER(query, struct diagnosis, query);
    const struct dcd_operation_key *key = &diagnosis->expired.key;
    struct dcd_channel *channel = dcd_channel_find(query->dcd, key->epoch, key->channel);
    struct dcd_group *group = dcd_group_find(query->dcd, key->epoch);
    if (group && query->dcd->fabric)
        name_silent_rail(group, &diagnosis->error, diagnosis->cause_size);
    dcp_text_append(diagnosis->error.text, sizeof diagnosis->error.text, "%s", diagnosis->lines);
    if (channel)
        dcd_channel_fail(channel, key->sequence, &diagnosis->error);
    else if (group)
        dcd_group_fail_operation(group, (struct dcp_key){key->channel, key->sequence},
                                 diagnosis->what, &diagnosis->error);
    free(diagnosis);
}

static void diagnose_time_out(struct dcd_group *group, const struct dcd_reported_wait *wait,
                              uint8_t end, uint64_t waited) {
    struct diagnosis *diagnosis = malloc(sizeof *diagnosis);
    if (!diagnosis || !dcd_group_on_time_out(group)) {
        free(diagnosis);
        return;
    }
    struct dcd_query *query = &diagnosis->query;
    struct dcd_job job = dcd_job_of(group);
    dcd_query_init(query);
    diagnosis->expired = (struct dcd_need_fact){
        .key = {group->epoch, wait->key.channel, wait->key.sequence}, .end = end};
    memcpy(diagnosis->what, wait->what, sizeof diagnosis->what);
    diagnosis->lines[0] = '\0';
    diagnosis->cause_size = sizeof diagnosis->error.text - DCP_WHAT_SIZE -
                            strlen(group->roster.title) - strlen(" in : ");
    dcp_error_set(&diagnosis->error, DC_ERR_TIMEOUT, "timed out after %.1f s",
                  (double)waited / 1e9);
    dcd_scope_add(&query->request.scope, &job);
    query->request.detail = DCD_ASK_LINES;
    dcd_query_start(query, group->dcd, group->uid, DCD_ABOUT_WAITS, find_cause, on_diagnosed);
}

/* ---- Reports of waiting ranks */

/* Once the wait has lasted, and again each time that it has doubled. */
static void consider_deadlock(const struct dcd_group *group, uint64_t waited) {
    uint64_t now = dcp_now();
    if (dcd_group_has_failed(group) || waited < FIRST_DEADLOCK_CHECK ||
        now - group->watch->last_deadlock_check < waited / 2)
        return;
    group->watch->last_deadlock_check = now;
    dcd_deadlock_suspect(group);
}

static struct dcd_reported_wait *note_wait(struct dcd_member *member, struct dcd_channel *channel,
                                           const struct dcp_waiting *waiting) {
    struct member_watch *watch = watch_of(member);
    uint64_t now = watch->reported_at = dcp_now();
    watch->wait = (struct dcd_reported_wait){{waiting->address.channel, waiting->sequence},
                                             channel,
                                             .since = now - dcp_min(waiting->waited, now)};
    return &watch->wait;
}

static void check_wait(struct dcd_member *member, const struct dcp_waiting *waiting, uint8_t end) {
    const struct dcd_reported_wait *wait = &watch_of(member)->wait;
    /* A rank whose own call was refused, and that has corrected it, can expect the others to do so.
     */
    if (!was_refused(member, wait->key))
        check_refusals_everywhere(member->group, wait->key, waiting->waited);
    if (waiting->expired)
        diagnose_time_out(member->group, wait, end, waiting->waited);
    else
        consider_deadlock(member->group, waiting->waited);
}

void dcd_watch_on_waiting(struct dcd_member *member, struct dcd_channel *channel,
                          const struct dcp_waiting *waiting) {
    dcd_channel_describe(channel, waiting->sequence, note_wait(member, channel, waiting)->what);
    check_departures(channel, waiting->sequence);
    dcd_exchange_check(channel, waiting->sequence);
    check_wait(member, waiting, 0);
}

void dcd_watch_on_message_waiting(struct dcd_member *member,
                                  const struct dcp_message_waiting *report) {
    struct dcd_reported_wait *wait = note_wait(member, NULL, &report->waiting);
    dcp_channel_describe(wait->key.channel, wait->key.sequence, report->kind, report->label,
                         wait->what, sizeof wait->what);
    if (!dcp_is_any_source(wait->key.channel)) {
        uint64_t pair = dcp_message_pair(wait->key.channel);
        uint32_t other = DCP_PAIR_END(pair, !report->end);
        check_lost_data(member->group, pair);
        if (other < member->group->join.ranks && member->group->dcd->fabric)
            dcd_fabric_check(member->group->dcd->fabric, member->group->ranks[other].host);
    }
    check_wait(member, &report->waiting, report->end != 0);
}
