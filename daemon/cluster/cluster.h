/* The other daemons. Each has an authenticated TCP link for control, so that no heartbeat or abort
 * queues behind bulk data. A node dials those before it in the list. */
#ifndef DCD_CLUSTER_H
#define DCD_CLUSTER_H

#include "daemon/cluster/messages.h"
#include "daemon/daemon.h"
#include "daemon/fabric/fabric.h"

struct dcd_cluster_handler {
    void (*up)(struct dcd *dcd, uint32_t host);
    void (*down)(struct dcd *dcd, uint32_t host, const char *cause);
    /* After `down`, and before the next `up`: that daemon is not just out of reach, but gone. */
    void (*ended)(struct dcd *dcd, uint32_t host);
    /* `body` is aligned. False if the message is malformed, which drops the link. */
    bool (*message)(struct dcd *dcd, uint32_t host, uint32_t type, void *body, size_t size);
};

/* Opens the fabric too. `activated` is a socket that is listening already, or -1. */
dc_status dcd_cluster_open(struct dcd *dcd, int activated,
                           const struct dcd_cluster_handler *handler,
                           const struct dcd_fabric_handler *receiver, struct dcp_error *error);
void dcd_cluster_close(struct dcd *dcd);

/* After cluster.nodes has changed: dials new nodes, and drops retired ones. */
void dcd_cluster_follow_config(struct dcd *dcd);

/* Whether the list has a node of that number, and has not retired it. */
bool dcd_host_is_listed(const struct dcd *dcd, uint32_t host);

bool dcd_peer_is_up(const struct dcd *dcd, uint32_t host);
const char *dcd_peer_state(const struct dcd *dcd, uint32_t host);

/* Why its link is not up, or NULL if that is not known. */
const char *dcd_peer_trouble(const struct dcd *dcd, uint32_t host);

/* Sends in order, or not at all if the link is down. Never calls the handler. */
void dcd_peer_send(struct dcd *dcd, uint32_t host, enum dcd_peer_type type, const void *body,
                   size_t size);
void dcd_peers_send(struct dcd *dcd, enum dcd_peer_type type, const void *body, size_t size);

/* For a broken data path: drops the link soon, once what is already on it has been read. */
void dcd_peer_suspect(struct dcd *dcd, uint32_t host, const char *cause);

#endif
