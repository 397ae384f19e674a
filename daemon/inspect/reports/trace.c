/* The flight recorders as a timeline, in the Trace Event Format that Perfetto reads: a process for
 * each rank, a thread for each of its streams, and under each operation its waiting and its moving.
 */
#include "daemon/inspect/reports/reports.h"
#include "daemon/monitor/facts/lookup.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_ROWS 256 /* of one stream */

struct slice {
    const struct dcd_group_fact *group;
    const struct dcd_member_fact *member;
    const struct dcd_entry_fact *fact;
    const struct dcd_entry_fact *last; /* rank to arrive, if that is known */
};

struct trace {
    struct dcd_json_writer *writer;
    const struct dcd_facts *facts;
    uint64_t origin;
    uint32_t ids, pid;
    /* The slices of a track must nest, so operations that a stream runs together take more rows. */
    struct {
        uint32_t tid;
        uint64_t busy_until;
    } rows[MOST_ROWS];
    uint32_t row_count;
};

static int compare_slices(const void *first, const void *second) {
    const struct slice *a = first, *b = second;
    const uint64_t keys[][2] = {{a->member->process, b->member->process},
                                {a->fact->entry.stream, b->fact->entry.stream},
                                {a->fact->entry.posted, b->fact->entry.posted}};
    for (size_t i = 0; i < DCP_LENGTH(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static size_t gather(const struct dcd_facts *facts, const struct dcd_group_fact *group,
                     struct slice *slices) {
    struct dcd_rows rows = DCD_FIND(facts, DCD_ENTRIES, group->epoch);
    size_t count = 0;
    for (struct dcd_span span; dcd_span_take(group, &rows, &span);) {
        for (size_t i = 0; i < span.count; i++) {
            const struct dcd_entry_fact *fact = &span.entries[i];
            slices[count] =
                (struct slice){group, dcd_find_member(facts, group->epoch, (uint32_t)fact->rank),
                               fact, span.whole ? span.last : NULL};
            count += slices[count].member != NULL;
        }
    }
    return count;
}

static cJSON *new_event(const struct trace *trace, const char *phase, const char *name,
                        uint32_t tid) {
    cJSON *event = cJSON_CreateObject();
    dcd_json_text(event, "name", name);
    dcd_json_text(event, "ph", phase);
    dcd_json_count(event, "pid", trace->pid);
    dcd_json_count(event, "tid", tid);
    return event;
}

static void add_name(const struct trace *trace, const char *what, uint32_t tid, const char *name) {
    cJSON *event = new_event(trace, "M", what, tid);
    dcd_json_text(cJSON_AddObjectToObject(event, "args"), "name", name);
    dcd_writer_add(trace->writer, event);
}

static void begin_process(struct trace *trace, const struct slice *slice) {
    const struct dcd_member_fact *member = slice->member;
    uint32_t rank = dcd_process_rank(trace->facts, member);
    char name[512] = "";
    dcp_text_append(name, sizeof name, "rank %u of %.128s (pid %u on %.128s)", rank,
                    slice->group->job, member->pid,
                    dcd_find_node(trace->facts, member->host)->name);
    trace->pid = ++trace->ids;
    add_name(trace, "process_name", trace->pid, name);
    cJSON *event = new_event(trace, "M", "process_sort_index", trace->pid);
    dcd_json_count(cJSON_AddObjectToObject(event, "args"), "sort_index", rank);
    dcd_writer_add(trace->writer, event);
}

static uint32_t take_row(struct trace *trace, const struct dcp_entry *entry) {
    uint32_t row = 0;
    while (row < trace->row_count && row + 1 < MOST_ROWS &&
           trace->rows[row].busy_until > entry->posted)
        row++;
    if (row == trace->row_count) {
        /* In brackets, because Perfetto puts the track's id right behind it. */
        char name[64] = "[null stream";
        if (entry->stream)
            snprintf(name, sizeof name, "[stream %u", entry->stream);
        if (row)
            dcp_text_append(name, sizeof name, ", row %u", row + 1);
        dcp_text_append(name, sizeof name, "]");
        trace->rows[trace->row_count++].tid = ++trace->ids;
        add_name(trace, "thread_name", trace->ids, name);
    }
    trace->rows[row].busy_until = entry->ended;
    return trace->rows[row].tid;
}

static void add_microseconds(cJSON *event, const char *key, uint64_t nanoseconds) {
    char digits[32];
    snprintf(digits, sizeof digits, "%" PRIu64 ".%03" PRIu64, nanoseconds / 1000,
             nanoseconds % 1000);
    cJSON_AddRawToObject(event, key, digits);
}

static cJSON *new_interval(const struct trace *trace, const char *category, const char *name,
                           uint32_t tid, uint64_t from, uint64_t to) {
    cJSON *event = new_event(trace, "X", name, tid);
    dcd_json_text(event, "cat", category);
    add_microseconds(event, "ts", from - trace->origin);
    add_microseconds(event, "dur", to - from);
    return event;
}

static void add_arguments(cJSON *arguments, const struct dcd_facts *facts,
                          const struct slice *slice) {
    const struct dcd_entry_fact *fact = slice->fact;
    const char *state = fact->unfinished ? "unfinished" : "done";
    dcd_json_text(arguments, "group", slice->group->name);
    dcd_json_count(arguments, "rank", fact->rank);
    dcd_json_operation(arguments, &fact->key, fact->entry.kind, fact->label);
    dcd_json_payload(arguments, &fact->entry, fact->entry.bytes);
    dcd_json_site(arguments, dcd_entry_site(facts, fact));
    dcd_json_count_if(arguments, "last_rank", slice->last, slice->last ? slice->last->rank : 0);
    dcd_json_text(arguments, "state", fact->entry.failed ? "failed" : state);
}

/* A rank knows only when the ranks of its own node had arrived. So the time at which the last rank
 * of all posted is better, if that is known. */
static uint64_t end_of_waiting(const struct slice *slice) {
    const struct dcp_entry *entry = &slice->fact->entry;
    if (slice->last)
        return dcp_min(slice->last->entry.posted, entry->ended);
    return entry->failed || slice->fact->unfinished ? entry->ended : entry->started;
}

static void add_slice(struct trace *trace, const struct slice *slice) {
    const struct dcp_entry *entry = &slice->fact->entry;
    uint32_t tid = take_row(trace, entry);
    uint64_t met = end_of_waiting(slice);
    char name[DCP_LABEL_SIZE + 64] = "";
    if (DCP_IS_PAIR(slice->fact->key.channel))
        dcp_text_append(name, sizeof name, slice->fact->end ? "recv" : "send");
    else
        dcp_text_append(name, sizeof name, "%s", dcp_kind_name(entry->kind));
    if (slice->fact->label[0])
        dcp_text_append(name, sizeof name, " %s", slice->fact->label);
    cJSON *event = new_interval(trace, "operation", name, tid, entry->posted, entry->ended);
    add_arguments(cJSON_AddObjectToObject(event, "args"), trace->facts, slice);
    dcd_writer_add(trace->writer, event);
    if (met > entry->posted)
        dcd_writer_add(trace->writer,
                       new_interval(trace, "phase", "waiting", tid, entry->posted, met));
    if (entry->ended > met)
        dcd_writer_add(trace->writer,
                       new_interval(trace, "phase", "moving", tid, met, entry->ended));
}

void dcd_report_trace(struct dcd_json_writer *writer, const struct dcd_facts *facts,
                      const struct dcp_inspect *request) {
    struct slice *slices = calloc(facts->tables[DCD_ENTRIES].count + 1, sizeof *slices);
    struct trace trace = {.writer = writer, .facts = facts, .origin = UINT64_MAX};
    size_t count = 0;
    writer->failed |= !slices;
    if (!slices)
        return;
    DCD_EACH_ROW (struct dcd_group_fact, group, DCD_ALL(facts, DCD_GROUPS))
        if (dcd_group_is_wanted(facts, group, request))
            count += gather(facts, group, slices + count);
    qsort(slices, count, sizeof *slices, compare_slices);
    for (size_t i = 0; i < count; i++)
        trace.origin = dcp_min(trace.origin, slices[i].fact->entry.posted);
    dcd_writer_list(writer, "traceEvents");
    for (size_t i = 0; i < count; i++) {
        bool same_process = i > 0 && slices[i].member->process == slices[i - 1].member->process;
        if (!same_process)
            begin_process(&trace, &slices[i]);
        if (!same_process || slices[i].fact->entry.stream != slices[i - 1].fact->entry.stream)
            trace.row_count = 0;
        add_slice(&trace, &slices[i]);
    }
    dcd_writer_gaps(writer, facts);
    free(slices);
}
