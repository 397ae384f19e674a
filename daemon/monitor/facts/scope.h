/* A scope is the set of jobs that a query is about, named in a form that means the same on every
 * node. */
#ifndef DCD_MONITOR_FACTS_SCOPE_H
#define DCD_MONITOR_FACTS_SCOPE_H

#include "daemon/state/group.h"

#define DCD_MOST_JOBS 1024 /* in one scope */

struct dcd_job {
    uint64_t name; /* a hash */
    uint32_t uid, reserved;
    struct dcd_token token;
};

struct dcd_scope {
    uint32_t count;
    uint32_t narrowed; /* see dcd_scope_narrow; or 0 */
    struct dcd_job jobs[DCD_MOST_JOBS];
};

struct dcd_hosts {
    uint8_t bits[DCP_MAX_NODES / 8];
};

uint64_t dcd_name_hash(const char *name);
uint64_t dcd_stem_hash(const char *job); /* see dcp_job_stem_length */
struct dcd_job dcd_job_named(uint32_t uid, const struct dcd_token *token, const char *name);

static inline struct dcd_job dcd_job_of(const struct dcd_group *group) {
    return dcd_job_named(group->uid, &group->token, group->join.job);
}

bool dcd_job_equal(const struct dcd_job *a, const struct dcd_job *b);

/* False if the scope is full. */
bool dcd_scope_add(struct dcd_scope *scope, const struct dcd_job *job);
bool dcd_scope_has_job(const struct dcd_scope *scope, const struct dcd_job *job);

/* Leaves out the jobs' other groups, but for the rare one whose epoch looks alike. */
static inline void dcd_scope_narrow(struct dcd_scope *scope, uint64_t epoch) {
    scope->narrowed = (uint32_t)epoch;
}

static inline bool dcd_scope_has_epoch(const struct dcd_scope *scope, uint64_t epoch) {
    return !scope->narrowed || scope->narrowed == (uint32_t)epoch;
}

bool dcd_scope_has_group(const struct dcd_scope *scope, const struct dcd_group *group);

/* Whether one of its jobs has this user and token. Who may see one such job may see them all. */
bool dcd_scope_has_tenant(const struct dcd_scope *scope, uint32_t uid,
                          const struct dcd_token *token);

static inline void dcd_hosts_add(struct dcd_hosts *hosts, uint32_t host) {
    hosts->bits[host / 8] |= (uint8_t)(1U << host % 8);
}

static inline void dcd_hosts_remove(struct dcd_hosts *hosts, uint32_t host) {
    hosts->bits[host / 8] &= (uint8_t) ~(1U << host % 8);
}

static inline bool dcd_hosts_have(const struct dcd_hosts *hosts, uint32_t host) {
    return hosts->bits[host / 8] >> host % 8 & 1;
}

void dcd_hosts_add_all(struct dcd_hosts *hosts, const struct dcd_hosts *others);
void dcd_hosts_add_group(struct dcd_hosts *hosts, const struct dcd_group *group);

#endif
