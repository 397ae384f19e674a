#include "daemon/group/drain.h"

#include "daemon/group/join.h"

#include <stdlib.h>
#include <string.h>

typedef void visitor(void *argument, uint64_t key);

/* Visits a job once for each of its parts. */
static void visit_jobs(const struct dcd *dcd, visitor *visit, void *argument) {
    DCP_EACH (struct dcd_group, group, &dcd->groups)
        if (group->present)
            visit(argument, group->job_key);
    DCP_EACH (struct dcd_join, join, &dcd->joins)
        if (join->client && join->waiting)
            visit(argument, dcd_job_key(join->client->uid, &join->client->token,
                                        join->announcement.join.job));
}

static void clear_if_equal(void *wanted, uint64_t key) {
    if (*(uint64_t *)wanted == key)
        *(uint64_t *)wanted = 0;
}

dc_status dcd_drain_admit(struct dcd_client *client, const char *job, struct dcp_error *error) {
    const struct dcd *dcd = client->dcd;
    uint64_t key = dcd_job_key(client->uid, &client->token, job);
    uint64_t unknown = dcd->draining && client->last_job != key ? key : 0;
    if (unknown)
        visit_jobs(dcd, clear_if_equal, &unknown);
    if (unknown)
        return dcp_fail(error, DC_ERR_DAEMON, "node %s is %s and takes no new jobs; %s",
                        dcd->config.cluster.node, dcd->ending ? "stopping" : "draining",
                        dcd->ending ? "try again once its daemon is back"
                                    : "use another node, or ask for `dcctl drain --undo`");
    client->last_job = key;
    return DC_OK;
}

struct census {
    uint64_t *keys; /* NULL to count the parts only */
    size_t count;
};

static void collect(void *argument, uint64_t key) {
    struct census *census = argument;
    if (census->keys)
        census->keys[census->count] = key;
    census->count++;
}

static int compare_keys(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t));
}

uint32_t dcd_running_jobs(const struct dcd *dcd) {
    struct census parts = {0};
    visit_jobs(dcd, collect, &parts);
    struct census census = {parts.count ? calloc(parts.count, sizeof(uint64_t)) : NULL, 0};
    if (!census.keys)
        return parts.count > 0;
    visit_jobs(dcd, collect, &census);
    qsort(census.keys, census.count, sizeof(uint64_t), compare_keys);
    uint32_t jobs = 0;
    for (size_t i = 0; i < census.count; i++)
        jobs += i == 0 || census.keys[i] != census.keys[i - 1];
    free(census.keys);
    return jobs;
}

dc_status dcd_drain_request(struct dcd_client *client, const struct dcp_drain *request,
                            struct dcp_error *error) {
    struct dcd *dcd = client->dcd;
    DCP_TRY(dcd_client_check_admin(client, "drain a node", error));
    if (request->action > DCP_DRAIN_UNDO)
        return dcp_fail(error, DC_ERR_INVALID, "%u is no way to drain", request->action);
    if (request->action == DCP_DRAIN_UNDO && dcd->ending)
        return dcp_fail(error, DC_ERR_INVALID, "the daemon is stopping, which cannot be undone");
    bool wanted = request->action ? request->action == DCP_DRAIN_START : dcd->draining;
    if (wanted != dcd->draining) {
        dcd->draining = wanted;
        dcd_log(DCD_INFO, "%s, as user %u asked", wanted ? "draining" : "taking new jobs again",
                client->uid);
        dcd->on_drain_changed(dcd);
    }
    struct dcp_drain_state state = {dcd->draining, dcd_running_jobs(dcd)};
    dcd_client_reply(client, &state, sizeof state, -1);
    return DC_OK;
}
