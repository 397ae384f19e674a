#include "daemon/inspect/facts/passage.h"

#include <string.h>

bool dcd_passage_take(const struct dcd_group_fact *group, struct dcd_rows *entries,
                      struct dcd_passage *passage) {
    const struct dcd_entry_fact *start = dcd_first_row(*entries), *next = start;
    if (!start)
        return false;
    *passage =
        (struct dcd_passage){.entries = start, .named = start, .first = start, .last = start};
    for (; next != entries->end && memcmp(&next->key, &start->key, sizeof start->key) == 0;
         next++) {
        if (!passage->named->label[0])
            passage->named = next;
        if (next->entry.posted < passage->first->entry.posted)
            passage->first = next;
        if (next->entry.posted > passage->last->entry.posted)
            passage->last = next;
        passage->ended = dcp_max(passage->ended, next->entry.ended);
        passage->bytes = dcp_max(passage->bytes, next->entry.bytes);
        passage->failed |= next->entry.failed != 0;
        passage->staged |= next->entry.staged != 0;
        passage->unfinished |= next->unfinished != 0;
    }
    passage->count = (size_t)(next - start);
    passage->whole = passage->count == dcd_count_ends(group, start->key.channel);
    entries->begin = next;
    return true;
}
