#include "daemon/exec/fairness.h"

#include "daemon/base/turns.h"
#include "daemon/exec/poller.h"

#include <stdlib.h>

#define WINDOW_BYTES DCP_MIB

struct dcd_send_window {
    struct dcp_list link; /* in `ready`, or else it points to itself */
    struct dcd_index_node by_job;
    struct dcp_list in_all;
    unsigned groups;
    uint64_t in_flight;    /* the weight of its sends that the fabric has */
    struct dcp_list queue; /* of dcd_send */
};

struct dcd_fairness {
    struct dcp_list all;
    struct dcp_list ready; /* windows that have a queue, and have gained room */
    struct dcd_index by_host[DCP_MAX_NODES];
    bool held[DCP_MAX_NODES];
};

void dcd_fairness_init(struct dcd *dcd) {
    dcd->fairness = dcd_module_alloc(dcd, sizeof *dcd->fairness);
    dcp_list_init(&dcd->fairness->ready);
    dcp_list_init(&dcd->fairness->all);
}

/* The job's window for that host, or NULL. */
static struct dcd_send_window *find_window(const struct dcd_group *group, uint32_t host) {
    return DCD_LOOK_UP(&group->dcd->fairness->by_host[host], group->job_key, struct dcd_send_window,
                       by_job);
}

/* Ends the group's use of the send windows to its nodes 0 to `nodes` - 1. */
static void leave_windows(const struct dcd_group *group, uint32_t nodes) {
    for (uint32_t node = 0; node < nodes; node++) {
        uint32_t host = dcd_group_host(group, node);
        struct dcd_send_window *window = find_window(group, host);
        assert(window);
        if (--window->groups)
            continue;
        assert(dcp_list_empty(&window->queue) && !window->in_flight);
        dcd_index_remove(&group->dcd->fairness->by_host[host], &window->by_job);
        dcp_list_remove(&window->link);
        dcp_list_remove(&window->in_all);
        free(window);
    }
}

dc_status dcd_fairness_add_group(const struct dcd_group *group, struct dcp_error *error) {
    for (uint32_t node = 0; node < group->roster.placement.nodes; node++) {
        uint32_t host = dcd_group_host(group, node);
        struct dcd_send_window *window = find_window(group, host);
        if (!window) {
            if (!(window = calloc(1, sizeof *window))) {
                leave_windows(group, node);
                return dcp_fail_memory(error);
            }
            dcp_list_init(&window->link);
            dcp_list_init(&window->queue);
            dcp_list_append(&group->dcd->fairness->all, &window->in_all);
            dcd_index_add(&group->dcd->fairness->by_host[host], &window->by_job, group->job_key);
        }
        window->groups++;
    }
    return DC_OK;
}

void dcd_fairness_remove_group(const struct dcd_group *group) {
    leave_windows(group, group->roster.placement.nodes);
}

/* However large the chunks, two fit, so that one travels while the other is acknowledged. */
static uint64_t weight_of(const struct dcd_send *send) {
    return dcp_min(send->transfer->size, WINDOW_BYTES / 2);
}

static bool has_room(const struct dcd *dcd, const struct dcd_send *send) {
    bool alone = dcd->fairness->by_host[send->transfer->host].count == 1;
    return !dcd->fairness->held[send->transfer->host] &&
           (alone || send->transfer->size == 0 || send->window->in_flight < WINDOW_BYTES);
}

/* The send may be done, and freed, before this returns. */
static void start_send(struct dcd *dcd, struct dcd_send *send) {
    send->window->in_flight += weight_of(send);
    if (dcd->fabric)
        dcd_fabric_send(dcd->fabric, send->transfer, send->header_size);
    else
        send->transfer->done(send->transfer, false);
}

void dcd_fairness_send(const struct dcd_group *group, struct dcd_send *send) {
    send->window = find_window(group, send->transfer->host);
    assert(send->window);
    if ((send->transfer->size == 0 || dcp_list_empty(&send->window->queue)) &&
        has_room(group->dcd, send))
        start_send(group->dcd, send);
    else
        dcp_list_append(&send->window->queue, &send->link);
}

void dcd_fairness_cancel(struct dcd_send *send) {
    dcp_list_remove(&send->link);
    send->window = NULL;
    send->transfer->done(send->transfer, false);
}

static void make_ready(struct dcd *dcd, struct dcd_send_window *window) {
    if (!dcp_list_empty(&window->queue) && dcp_list_empty(&window->link))
        dcp_list_append(&dcd->fairness->ready, &window->link);
}

/* This runs in a callback of the fabric, which must not call the fabric. So the next sends wait
 * for dcd_fairness_advance. */
void dcd_fairness_on_sent(struct dcd *dcd, const struct dcd_send *send) {
    struct dcd_send_window *window = send->window;
    assert(window->in_flight >= weight_of(send));
    window->in_flight -= weight_of(send);
    make_ready(dcd, window);
}

void dcd_fairness_hold(struct dcd *dcd, uint32_t host, bool held) {
    dcd->fairness->held[host] = held;
    struct dcp_list *all = &dcd->fairness->all;
    for (struct dcp_list *link = all->next; !held && link != all; link = link->next)
        make_ready(dcd, DCP_CONTAINER(link, struct dcd_send_window, in_all));
    dcd_poller_wake(dcd);
}

/* The windows take a send each in rotation. Sends that end at once never fill a window, so the
 * slice is what ends this. */
bool dcd_fairness_advance(struct dcd *dcd, struct dcd_slice *slice) {
    struct dcp_list *ready = &dcd->fairness->ready;
    bool moved = false;
    for (struct dcd_send_window *window; (window = DCP_FIRST(struct dcd_send_window, ready));) {
        struct dcd_send *send = DCP_FIRST(struct dcd_send, &window->queue);
        dcp_list_remove(&window->link);
        if (!send || !has_room(dcd, send))
            continue;
        dcp_list_remove(&send->link);
        make_ready(dcd, window);
        start_send(dcd, send);
        moved = true;
        if (!dcd_slice_goes_on(slice, "sending"))
            break;
    }
    return moved;
}
