#include "daemon/monitor/mismatch.h"

#include "daemon/monitor/facts/lookup.h"
#include "daemon/monitor/query.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

struct explanation {
    struct dcd_group *group; /* a reference */
    struct dcd_operation_key key;
    uint32_t ranks[2];
    struct dcp_site sites[2]; /* written by the worker */
    struct dcp_error error;
    struct dcd_query query;
};

/* A rank that sends to itself is both of them: the receiver, who gets the blame, and the sender. */
static void find_sites(struct dcd_query *query) {
    struct explanation *explanation = DCP_CONTAINER(query, struct explanation, query);
    const struct dcd_operation_key *key = &explanation->key;
    bool is_alone = explanation->ranks[0] == explanation->ranks[1];
    DCD_EACH_ROW (struct dcd_entry_fact, entry,
                  DCD_FIND(&query->facts, DCD_ENTRIES, key->epoch, key->channel, key->sequence)) {
        size_t which = is_alone ? entry->end == 0 : entry->rank == explanation->ranks[1];
        if (entry->rank == explanation->ranks[which])
            explanation->sites[which] = *dcd_entry_site(&query->facts, entry);
    }
}

static void on_sites_found(struct dcd_query *query) {
    struct explanation *explanation = DCP_CONTAINER(query, struct explanation, query);
    struct dcd_group *group = explanation->group;
    char *text = explanation->error.text;
    size_t size = sizeof explanation->error.text, told = 0;
    for (size_t i = 0; i < DCP_LENGTH(explanation->ranks); i++) {
        if (!dcp_site_is_known(&explanation->sites[i]))
            continue;
        dcp_text_append(text, size, told++ ? ", and rank %u" : "; rank %u called it",
                        explanation->ranks[i]);
        dcp_site_describe(&explanation->sites[i], text, size);
    }
    dcp_text_sanitize(text, size);
    dcd_group_fail(group, &explanation->error);
    group->mismatch = NULL;
    dcd_group_unref(group);
    free(explanation);
}

void dcd_mismatch_explain(struct dcd_group *group, struct dcp_key key, uint32_t witness,
                          const struct dcp_error *error) {
    if (group->mismatch || dcd_group_has_failed(group) || dcd_group_has_ended(group))
        return;
    uint32_t suspect = (uint32_t)error->rank;
    bool has_sites =
        group->roster.version > 1 && suspect < group->join.ranks && witness < group->join.ranks;
    struct explanation *explanation = has_sites ? malloc(sizeof *explanation) : NULL;
    if (!explanation) {
        dcd_group_fail(group, error);
        return;
    }
    explanation->group = group;
    explanation->key = (struct dcd_operation_key){group->epoch, key.channel, key.sequence};
    explanation->ranks[0] = suspect;
    explanation->ranks[1] = witness;
    memset(explanation->sites, 0, sizeof explanation->sites);
    explanation->error = *error;
    dcd_group_ref(group);
    group->mismatch = &explanation->error;
    atomic_store(&group->roster.control->halt, 1);

    /* Every node of a large group may find the same mismatch, so each asks for little. */
    struct dcd_query *query = &explanation->query;
    struct dcd_job job = dcd_job_of(group);
    dcd_query_init(query);
    dcd_scope_add(&query->request.scope, &job);
    dcd_scope_narrow(&query->request.scope, group->epoch);
    query->request.depth = DCP_IS_PAIR(key.channel) ? DCP_RECORDER_LENGTH : DCP_MAX_DEPTH;
    dcd_hosts_add_group(&query->asked, group);
    dcd_hosts_remove(&query->asked, group->ranks[suspect].host);
    dcd_hosts_remove(&query->asked, group->ranks[witness].host);
    dcd_query_start(query, group->dcd, group->uid, DCD_ABOUT_HISTORY, find_sites, on_sites_found);
}
