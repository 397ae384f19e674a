/* The allocator, the return of memory, and jobs under resource limits. */
#include "tests/programs/scenario/scenario.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* ---- Returning memory */

static size_t resident_bytes(void *start, size_t size) {
    size_t page = (size_t)getpagesize(), skipped = (0 - (uintptr_t)start) % page, bytes = 0;
    unsigned char resident;
    for (size_t at = skipped; at + page <= size; at += page) {
        CHECK(mincore((char *)start + at, page, &resident) == 0);
        bytes += (resident & 1) * page;
    }
    return bytes;
}

/* Blocks share pages and chunks with freed ones, while a loop keeps one place in use. */
DRIVEN(free_among_live_blocks) {
    static struct {
        int32_t *values;
        size_t count;
    } blocks[600];
    uint64_t random = 3;
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        blocks[i].count = 1 + random_below(&random, i % 3 ? 128 * KIB : KIB);
        blocks[i].values = patterned(SHARED, blocks[i].count, (int)i);
    }
    for (size_t i = 0; i < LENGTH(blocks); i++)
        if (i % 5)
            OK(dc_free(context, blocks[i].values));
    for (size_t kept = SIZE_MAX; kept > 4 * MIB;) {
        int32_t *busy = patterned(SHARED, 16 * KIB, 1);
        nap(0.005);
        CHECK(is_pattern(busy, 16 * KIB, 1));
        OK(dc_free(context, busy));
        kept = 0;
        for (size_t i = 1; i < LENGTH(blocks); i += 5)
            kept += resident_bytes(blocks[i].values, blocks[i].count * sizeof(int32_t));
    }
    for (size_t i = 0; i < LENGTH(blocks); i += 5) {
        CHECK(is_pattern(blocks[i].values, blocks[i].count, (int)i));
        OK(dc_free(context, blocks[i].values));
    }
    pause_at("freed");
}

static void fill_and_free(size_t mebibytes) {
    void *blocks[64];
    for (size_t i = 0; i < mebibytes; i++)
        OK(dc_alloc(context, MIB, &blocks[i]));
    for (size_t i = 0; i < mebibytes; i++)
        OK(dc_free(context, blocks[i]));
}

static long page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt;
}

/* The loop outlasts the time after which unused memory goes. Only a stall can cost it its pages. */
DRIVEN(allocate_and_free_steadily) {
    fill_and_free(16);
    long before = page_faults(), rounds = 0;
    double longest = 0;
    for (double start = seconds_now(), last = start; last - start < 1.3; rounds++) {
        fill_and_free(16);
        nap(0.01);
        double now = seconds_now();
        longest = now - last > longest ? now - last : longest;
        last = now;
    }
    CHECK(page_faults() - before < (long)(4 * MIB) / getpagesize() || longest > 0.2);
}

/* Rank 0's input is freed, amid other memory that is then returned, before rank 1 arrives. */
DRIVEN(free_an_input_long_before_it_is_read) {
    const size_t count = 256 * KIB;
    int32_t *in = patterned(SHARED, count, rank), *out = poisoned(SHARED, count);
    dc_stream *stream = new_stream();
    if (rank == 1)
        pause_at("late");
    OK(dc_all_reduce(in, out, count, DC_INT32, DC_SUM, world, stream));
    OK(dc_free(context, in));
    if (rank == 0) {
        int32_t *neighbour = poisoned(SHARED, count);
        fill_and_free(16);
        OK(dc_free(context, neighbour));
        while (resident_bytes(neighbour, MIB))
            nap(0.01);
        announce("returned");
    }
    OK(dc_stream_sync(context, stream));
    CHECK(is_sum_of_patterns(out, count, ranks));
}

static void *churn(void *seed) {
    uint64_t random = (uintptr_t)seed;
    int32_t *blocks[24];
    for (double start = seconds_now(); seconds_now() - start < 1.2; nap(0.02)) {
        size_t count = 1 + random_below(&random, seconds_now() - start < 0.1 ? 128 * KIB : 4 * KIB);
        for (size_t i = 0; i < LENGTH(blocks); i++)
            blocks[i] = patterned(SHARED, count, (int)i);
        for (size_t i = 0; i < LENGTH(blocks); i++) {
            CHECK(is_pattern(blocks[i], count, (int)i));
            OK(dc_free(context, blocks[i]));
        }
    }
    return NULL;
}

DRIVEN(threads_allocate_while_memory_is_returned) {
    pthread_t threads[3];
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

/* Rank 1 ends as the argument says, and rank 0 keeps the group and its mapping of that memory. */
DRIVEN(outlive_a_rank) {
    int32_t *values = poisoned(SHARED, 4 * MIB), *own = poisoned(HEAP, MIB);
    OK(dc_broadcast(values, rank ? values : own, MIB, DC_INT32, 1, world, NULL));
    pause_at("shared");
    if (rank == 1 && strcmp(argument, "leave_and_kill") == 0)
        OK(dc_group_destroy(world));
    if (rank == 1 && strcmp(argument, "exit") == 0)
        exit(0);
    if (rank == 1)
        raise(SIGKILL);
    pause_at("alone");
    CHECK(is_all(values, 4 * MIB, POISON) && is_all(own, MIB, POISON));
}

DRIVEN(hold_much_memory) {
    poisoned(SHARED, 64 * MIB);
    pause_at("holding");
}

#define TRAP_BYTES (128 * KIB)
static int32_t *trap;

static void stop_in_the_step(int number) {
    char byte = (char)number;
    if (write(STDOUT_FILENO, "at stuck\n", 9) != 9 || read(STDIN_FILENO, &byte, 1) != 1)
        _exit(1);
    mprotect(trap, TRAP_BYTES, PROT_READ | PROT_WRITE);
}

/* Rank 0 stops at the start of the only step of a broadcast, which copies from rank 1's memory.
 * Rank 1 is killed, or gives up and reuses its input. It may have lost its connection before. */
DRIVEN(resume_a_step_whose_input_has_gone) {
    const size_t count = TRAP_BYTES / sizeof(int32_t);
    int32_t *input = patterned(SHARED, rank ? 4 * MIB : 1, 1);
    dc_stream *stream = new_stream();
    if (strcmp(argument, "hangs_up") == 0) {
        int32_t *first = rank ? input : poisoned(HEAP, count); /* so rank 0 maps the input */
        OK(dc_broadcast(first, first, count, DC_INT32, 1, world, NULL));
        if (rank == 1)
            hang_up_on_the_daemon();
        pause_at("alone");
    }
    if (rank == 0) {
        trap = mmap(NULL, TRAP_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stop_in_the_step}, NULL);
        dc_status status = dc_broadcast(trap, trap, count, DC_INT32, 1, world, NULL);
        CHECK(status != DC_OK || is_pattern(trap, count, 1));
        report(status, NULL);
        return;
    }
    OK(dc_broadcast(input, input, count, DC_INT32, 1, world, stream));
    pause_at("posted");
    OK(dc_group_abort(world, "giving up"));
    GIVES(dc_stream_sync(context, stream), DC_ERR_ABORTED, "stopped in a step");
    memset(input, 0, TRAP_BYTES);
    pause_at("reused");
}

/* ---- Limits */

static dc_status sum_and_check(enum memory memory, size_t count) {
    int32_t *values = patterned(memory, count, rank);
    dc_status status = dc_all_reduce(values, values, count, DC_INT32, DC_SUM, world, NULL);
    CHECK(status != DC_OK || is_sum_of_patterns(values, count, ranks));
    return status;
}

static void exchange_with_all(size_t count) {
    int32_t *out = patterned(SHARED, count, rank), *in = poisoned(HEAP, count);
    dc_stream *stream = new_stream();
    for (int distance = 1; distance < ranks; distance++) {
        int from = (rank + ranks - distance) % ranks;
        OK(dc_send(out, count, DC_INT32, (rank + distance) % ranks, world, stream));
        OK(dc_recv(in, count, DC_INT32, from, world, NULL));
        CHECK(is_pattern(in, count, from));
    }
    OK(dc_stream_sync(context, stream));
}

/* Uses every kind of shared file. The sizes are on the board, eager, and of many rounds. */
DRIVEN(small_job) {
    static const size_t counts[] = {1, 16 * KIB, 600 * KIB};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        OK(sum_and_check(HEAP, counts[i]));
        OK(sum_and_check(SHARED, counts[i]));
        exchange_with_all(counts[i]);
    }
    check_usable(new_group("another"));
}

/* Takes blocks of as many MiB as the argument says until one is refused, and then works on. */
DRIVEN(allocate_until_refused) {
    static void *blocks[1000];
    size_t size = strtoul(argument, NULL, 10) * MIB, count = 0;
    dc_status status = DC_OK;
    OK(sum_and_check(SHARED, 16 * KIB));
    while (count < LENGTH(blocks) && (status = dc_alloc(context, size, &blocks[count])) == DC_OK)
        memset(blocks[count++], 1, size);
    printf("took %zu\n", count);
    report(status, NULL);
    meet();
    for (size_t i = 0; i < count; i++)
        OK(dc_free(context, blocks[i]));
    meet();
    /* What was just freed is room again, though its pages have not had the time to go. */
    for (size_t i = 0; ranks == 1 && i < count * 3 / 4; i++)
        OK(dc_alloc(context, size, &blocks[i]));
    check_usable(world);
}

/* The workspaces of eight operations at once need more than the limit leaves. */
DRIVEN(stage_much_with_no_room_left) {
    enum {
        OPERATIONS = 8
    };
    dc_op ops[OPERATIONS];
    void *block = NULL;
    for (size_t i = 0; i < OPERATIONS; i++) {
        int32_t *values = patterned(HEAP, MIB, rank);
        ops[i] = (dc_op){sizeof(dc_op),  DC_OP_ALL_REDUCE, DC_INT32,          DC_SUM,
                         .group = world, .count = MIB,     .in.data = values, .out.data = values};
    }
    meet();
    while (dc_alloc(context, MIB, &block) == DC_OK)
        continue;
    meet();
    report(dc_submit(ops, OPERATIONS, NULL), NULL);
}

DRIVEN(allocate_many_small_blocks) {
    void *block = NULL;
    for (int i = 0; i < 10000; i++)
        OK(dc_alloc(context, 4 * KIB, &block));
}

/* From the pause on, the test holds the daemon to what it has. */
DRIVEN(sum_more_after_a_pause) {
    OK(sum_and_check(SHARED, 1));
    pause_at("ready");
    report(sum_and_check(HEAP, 2 * MIB), world); /* which takes scratch in both directions */
}

static void use_up_descriptors(void) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}) == 0);
    while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0)
        continue;
}

DRIVEN(allocate_without_a_descriptor) {
    void *block = NULL;
    dc_status status = DC_OK;
    use_up_descriptors();
    while (status == DC_OK)
        status = dc_alloc(context, MIB, &block);
    report(status, NULL);
}

/* Rank 1 has no room for the board of the group that the argument names, and lives on. */
DRIVEN(form_without_a_descriptor) {
    dc_group *group = NULL;
    dc_group_options options = {sizeof options, .name = "next"};
    if (rank == 1)
        use_up_descriptors();
    dc_status status = strcmp(argument, "join") == 0   ? dc_group_join(context, &options, &group)
                       : strcmp(argument, "grow") == 0 ? dc_group_grow(world, 0, NULL, &group)
                                                       : dc_group_shrink(world, NULL, &group);
    report(status == DC_OK ? dc_barrier(group, NULL) : status, NULL);
    pause_at("refused");
    _exit(0); /* a leak checker would need descriptors */
}

/* The test then allows no further thread. */
DRIVEN(work_without_threads) {
    dc_stream *stream = NULL;
    int32_t *first = poisoned(SHARED, 256 * KIB);
    pause_at("ready");
    OK(dc_free(context, first));
    fill_and_free(16);
    CHECK_EQUAL(resident_bytes(first, MIB), 0);
    dc_status status = dc_stream_create(context, NULL, &stream);
    report(status == DC_OK ? dc_barrier(world, stream) : status, NULL);
    check_usable(world);
    pause_at("refused");
}
