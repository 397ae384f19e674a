#include "proto/shm/recorder.h"

#include "proto/base/util.h"

#include <string.h>

_Static_assert(sizeof(struct dcp_recorder_line) == 64, "an entry costs one cache line");

struct dcp_entry *dcp_recorder_open(struct dcp_tape tape, uint64_t sequence,
                                    const struct dcp_record *record, const struct dcp_site *site,
                                    uint64_t bytes, uint32_t stream, uint64_t now) {
    struct dcp_recorder *recorder = tape.recorder;
    bool has_line = tape.sites && site->line[0], has_shapes = tape.sites && site->shapes[0];
    const struct dcp_signature *signature = &record->signature;
    struct dcp_recorder_line *line = &recorder->lines[sequence % DCP_RECORDER_LENGTH];
    atomic_store_explicit(&line->stamp, 0, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
    line->entry = (struct dcp_entry){.posted = now,
                                     .count = signature->count,
                                     .bytes = bytes,
                                     .root = signature->root,
                                     .stream = stream,
                                     .kind = signature->kind,
                                     .type = signature->type,
                                     .reduction = signature->reduction,
                                     .labelled = record->label[0] != 0,
                                     .staged = (record->flags & DCP_STAGED) != 0,
                                     .has_line = has_line,
                                     .has_shapes = has_shapes};
    if (record->label[0])
        memcpy(recorder->labels[sequence % DCP_RECORDER_LENGTH], record->label, DCP_LABEL_SIZE);
    if (has_line)
        memcpy(tape.sites->lines[sequence % DCP_RECORDER_LENGTH], site->line, sizeof site->line);
    if (has_shapes)
        memcpy(tape.sites->shapes[sequence % DCP_RECORDER_LENGTH], site->shapes,
               sizeof site->shapes);
    atomic_store_explicit(&line->stamp, sequence + 1, memory_order_release);
    return &line->entry;
}

static unsigned bucket_of(uint64_t nanoseconds) {
    unsigned bits = 64U - (unsigned)__builtin_clzll(nanoseconds | 1023);
    return (unsigned)dcp_min(bits - 10, DCP_RECORDER_BUCKETS - 1);
}

void dcp_recorder_close(struct dcp_recorder *recorder, struct dcp_entry *entry, bool failed,
                        uint64_t now) {
    struct dcp_totals *totals = &recorder->totals;
    uint64_t started = dcp_max(entry->started ? entry->started : now, entry->posted);
    now = dcp_max(now, started); /* the clock may have stepped back */
    totals->waiting += started - entry->posted;
    totals->moving += now - started;
    totals->durations[bucket_of(now - entry->posted)]++;
    entry->failed = failed;
    entry->ended = now;
    if (failed) {
        totals->failures++;
        return;
    }
    entry->started = started;
    totals->kinds[dcp_recorder_index(entry->kind)].operations++;
    totals->kinds[dcp_recorder_index(entry->kind)].bytes += entry->bytes;
}

static void read_site(const struct dcp_recorder_sites *sites, uint64_t sequence,
                      const struct dcp_entry *entry, struct dcp_site *site) {
    *site = (struct dcp_site){0};
    if (sites && entry->has_line)
        memcpy(site->line, sites->lines[sequence % DCP_RECORDER_LENGTH], sizeof site->line - 1);
    if (sites && entry->has_shapes)
        memcpy(site->shapes, sites->shapes[sequence % DCP_RECORDER_LENGTH],
               sizeof site->shapes - 1);
}

bool dcp_recorder_read(struct dcp_tape tape, uint64_t sequence, struct dcp_entry *entry,
                       char label[DCP_LABEL_SIZE], struct dcp_site *site) {
    const struct dcp_recorder *recorder = tape.recorder;
    const struct dcp_recorder_line *line = &recorder->lines[sequence % DCP_RECORDER_LENGTH];
    if (atomic_load(&line->stamp) != sequence + 1)
        return false;
    *entry = line->entry;
    label[0] = 0;
    if (entry->labelled)
        memcpy(label, recorder->labels[sequence % DCP_RECORDER_LENGTH], DCP_LABEL_SIZE);
    label[DCP_LABEL_SIZE - 1] = 0;
    read_site(tape.sites, sequence, entry, site);
    atomic_thread_fence(memory_order_acquire);
    return atomic_load(&line->stamp) == sequence + 1;
}

uint64_t dcp_recorder_end(const struct dcp_recorder *recorder) {
    uint64_t end = 0;
    /* Lines fill in order, give or take the operations in flight, and empty ones have no pages. */
    for (size_t i = 0; i < DCP_RECORDER_LENGTH && i < end + DCP_RECORDER_LENGTH / 4; i++)
        end = dcp_max(end, atomic_load_explicit(&recorder->lines[i].stamp, memory_order_relaxed));
    return end;
}
