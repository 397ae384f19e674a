#include "tests/fuzz/rig.h"

#include "daemon/cluster/cluster.h"
#include "daemon/device/device.h"
#include "daemon/membership/waitlist.h"
#include "proto/base/util.h"
#include "proto/wire/shared.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TURNS 4
#define FIRST_ACTIVATED_FD 3
#define GUARD_BYTES (64 * DCP_MIB)
#define MOST_JOBS 4096

#define WRAPPED(name) extern __typeof__(name) __real_##name, __wrap_##name
WRAPPED(uv_run);
WRAPPED(uv_queue_work);
WRAPPED(uv_getaddrinfo);
WRAPPED(sched_yield);
WRAPPED(dcp_shared_map);
WRAPPED(munmap);
WRAPPED(dcd_fabric_open);
WRAPPED(dcd_fabric_connect);
WRAPPED(dcd_fabric_catch_up);
WRAPPED(dcd_fabric_prepare);
WRAPPED(dcd_fabric_send);
WRAPPED(dcd_device_acquire);
int __real_main(int count, char **arguments);

struct rig rig;

static void (*serving)(void);
static const struct dcd_fabric_handler *receiver;
static uint64_t now = DCP_SECOND;
static size_t mapping_count, job_count;
static void *mappings[256];
static int descriptors;
static uv_work_t *jobs[MOST_JOBS];

void rig_require(bool holds, const char *file, int line, const char *text) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: false: %s\n", file, line, text);
    abort();
}

/* ---- Time and threads */

/* Defined rather than wrapped, so that libuv's timers follow it too. */
int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, time);
    uint64_t read = __atomic_add_fetch(&now, DCP_MICROSECOND, __ATOMIC_RELAXED);
    *time = (struct timespec){(time_t)(read / DCP_SECOND), (long)(read % DCP_SECOND)};
    return 0;
}

int __wrap_sched_yield(void) {
    return 0;
}

int __wrap_uv_queue_work(uv_loop_t *loop, uv_work_t *job, uv_work_cb work, uv_after_work_cb after) {
    REQUIRE(job_count < MOST_JOBS);
    job->loop = loop;
    job->work_cb = work;
    job->after_work_cb = after;
    jobs[job_count++] = job;
    return 0;
}

/* The peers have no ports, so the daemon must never call them. */
int __wrap_uv_getaddrinfo(uv_loop_t *loop, uv_getaddrinfo_t *lookup, uv_getaddrinfo_cb done,
                          const char *name, const char *port, const struct addrinfo *hints) {
    REQUIRE(loop && lookup && done && name && port && hints);
    return UV_EAI_NONAME;
}

/* Jobs run a turn late, so that other events overtake them as they would a thread. */
static void run_jobs(void) {
    size_t count = job_count;
    for (size_t i = 0; i < count; i++) {
        jobs[i]->work_cb(jobs[i]);
        if (jobs[i]->after_work_cb)
            jobs[i]->after_work_cb(jobs[i], 0);
    }
    job_count -= count;
    memmove(jobs, jobs + count, job_count * sizeof(void *));
}

void rig_turn(unsigned milliseconds) {
    __atomic_add_fetch(&now, milliseconds * DCP_MILLISECOND, __ATOMIC_RELAXED);
    for (int turn = 0; turn < TURNS; turn++) {
        run_jobs();
        __real_uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    }
}

/* ---- Memory: sanitizers do not watch the ends of a mapping, so each gets a moat. */

dc_status __wrap_dcp_shared_map(int fd, uint64_t size, char **base, struct dcp_error *error) {
    DCP_TRY(__real_dcp_shared_map(fd, size, base, error));
    char *moat = mmap(NULL, size + 2 * GUARD_BYTES, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(moat != MAP_FAILED && mapping_count < DCP_LENGTH(mappings));
    *base = mremap(*base, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, moat + GUARD_BYTES);
    REQUIRE(*base != MAP_FAILED);
    mappings[mapping_count++] = *base;
    return DC_OK;
}

int __wrap_munmap(void *base, size_t size) {
    for (size_t i = 0; i < mapping_count; i++) {
        if (mappings[i] == base) {
            mappings[i] = mappings[--mapping_count];
            return __real_munmap((char *)base - GUARD_BYTES, size + 2 * GUARD_BYTES);
        }
    }
    return __real_munmap(base, size);
}

/* ---- Devices: none opens. The real way has threads, which would not keep step with this clock. */

struct acquisition {
    uv_work_t job;
    dcd_device_done *done;
    void *argument;
};

static void refuse_device(uv_work_t *job) {
    struct acquisition *acquisition = (struct acquisition *)job;
    struct dcp_error error;
    dcp_error_set(&error, DC_ERR_DEVICE, "there is no device");
    acquisition->done(acquisition->argument, &error);
}

static void free_acquisition(uv_work_t *job, int status) {
    (void)status;
    free(job);
}

void __wrap_dcd_device_acquire(struct dcd_devices *devices, const uint8_t uuid[16], int32_t *index,
                               dcd_device_done *done, void *argument) {
    struct acquisition *acquisition = malloc(sizeof *acquisition);
    REQUIRE(acquisition && devices && uuid);
    *acquisition = (struct acquisition){.done = done, .argument = argument};
    *index = DCP_ON_HOST;
    __wrap_uv_queue_work(uv_default_loop(), &acquisition->job, refuse_device, free_acquisition);
}

/* ---- The fabric */

dc_status __wrap_dcd_fabric_open(const struct dcd_fabric_options *options,
                                 struct dcd_fabric **result, struct dcp_error *error) {
    receiver = options->handler;
    rig.dcd = options->context;
    return __real_dcd_fabric_open(options, result, error);
}

bool __wrap_dcd_fabric_connect(struct dcd_fabric *fabric, uint32_t host, uint32_t version,
                               const void *address, size_t size) {
    return fabric && host < RIG_NODES && version && address && size;
}

/* No endpoint is ever opened here, so there is no count to keep equal. */
bool __wrap_dcd_fabric_catch_up(struct dcd_fabric *fabric, uint32_t host, uint64_t opened) {
    (void)opened;
    return fabric && host < RIG_NODES;
}

void __wrap_dcd_fabric_prepare(struct dcd_fabric *fabric, uint32_t host) {
    REQUIRE(fabric && host < RIG_NODES);
}

void __wrap_dcd_fabric_send(struct dcd_fabric *fabric, struct dcd_transfer *transfer,
                            size_t header_size) {
    const void *payload = transfer->payload;
    size_t size = transfer->size;
    REQUIRE(fabric && transfer->host < RIG_NODES && header_size <= DCD_FABRIC_HEADER_SIZE);
    struct rig_message *message = &rig.sent[rig.sent_count++ % RIG_KEPT_MESSAGES];
    *message =
        (struct rig_message){.host = transfer->host, .header_size = header_size, .size = size};
    memcpy(message->header, transfer->header, header_size);
    if (size) {
        memcpy(message->payload, payload, dcp_min(size, sizeof message->payload));
        (void)((const volatile char *)payload)[size - 1];
    }
    transfer->done(transfer, true);
}

void rig_deliver(const struct rig_message *message, bool ok) {
    struct dcd_transfer *transfer = receiver->arriving(
        rig.dcd, message->header, message->header_size, message->size, DCD_COPIED);
    if (!transfer)
        return;
    REQUIRE(transfer->host < RIG_NODES && transfer->size <= message->size);
    if (transfer->size) {
        memset(transfer->payload, 0, transfer->size);
        memcpy(transfer->payload, message->payload,
               dcp_min(transfer->size, sizeof message->payload));
    }
    if (!ok)
        receiver->broken(rig.dcd, transfer->host, "as the input asks");
    transfer->done(transfer, ok);
}

/* ---- The daemon's life */

/* The sum of the lowest free descriptors, which any leak among them raises. */
static int free_descriptors(void) {
    int taken[24], sum = 0;
    for (size_t i = 0; i < DCP_LENGTH(taken); i++)
        sum += taken[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < DCP_LENGTH(taken); i++)
        close(taken[i]);
    return sum;
}

void rig_begin(void) {
    descriptors = free_descriptors();
    rig.sent_count = 0;
}

static bool is_any_peer_up(void) {
    bool up = false;
    for (uint32_t host = 1; host < RIG_NODES; host++)
        up |= dcd_peer_is_up(rig.dcd->cluster, host);
    return up;
}

void rig_end(void) {
    const struct dcd *dcd = rig.dcd;
    for (int i = 0; i < 40 && (i == 0 || mapping_count || job_count || is_any_peer_up()); i++)
        rig_turn(250);
    REQUIRE(dcp_list_empty(&dcd->clients));
    REQUIRE(dcp_list_empty(dcd_join_list(dcd)));
    REQUIRE(dcp_list_empty(&dcd->groups));
    REQUIRE(mapping_count == 0);
    REQUIRE(free_descriptors() <= descriptors);
}

int __wrap_uv_run(uv_loop_t *loop, uv_run_mode mode) {
    REQUIRE(mode == UV_RUN_DEFAULT && rig.dcd && *rig.dcd->admin_socket);
    rig_turn(0);
    serving();
    raise(SIGINT);
    while (uv_loop_alive(loop) || job_count)
        rig_turn(1);
    return 0;
}

/* By socket activation, so that the kernel picks the port. */
static void offer_control_port(void) {
    char pid[16];
    struct sockaddr *address = (struct sockaddr *)&rig.control_port;
    socklen_t size = sizeof rig.control_port;
    rig.control_port = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    close(FIRST_ACTIVATED_FD);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(fd == FIRST_ACTIVATED_FD && bind(fd, address, size) == 0 && listen(fd, 64) == 0 &&
            getsockname(fd, address, &size) == 0);
    snprintf(pid, sizeof pid, "%d", getpid());
    setenv("LISTEN_PID", pid, 1);
    setenv("LISTEN_FDS", "1", 1);
}

int rig_serve(void (*body)(void)) {
    char folder[256], path[300];
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/rig-XXXXXX", temporary ? temporary : P_tmpdir);
    REQUIRE(mkdtemp(folder) != NULL);
    snprintf(path, sizeof path, "%s/dcd.yaml", folder);
    FILE *file = fopen(path, "we");
    REQUIRE(file != NULL);
    fprintf(file,
            "socket: %s/dcd.sock\nworkers: 2\nlog_level: error\nper_user: {groups: 12}\n"
            "history: {archive_bytes: 16KiB}\nnetwork: {devices: [lo], transports: [tcp]}\n"
            "cluster:\n  node: node0\n  nodes:\n",
            folder);
    for (int node = 0; node < RIG_NODES; node++)
        fprintf(file, "  - {name: node%d, address: 127.0.0.1, port: %d}\n", node, node + 1);
    fclose(file);
    offer_control_port();
    serving = body;
    return __real_main(3, (char *[]){"dcd", "--config", path, NULL});
}
