/* What the files of this folder share.
 *
 * A peer is up from a handshake until it is lost. That may take several connections: when one
 * breaks, the peer stays up while another is sought, and the session goes on over that. */
#ifndef DCD_CLUSTER_PEER_H
#define DCD_CLUSTER_PEER_H

#include "daemon/base/log.h"
#include "daemon/cluster/address.h"
#include "daemon/cluster/auth.h"
#include "daemon/cluster/cluster.h"
#include "daemon/cluster/session.h"

#define DCD_TROUBLE_SIZE 160
#define DCD_RETIRED "it was taken out of cluster.nodes"

/* How a connection came to end. */
enum dcd_ending {
    DCD_BROKEN,  /* the network may be at fault, so another may work */
    DCD_REFUSED, /* nothing listens there, or not that peer */
    DCD_FINAL,   /* this daemon gives the peer up, or finds it at fault */
};

struct dcd_connection {
    struct dcd_link wire;
    struct dcp_list link;
    struct dcd_cluster *cluster;
    struct dcd_peer
        *peer; /* known from the start if we dial, and else once it has proved the key */
    bool dialed;
    enum dcd_peer_type next; /* of the handshake; 0 before it, and DCD_HEARTBEAT after */
    struct dcd_greeting ours, theirs;
    struct dcd_session_report offered; /* what this end sent with its address */
};

/* A round of calls, one to each of a peer's addresses. */
struct dcd_dialer {
    uv_timer_t timer;
    uv_getaddrinfo_t lookup;
    bool resolving;
    struct addrinfo *addresses;
    unsigned count, current; /* a round starts where the last connection was made */
    unsigned linked; /* the address of the last link plus 1, or 0 if the peer made that call */
    unsigned tried, refused;
    uint64_t pause_ms;
    char cause[DCD_TROUBLE_SIZE]; /* the gravest in this round */
    enum dcd_log_level level;
};

struct dcd_peer {
    struct dcd_cluster *cluster;
    uint32_t host;
    struct dcd_connection *connection;
    bool up, was_up;
    bool has_spoken; /* in this session, which shows that it has begun there too */
    struct dcd_session session;
    struct dcd_silence silence; /* while it is up without a link */
    struct dcd_dialer dialer;
    uint64_t incarnation;           /* of the daemon last linked with */
    uint64_t timeout_ms;            /* its own cluster.peer_timeout, likewise */
    uint32_t version;               /* of the protocol, likewise */
    char trouble[DCD_TROUBLE_SIZE]; /* the last that was logged */
};

struct dcd_cluster {
    uv_loop_t *loop;
    const struct dcd_config *config; /* a reload changes it in place */
    uint32_t self;                   /* this host */
    struct dcd_fabric *fabric;
    const struct dcd_cluster_handler *handler;
    void *context;
    bool closing;
    uint8_t key[DCD_KEY_SIZE];
    uint64_t node_list, incarnation;
    uv_tcp_t servers[DCD_MAX_ADDRESSES];
    uv_timer_t heartbeat;
    uint64_t next_heartbeat, period_ms;
    uint64_t ports_checked_ms;
    uv_idle_t flusher; /* active while links have queued frames */
    struct dcp_list connections;
    size_t connection_count;
    unsigned references;            /* handles, connections and lookups */
    char trouble[DCD_TROUBLE_SIZE]; /* the last that was logged of an incoming connection */
    uint32_t peer_count;
    struct dcd_peer peers[DCP_MAX_NODES]; /* libuv's handles must not move, so never grown */
};

static inline bool dcd_peer_is_linked(const struct dcd_peer *peer) {
    return peer->connection && peer->connection->next == DCD_HEARTBEAT;
}

static inline const char *dcd_peer_name(const struct dcd_peer *peer) {
    return dcd_config_host_name(peer->cluster->config, peer->host);
}

static inline uint64_t dcd_cluster_timeout_ms(const struct dcd_cluster *cluster) {
    return dcd_config_peer_timeout_ms(cluster->config);
}

/* ---- cluster.c */

void dcd_cluster_unref(struct dcd_cluster *cluster);
uint64_t dcd_cluster_hash_nodes(const struct dcd_cluster *cluster, size_t count);

/* Starts to use the ports that have come up, if no job would suffer. */
void dcd_cluster_check_ports(struct dcd_cluster *cluster);

/* A peer has begun its session. */
void dcd_cluster_on_spoken(struct dcd_peer *peer);

/* Logs why there is no link, unless that is what was logged last. */
void dcd_log_trouble(char last[DCD_TROUBLE_SIZE], const char *who, const char *cause,
                     enum dcd_log_level level);

/* Closes its connection, if it has one, and ends its session. */
void dcd_peer_lose(struct dcd_peer *peer, const char *cause, enum dcd_log_level level);

/* ---- connection.c */

/* `peer` is NULL for one that is accepted. NULL if there is no memory. */
struct dcd_connection *dcd_connection_create(struct dcd_cluster *cluster, struct dcd_peer *peer);
void dcd_connection_greet(struct dcd_connection *connection);

/* Sends DCD_PING or DCD_HEARTBEAT. */
void dcd_connection_beat(struct dcd_connection *connection, enum dcd_peer_type type);

/* The first only closes it. The second also draws the consequences for its peer. */
void dcd_connection_close(struct dcd_connection *connection);
void dcd_connection_end(struct dcd_connection *connection, enum dcd_ending ending,
                        const char *cause, enum dcd_log_level level);

/* ---- dial.c */

/* Calls the peer soon, and until there is a link, if that is for this daemon to do. */
void dcd_dial(struct dcd_peer *peer);
void dcd_dial_on_failure(struct dcd_peer *peer, enum dcd_ending ending, const char *cause,
                         enum dcd_log_level level);
void dcd_dial_on_linked(struct dcd_peer *peer);

/* ---- heartbeat.c */

void dcd_heartbeat_start(struct dcd_cluster *cluster);
uint64_t dcd_heartbeat_period_ms(const struct dcd_cluster *cluster);

#endif
