#include "client/dcctl/bench/measure.h"

#include "client/dcctl/cli/output.h"
#include "proto/base/types.h"
#include "proto/base/units.h"
#include "proto/base/util.h"

#include <stdlib.h>

#define WARM_UP (2 * DCP_MILLISECOND)
#define BATCH (500 * DCP_MICROSECOND)
#define FEWEST_SAMPLES 5
#define FEWEST_TAIL_SAMPLES 100
#define MOST_SAMPLES 100000

struct trial {
    const struct dcctl_case *test;
    const struct dcctl_method *method;
    uint64_t round;
    double *samples; /* nanoseconds an operation */
};

static dc_status take_sample(struct trial *trial, uint64_t batch, double *sample,
                             struct dcp_error *error) {
    if (trial->method->rewrite)
        dcctl_case_write_input(trial->test, ++trial->round);
    DCP_TRY(dcctl_library_barrier(error));
    uint64_t start = dcp_now();
    DCP_TRY(dcctl_library_repeat(trial->test, batch, error));
    *sample = (double)(dcp_now() - start) / (double)batch;
    return DC_OK;
}

/* Warms up, and finds what an operation costs on the slowest rank, with any rewriting. It takes the
 * better of two long runs, since one may have been long only for being interrupted. */
static dc_status estimate(struct trial *trial, uint64_t *nanoseconds, struct dcp_error *error) {
    *nanoseconds = UINT64_MAX;
    for (uint64_t operations = 1, long_runs = 0; long_runs < 2;) {
        uint64_t batch = trial->method->rewrite ? 1 : operations;
        uint64_t start = dcp_now();
        for (uint64_t done = 0; done < operations; done += batch)
            DCP_TRY(take_sample(trial, batch, trial->samples, error));
        double elapsed = (double)(dcp_now() - start);
        DCP_TRY(dcctl_library_combine(&elapsed, 1, DC_MAX, error));
        if (elapsed < (double)WARM_UP) {
            operations *= 2;
            continue;
        }
        long_runs++;
        *nanoseconds = dcp_min(*nanoseconds, dcp_divide_up((uint64_t)elapsed, operations));
    }
    return DC_OK;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static dc_status sort_slowest(struct trial *trial, size_t count, struct dcp_error *error) {
    DCP_TRY(dcctl_library_combine(trial->samples, count, DC_MAX, error));
    qsort(trial->samples, count, sizeof *trial->samples, compare);
    return DC_OK;
}

static double percentile(const struct trial *trial, size_t count, unsigned percent) {
    return trial->samples[dcp_divide_up(count * percent, 100) - 1] / (double)DCP_SECOND;
}

static size_t affordable(uint64_t time, uint64_t each, uint64_t fewest) {
    return dcp_min(dcp_max(time / each, fewest), MOST_SAMPLES);
}

static dc_status time_singly(struct trial *trial, size_t count, struct dcp_error *error) {
    DCP_TRY(dcctl_library_barrier(error));
    uint64_t start = dcp_now();
    for (size_t i = 0; i < count; i++) {
        DCP_TRY(dcctl_library_repeat(trial->test, 1, error));
        uint64_t end = dcp_now();
        trial->samples[i] = (double)(end - start);
        start = end;
    }
    return sort_slowest(trial, count, error);
}

static dc_status time_case(struct trial *trial, uint64_t cost, struct dcctl_result *result,
                           struct dcp_error *error) {
    uint64_t batch = trial->method->rewrite ? 1 : dcp_max(BATCH / cost, 1);
    size_t count = affordable(trial->method->time, batch * cost, FEWEST_SAMPLES);
    for (size_t i = 0; i < count; i++)
        DCP_TRY(take_sample(trial, batch, &trial->samples[i], error));
    DCP_TRY(sort_slowest(trial, count, error));
    result->operations = count * batch;
    result->median = percentile(trial, count, 50);
    if (batch > 1) {
        count = affordable(trial->method->time / 4, cost, FEWEST_TAIL_SAMPLES);
        DCP_TRY(time_singly(trial, count, error));
    }
    result->p99 = percentile(trial, count, 99);
    return DC_OK;
}

/* New inputs too, so that a result left over from earlier cannot pass. */
static void start_afresh(struct trial *trial) {
    dcctl_case_write_input(trial->test, ++trial->round);
    dcctl_case_poison_output(trial->test);
}

static dc_status run_trial(struct trial *trial, struct dcctl_result *result,
                           struct dcp_error *error) {
    start_afresh(trial);
    DCP_TRY(dcctl_library_repeat(trial->test, 1, error));
    uint64_t wrong = dcctl_case_count_wrong(trial->test, trial->round);

    uint64_t cost = 1;
    DCP_TRY(dcctl_library_barrier(error));
    DCP_TRY(estimate(trial, &cost, error));
    start_afresh(trial);
    DCP_TRY(time_case(trial, cost, result, error));
    wrong += dcctl_case_count_wrong(trial->test, trial->round);

    /* A library that cannot add must not get to hide this rank's count. */
    double total = (double)wrong;
    DCP_TRY(dcctl_library_combine(&total, 1, DC_SUM, error));
    result->wrong = total > (double)wrong ? (uint64_t)total : wrong;
    return DC_OK;
}

static dc_status allocate(unsigned kind, size_t bytes, void **memory, struct dcp_error *error) {
    if (kind == DCCTL_DC_ALLOC)
        return dcctl_library_allocate(bytes, memory, error);
    *memory = malloc(dcp_max(bytes, 1));
    return *memory ? DC_OK
                   : dcp_fail(error, DC_ERR_NO_MEMORY, "no memory for a buffer of %s",
                              dcp_format_size(bytes).text);
}

dc_status dcctl_measure(struct dcctl_case *test, const struct dcctl_method *method,
                        struct dcctl_result *result, struct dcp_error *error) {
    size_t size = dcp_type_size(test->type);
    struct trial trial = {test, method, 0, dcctl_need(calloc(MOST_SAMPLES, sizeof(double)))};
    dc_status status = allocate(method->memory, test->in_count * size, &test->in, error);
    if (status == DC_OK)
        status = allocate(method->memory, test->out_count * size, &test->out, error);
    if (status == DC_OK)
        status = run_trial(&trial, result, error);

    void (*release)(void *) = method->memory == DCCTL_DC_ALLOC ? dcctl_library_free : free;
    release(test->in);
    release(test->out);
    free(trial.samples);
    return status;
}
