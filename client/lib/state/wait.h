/* The one way in which the library waits: do what work there is, spin, yield, then sleep. */
#ifndef DCC_WAIT_H
#define DCC_WAIT_H

#include "client/lib/state/context.h"
#include "proto/base/run_clock.h"
#include "proto/base/yield.h"

extern _Thread_local struct dcp_yielder dcc_yielder;

enum dcc_progress {
    DCC_IDLE,
    DCC_MOVED,
    DCC_DONE
};

/* What a wait and its work tell each other at each poll. */
struct dcc_poll {
    bool will_sleep; /* if this poll is idle, so the work must ask to be woken before it looks */
    bool check;      /* about ten times a second: see to time-outs, and fill in the wait table */
    bool glance;     /* part of no wait, so what is parked may be left to a later poll */
    /* Set by the work. */
    bool no_doorbell; /* nobody will ring for what it waits for */
    bool awaits_gpu;  /* likewise, and the GPU stands idle from then until this thread looks */
    bool at_leisure;  /* nobody will ring, but nothing on the GPU waits for this thread either */
    bool is_urgent;   /* other work in the same poll is not at leisure */
    bool shares_core; /* spinning would keep the core from the process that it waits for */
};

typedef enum dcc_progress dcc_poller(void *work, struct dcc_poll *poll);

#define DCC_NEVER DCP_NO_DEADLINE

/* Polls until the work is done. False if the deadline, on dcp_run_clock, comes first. */
bool dcc_wait(dc_context *context, dcc_poller *poller, void *work, uint64_t deadline);

/* Only sleeps: for `time` nanoseconds, or until the doorbell has rung since `heard` was read. */
void dcc_await_doorbell(dc_context *context, unsigned heard, uint64_t time);

/* Wakes this process's sleepers after a change that one of them may be waiting for. */
void dcc_wake_sleepers(dc_context *context);

/* Asks the program's callback, which may block. */
/* Asks the program, which may call the library meanwhile. So hold no lock that would block it. */
bool dcc_interrupted(const dc_context *context);
dc_status dcc_fail_interrupted(struct dcp_error *error);

/* Nanoseconds, or DCC_NEVER for a negative or enormous time. */
uint64_t dcc_nanoseconds(double seconds);

#endif
