/* What a library must leave out of its messages and records for release 0.1.0 to read them. */
#ifndef DCP_V1_RECORDS_H
#define DCP_V1_RECORDS_H

#include "proto/engine/channel.h"
#include "proto/wire/connection.h"

/* A daemon of protocol 1 refuses a join in which these words are not 0. */
static inline void dcp_join_set_version(struct dcp_join *join, uint32_t daemon_version) {
    join->version = daemon_version == 1 ? 0 : (uint16_t)daemon_version;
    join->step_kinds = daemon_version == 1 ? 0 : DCP_KNOWN_STEPS;
}

/* Such a daemon would end the connection at a request that it does not know. */
static inline dc_status dcp_daemon_refuse_v1(const struct dcp_connection *daemon, const char *what,
                                             struct dcp_error *error) {
    if (daemon->welcome.version > 1)
        return DC_OK;
    return dcp_fail(error, DC_ERR_VERSION,
                    "%s needs protocol 2, and the daemon of node %s speaks only protocol 1; "
                    "upgrade that",
                    what, daemon->welcome.node);
}

/* A chunked record of protocol 1 does not state its rounds. They follow from its count and from its
 * first box, which so must be a ring. See dcp_record_least_rounds. */
static inline bool dcp_roster_takes_chunks(const struct dcp_roster *roster,
                                           const struct dcp_record *record, bool has_other_boxes) {
    return roster->version > 1 || !(dcp_kind(record->signature.kind)->uneven || has_other_boxes);
}

static inline uint32_t dcp_roster_chunk_flags(const struct dcp_roster *roster, uint32_t chunks) {
    return DCP_CHUNKED | (roster->version > 1 ? chunks << DCP_ROUNDS_SHIFT : 0);
}

/* A group of protocol 1 has at most one pool, and its grant holds 1 + that pool's device. */
static inline struct dcp_topology dcp_topology_to_grant(const struct dcp_roster *roster,
                                                        struct dcp_topology topology) {
    if (roster->version == 1)
        topology.pools = (uint32_t)(dcp_scratch_device(&topology) + 1);
    return topology;
}

static inline dc_status dcp_topology_from_grant(const struct dcp_roster *roster,
                                                struct dcp_topology *topology,
                                                struct dcp_error *error) {
    if (roster->version > 1 || !topology->pools)
        return DC_OK;
    if (topology->pools > DCP_PEER_DEVICES)
        return dcp_fail(error, DC_ERR_VERSION,
                        "a daemon of protocol 1 uses the pool of a GPU beyond its first %d; "
                        "upgrade that",
                        DCP_PEER_DEVICES);
    topology->pools = 1U << (topology->pools - 1);
    return DC_OK;
}

#endif
