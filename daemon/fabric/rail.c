#include "daemon/fabric/rail.h"

#include "daemon/base/topology.h"
#include "proto/base/limits.h"
#include "proto/base/thread.h"
#include "proto/base/yield.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* An adapter's interrupt costs about this long. TCP's work is in system calls anyway. */
#define RDMA_LINGER (50 * DCP_MICROSECOND)
#define UNANNOUNCED_MS 1 /* between looks at a worker without events, while it may be called */
#define CALLED_WITHIN DCP_SECOND

/* A region's registration with this rail's adapter. */
struct dcd_handle {
    void *ucx;
    unsigned users;
    struct dcp_list held; /* reports of sends that failed */
};

struct remote {
    struct dcp_list link; /* in `changes`, or else it points to itself */
    struct dcd_connection_order order;
    uint32_t connection;      /* that the thread has followed an order to */
    struct dcd_report broken; /* in the inbox, or else it points to itself */
};

struct dcd_rail {
    struct dcd_rail_options options;
    struct dcd_worker *worker;
    pthread_t thread;
    int bell;
    atomic_bool has_orders, is_asleep;
    atomic_size_t pieces; /* that it has been given and has not reported */

    pthread_mutex_t lock; /* for the rest, but for what only the thread uses of `remotes` */
    struct dcp_list changes, sends, releases;
    struct dcd_index expected;
    bool stopping;
    struct remote remotes[DCP_MAX_NODES];
};

void dcd_region_unref(struct dcd_region *region) {
    if (atomic_fetch_sub(&region->references, 1) == 1)
        free(region);
}

/* ---- Reports */

/* Either the loop sees the report before it sleeps, or this sees that it does. */
static void unlock_and_ring(struct dcd_inbox *inbox) {
    atomic_store(&inbox->has_reports, true);
    pthread_mutex_unlock(&inbox->lock);
    if (atomic_load(&inbox->is_asleep) && atomic_exchange(&inbox->is_asleep, false))
        uv_async_send(&inbox->alarm);
}

bool dcd_inbox_take(struct dcd_inbox *inbox, struct dcd_report *report) {
    if (!atomic_load(&inbox->has_reports))
        return false;
    pthread_mutex_lock(&inbox->lock);
    struct dcd_report *first = DCP_FIRST(struct dcd_report, &inbox->reports);
    dcp_list_remove(&first->link);
    *report = *first;
    atomic_store(&inbox->has_reports, !dcp_list_empty(&inbox->reports));
    pthread_mutex_unlock(&inbox->lock);
    return true;
}

static void report_piece(struct dcd_piece *piece, const char *failure) {
    struct dcd_rail *rail = piece->rail;
    struct dcd_inbox *inbox = rail->options.inbox;
    piece->report.failure = failure;
    piece->report.time = dcp_now();
    rail->pieces--;
    pthread_mutex_lock(&inbox->lock);
    dcp_list_append(&inbox->reports, &piece->report.link);
    unlock_and_ring(inbox);
}

static void on_broken(void *context, uint32_t host, const char *cause) {
    struct dcd_rail *rail = context;
    struct dcd_inbox *inbox = rail->options.inbox;
    struct dcd_report *report = &rail->remotes[host].broken;
    pthread_mutex_lock(&inbox->lock);
    if (dcp_list_empty(&report->link))
        dcp_list_append(&inbox->reports, &report->link);
    report->connection = rail->remotes[host].connection;
    report->failure = cause;
    unlock_and_ring(inbox);
}

/* ---- The thread: pieces */

static void enter_device(const struct dcd_region *region) {
    if (region->memory.enter)
        region->memory.enter(region->memory.device);
}

static void leave_device(const struct dcd_region *region) {
    if (region->memory.leave)
        region->memory.leave();
}

static void deregister(struct dcd_rail *rail, const struct dcd_region *region,
                       struct dcd_handle *handle) {
    enter_device(region);
    dcd_worker_unmap(rail->worker, handle->ucx);
    leave_device(region);
    DCP_EACH (struct dcd_report, report, &handle->held)
        report_piece(report->piece, report->failure);
    free(handle);
}

/* With mlx5's DC transport, a peer that has the key can read on after the endpoint is closed. So a
 * send that fails retires its handle, and is not over until that is gone. */
static void on_piece_ended(struct dcd_am *am, const char *failure) {
    struct dcd_piece *piece = DCP_CONTAINER(am, struct dcd_piece, am);
    struct dcd_handle *handle = piece->handle;
    struct dcd_handle **current = &piece->region->by_rail[piece->rail->options.index].handle;
    bool is_held = handle && failure && piece->is_rendezvous;
    if (is_held) {
        piece->report.failure = failure;
        dcp_list_append(&handle->held, &piece->report.link);
        *current = *current == handle ? NULL : *current;
    }
    if (handle && --handle->users == 0 && handle != *current)
        deregister(piece->rail, piece->region, handle);
    if (!is_held)
        report_piece(piece, failure);
}

/* Returns why there is none, or NULL. */
static const char *take_handle(struct dcd_piece *piece) {
    const struct dcd_memory *memory = &piece->region->memory;
    struct dcd_handle **current = &piece->region->by_rail[piece->rail->options.index].handle;
    if (!*current) {
        struct dcd_handle *fresh = calloc(1, sizeof *fresh);
        if (!fresh)
            return "the daemon is out of memory";
        enter_device(piece->region);
        const char *failure = dcd_worker_map(piece->rail->worker, memory->start, memory->size,
                                             memory->enter != NULL, &fresh->ucx);
        leave_device(piece->region);
        if (failure) {
            free(fresh);
            return failure;
        }
        dcp_list_init(&fresh->held);
        *current = fresh;
    }
    piece->handle = *current;
    piece->handle->users++;
    return NULL;
}

/* False once it has reported that the piece cannot be moved. */
static bool prepare_am(struct dcd_piece *piece, bool needs_handle) {
    const char *failure = needs_handle ? take_handle(piece) : NULL;
    if (failure) {
        piece->report.is_unregistered = true;
        report_piece(piece, failure);
        return false;
    }
    piece->am = (struct dcd_am){.done = on_piece_ended,
                                .host = piece->report.host,
                                .payload = piece->payload,
                                .size = piece->size,
                                .handle = needs_handle ? piece->handle->ucx : NULL,
                                .on_device = piece->region->memory.enter != NULL};
    return true;
}

static void send_piece(struct dcd_rail *rail, struct dcd_piece *piece) {
    if (piece->report.connection != rail->remotes[piece->report.host].connection)
        report_piece(piece, "its connection was closed");
    else if (prepare_am(piece, piece->is_rendezvous))
        dcd_worker_send(rail->worker, &piece->am, DCD_AM_MESSAGE, &piece->cookie,
                        sizeof piece->cookie, piece->is_rendezvous ? DCD_RENDEZVOUS : DCD_EAGER);
}

/* With the lock. */
static void stop_expecting(struct dcd_rail *rail, struct dcd_piece *piece) {
    dcd_index_remove(&rail->expected, &piece->by_cookie);
    piece->is_expected = false;
}

static struct dcd_am *on_arriving(void *context, enum dcd_am_kind kind, const void *header,
                                  size_t header_size, size_t size, bool is_copied) {
    struct dcd_rail *rail = context;
    uint64_t cookie = 0;
    if (kind != DCD_AM_MESSAGE || header_size != sizeof cookie)
        return NULL;
    memcpy(&cookie, header, sizeof cookie);
    pthread_mutex_lock(&rail->lock);
    struct dcd_piece *piece = DCD_LOOK_UP(&rail->expected, cookie, struct dcd_piece, by_cookie);
    if (piece)
        stop_expecting(rail, piece);
    pthread_mutex_unlock(&rail->lock);
    if (!piece)
        return NULL;
    if (size != piece->size || (is_copied && piece->region->memory.enter)) {
        report_piece(piece, "the peer sent a piece that does not fit");
        return NULL;
    }
    if (!prepare_am(piece, !is_copied))
        return NULL;
    if (is_copied && piece->is_discarded)
        piece->am.size = 0;
    return &piece->am;
}

/* ---- The thread: orders */

static void follow_order(struct dcd_rail *rail, uint32_t host, struct dcd_connection_order order) {
    struct dcd_worker *worker = rail->worker;
    struct remote *remote = &rail->remotes[host];
    if (order.connection != remote->connection)
        dcd_worker_disconnect(worker, host);
    remote->connection = order.connection;
    if (order.address) {
        dcd_worker_set_address(worker, host, order.address);
        dcd_worker_forget(worker, host);
    }
    /* An endpoint that only the peer has opened is matched here, so that it can be closed. */
    while (dcd_worker_opened(worker, host) < order.generation) {
        dcd_worker_connect(worker, host);
        dcd_worker_disconnect(worker, host);
    }
    const char *failure = order.is_open ? dcd_worker_connect(worker, host) : NULL;
    if (failure)
        on_broken(rail, host, failure);
}

/* Each of these takes one order, if there is one. They have the lock, but not while they act. */

static bool take_change(struct dcd_rail *rail) {
    struct remote *remote = DCP_FIRST(struct remote, &rail->changes);
    if (!remote)
        return false;
    dcp_list_remove(&remote->link);
    struct dcd_connection_order order = remote->order;
    remote->order.address = NULL;
    pthread_mutex_unlock(&rail->lock);
    follow_order(rail, (uint32_t)(remote - rail->remotes), order);
    pthread_mutex_lock(&rail->lock);
    return true;
}

static bool take_send(struct dcd_rail *rail) {
    struct dcd_report *report = DCP_FIRST(struct dcd_report, &rail->sends);
    if (!report)
        return false;
    dcp_list_remove(&report->link);
    pthread_mutex_unlock(&rail->lock);
    send_piece(rail, report->piece);
    pthread_mutex_lock(&rail->lock);
    return true;
}

static bool take_release(struct dcd_rail *rail) {
    struct dcd_registration *registration = DCP_FIRST(struct dcd_registration, &rail->releases);
    if (!registration)
        return false;
    dcp_list_remove(&registration->link);
    pthread_mutex_unlock(&rail->lock);
    if (registration->handle)
        deregister(rail, registration->region, registration->handle);
    dcd_region_unref(registration->region);
    pthread_mutex_lock(&rail->lock);
    return true;
}

/* Changes come first, since a send needs the one that made its connection. A release is slow, so
 * the worker gets a turn after each. False if the rail is to stop. */
static bool take_orders(struct dcd_rail *rail) {
    pthread_mutex_lock(&rail->lock);
    while (take_change(rail) || take_send(rail))
        continue;
    bool goes_on = !rail->stopping;
    atomic_store(&rail->has_orders, !dcp_list_empty(&rail->releases));
    take_release(rail);
    pthread_mutex_unlock(&rail->lock);
    return goes_on;
}

/* Without events, nothing would end a sleep while pieces are under way. */
static void rest(struct dcd_rail *rail, uint64_t idle_for) {
    bool has_events = dcd_worker_has_events(rail->worker);
    if (!has_events && rail->pieces && idle_for < CALLED_WITHIN) {
        sched_yield();
        return;
    }
    atomic_store(&rail->is_asleep, true);
    if (!atomic_load(&rail->has_orders) && dcd_worker_arm(rail->worker)) {
        struct pollfd events[] = {{rail->bell, POLLIN, 0},
                                  {dcd_worker_fd(rail->worker), POLLIN, 0}};
        bool must_look = !has_events && (rail->pieces || idle_for < CALLED_WITHIN);
        eventfd_t rings = 0;
        if (poll(events, DCP_LENGTH(events), must_look ? UNANNOUNCED_MS : -1) > 0 &&
            events[0].revents)
            eventfd_read(rail->bell, &rings);
    }
    atomic_store(&rail->is_asleep, false);
}

static void *run(void *argument) {
    struct dcd_rail *rail = argument;
    const struct dcd_port *port = rail->options.port;
    dcd_topology_bind_near(rail->options.topology, port->name);
    for (uint64_t last_activity = 0;;) {
        bool had_orders = atomic_load(&rail->has_orders);
        if (had_orders && !take_orders(rail))
            break;
        bool moved = dcd_worker_progress(rail->worker) || had_orders;
        uint64_t now = dcp_now();
        if (moved)
            last_activity = now;
        else if (!port->is_rdma || !rail->pieces || now > last_activity + RDMA_LINGER)
            rest(rail, now - last_activity);
    }
    dcd_worker_stop(rail->worker);
    for (uint64_t deadline = dcp_now() + DCP_SECOND; rail->pieces && dcp_now() < deadline;)
        dcd_worker_progress(rail->worker);
    return NULL;
}

/* ---- The loop */

static void unlock_and_wake(struct dcd_rail *rail) {
    atomic_store(&rail->has_orders, true);
    pthread_mutex_unlock(&rail->lock);
    if (atomic_load(&rail->is_asleep) && atomic_exchange(&rail->is_asleep, false))
        eventfd_write(rail->bell, 1);
}

void dcd_rail_set_connection(struct dcd_rail *rail, uint32_t host,
                             struct dcd_connection_order order) {
    struct remote *remote = &rail->remotes[host];
    pthread_mutex_lock(&rail->lock);
    if (!remote->link.next) {
        dcp_list_init(&remote->link);
        dcp_list_init(&remote->broken.link);
        remote->broken.rail = rail->options.index;
        remote->broken.host = host;
    }
    if (order.address)
        free(remote->order.address);
    else
        order.address = remote->order.address;
    remote->order = order;
    if (dcp_list_empty(&remote->link))
        dcp_list_append(&rail->changes, &remote->link);
    unlock_and_wake(rail);
}

static void lock_and_adopt(struct dcd_rail *rail, struct dcd_piece *piece) {
    piece->rail = rail;
    piece->report.piece = piece;
    piece->report.rail = rail->options.index;
    rail->pieces++;
    pthread_mutex_lock(&rail->lock);
}

void dcd_rail_send(struct dcd_rail *rail, struct dcd_piece *piece) {
    lock_and_adopt(rail, piece);
    dcp_list_append(&rail->sends, &piece->report.link);
    unlock_and_wake(rail);
}

/* The piece itself will wake a worker that has events. */
void dcd_rail_expect(struct dcd_rail *rail, struct dcd_piece *piece) {
    lock_and_adopt(rail, piece);
    piece->is_expected = true;
    dcd_index_add(&rail->expected, &piece->by_cookie, piece->cookie);
    if (dcd_worker_has_events(rail->worker))
        pthread_mutex_unlock(&rail->lock);
    else
        unlock_and_wake(rail);
}

bool dcd_rail_take_back(struct dcd_rail *rail, struct dcd_piece *piece) {
    pthread_mutex_lock(&rail->lock);
    bool was_expected = piece->is_expected;
    if (was_expected)
        stop_expecting(rail, piece);
    pthread_mutex_unlock(&rail->lock);
    rail->pieces -= was_expected;
    return was_expected;
}

void dcd_rail_release(struct dcd_rail *rail, struct dcd_region *region) {
    struct dcd_registration *registration = &region->by_rail[rail->options.index];
    atomic_fetch_add(&region->references, 1);
    registration->region = region;
    pthread_mutex_lock(&rail->lock);
    dcp_list_append(&rail->releases, &registration->link);
    unlock_and_wake(rail);
}

struct dcd_worker *dcd_rail_worker(const struct dcd_rail *rail) {
    return rail->worker;
}

/* UCX starts without a device that it cannot use, if it finds anything else, such as a GPU. */
static dc_status check_port_is_used(const struct dcd_rail *rail, struct dcp_error *error) {
    size_t count = 0;
    const struct dcd_transport *transports = dcd_worker_transports(rail->worker, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(transports[i].device, rail->options.port->name) == 0)
            return DC_OK;
    return dcp_fail(error, DC_ERR_SYSTEM, "UCX has no transport for it; see `ucx_info -d`");
}

dc_status dcd_rail_open(const struct dcd_rail_options *options, struct dcd_rail **result,
                        struct dcp_error *error) {
    static const struct dcd_worker_handler handler = {on_arriving, on_broken, NULL};
    struct dcd_rail *rail = calloc(1, sizeof *rail);
    if (!rail)
        return dcp_fail_memory(error);
    rail->options = *options;
    pthread_mutex_init(&rail->lock, NULL);
    dcp_list_init(&rail->changes);
    dcp_list_init(&rail->sends);
    dcp_list_init(&rail->releases);
    rail->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct dcd_worker_options worker = {.ucx = options->ucx,
                                        .devices = options->port->name,
                                        .peers = options->peers,
                                        .is_rdma = options->port->is_rdma,
                                        .is_rail = true,
                                        .handler = &handler,
                                        .context = rail};
    dc_status status = rail->bell < 0 ? dcp_fail_errno(error, "making an eventfd")
                                      : dcd_worker_open(&worker, &rail->worker, error);
    if (status == DC_OK)
        status = check_port_is_used(rail, error);
    if (status == DC_OK)
        status = dcp_thread_start(&rail->thread, "dcd-rail", run, rail, error);
    if (status == DC_OK)
        *result = rail;
    else
        dcd_rail_free(rail);
    return status;
}

void dcd_rail_stop(struct dcd_rail *rail) {
    pthread_mutex_lock(&rail->lock);
    rail->stopping = true;
    unlock_and_wake(rail);
    pthread_join(rail->thread, NULL);
}

void dcd_rail_free(struct dcd_rail *rail) {
    pthread_mutex_lock(&rail->lock);
    while (take_release(rail))
        continue;
    pthread_mutex_unlock(&rail->lock);
    dcd_worker_free(rail->worker);
    if (rail->bell >= 0)
        close(rail->bell);
    pthread_mutex_destroy(&rail->lock);
    free(rail);
}
