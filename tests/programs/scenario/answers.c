/* Ranks that say where they stand, as a language's runtime would, for test_stacks.py. */
#include "tests/programs/scenario/scenario.h"

#include <pthread.h>
#include <sys/wait.h>

#define DEEP_FRAMES 5000
#define MANY_THREADS 100
#define HOSTILE "%n\x1b[31m\"\\\xff\xc2\x9b訓"

static dc_answerer *answerer;
static char role;

static void reply_at(const char *line) {
    const dc_stack stacks[] = {{"main", text("job.c:9 in main\n%s", line)},
                               {text("helper-%d", rank % 2), "pool.c:5 in idle"}};
    dc_answerer_reply(answerer, line, stacks, LENGTH(stacks));
}

static void reply_with_too_much(void) {
    char *frames = zeroed(DEEP_FRAMES * 32), *end = frames;
    dc_stack stacks[MANY_THREADS] = {{"main", frames}};
    for (int i = 0; i < DEEP_FRAMES; i++)
        end += snprintf(end, 32, "deep.c:%d in 訓\n", i);
    for (int i = 1; i < MANY_THREADS; i++)
        stacks[i] = (dc_stack){text("worker-%d", i), text("worker.c:%d in work", i)};
    dc_answerer_reply(answerer, text("%0500d/deep.c:1 in f", 0), stacks, MANY_THREADS);
    free(frames);
}

static void reply_like_no_other(void) {
    char frames[4][7900];
    dc_stack stacks[LENGTH(frames)];
    for (size_t i = 0; i < LENGTH(frames); i++) {
        snprintf(frames[i], sizeof frames[i], "%07800d.c:%zu in f", rank, i);
        stacks[i] = (dc_stack){"main", frames[i]};
    }
    dc_answerer_reply(answerer, "u.c:42 in load", stacks, LENGTH(stacks));
}

/* The role is a letter: 'h' has hostile text, 'm' too much of it, 'u' large stacks of its own, and
 * 'l' is late with its first answer. Any other is at a line that is named after it. */
static void *answer(void *unused) {
    for (int count = 1; dc_answerer_wait(answerer, NULL) == DC_OK; count++) {
        if (role == 'l' && count == 1)
            nap(0.75);
        if (role == 'h')
            dc_answerer_reply(answerer, HOSTILE "\n.c:1", &(dc_stack){HOSTILE, HOSTILE "\n\a"}, 1);
        else if (role == 'm')
            reply_with_too_much();
        else if (role == 'u')
            reply_like_no_other();
        else
            reply_at(text("%c.c:%d in load", role, role == 'l' && count > 1 ? 43 : 42));
    }
    return unused;
}

/* The argument has a role for each rank. '-' has no answerer, and 's' one that nobody serves. */
static void with_answerer(void (*run)(void)) {
    pthread_t thread;
    role = argument[rank];
    bool serves = role != '-' && role != 's';
    if (role != '-')
        OK(dc_answerer_create(context, &answerer));
    if (serves)
        CHECK(pthread_create(&thread, NULL, answer, NULL) == 0);
    meet();
    run();
    dc_close(context);
    context = NULL;
    if (serves)
        CHECK(pthread_join(thread, NULL) == 0);
    dc_answerer_destroy(answerer);
}

/* Each enters a barrier when it is let go on. What the test then sends is its time-out. */
static void pause_before_barrier(void) {
    char line[32];
    announce("ready");
    CHECK(fgets(line, sizeof line, stdin) != NULL);
    if (*line != '\n')
        OK(dc_group_set_timeout(world, strtod(line, NULL)));
    report(dc_barrier(world, NULL), world);
}

DRIVEN(ranks_say_where_they_stand) {
    with_answerer(pause_before_barrier);
}

static void *idle(void *unused) {
    pause();
    return unused;
}

/* The role 't' has one more thread, which might still send. */
static void receive_first(void) {
    pthread_t thread;
    CHECK(role != 't' || pthread_create(&thread, NULL, idle, NULL) == 0);
    int32_t value = 0;
    report(dc_recv(&value, 1, DC_INT32, !rank, world, NULL), world);
}

DRIVEN(answering_ranks_both_receive_first) {
    with_answerer(receive_first);
}

static void follow_the_chain(void) {
    dc_group *front = new_group("front");
    int32_t value = 0;
    if (rank == 0) {
        pause_at("ready");
        OK(dc_group_set_timeout(front, 0.3));
        report(dc_recv(&value, 1, DC_INT32, 1, front, NULL), front);
    } else if (rank == 1) {
        OK(dc_recv(&value, 1, DC_INT32, 2, world, NULL));
    } else {
        pause_at("ready");
        OK(dc_send(&value, 1, DC_INT32, 1, world, NULL));
    }
}

DRIVEN(answering_ranks_form_a_chain) {
    with_answerer(follow_the_chain);
}

static void *wait_for_the_close(void *unused) {
    GIVES(dc_answerer_wait(answerer, NULL), DC_ERR_CANCELLED, "closed");
    return unused;
}

SCENARIO(an_answerer_and_its_context_end_in_either_order, 1) {
    for (int round = 0; round < 20; round++) {
        dc_context *other;
        pthread_t thread;
        OK(dc_open(DC_HOST, NULL, &other));
        OK(dc_answerer_create(other, &answerer));
        dc_answerer_destroy(answerer);
        OK(dc_answerer_create(other, &answerer));
        CHECK(pthread_create(&thread, NULL, wait_for_the_close, NULL) == 0);
        nap(round * 50e-6);
        dc_close(other);
        CHECK(pthread_join(thread, NULL) == 0);
        GIVES(dc_answerer_reply(answerer, "", NULL, 0), DC_ERR_CANCELLED, "closed");
        dc_answerer_destroy(answerer);
    }
}

SCENARIO(an_answerer_refuses_bad_calls, 1) {
    dc_answerer *second;
    GIVES(dc_answerer_create(NULL, &second), DC_ERR_INVALID, "context is NULL");
    GIVES(dc_answerer_wait(NULL, NULL), DC_ERR_INVALID, "answerer is NULL");
    OK(dc_answerer_create(context, &answerer));
    GIVES(dc_answerer_create(context, &second), DC_ERR_INVALID, "already");
    GIVES(dc_answerer_reply(answerer, NULL, NULL, 0), DC_ERR_INVALID, "`line` is NULL");
    GIVES(dc_answerer_reply(answerer, "", &(dc_stack){"main", NULL}, 1), DC_ERR_INVALID, "stack 0");
    GIVES(dc_answerer_reply(answerer, "", NULL, 0), DC_ERR_INVALID, "no question is open");
    pid_t child = fork();
    if (child == 0) {
        GIVES(dc_answerer_wait(answerer, NULL), DC_ERR_INVALID, "before fork()");
        dc_answerer_destroy(answerer);
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    dc_answerer_destroy(answerer);
}
