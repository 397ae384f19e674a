#include "daemon/monitor/facts/facts.h"

#include "proto/base/text.h"
#include "proto/base/util.h"

#include <stdlib.h>
#include <string.h>

#define PLAIN(row, words) \
    { sizeof(struct row), words, 0, 0 }
#define WITH_TEXTS(row, words, first) \
    { sizeof(struct row), words, offsetof(struct row, first), sizeof(((struct row *)0)->first) }

static const struct layout {
    size_t size, key_words;
    size_t texts_at, text_size;
} layouts[DCD_TABLES] = {
    [DCD_NODES] = WITH_TEXTS(dcd_node_fact, 1, name),
    [DCD_GROUPS] = WITH_TEXTS(dcd_group_fact, 1, job),
    [DCD_FAILURES] = WITH_TEXTS(dcd_failure_fact, 1, error.text),
    [DCD_MEMBERS] = PLAIN(dcd_member_fact, 2),
    [DCD_CONTEXTS] = PLAIN(dcd_context_fact, 1),
    [DCD_POSITIONS] = PLAIN(dcd_position_fact, 3),
    [DCD_QUEUES] = PLAIN(dcd_queue_fact, 2),
    [DCD_TASKS] = PLAIN(dcd_task_fact, 4),
    [DCD_NEEDS] = WITH_TEXTS(dcd_need_fact, 4, label),
    [DCD_JOINS] = WITH_TEXTS(dcd_join_fact, 2, job),
    [DCD_ENTRIES] = WITH_TEXTS(dcd_entry_fact, 5, label),
    [DCD_ANSWERS] = WITH_TEXTS(dcd_answer_fact, 1, line),
    [DCD_THREADS] = WITH_TEXTS(dcd_thread_fact, 2, name),
    [DCD_FRAMES] = PLAIN(dcd_frames_fact, 2),
    [DCD_SITES] = WITH_TEXTS(dcd_site_fact, 3, site.line),
    [DCD_NEED_SITES] = WITH_TEXTS(dcd_need_site_fact, 5, site.line),
};

static bool make_room(struct dcd_facts *facts, enum dcd_table table) {
    size_t size = layouts[table].size, capacity = facts->tables[table].capacity;
    /* A node's row says whether any of its other rows are missing, so it must never be missing
     * itself. */
    if (table != DCD_NODES && facts->size + size > facts->limit)
        return false;
    if (facts->tables[table].count < capacity)
        return true;
    char *grown = realloc(facts->tables[table].rows, (2 * capacity + 4) * size);
    if (grown) {
        facts->tables[table].rows = grown;
        facts->tables[table].capacity = 2 * capacity + 4;
    }
    return grown;
}

void dcd_facts_add(struct dcd_facts *facts, enum dcd_table table, const void *row) {
    const struct layout *layout = &layouts[table];
    if (facts->for_protocol_1 && table >= DCD_V1_TABLES)
        return;
    if (!make_room(facts, table)) {
        facts->partial = true;
        return;
    }
    char *copy = facts->tables[table].rows + facts->tables[table].count++ * layout->size;
    memcpy(copy, row, layout->size);
    facts->size += layout->size;
    for (size_t at = layout->texts_at; layout->text_size && at < layout->size;
         at += layout->text_size)
        dcp_text_sanitize(copy + at, layout->text_size);
}

void dcd_facts_free(struct dcd_facts *facts) {
    for (size_t table = 0; table < DCD_TABLES; table++)
        free(facts->tables[table].rows);
    *facts = (struct dcd_facts){.limit = facts->limit};
}

/* ---- Packed facts are one or two sections. Each has its tables' counts, and then their rows. */

static const struct section {
    enum dcd_table first, end;
} sections[] = {{0, DCD_V1_TABLES}, {DCD_V1_TABLES, DCD_TABLES}};

static size_t counts_size(const struct section *section) {
    return (section->end - section->first) * sizeof(uint32_t);
}

static uint32_t packed_count(const struct section *section, const char *counts,
                             enum dcd_table table) {
    uint32_t count = 0;
    memcpy(&count, counts + (table - section->first) * sizeof count, sizeof count);
    return count;
}

static size_t count_sections(const struct dcd_facts *facts) {
    for (size_t table = DCD_V1_TABLES; table < DCD_TABLES; table++)
        if (facts->tables[table].count)
            return 2;
    return 1;
}

size_t dcd_facts_packed_size(const struct dcd_facts *facts) {
    return sections[count_sections(facts) - 1].end * sizeof(uint32_t) + facts->size;
}

void dcd_facts_pack(const struct dcd_facts *facts, void *packed) {
    for (const struct section *section = sections; section < sections + count_sections(facts);
         section++) {
        for (size_t table = section->first; table < section->end; table++)
            packed = mempcpy(packed, &(uint32_t){(uint32_t)facts->tables[table].count},
                             sizeof(uint32_t));
        for (size_t table = section->first; table < section->end; table++)
            if (facts->tables[table].count)
                packed = mempcpy(packed, facts->tables[table].rows,
                                 facts->tables[table].count * layouts[table].size);
    }
}

bool dcd_facts_are_well_packed(const void *packed, size_t size) {
    uint64_t end = 0;
    for (const struct section *section = sections; section < sections + DCP_LENGTH(sections);
         section++) {
        if (end + counts_size(section) > size)
            return false;
        const char *counts = (const char *)packed + end;
        end += counts_size(section);
        for (enum dcd_table table = section->first; table < section->end; table++)
            end += (uint64_t)packed_count(section, counts, table) * layouts[table].size;
        if (end == size)
            return true;
    }
    return false;
}

void dcd_facts_unpack(struct dcd_facts *facts, const void *packed, size_t size) {
    const char *next = packed;
    for (const struct section *section = sections; next < (const char *)packed + size; section++) {
        const char *counts = next;
        next += counts_size(section);
        for (enum dcd_table table = section->first; table < section->end; table++)
            for (uint32_t left = packed_count(section, counts, table); left > 0; left--) {
                dcd_facts_add(facts, table, next);
                next += layouts[table].size;
            }
    }
}

/* ---- Looking up */

static int compare_words(const uint64_t *a, const uint64_t *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

static int compare_rows(const void *a, const void *b, void *layout) {
    return compare_words(a, b, ((const struct layout *)layout)->key_words);
}

void dcd_facts_sort(struct dcd_facts *facts) {
    for (size_t table = 0; table < DCD_TABLES; table++)
        if (facts->tables[table].count)
            qsort_r(facts->tables[table].rows, facts->tables[table].count, layouts[table].size,
                    compare_rows, (void *)&layouts[table]);
}

/* With `least` 0, the first row whose key is not below the words. With 1, the first above them. */
static const char *bisect(const struct dcd_facts *facts, enum dcd_table table,
                          const uint64_t *words, size_t count, int least) {
    const char *rows = facts->tables[table].rows;
    size_t size = layouts[table].size, low = 0, high = facts->tables[table].count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare_words((const uint64_t *)(rows + middle * size), words, count) < least)
            low = middle + 1;
        else
            high = middle;
    }
    return rows + low * size;
}

struct dcd_rows dcd_facts_find(const struct dcd_facts *facts, enum dcd_table table,
                               const uint64_t *words, size_t count) {
    if (!facts->tables[table].count)
        return (struct dcd_rows){0};
    return (struct dcd_rows){bisect(facts, table, words, count, 0),
                             bisect(facts, table, words, count, 1)};
}
