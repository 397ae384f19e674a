#include "daemon/monitor/facts/lookup.h"

#include <string.h>

const struct dcd_group_fact *dcd_find_group(const struct dcd_facts *facts, uint64_t epoch) {
    return dcd_first_row(DCD_FIND(facts, DCD_GROUPS, epoch));
}

const struct dcd_member_fact *dcd_find_member(const struct dcd_facts *facts, uint64_t epoch,
                                              uint32_t rank) {
    return dcd_first_row(DCD_FIND(facts, DCD_MEMBERS, epoch, rank));
}

const struct dcd_node_fact *dcd_find_node(const struct dcd_facts *facts, uint32_t host) {
    static const struct dcd_node_fact unknown = {.name = "an unknown node"};
    const struct dcd_node_fact *node = dcd_first_row(DCD_FIND(facts, DCD_NODES, host));
    return node ? node : &unknown;
}

static const struct dcp_site unknown_site;

const struct dcp_site *dcd_entry_site(const struct dcd_facts *facts,
                                      const struct dcd_entry_fact *entry) {
    const struct dcd_site_fact *row =
        dcd_first_row(DCD_FIND(facts, DCD_SITES, entry->key.epoch, entry->rank, entry->site));
    return row ? &row->site : &unknown_site;
}

const struct dcp_site *dcd_need_site(const struct dcd_facts *facts,
                                     const struct dcd_need_fact *need) {
    const struct dcd_operation_key *key = &need->key;
    const struct dcd_need_site_fact *row = dcd_first_row(DCD_FIND(
        facts, DCD_NEED_SITES, key->epoch, key->channel, key->sequence, need->rank, need->queue));
    return row ? &row->site : &unknown_site;
}

bool dcd_group_is_wanted(const struct dcd_facts *facts, const struct dcd_group_fact *group,
                         const struct dcp_inspect *request) {
    return dcd_find_group(facts, group->epoch) == group &&
           (!request->group[0] || strcmp(request->group, group->name) == 0);
}

bool dcd_member_is_known(const struct dcd_facts *facts, const struct dcd_member_fact *member) {
    const struct dcd_node_fact *node = member ? dcd_find_node(facts, member->host) : NULL;
    return node && node->heard && !node->partial;
}

bool dcd_end_has_posted(const struct dcd_facts *facts, const struct dcd_operation_key *key,
                        uint32_t end) {
    const struct dcd_position_fact *position =
        dcd_first_row(DCD_FIND(facts, DCD_POSITIONS, key->epoch, key->channel, end));
    if (!position)
        return false;
    uint64_t distance = key->sequence - position->retired;
    return key->sequence < position->retired || (distance < 64 && position->ahead >> distance & 1);
}

uint32_t dcd_process_rank(const struct dcd_facts *facts, const struct dcd_member_fact *member) {
    uint32_t rank = (uint32_t)member->rank, largest = 0;
    DCD_EACH_ROW (struct dcd_member_fact, other, DCD_ALL(facts, DCD_MEMBERS)) {
        const struct dcd_group_fact *group =
            other->process == member->process ? dcd_find_group(facts, other->epoch) : NULL;
        if (group && group->ranks > largest) {
            largest = group->ranks;
            rank = (uint32_t)other->rank;
        }
    }
    return rank;
}

bool dcd_span_take(const struct dcd_group_fact *group, struct dcd_rows *entries,
                   struct dcd_span *span) {
    const struct dcd_entry_fact *start = dcd_first_row(*entries), *next = start;
    if (!start)
        return false;
    *span = (struct dcd_span){.entries = start, .labelled = start, .first = start, .last = start};
    for (; next != entries->end && memcmp(&next->key, &start->key, sizeof start->key) == 0;
         next++) {
        if (!span->labelled->label[0])
            span->labelled = next;
        if (next->entry.posted < span->first->entry.posted)
            span->first = next;
        if (next->entry.posted > span->last->entry.posted)
            span->last = next;
        span->ended = dcp_max(span->ended, next->entry.ended);
        span->bytes = dcp_max(span->bytes, next->entry.bytes);
        span->failed |= next->entry.failed != 0;
        span->staged |= next->entry.staged != 0;
        span->unfinished |= next->unfinished != 0;
        span->unmatched |= next->unmatched != 0;
    }
    span->count = (size_t)(next - start);
    span->whole = span->count == dcd_count_ends(group, start->key.channel);
    entries->begin = next;
    return true;
}
