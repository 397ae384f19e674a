#include "daemon/monitor/facts/sites.h"

#include "daemon/base/ranges.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

#define DESCRIBED_SITES 3

static int compare_sites(const struct dcd_rank_site *a, const struct dcd_rank_site *b) {
    int order = strverscmp(a->site->line, b->site->line);
    return order ? order : strverscmp(a->site->shapes, b->site->shapes);
}

static int compare_ranks(const void *first, const void *second) {
    const struct dcd_rank_site *a = first, *b = second;
    int order = compare_sites(a, b);
    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static struct dcd_sites make_room(size_t count) {
    struct dcd_rank_site *room = malloc((count + 1) * sizeof *room);
    return (struct dcd_sites){room, room};
}

static void add(struct dcd_sites *sites, uint64_t rank, const struct dcp_site *site) {
    if (sites->begin && rank < DCP_MAX_RANKS && dcp_site_is_known(site))
        *sites->end++ = (struct dcd_rank_site){site, (uint32_t)rank};
}

/* Several of a rank's threads may wait at one site. */
static struct dcd_sites put_in_order(struct dcd_sites given) {
    struct dcd_sites kept = {given.begin, given.begin};
    if (given.begin)
        qsort(given.begin, (size_t)(given.end - given.begin), sizeof *given.begin, compare_ranks);
    for (const struct dcd_rank_site *each = given.begin; each != given.end; each++)
        if (kept.end == kept.begin || compare_ranks(kept.end - 1, each) != 0)
            *kept.end++ = *each;
    return kept;
}

struct dcd_sites dcd_sites_of_span(const struct dcd_facts *facts, const struct dcd_span *span) {
    struct dcd_sites sites = make_room(span->count);
    for (size_t i = 0; i < span->count; i++)
        add(&sites, span->entries[i].rank, dcd_entry_site(facts, &span->entries[i]));
    return put_in_order(sites);
}

struct dcd_sites dcd_sites_of_wait(const struct dcd_facts *facts,
                                   const struct dcd_operation_key *key) {
    struct dcd_rows rows = DCD_FIND(facts, DCD_NEED_SITES, key->epoch, key->channel, key->sequence);
    struct dcd_sites sites = make_room(((uintptr_t)rows.end - (uintptr_t)rows.begin) /
                                       sizeof(struct dcd_need_site_fact));
    DCD_EACH_ROW (struct dcd_need_site_fact, row, rows)
        add(&sites, row->rank, &row->site);
    return put_in_order(sites);
}

const struct dcd_rank_site *dcd_sites_next(const struct dcd_sites *sites,
                                           const struct dcd_rank_site *first) {
    const struct dcd_rank_site *next = first + 1;
    while (next != sites->end && compare_sites(first, next) == 0)
        next++;
    return next;
}

static void describe_ranks(const struct dcd_rank_site *first, const struct dcd_rank_site *end,
                           char *text, size_t size) {
    uint8_t marks[DCP_MAX_RANKS];
    uint32_t count = end[-1].rank + 1;
    memset(marks, false, count);
    for (const struct dcd_rank_site *each = first; each != end; each++)
        marks[each->rank] = true;
    dcd_ranges_append(text, size, marks, count, true);
}

void dcd_sites_describe(const struct dcd_sites *sites, char *text, size_t size) {
    const struct dcd_rank_site *first = sites->begin;
    for (size_t i = 0; i < DESCRIBED_SITES && first != sites->end; i++) {
        const struct dcd_rank_site *next = dcd_sites_next(sites, first);
        dcp_text_append(text, size, "%s", i ? ", " : "");
        describe_ranks(first, next, text, size);
        dcp_site_describe(first->site, text, size);
        first = next;
    }
    if (first != sites->end)
        dcp_text_append(text, size, ", and %td more", sites->end - first);
}
