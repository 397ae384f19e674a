#include "daemon/group/inquiry.h"

#include "daemon/cluster/cluster.h"
#include "daemon/group/ranges.h"
#include "daemon/group/watch.h"
#include "proto/base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ANSWER_MS 500
#define NAMED_SUSPECTS 3

enum mark {
    UNCONCERNED,
    UNHEARD,
    MISSING,
    ARRIVED
};

struct dcd_inquiry {
    struct dcd_channel *channel;
    uint64_t sequence, waited;
    uint32_t unheard;
    struct dcd_sighting suspects[NAMED_SUSPECTS]; /* the lowest missing or stopped ranks */
    uint32_t suspect_count;
    uint8_t marks[]; /* by rank */
};

static bool is_stopped(uint32_t pid) {
    char text[128] = "";
    snprintf(text, sizeof text, "/proc/%u/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *end_of_name = strrchr(text, ')');
    return end_of_name && end_of_name[1] && (end_of_name[2] == 'T' || end_of_name[2] == 't');
}

/* Another wait of the same context, which is the likely reason for its absence. */
static void describe_activity(const struct dcd_member *member, const struct dcd_question *question,
                              char *text, size_t size) {
    if (member->left)
        return;
    DCP_EACH (struct dcd_member, other, &member->client->members) {
        bool same = other == member && other->waits_on &&
                    other->waits_on->engine.id == question->channel &&
                    other->waits_for == question->sequence;
        if (same || !dcd_member_is_waiting(other))
            continue;
        char what[DCP_WHAT_SIZE];
        dcd_channel_describe(other->waits_on, other->waits_for, what, sizeof what);
        snprintf(text, size, "is waiting in %s of group \"%.48s\"", what, other->group->join.name);
        dcp_text_sanitize(text, size);
        return;
    }
}

/* Sights the local ranks that the operation concerns. */
static size_t sight(const struct dcd_group *group, const struct dcd_question *question,
                    struct dcd_sighting *sightings) {
    const struct dcd_channel *channel =
        dcd_channel_find(group->dcd, group->epoch, question->channel);
    size_t count = 0;
    for (uint32_t i = 0; i < group->roster.placement.seats; i++) {
        const struct dcd_member *member = &group->members[i];
        if (DCP_IS_PAIR(question->channel) && member->rank != DCP_PAIR_END(question->channel, 0) &&
            member->rank != DCP_PAIR_END(question->channel, 1))
            continue;
        struct dcd_sighting *sighting = &sightings[count++];
        *sighting = (struct dcd_sighting){.rank = member->rank,
                                          .arrived = channel != NULL,
                                          .stopped = is_stopped(group->ranks[member->rank].pid)};
        for (uint32_t seat = 0; channel && seat < channel->engine.placement.seats; seat++)
            if (dcd_channel_member_at(channel, seat) == member)
                sighting->arrived &= dcd_channel_has_posted(channel, seat, question->sequence);
        describe_activity(member, question, sighting->activity, sizeof sighting->activity);
    }
    return count;
}

struct report {
    struct dcd_question question;
    struct dcd_sighting sightings[DCP_MAX_SEATS];
};

void dcd_inquiry_answer(struct dcd_group *group, uint32_t host,
                        const struct dcd_question *question) {
    struct report report = {.question = *question};
    size_t count = sight(group, question, report.sightings);
    if (host == dcd_this_host(group->dcd))
        dcd_inquiry_hear(group, question, report.sightings, count);
    else
        dcd_peer_send(group->dcd, host, DCD_REPORT, &report,
                      sizeof *question + count * sizeof *report.sightings);
}

static void word_suspect(const struct dcd_group *group, const struct dcd_sighting *suspect,
                         char *text, size_t size) {
    dcp_text_append(text, size, "; ");
    dcd_group_name_rank(group, suspect->rank, text, size);
    if (suspect->stopped)
        dcp_text_append(text, size, " is stopped");
    else
        dcp_text_append(text, size, " %s",
                        suspect->activity[0] ? suspect->activity
                                             : "is running, but has not submitted it");
}

static void conclude(uv_timer_t *timer) {
    struct dcd_group *group = DCP_CONTAINER(timer, struct dcd_group, timer);
    const struct dcd_inquiry *inquiry = group->inquiry;
    uint32_t ranks = group->join.ranks;
    struct dcp_error error;
    char *text = error.text;
    size_t size = sizeof error.text;
    dcp_error_set(&error, DC_ERR_TIMEOUT,
                  "timed out after %.1f s: ", (double)inquiry->waited / 1e9);
    dcd_ranges_append(text, size, inquiry->marks, ranks, ARRIVED);
    dcp_text_append(text, size, " arrived");
    const uint8_t *unheard = memchr(inquiry->marks, UNHEARD, ranks);
    if (memchr(inquiry->marks, MISSING, ranks)) {
        dcp_text_append(text, size, "; missing: ");
        dcd_ranges_append(text, size, inquiry->marks, ranks, MISSING);
    } else if (!unheard) {
        dcp_text_append(text, size, ", but no data moves");
    }
    for (uint32_t i = 0; i < inquiry->suspect_count; i++)
        word_suspect(group, &inquiry->suspects[i], text, size);
    if (unheard) {
        error.rank = (int32_t)(unheard - inquiry->marks);
        dcp_text_append(text, size, "; no answer from the daemon of ");
        dcd_group_name_rank(group, (uint32_t)error.rank, text, size);
    }
    if (inquiry->suspect_count)
        error.rank = (int32_t)inquiry->suspects[0].rank;
    dcd_channel_fail(inquiry->channel, inquiry->sequence, &error);
}

static void add_suspect(struct dcd_inquiry *inquiry, struct dcd_sighting sighting) {
    dcp_text_sanitize(sighting.activity, sizeof sighting.activity);
    for (uint32_t i = 0; i < inquiry->suspect_count; i++) {
        if (sighting.rank < inquiry->suspects[i].rank) {
            struct dcd_sighting higher = inquiry->suspects[i];
            inquiry->suspects[i] = sighting;
            sighting = higher;
        }
    }
    if (inquiry->suspect_count < NAMED_SUSPECTS)
        inquiry->suspects[inquiry->suspect_count++] = sighting;
}

void dcd_inquiry_hear(struct dcd_group *group, const struct dcd_question *question,
                      const struct dcd_sighting *sightings, size_t count) {
    struct dcd_inquiry *inquiry = group->inquiry;
    if (!inquiry || question->channel != inquiry->channel->engine.id ||
        question->sequence != inquiry->sequence)
        return;
    for (size_t i = 0; i < count; i++) {
        uint32_t rank = sightings[i].rank;
        if (rank >= group->join.ranks || inquiry->marks[rank] != UNHEARD)
            continue;
        inquiry->marks[rank] = sightings[i].arrived ? ARRIVED : MISSING;
        inquiry->unheard--;
        if (!sightings[i].arrived || sightings[i].stopped)
            add_suspect(inquiry, sightings[i]);
    }
    if (inquiry->unheard == 0)
        conclude(&group->timer);
}

void dcd_inquiry_open(struct dcd_channel *channel, uint64_t sequence, uint64_t waited) {
    struct dcd_group *group = channel->group;
    if (group->failed || group->inquiry || group->death)
        return;
    struct dcd_inquiry *inquiry = group->inquiry = calloc(1, sizeof *inquiry + group->join.ranks);
    if (!inquiry)
        return;
    inquiry->channel = channel;
    inquiry->sequence = sequence;
    inquiry->waited = waited;
    for (uint32_t i = 0; i < channel->engine.placement.ranks; i++) {
        uint8_t *mark = &inquiry->marks[dcp_channel_member(&channel->engine, i)];
        inquiry->unheard += *mark != UNHEARD;
        *mark = UNHEARD;
    }
    struct dcd_question question = {group->epoch, channel->engine.id, sequence};
    uv_timer_start(&group->timer, conclude, ANSWER_MS, 0);
    dcd_group_send(group, DCD_INQUIRE, &question, sizeof question);
    dcd_inquiry_answer(group, dcd_this_host(group->dcd), &question);
}
