/* Times small all-reduces one by one while another job runs beside them on the same daemons. Runs
 * as the ranks of `dcctl run`, each of which forks a rank of the other job; rank 0 prints JSON.
 *
 *   fairness nothing | copy | bulk | many | delegated
 *
 * `copy` loads the processors as `bulk` does but without the daemon, which shows the part of the
 * kernel's scheduler. `many` cuts the bulk operation into 64 that run at once, and `delegated`
 * leaves its work to the daemon's workers. */
#include "tests/support/rank.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define BULK_COUNT (64 * MIB) /* of 4 bytes */
#define GROUPS 8
#define PARTS 64
#define SECONDS 1.5
#define MOST_SAMPLES 4000
#define PAUSE_MICROSECONDS 200

static struct {
    atomic_bool running, stop;
    double seconds; /* of one bulk operation */
} * neighbour;

static dc_group *join(dc_context **context, const char *job) {
    dc_group *group = NULL;
    CHECK(setenv("DC_JOB", job, 1) == 0);
    OK(dc_open(DC_HOST, NULL, context));
    OK(dc_group_join(*context, NULL, &group));
    return group;
}

static bool anybody(bool wants, dc_group *group) {
    int32_t count = wants;
    OK(dc_all_reduce(&count, &count, 1, DC_INT32, DC_SUM, group, NULL));
    return count > 0;
}

static void run_neighbour(const char *load) {
    if (strcmp(load, "delegated") == 0)
        CHECK(setenv("DC_SUBMIT", "socket", 1) == 0);
    dc_context *context = NULL;
    dc_group *group = join(&context, "bulk");
    bool copies = strcmp(load, "copy") == 0;
    int32_t *in = NULL, *out = NULL;
    OK(dc_alloc(context, BULK_COUNT * sizeof *in, (void **)&in));
    OK(dc_alloc(context, BULK_COUNT * sizeof *out, (void **)&out));
    for (size_t i = 0; i < BULK_COUNT; i++)
        in[i] = (int32_t)i;
    dc_op parts[PARTS];
    size_t count = strcmp(load, "many") == 0 ? PARTS : 1, each = BULK_COUNT / count;
    for (size_t i = 0; i < count; i++) {
        parts[i] = (dc_op){.size = sizeof *parts,
                           .kind = DC_OP_ALL_REDUCE,
                           .type = DC_INT32,
                           .reduction = DC_SUM,
                           .group = i < GROUPS ? NULL : parts[i % GROUPS].group,
                           .count = each,
                           .in.data = in + i * each,
                           .out.data = out + i * each};
        if (i < GROUPS)
            OK(dc_group_split(group, 0, 0, NULL, &parts[i].group));
    }
    double start = 0;
    for (size_t round = 0; !(copies ? neighbour->stop : anybody(neighbour->stop, group)); round++) {
        if (copies)
            memcpy(out, in, BULK_COUNT * sizeof *in);
        else
            OK(dc_submit(parts, count, NULL));
        if (round == 0)
            start = seconds_now();
        else
            neighbour->seconds = (seconds_now() - start) / (double)round;
        neighbour->running = true;
    }
    for (size_t i = 0; i < BULK_COUNT; i++)
        CHECK(out[i] == (int32_t)i * (copies ? 1 : dc_group_size(group)));
    dc_close(context);
}

static int by_value(const void *a, const void *b) {
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

/* Rank 0 pauses between operations, as a server does between requests, and the others wait. */
static size_t sample(dc_group *group, double *times) {
    size_t count = 0;
    for (double end = seconds_now() + SECONDS; count < MOST_SAMPLES; count++) {
        if (dc_group_rank(group) == 0)
            usleep(PAUSE_MICROSECONDS);
        double start = seconds_now();
        if (anybody(count > 0 && start > end, group))
            break;
        times[count] = seconds_now() - start;
    }
    return count;
}

int main(int argc, char **argv) {
    static const char *const loads[] = {"nothing", "copy", "bulk", "many", "delegated"};
    bool known = false;
    for (size_t i = 0; argc == 2 && i < LENGTH(loads); i++)
        known |= strcmp(argv[1], loads[i]) == 0;
    if (!known)
        FAIL("usage: fairness nothing | copy | bulk | many | delegated");
    neighbour =
        mmap(NULL, sizeof *neighbour, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(neighbour != MAP_FAILED);
    bool alone = strcmp(argv[1], "nothing") == 0;
    pid_t child = alone ? -1 : fork();
    if (child == 0) {
        run_neighbour(argv[1]);
        return 0;
    }
    dc_context *context = NULL;
    dc_group *group = join(&context, "small");
    int status = 0;
    while (!alone && !neighbour->running) {
        CHECK(waitpid(child, &status, WNOHANG) == 0);
        usleep(1000);
    }
    OK(dc_barrier(group, NULL));
    static double times[MOST_SAMPLES];
    size_t count = sample(group, times);
    neighbour->stop = true;
    CHECK(alone || (waitpid(child, &status, 0) == child && status == 0));
    qsort(times, count, sizeof *times, by_value);
    if (dc_group_rank(group) == 0)
        printf("{\"median_seconds\": %g, \"p99_seconds\": %g, \"samples\": %zu, "
               "\"bulk_seconds\": %g}\n",
               times[count / 2], times[count * 99 / 100], count, neighbour->seconds);
    dc_close(context);
    return 0;
}
