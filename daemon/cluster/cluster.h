/* The other daemons. Each is reached over an authenticated TCP link that carries only control
 * messages, so that no heartbeat or abort queues behind bulk data, which takes the fabric. A node
 * connects to those before it in cluster.nodes, and reconnects whenever a link breaks. If that
 * succeeds in time, the peer has never been down, and no message is lost.
 *
 * A node by itself has no cluster. Every function that takes one accepts NULL, and then no peer is
 * up. */
#ifndef DCD_CLUSTER_CLUSTER_H
#define DCD_CLUSTER_CLUSTER_H

#include "daemon/cluster/messages.h"
#include "daemon/fabric/fabric.h"

struct dcd_cluster;

struct dcd_cluster_handler {
    void (*up)(void *context, uint32_t host);
    void (*down)(void *context, uint32_t host, const char *cause);
    /* After `down`, and before the next `up`: that daemon is not just out of reach, but gone. */
    void (*ended)(void *context, uint32_t host);
    /* `body` is aligned. False if the message is malformed, which closes the link. */
    bool (*message)(void *context, uint32_t host, uint32_t type, void *body, size_t size);
    void (*surveyed)(void *context); /* see dcd_fabric_survey */
};

struct dcd_cluster_options {
    uv_loop_t *loop;
    const struct dcd_config *config;
    const struct dcd_topology *topology;
    int activated; /* a socket that is listening already, or -1 */
    const struct dcd_cluster_handler *handler;
    const struct dcd_fabric_handler *fabric_handler;
    void *context; /* for both handlers */
};

/* Opens the fabric too, since the links exchange its addresses. Even after a failure, the caller
 * closes whichever of the two is set: first the cluster, and then the fabric. */
dc_status dcd_cluster_open(const struct dcd_cluster_options *options, struct dcd_cluster **result,
                           struct dcd_fabric **fabric, struct dcp_error *error);

/* Closes the links in order, which tells the peers that this daemon has ended. Calls no handler. */
void dcd_cluster_close(struct dcd_cluster *cluster);

/* After cluster.nodes has changed: connects to new nodes, and disconnects retired ones. */
void dcd_cluster_follow_config(struct dcd_cluster *cluster);

bool dcd_peer_is_up(const struct dcd_cluster *cluster, uint32_t host);

/* The protocol of its latest link, or 0 if it has had none. */
uint32_t dcd_peer_version(const struct dcd_cluster *cluster, uint32_t host);

/* "up", "down", or "connecting" if it has never been up or its link is being restored. */
const char *dcd_peer_state(const struct dcd_cluster *cluster, uint32_t host);

/* Why its link is not up, or NULL if that is not known. */
const char *dcd_peer_trouble(const struct dcd_cluster *cluster, uint32_t host);

/* Sends in order, or not at all if the peer is down. Never calls the handler. */
void dcd_peer_send(struct dcd_cluster *cluster, uint32_t host, enum dcd_peer_type type,
                   const void *body, size_t size);
void dcd_peers_send(struct dcd_cluster *cluster, enum dcd_peer_type type, const void *body,
                    size_t size);

/* For messages that come in crowds. It keeps its place in the order, but may wait until the loop's
 * next turn, to share a write with others. */
void dcd_peer_send_soon(struct dcd_cluster *cluster, uint32_t host, enum dcd_peer_type type,
                        const void *body, size_t size);

/* Takes the peer down, as if it had fallen silent. */
void dcd_peer_give_up(struct dcd_cluster *cluster, uint32_t host, const char *cause);

#endif
