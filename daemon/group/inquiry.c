#include "daemon/group/inquiry.h"

#include "daemon/inspect/facts/canvass.h"
#include "daemon/inspect/waits/wording.h"
#include "proto/base/text.h"

#include <stdlib.h>

struct inquiry {
    struct dcd_need_fact expired;
    struct dcp_error error;
    struct dcd_canvass canvass;
};

/* What is left of an error's text, once the operation and the group stand before it. */
#define WORDING_SIZE (sizeof(((struct dcp_error *)0)->text) - DCP_WHAT_SIZE)

static void study(struct dcd_canvass *canvass) {
    struct inquiry *inquiry = DCP_CONTAINER(canvass, struct inquiry, canvass);
    struct dcp_error *error = &inquiry->error;
    struct dcd_graph graph;
    struct dcd_cycles cycles;
    dcd_graph_build(&graph, &canvass->facts, &inquiry->expired);
    dcd_cycles_find(&graph, &cycles);
    const struct dcd_wait *wait = dcd_graph_find(&graph, &inquiry->expired.key);
    const struct dcd_failure_fact *failure =
        dcd_first_row(DCD_FIND(&canvass->facts, DCD_FAILURES, inquiry->expired.key.epoch));
    if (wait && wait->ends) {
        dcp_text_append(error->text, WORDING_SIZE, ": ");
        dcd_word_wait(&graph, wait, error->text, WORDING_SIZE);
        error->rank = wait->suspect_count ? (int32_t)wait->suspects->rank : -1;
    } else if (failure) {
        dcp_text_append(error->text, WORDING_SIZE, ": %s", failure->error.text);
    }
    dcd_cycles_free(&cycles);
    dcd_graph_free(&graph);
}

static void finish(struct dcd_canvass *canvass) {
    struct inquiry *inquiry = DCP_CONTAINER(canvass, struct inquiry, canvass);
    const struct dcd_operation_key *key = &inquiry->expired.key;
    struct dcd_channel *channel = dcd_channel_find(canvass->dcd, key->epoch, key->channel);
    if (channel)
        dcd_channel_fail(channel, key->sequence, &inquiry->error);
    free(inquiry);
}

void dcd_inquiry_open(struct dcd_channel *channel, uint64_t sequence, uint64_t waited) {
    struct dcd_group *group = channel->group;
    if (group->failed || group->expired || group->death)
        return;
    struct inquiry *inquiry = calloc(1, sizeof *inquiry);
    if (!inquiry)
        return;
    struct dcd_canvass *canvass = &inquiry->canvass;
    struct dcd_job job = dcd_job_of(group);
    group->expired = true;
    inquiry->expired.key = (struct dcd_operation_key){group->epoch, channel->engine.id, sequence};
    dcp_error_set(&inquiry->error, DC_ERR_TIMEOUT, "timed out after %.1f s", (double)waited / 1e9);
    dcd_scope_add(&canvass->question.scope, &job);
    dcd_canvass_start(canvass, group->dcd, DCD_ABOUT_WAITS, study, finish);
}
