/* How commands run. Each stream is a thread that runs its commands after seeded delays, but a
 * context's streams take turns at a few hardware queues, and a queue starts its commands in the
 * order of their calls. So whatever stands at the head of one holds up the later work of all the
 * streams that share it.
 *
 *     CUDA_DEVICE_MAX_CONNECTIONS   the number of hardware queues: 8, or 2 under MPS */
#include "tests/cuda/double/stream/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_QUEUES 32
#define QUEUE_LENGTH 1000

/* Commands are numbered as they are enqueued, and `head` is the one whose turn it is. */
struct queue {
    uint64_t head, tail;
};

struct queues {
    uint64_t count, streams_made;
    struct queue queue[MAX_QUEUES];
};

struct command {
    struct dcp_list link;
    uint64_t number;
    struct point after;
    enum command_kind kind;
    command_run *run;
    _Alignas(16) char argument[];
};

static pthread_cond_t advanced = PTHREAD_COND_INITIALIZER;

void point_await(struct point point) {
    while (!point_is_passed(point))
        pthread_cond_wait(&advanced, &double_lock);
}

static bool may_wait(enum command_kind kind) {
    return kind == COMMAND_WAIT || kind == COMMAND_KERNEL;
}

static void delay(CUstream stream) {
    stream->random = dcp_hash(stream->random, 1);
    if (stream->random % 4 == 0)
        usleep((useconds_t)((stream->random >> 8) % 200));
}

static void execute(CUstream stream, struct command *command) {
    CUcontext context = stream->context;
    struct queue *queue = stream->queue;
    while (queue->head != command->number || !point_is_passed(command->after))
        pthread_cond_wait(&advanced, &double_lock);
    bool stalls = command->kind == COMMAND_STALL || command->kind == COMMAND_WAIT;
    if (!stalls && ++queue->head != queue->tail)
        pthread_cond_broadcast(&advanced);
    if (command->run && (!context->fault || command->kind == COMMAND_CLEANUP)) {
        pthread_mutex_unlock(&double_lock);
        delay(stream);
        CUresult result = command->run(context, command->argument);
        pthread_mutex_lock(&double_lock);
        if (!context->fault)
            context->fault = result;
    }
    stream->faulted |= context->fault != CUDA_SUCCESS;
    queue->head += stalls;
    context->waiting -= may_wait(command->kind);
    stream->completed++;
    pthread_cond_broadcast(&advanced);
}

static void *serve(void *argument) {
    CUstream stream = argument;
    LOCKED();
    for (;;) {
        while (dcp_list_empty(&stream->commands) && !stream->destroyed)
            pthread_cond_wait(&stream->filled, &double_lock);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the previous command has left the list
        struct command *command = DCP_FIRST(struct command, &stream->commands);
        if (!command)
            return NULL;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the previous command has left the list
        dcp_list_remove(&command->link);
        execute(stream, command);
        free(command);
    }
}

static void start(CUstream stream) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&stream->thread, NULL, serve, stream) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(stream->thread, "double-stream");
    stream->started = true;
}

static void append(CUstream stream, struct point after, struct order order) {
    struct command *command = double_alloc(sizeof *command + order.size);
    command->number = stream->queue->tail++;
    command->after = after;
    command->kind = order.kind;
    command->run = order.run;
    if (order.size)
        memcpy(command->argument, order.argument, order.size);
    dcp_list_append(&stream->commands, &command->link);
    stream->enqueued++;
    stream->context->waiting += may_wait(order.kind);
    pthread_cond_signal(&stream->filled);
    if (!stream->started)
        start(stream);
}

void stream_append(CUstream stream, struct order order) {
    append(stream, (struct point){0}, order);
}

void stream_follow(CUstream stream, struct point point) {
    if (!point_is_passed(point))
        append(stream, point, (struct order){.kind = COMMAND_STALL});
}

void stream_await_room(CUstream stream) {
    while (stream->queue->tail - stream->queue->head >= QUEUE_LENGTH)
        pthread_cond_wait(&advanced, &double_lock);
}

CUstream stream_create(CUcontext context, bool blocking) {
    struct queues *queues = context->queues;
    uint64_t number = queues->streams_made++;
    CUstream stream = double_alloc(sizeof *stream);
    stream->context = context;
    stream->queue = &queues->queue[number % queues->count];
    stream->blocking = blocking;
    stream->random = dcp_hash(double_setting("CUDA_DOUBLE_SEED", 1),
                              number * MAX_DEVICES + (uint64_t)context->ordinal);
    pthread_cond_init(&stream->filled, NULL);
    dcp_list_init(&stream->commands);
    dcp_list_append(&context->streams, &stream->link);
    return stream;
}

void stream_retire(CUstream stream) {
    stream->destroyed = true;
    pthread_cond_signal(&stream->filled);
}

CUresult double_synchronize(CUcontext context) {
    LOCKED();
    DCP_EACH (struct CUstream_st, stream, &context->streams)
        point_await(stream_end(stream));
    return context->fault;
}

void double_await_waiters(CUcontext context) {
    LOCKED();
    while (context->waiting)
        pthread_cond_wait(&advanced, &double_lock);
}

uint64_t double_queue_count(void) {
    uint64_t usual = double_setting("CUDA_DOUBLE_MPS", 0) ? 2 : 8;
    uint64_t wanted = double_setting("CUDA_DEVICE_MAX_CONNECTIONS", usual);
    return wanted ? dcp_min(wanted, MAX_QUEUES) : usual;
}

void double_streams_open(CUcontext context) {
    LOCKED();
    context->queues = double_alloc(sizeof *context->queues);
    context->queues->count = double_queue_count();
    dcp_list_init(&context->streams);
    context->legacy = stream_create(context, false);
}

void double_streams_close(CUcontext context) {
    double_synchronize(context);
    DCP_EACH (struct CUstream_st, stream, &context->streams) {
        pthread_mutex_lock(&double_lock);
        stream_retire(stream);
        pthread_mutex_unlock(&double_lock);
        if (stream->started)
            pthread_join(stream->thread, NULL);
        free(stream);
    }
    free(context->queues);
}
