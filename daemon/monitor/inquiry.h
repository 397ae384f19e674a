/* An inquiry asks the ranks of some jobs on this node where their programs stand, and adds what
 * they say to a query's facts. The daemon cannot look into a process, so a thread of each answers
 * for it.
 *
 * A context has one question at a time, which all the inquiries of that moment share. Only an
 * answer with that question's number counts, so none is older than the question. */
#ifndef DCD_MONITOR_INQUIRY_H
#define DCD_MONITOR_INQUIRY_H

#include "daemon/monitor/facts/collect.h"

/* How long a rank has to answer. Only one that has an answerer and is running is waited for. */
#define DCD_ANSWER_TIME (500 * DCP_MILLISECOND)

enum dcd_detail {
    DCD_ASK_NOTHING,
    DCD_ASK_LINES,
    DCD_ASK_STACKS, /* and lines */
};

struct dcd_inquiry;
typedef void dcd_inquiry_callback(struct dcd_inquiry *inquiry);

struct dcd_inquiry {
    /* The owner sets these, and zeros the rest. */
    const struct dcd_scope *scope;
    struct dcd_facts *facts;
    enum dcd_detail detail;
    size_t room;       /* bytes of facts that it may add */
    uint64_t deadline; /* by which it stops asking and waiting, as dcp_now counts */
    dcd_inquiry_callback *done;

    struct dcd_walk walk;
    uv_timer_t timer;
    struct dcp_list asks;
    struct dcd_index asks_by_context, known_stacks;
    uint32_t awaited;
    bool is_waiting;
};

/* `done` follows on the loop. If there is nothing to ask, it is called before this returns. */
void dcd_inquiry_start(struct dcd_inquiry *inquiry, struct dcd *dcd, uint32_t uid);

/* A client's notices. What nobody waits for is dropped. */
void dcd_inquiry_on_stack(struct dcd_client *client, const struct dcp_stack *stack, size_t length);
void dcd_inquiry_on_answer(struct dcd_client *client, const struct dcp_answer *answer);

#endif
