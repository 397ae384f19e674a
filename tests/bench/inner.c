/* Two costs too small to see from outside an operation. Prints JSON. */
#include "proto/base/quick_clock.h"
#include "proto/base/util.h"
#include "proto/kernels/work.h"
#include "proto/shm/recorder.h"

#include <stdio.h>
#include <string.h>

#define ROWS ((size_t)2048)
#define ROW_BYTES ((size_t)256)

static alignas(4096) char strided[2 * ROWS * ROW_BYTES], packed[ROWS * ROW_BYTES];

/* As an operation with a plan does. A small one has no start, and so reads the clock once less. */
static void record(void) {
    static struct dcp_recorder recorder;
    static struct dcp_recorder_sites sites;
    static const struct dcp_site site = {.line = "train.c:17"};
    static const struct dcp_record sum = {
        .signature = {DC_OP_ALL_REDUCE, DC_FLOAT32, DC_SUM, .count = 2}};
    static uint64_t sequence;
    struct dcp_entry *entry = dcp_recorder_open((struct dcp_tape){&recorder, &sites}, sequence++,
                                                &sum, &site, 8, 0, dcp_quick_now());
    entry->started = dcp_quick_now();
    dcp_recorder_close(&recorder, entry, false, dcp_quick_now());
}

static void pack(void) {
    static const struct dcp_box rows = {2, {ROWS, ROW_BYTES}, {2 * ROW_BYTES, 1}};
    const struct dcp_place places[] = {{strided, &rows, 0, .device = DCP_ON_HOST},
                                       {packed, NULL, 0, .device = DCP_ON_HOST}};
    dcp_work_run(&(struct dcp_work){
        {.source_type = DC_UINT8, .target_type = DC_UINT8}, sizeof packed, 1, 1, places});
}

static void copy(void) {
    memcpy(packed, strided, sizeof packed);
}

static double best_seconds(void (*volatile action)(void), int repeats) {
    uint64_t best = UINT64_MAX;
    for (int round = 0; round < 21; round++) {
        uint64_t start = dcp_now();
        for (int i = 0; i < repeats; i++)
            action();
        best = dcp_min(best, dcp_now() - start);
    }
    return (double)best / repeats / 1e9;
}

int main(void) {
    memset(strided, 1, sizeof strided);
    printf("{\"record\": %g, \"pack\": %g, \"copy\": %g}\n", best_seconds(record, 1000000),
           best_seconds(pack, 50), best_seconds(copy, 50));
    return 0;
}
