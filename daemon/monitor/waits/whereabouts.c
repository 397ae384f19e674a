#include "daemon/monitor/waits/whereabouts.h"

#include "daemon/base/ranges.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

struct dcd_whereabouts dcd_whereabouts_of(const struct dcd_facts *facts, uint32_t rank,
                                          const struct dcd_member_fact *member) {
    const struct dcd_answer_fact *answer =
        member ? dcd_first_row(DCD_FIND(facts, DCD_ANSWERS, member->context)) : NULL;
    if (!answer || answer->state >= DCD_ANSWER_STATES)
        return (struct dcd_whereabouts){rank, DCD_NOT_ASKED, "", false};
    return (struct dcd_whereabouts){rank, (enum dcd_answer_state)answer->state, answer->line,
                                    false};
}

struct dcd_whereabouts *dcd_whereabouts_of_missing(const struct dcd_facts *facts,
                                                   const struct dcd_wait *wait, size_t *count) {
    struct dcd_whereabouts *list = calloc(wait->suspect_count + 1, sizeof *list);
    *count = 0;
    for (uint32_t i = 0; list && i < wait->suspect_count; i++) {
        const struct dcd_suspect *suspect = &wait->suspects[i];
        if (suspect->activity != DCD_HAS_LEFT && suspect->activity != DCD_UNKNOWN &&
            suspect->activity != DCD_ARRIVED)
            list[(*count)++] = dcd_whereabouts_of(facts, suspect->rank, suspect->member);
    }
    return list;
}

void dcd_rank_set_add(struct dcd_rank_set *set, uint32_t rank) {
    if (rank >= DCP_MAX_RANKS)
        return;
    if (rank >= set->span) {
        memset(set->marks + set->span, 0, rank - set->span);
        set->span = rank + 1;
    }
    set->marks[rank] = 1;
}

const struct dcd_whereabouts *dcd_whereabouts_take(struct dcd_whereabouts *list, size_t count,
                                                   struct dcd_rank_set *ranks) {
    const struct dcd_whereabouts *first = NULL;
    ranks->span = 0;
    for (size_t i = 0; i < count; i++) {
        struct dcd_whereabouts *next = &list[i];
        if (next->is_told ||
            (first && (next->state != first->state || strcmp(next->line, first->line) != 0)))
            continue;
        first = first ? first : next;
        next->is_told = true;
        dcd_rank_set_add(ranks, next->rank);
    }
    return first;
}

void dcd_describe_whereabouts(const struct dcd_whereabouts *whereabouts,
                              const struct dcd_rank_set *ranks, char *text, size_t size) {
    static const char *const reasons[DCD_ANSWER_STATES] = {
        [DCD_NOT_ASKED] = "daemon too old, too busy or out of reach",
        [DCD_SILENT] = "no answer in time, as when a C call holds Python's GIL",
        [DCD_STOPPED] = "stopped",
        [DCD_NO_ANSWERER] = "the program has no answerer",
        [DCD_OLD_LIBRARY] = "library of release 0.1.0"};
    bool many = dcd_ranges_append(text, size, ranks->marks, ranks->span, 1) > 1;
    if (whereabouts->state == DCD_ANSWERED)
        dcp_text_append(text, size, " %s at %s", many ? "are" : "is",
                        whereabouts->line[0] ? whereabouts->line : "an unknown line");
    else
        dcp_text_append(text, size, " cannot say where %s (%s)", many ? "they are" : "it is",
                        reasons[whereabouts->state]);
}

void dcd_describe_missing(const struct dcd_facts *facts, const struct dcd_wait *wait, char *text,
                          size_t size) {
    static const char rest[] = "; other ranks are elsewhere";
    size_t count = 0;
    struct dcd_whereabouts *list = dcd_whereabouts_of_missing(facts, wait, &count);
    struct dcd_rank_set ranks;
    for (const struct dcd_whereabouts *next; (next = dcd_whereabouts_take(list, count, &ranks));) {
        char clause[DCP_LINE_SIZE + 160] = "; ";
        dcd_describe_whereabouts(next, &ranks, clause, sizeof clause);
        bool fits = strlen(text) + strlen(clause) + sizeof rest <= size;
        dcp_text_append(text, size, "%s", fits ? clause : rest);
        if (!fits)
            break;
    }
    free(list);
}
