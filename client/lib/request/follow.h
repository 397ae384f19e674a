/* A task whose operation a kernel runs only follows that kernel, and at leisure: nothing on the GPU
 * waits for it while all goes well. It keeps the flight recorder, shows an operation that waits to
 * the daemon, and tells the kernel when to give up or to hand over. From a hand-over on, it is a
 * task like any other. */
#ifndef DCC_FOLLOW_H
#define DCC_FOLLOW_H

#include "client/lib/request/task.h"
#include "client/lib/state/ports.h"

enum dcc_following {
    DCC_FOLLOWING,
    DCC_HANDING_OVER, /* the task waits for whoever drives it to set up the gates */
    DCC_HANDED_OVER
};

struct dcc_follower {
    struct dcc_ports *ports; /* a reference */
    struct dcc_report *report;
    uint32_t desk;
    bool is_lost; /* the kernel will never report again: the driver or the device has failed */
    /* Of the current launch. */
    uint64_t launch;
    enum dcc_following stage;
    uint64_t seen_at; /* when the kernel was first seen to wait */
    bool has_nudged;
};

/* Follow it, whatever it returns, with dcc_follower_close. DC_ERR_LIMIT if there is no desk. */
dc_status dcc_follower_open(struct dcc_follower *follower, const dc_group *group,
                            struct dcp_error *error);

/* Once its kernel has ended for good, is lost, or was never launched. */
void dcc_follower_close(struct dcc_follower *follower, bool is_replayed);

/* Makes the task follow the next launch. */
void dcc_follower_begin(struct dcc_follower *follower, struct dcc_task *task);

/* How many launches have begun. */
static inline uint64_t dcc_follower_launches(const struct dcc_follower *follower) {
    return follower->report->progress >> DCC_STATE_BITS;
}

/* Of the current launch, which a graph may have left far behind. */
static inline enum dcc_kernel_state dcc_follower_state(const struct dcc_follower *follower) {
    uint64_t progress = follower->report->progress, launch = progress >> DCC_STATE_BITS;
    if (launch > follower->launch) {
        uint64_t failed = follower->report->first_failed;
        return failed && failed <= follower->launch ? DCC_KERNEL_FAILED : DCC_KERNEL_DONE;
    }
    enum dcc_kernel_state state =
        launch == follower->launch ? (uint8_t)progress : DCC_KERNEL_QUEUED;
    return follower->is_lost && state != DCC_KERNEL_DONE ? DCC_KERNEL_FAILED : state;
}

static inline bool dcc_task_is_in_kernel(const struct dcc_task *task) {
    return task->follower && task->follower->stage != DCC_HANDED_OVER;
}

/* Whether a message's kernel counts on meeting the other end's. */
static inline bool dcc_task_offers_kernel(const struct dcc_task *task) {
    return task->follower && dcc_follower_state(task->follower) != DCC_KERNEL_REFUSED;
}

/* In place of dcc_task_advance. */
bool dcc_task_follow(struct dcc_task *task, struct dcc_poll *poll);

/* When the task's stream reached it, and when it ended: by its kernel's clock, or else now. */
uint64_t dcc_task_reached_at(const struct dcc_task *task);
uint64_t dcc_task_ended_at(const struct dcc_task *task, struct dcp_entry *entry);

#endif
