/* The set of peers: opening and closing it, taking calls, and sending. */
#include "daemon/cluster/peer.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define PORT_CHECK_MS 2000
#define SPARE_CONNECTIONS 64 /* that have not proved the key, beyond one for each node */

void dcd_cluster_unref(struct dcd_cluster *cluster) {
    if (--cluster->references)
        return;
    for (uint32_t host = 0; host < cluster->peer_count; host++) {
        uv_freeaddrinfo(cluster->peers[host].dialer.addresses);
        dcd_session_begin(&cluster->peers[host].session, 0);
    }
    sodium_memzero(cluster->key, sizeof cluster->key);
    free(cluster);
}

/* A node that retries every second would otherwise fill the log. */
void dcd_log_trouble(char last[DCD_TROUBLE_SIZE], const char *who, const char *cause,
                     enum dcd_log_level level) {
    if (strncmp(last, cause, DCD_TROUBLE_SIZE - 1) != 0)
        dcd_log(level, "no link with %s: %s", who, cause);
    snprintf(last, DCD_TROUBLE_SIZE, "%s", cause);
}

void dcd_peer_lose(struct dcd_peer *peer, const char *cause, enum dcd_log_level level) {
    struct dcd_cluster *cluster = peer->cluster;
    if (peer->connection)
        dcd_connection_close(peer->connection);
    dcd_log_trouble(peer->trouble, dcd_peer_name(peer), cause, level);
    if (peer->up) {
        peer->up = false;
        dcd_session_begin(&peer->session, 0);
        cluster->handler->down(cluster->context, peer->host, cause);
        dcd_fabric_disconnect(cluster->fabric, peer->host);
    }
    dcd_dial(peer);
}

uint64_t dcd_cluster_hash_nodes(const struct dcd_cluster *cluster, size_t count) {
    uint64_t hash = 0;
    for (uint32_t host = 0; host < count; host++)
        for (const char *c = dcd_config_host_name(cluster->config, host); *c; c++)
            hash = dcp_hash(hash + host, (unsigned char)*c);
    return hash << 16 | count;
}

/* ---- The fabric's ports and links */

/* To the others it looks like a restart, after which they expect nothing of the old workers. */
void dcd_cluster_check_ports(struct dcd_cluster *cluster) {
    if (uv_now(cluster->loop) < cluster->ports_checked_ms + PORT_CHECK_MS)
        return;
    cluster->ports_checked_ms = uv_now(cluster->loop);
    if (!dcd_fabric_renew(cluster->fabric))
        return;
    dcd_log(DCD_INFO, "a network port has come up, so the links to other nodes are made anew");
    randombytes_buf(&cluster->incarnation, sizeof cluster->incarnation);
    DCP_EACH (struct dcd_connection, connection, &cluster->connections)
        dcd_connection_close(connection);
    for (uint32_t host = 0; host < cluster->peer_count; host++)
        if (host != cluster->self && dcd_config_has_host(cluster->config, host))
            dcd_peer_lose(&cluster->peers[host], "this node has a new port", DCD_DEBUG);
}

/* Each node tries its rails with the next one, so that no node is tried by all. */
void dcd_cluster_on_spoken(struct dcd_peer *peer) {
    const struct dcd_cluster *cluster = peer->cluster;
    uint32_t next = cluster->self;
    do
        next = (next + 1) % cluster->peer_count;
    while (next != cluster->self && !dcd_config_has_host(cluster->config, next));
    peer->has_spoken = true;
    if (peer->host == next && cluster->config->network.measure)
        dcd_fabric_survey(cluster->fabric, next, cluster->handler->surveyed);
}

/* ---- Taking calls */

static void on_incoming_connection(uv_stream_t *server, int status) {
    struct dcd_cluster *cluster = server->data;
    /* Closing the oldest unproven connection, rather than refusing the new one, keeps idle
     * strangers from locking the real nodes out. */
    if (cluster->connection_count >= cluster->config->cluster.node_count + SPARE_CONNECTIONS) {
        DCP_EACH (struct dcd_connection, oldest, &cluster->connections) {
            if (!oldest->peer) {
                dcd_connection_end(oldest, DCD_FINAL, "too many callers have not proved the key",
                                   DCD_WARNING);
                break;
            }
        }
    }
    struct dcd_connection *connection = status == 0 ? dcd_connection_create(cluster, NULL) : NULL;
    if (!connection)
        return;
    status = uv_accept(server, (uv_stream_t *)&connection->wire.tcp);
    if (status < 0)
        dcd_connection_end(connection, DCD_BROKEN, uv_strerror(status), DCD_INFO);
    else
        dcd_connection_greet(connection);
}

/* One address that works is enough, since the peers try them all. */
static dc_status listen_at(struct dcd_cluster *cluster, int activated,
                           const struct dcd_address *address, struct dcp_error *error) {
    const struct dcd_node *self = &cluster->config->cluster.nodes[cluster->self];
    int failure = 0;
    bool listens = false;
    for (size_t i = 0; i < (activated >= 0 ? 1 : address->count); i++) {
        uv_tcp_t *server = &cluster->servers[i];
        int status = activated >= 0
                         ? uv_tcp_open(server, activated)
                         : uv_tcp_bind(server, (const struct sockaddr *)&address->sockets[i], 0);
        if (status == 0)
            status = uv_listen((uv_stream_t *)server, SOMAXCONN, on_incoming_connection);
        listens |= status == 0;
        failure = failure ? failure : status;
    }
    if (!listens)
        return dcp_fail(error, DC_ERR_SYSTEM, "cannot listen for other nodes at %s port %u: %s",
                        self->address, self->port, uv_strerror(failure));
    if (failure)
        dcd_log(DCD_WARNING, "cannot listen at every address of %s: %s", self->address,
                uv_strerror(failure));
    return DC_OK;
}

/* ---- Opening and closing */

static struct dcd_cluster *create_cluster(const struct dcd_cluster_options *options) {
    struct dcd_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return NULL;
    cluster->loop = options->loop;
    cluster->config = options->config;
    cluster->self = (uint32_t)options->config->cluster.self;
    cluster->handler = options->handler;
    cluster->context = options->context;
    randombytes_buf(&cluster->incarnation, sizeof cluster->incarnation);
    cluster->references = 2 + DCD_MAX_ADDRESSES;
    dcp_list_init(&cluster->connections);
    for (size_t i = 0; i < DCD_MAX_ADDRESSES; i++) {
        uv_tcp_init(cluster->loop, &cluster->servers[i]);
        cluster->servers[i].data = cluster;
    }
    uv_timer_init(cluster->loop, &cluster->heartbeat);
    uv_idle_init(cluster->loop, &cluster->flusher);
    cluster->heartbeat.data = cluster->flusher.data = cluster;
    return cluster;
}

static void add_peers(struct dcd_cluster *cluster) {
    for (; cluster->peer_count < cluster->config->cluster.node_count; cluster->peer_count++) {
        struct dcd_peer *peer = &cluster->peers[cluster->peer_count];
        *peer = (struct dcd_peer){.cluster = cluster, .host = cluster->peer_count};
        uv_timer_init(cluster->loop, &peer->dialer.timer);
        peer->dialer.timer.data = cluster;
        cluster->references++;
    }
}

void dcd_cluster_follow_config(struct dcd_cluster *cluster) {
    if (!cluster)
        return;
    add_peers(cluster);
    cluster->node_list =
        dcd_cluster_hash_nodes(cluster, cluster->peer_count - cluster->config->cluster.dropped);
    for (uint32_t host = 0; host < cluster->peer_count; host++) {
        struct dcd_peer *peer = &cluster->peers[host];
        peer->dialer.pause_ms = 0;
        if (dcd_config_has_host(cluster->config, host))
            dcd_dial(peer);
        else if (peer->up || peer->connection)
            dcd_peer_lose(peer, DCD_RETIRED, DCD_INFO);
    }
}

dc_status dcd_cluster_open(const struct dcd_cluster_options *options, struct dcd_cluster **result,
                           struct dcd_fabric **fabric, struct dcp_error *error) {
    const struct dcd_config *config = options->config;
    struct dcd_address address;
    DCP_TRY(dcd_address_find(config, &address, error));
    struct dcd_cluster *cluster = *result = create_cluster(options);
    if (!cluster)
        return dcp_fail_memory(error);
    add_peers(cluster);
    if (config->cluster.key_file)
        DCP_TRY(dcd_key_load(config->cluster.key_file, cluster->key, error));
    else if (dcd_address_is_exposed(config, &address, options->activated))
        return dcp_fail(
            error, DC_ERR_PERMISSION,
            "listening beyond loopback needs cluster.key_file; make one with dcctl keygen");
    struct dcd_fabric_options fabric_options = {options->loop,           config,
                                                options->topology,       address.interface,
                                                options->fabric_handler, options->context};
    DCP_TRY(dcd_fabric_open(&fabric_options, fabric, error));
    cluster->fabric = *fabric;
    DCP_TRY(listen_at(cluster, options->activated, &address, error));
    dcd_cluster_follow_config(cluster);
    dcd_heartbeat_start(cluster);
    return DC_OK;
}

static void on_handle_closed(uv_handle_t *handle) {
    dcd_cluster_unref(handle->data);
}

void dcd_cluster_close(struct dcd_cluster *cluster) {
    if (!cluster)
        return;
    cluster->closing = true;
    DCP_EACH (struct dcd_connection, connection, &cluster->connections)
        dcd_connection_close(connection);
    for (uint32_t host = 0; host < cluster->peer_count; host++) {
        struct dcd_dialer *dialer = &cluster->peers[host].dialer;
        if (dialer->resolving)
            uv_cancel((uv_req_t *)&dialer->lookup);
        uv_close((uv_handle_t *)&dialer->timer, on_handle_closed);
    }
    for (size_t i = 0; i < DCD_MAX_ADDRESSES; i++)
        uv_close((uv_handle_t *)&cluster->servers[i], on_handle_closed);
    uv_close((uv_handle_t *)&cluster->heartbeat, on_handle_closed);
    uv_close((uv_handle_t *)&cluster->flusher, on_handle_closed);
}

/* ---- Peers' states */

bool dcd_peer_is_up(const struct dcd_cluster *cluster, uint32_t host) {
    return cluster && cluster->peers[host].up;
}

uint32_t dcd_peer_version(const struct dcd_cluster *cluster, uint32_t host) {
    return cluster ? cluster->peers[host].version : 0;
}

const char *dcd_peer_state(const struct dcd_cluster *cluster, uint32_t host) {
    if (!cluster)
        return "down";
    const struct dcd_peer *peer = &cluster->peers[host];
    if (dcd_peer_is_linked(peer))
        return "up";
    return peer->up || !peer->was_up ? "connecting" : "down";
}

const char *dcd_peer_trouble(const struct dcd_cluster *cluster, uint32_t host) {
    const char *trouble = cluster ? cluster->peers[host].trouble : "";
    return *trouble ? trouble : NULL;
}

/* ---- Sending */

/* Gives the link that now has the frame in its queue, if there is one. */
static struct dcd_link *queue(struct dcd_cluster *cluster, uint32_t host, enum dcd_peer_type type,
                              const void *body, size_t size) {
    if (!dcd_peer_is_up(cluster, host))
        return NULL;
    struct dcd_peer *peer = &cluster->peers[host];
    dcd_session_keep(&peer->session, type, body, size);
    if (!dcd_peer_is_linked(peer))
        return NULL;
    dcd_link_queue(&peer->connection->wire, type, body, size);
    return &peer->connection->wire;
}

void dcd_peer_send(struct dcd_cluster *cluster, uint32_t host, enum dcd_peer_type type,
                   const void *body, size_t size) {
    struct dcd_link *link = queue(cluster, host, type, body, size);
    if (link)
        dcd_link_flush(link);
}

static void flush_links(uv_idle_t *flusher) {
    const struct dcd_cluster *cluster = flusher->data;
    uv_idle_stop(flusher);
    DCP_EACH (struct dcd_connection, connection, &cluster->connections)
        dcd_link_flush(&connection->wire);
}

void dcd_peer_send_soon(struct dcd_cluster *cluster, uint32_t host, enum dcd_peer_type type,
                        const void *body, size_t size) {
    if (queue(cluster, host, type, body, size))
        uv_idle_start(&cluster->flusher, flush_links);
}

void dcd_peers_send(struct dcd_cluster *cluster, enum dcd_peer_type type, const void *body,
                    size_t size) {
    for (uint32_t host = 0; cluster && host < cluster->peer_count; host++)
        dcd_peer_send(cluster, host, type, body, size);
}

void dcd_peer_give_up(struct dcd_cluster *cluster, uint32_t host, const char *cause) {
    if (dcd_peer_is_up(cluster, host))
        dcd_peer_lose(&cluster->peers[host], cause, DCD_WARNING);
}
