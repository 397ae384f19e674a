#include "proto/base/quick_clock.h"
#include "proto/base/util.h"
#include "proto/shm/recorder.h"
#include "tests/unit/unit.h"

#include <pthread.h>

#define THREADS 4
#define BURSTS 60
#define READINGS 2000
#define CLOSE (2 * DCP_MICROSECOND)

struct errors {
    uint64_t seed;
    uint64_t worst, far; /* the largest, and how many were not CLOSE */
};

/* Sleeps from nothing to 16 ms, which is longer than a fix holds, between bursts of readings. */
static void *compare_clocks(void *argument) {
    struct errors *errors = argument;
    for (uint64_t burst = 0; burst < BURSTS; burst++) {
        nanosleep(&(struct timespec){0, 1L << dcp_hash(errors->seed, burst) % 25}, NULL);
        for (int i = 0; i < READINGS; i++) {
            uint64_t before = dcp_now();
            uint64_t quick = dcp_quick_now();
            uint64_t after = dcp_now();
            uint64_t error = dcp_max(quick, before) - dcp_min(quick, after);
            errors->worst = dcp_max(errors->worst, error);
            errors->far += error > CLOSE;
        }
    }
    return NULL;
}

TEST(it_keeps_the_time_of_the_system_in_every_thread) {
    pthread_t threads[THREADS];
    struct errors errors[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        errors[i] = (struct errors){.seed = i};
        assert_int_equal(pthread_create(&threads[i], NULL, compare_clocks, &errors[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    /* NTP may change the system clock's rate meanwhile, which two fixes are needed to learn. */
    for (size_t i = 0; i < THREADS; i++) {
        assert_in_range(errors[i].far, 0, BURSTS * READINGS / 10);
        assert_in_range(errors[i].worst, 0, DCP_MILLISECOND);
    }
}

TEST(a_step_back_takes_nothing_from_the_totals) {
    static struct dcp_recorder recorder;
    const struct dcp_record record = {.signature = {.kind = DC_OP_BARRIER}};
    struct dcp_entry *entry =
        dcp_recorder_open((struct dcp_tape){&recorder, NULL}, 0, &record, NULL, 0, 0, 5000);
    entry->started = 4990;
    dcp_recorder_close(&recorder, entry, false, 5100);
    assert_int_equal(recorder.totals.waiting, 0);
    assert_int_equal(recorder.totals.moving, 100);

    entry = dcp_recorder_open((struct dcp_tape){&recorder, NULL}, 1, &record, NULL, 0, 0, 6000);
    dcp_recorder_close(&recorder, entry, false, 5990);
    assert_int_equal(entry->ended, 6000);
    assert_int_equal(recorder.totals.waiting + recorder.totals.moving, 100);
    assert_int_equal(recorder.totals.durations[0], 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_the_time_of_the_system_in_every_thread),
        cmocka_unit_test(a_step_back_takes_nothing_from_the_totals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
