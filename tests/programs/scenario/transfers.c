/* Transfers between nodes that are cut off, and pages that change between two transfers. */
#include "tests/programs/scenario/scenario.h"

/* Each sum has values of its own, so that data left from an earlier one cannot pass. */
static dc_status sum_anew(int32_t *input, int32_t *output, size_t count) {
    static int32_t sums;
    sums++;
    for (size_t i = 0; i < count; i++)
        input[i] = pattern(rank, i) + sums;
    dc_status status = dc_all_reduce(input, output, count, DC_INT32, DC_SUM, world, NULL);
    if (status != DC_OK)
        return status;
    for (size_t i = 0; i < count; i++)
        output[i] -= ranks * sums;
    CHECK(is_sum_of_patterns(output, count, ranks));
    return DC_OK;
}

/* The sum is small enough for a node to send its data without hearing from the other. */
DRIVEN(sum_on_cue) {
    const size_t count = 8 * KIB;
    int32_t *values = poisoned(SHARED, count);
    OK(sum_anew(values, values, count));
    meet();
    pause_at("ready");
    report(sum_anew(values, values, count), world);
}

/* Each line "BYTES TIMES" from the test asks for so many sums. The argument is "heap" or "shared".
 */
DRIVEN(sum_on_demand) {
    const size_t most = 16 * MIB / sizeof(int32_t);
    enum memory memory = strcmp(argument, "heap") == 0 ? HEAP : SHARED;
    int32_t *input = poisoned(memory, most), *output = poisoned(memory, most);
    char line[64], *rest;
    for (int turn = 1; fgets(line, sizeof line, stdin) && *line != '\n'; turn++) {
        size_t count = strtoul(line, &rest, 10) / sizeof(int32_t);
        CHECK(count <= most);
        dc_status status = DC_OK;
        for (size_t times = strtoul(rest, NULL, 10); times && status == DC_OK; times--)
            status = sum_anew(input, output, count);
        if (status != DC_OK) {
            report(status, world);
            return;
        }
        announce(text("turn %d", turn));
    }
}

/* A shared input is sent from where it lies, and a heap input from the scratch. */
DRIVEN(sum_while_pages_are_replaced) {
    const size_t count = MIB;
    int32_t *output = poisoned(SHARED, count), *heap = poisoned(HEAP, count);
    for (int turn = 0; turn < 2; turn++) {
        int32_t *shared = poisoned(SHARED, count);
        OK(sum_anew(shared, output, count));
        OK(dc_free(context, shared));
    }
    OK(sum_anew(heap, output, count));
    pause_at("resting");
    OK(sum_anew(heap, output, count));
}
