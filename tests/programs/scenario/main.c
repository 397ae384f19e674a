#include "tests/programs/scenario/scenario.h"

#include <grp.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/socket.h>

const char *argument = "";
dc_context *context;
dc_group *world;
int rank, ranks;

static struct scenario *scenarios;

static struct kept {
    struct kept *next;
    max_align_t memory[];
} * kept;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

static void *keep(size_t bytes) {
    struct kept *block = zeroed(sizeof *block + bytes);
    pthread_mutex_lock(&kept_lock);
    block->next = kept;
    kept = block;
    pthread_mutex_unlock(&kept_lock);
    return block->memory;
}

void scenario_register(struct scenario *scenario) {
    scenario->next = scenarios;
    scenarios = scenario;
}

void join_world(void) {
    OK(dc_open(DC_HOST, NULL, &context));
    OK(dc_group_join(context, NULL, &world));
    rank = dc_group_rank(world);
    ranks = dc_group_size(world);
}

void meet(void) {
    OK(dc_barrier(world, NULL));
}

dc_group *new_group(const char *name) {
    dc_group *group;
    OK(dc_group_join(context, &(dc_group_options){sizeof(dc_group_options), .name = name}, &group));
    return group;
}

dc_group *solo_group(void) {
    dc_group *group;
    OK(dc_group_create(world, &rank, 1, NULL, &group));
    return group;
}

dc_stream *new_stream(void) {
    dc_stream *stream;
    OK(dc_stream_create(context, NULL, &stream));
    return stream;
}

dc_event *recorded(dc_stream *stream) {
    dc_event *event;
    OK(dc_event_create(context, &event));
    OK(dc_event_record(event, stream));
    return event;
}

int32_t pattern(int owner, size_t index) {
    return (int32_t)((index * 2654435761U + 12345) * (2 * (size_t)owner + 1) >> 7 & 0xfffff);
}

void fill_pattern(int32_t *values, size_t count, int owner) {
    for (size_t i = 0; i < count; i++)
        values[i] = pattern(owner, i);
}

int32_t *poisoned(enum memory memory, size_t count) {
    size_t bytes = (count ? count : 1) * sizeof(int32_t);
    void *values = memory == HEAP ? keep(bytes) : NULL;
    if (!values)
        OK(dc_alloc(context, bytes, &values));
    return memset(values, POISON & 0xff, bytes);
}

int32_t *patterned(enum memory memory, size_t count, int owner) {
    int32_t *values = poisoned(memory, count);
    fill_pattern(values, count, owner);
    return values;
}

bool is_all(const int32_t *values, size_t count, int32_t value) {
    while (count && values[count - 1] == value)
        count--;
    return count == 0;
}

bool is_pattern(const int32_t *values, size_t count, int owner) {
    while (count && values[count - 1] == pattern(owner, count - 1))
        count--;
    return count == 0;
}

bool is_sum_of_patterns(const int32_t *values, size_t count, int owners) {
    for (size_t i = 0; i < count; i++) {
        int32_t sum = 0;
        for (int owner = 0; owner < owners; owner++)
            sum += pattern(owner, i);
        if (values[i] != sum)
            return false;
    }
    return true;
}

void check_usable(dc_group *group) {
    int32_t values[33];
    fill_pattern(values, LENGTH(values), dc_group_rank(group));
    OK(dc_all_reduce(values, values, LENGTH(values), DC_INT32, DC_SUM, group, NULL));
    CHECK(is_sum_of_patterns(values, LENGTH(values), dc_group_size(group)));
}

const char *text(const char *format, ...) {
    char *formatted = keep(KIB);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, KIB, format, arguments);
    va_end(arguments);
    return formatted;
}

const char *pid_of(int peer) {
    int32_t pid = getpid();
    OK(dc_broadcast(&pid, &pid, 1, DC_INT32, peer, world, NULL));
    return text("%d", pid);
}

dc_outcome outcome_of(dc_group *group) {
    dc_outcome outcome = {.size = sizeof outcome};
    dc_status status = dc_group_status(group, &outcome);
    CHECK_EQUAL(outcome.status, status);
    return outcome;
}

dc_status await_failure(dc_group *group) {
    dc_status status;
    while ((status = dc_group_status(group, NULL)) == DC_OK)
        nap(0.002);
    return status;
}

void report(dc_status status, dc_group *group) {
    const char *message = text("%s", dc_last_error());
    dc_outcome outcome = {.status = status, .rank = -1, .sequence = DC_NO_SEQUENCE};
    if (group)
        outcome = outcome_of(group);
    CHECK_EQUAL(outcome.status, status);
    printf("outcome %d %d %" PRId64 " %s\n", status, outcome.rank, (int64_t)outcome.sequence,
           message);
    fflush(stdout);
}

void nap(double seconds) {
    usleep((useconds_t)(seconds * 1e6));
}

static void become_user(const char *id) {
    uid_t user = (uid_t)strtoul(id, NULL, 10);
    CHECK(setgroups(0, NULL) == 0 && setgid(user) == 0 && setuid(user) == 0);
    CHECK(prctl(PR_SET_DUMPABLE, 1) == 0); /* LeakSanitizer needs it */
}

int main(int argc, char **argv) {
    const struct scenario *scenario = scenarios;
    while (argc > 1 && scenario && strcmp(scenario->name, argv[1]) != 0)
        scenario = scenario->next;
    if (argc < 2 || !scenario)
        FAIL("usage: scenarios NAME [ARGUMENT]");
    if (argc > 2)
        argument = argv[2];
    const char *user = getenv("SCENARIO_USER");
    if (user)
        become_user(user);

    if (scenario->kind != BARE)
        join_world();
    scenario->run();
    if (scenario->kind == SELF_CHECKING)
        check_usable(world);
    dc_close(context);
    for (struct kept *next; kept; kept = next) {
        next = kept->next;
        free(kept);
    }
    return 0;
}

void hang_up_on_the_daemon(void) {
    for (int fd = 0; fd < 64; fd++) {
        int type = 0;
        if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
            type == SOCK_SEQPACKET)
            shutdown(fd, SHUT_RDWR);
    }
}
