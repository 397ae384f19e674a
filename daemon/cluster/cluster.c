#include "daemon/cluster/cluster.h"

#include "daemon/cluster/address.h"
#include "daemon/cluster/auth.h"
#include "daemon/cluster/link.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_RETRY_MS 20
#define LAST_RETRY_MS 1000
#define SUSPECT_MS 100
#define BEATS_PER_LIMIT 5
#define LONGEST_BEAT_MS 1000 /* so that a reloaded limit soon applies */
#define LARGEST_FRAME (4 * DCP_MIB)
#define RETIRED "it was taken out of cluster.nodes"
#define SPARE_CONNECTIONS 64 /* strangers, beyond one for each node */

struct connection {
    struct dcd_link wire;
    struct dcp_list link;
    struct dcd_cluster *cluster;
    struct peer *peer;       /* from the dial, or else from the proof */
    enum dcd_peer_type next; /* of the set-up; DCD_HEARTBEAT when it is over */
    struct dcd_greeting ours, theirs;
};

struct peer {
    struct dcd_cluster *cluster;
    uint32_t host;
    struct connection *connection;
    bool up, was_up, resolving;
    uv_timer_t timer; /* to dial again, or to drop a suspect link */
    uv_getaddrinfo_t lookup;
    uint64_t retry_ms;
    uint64_t incarnation; /* of the daemon last linked with */
    char trouble[160];    /* the last that was logged */
    char suspicion[160];
};

struct dcd_cluster {
    struct dcd *dcd;
    const struct dcd_cluster_handler *handler;
    uint8_t key[DCD_KEY_SIZE];
    uint64_t roster, incarnation;
    uv_tcp_t server;
    uv_timer_t beat;
    uint64_t last_beat;
    struct dcp_list connections;
    size_t connection_count;
    unsigned references; /* handles, connections and lookups */
    char trouble[160];   /* with a stranger */
    uint32_t peer_count;
    struct peer peers[DCP_MAX_NODES]; /* handles cannot move, and untouched pages cost nothing */
};

static void release(struct dcd_cluster *cluster) {
    if (--cluster->references == 0) {
        sodium_memzero(cluster->key, sizeof cluster->key);
        free(cluster);
    }
}

static void dial(uv_timer_t *timer);

/* A node that retries every second would otherwise fill the log. */
static void complain(char last[160], const char *who, const char *cause, enum dcd_log_level level) {
    if (strncmp(last, cause, 159) != 0)
        dcd_log(level, "no link with %s: %s", who, cause);
    snprintf(last, 160, "%s", cause);
}

/* Who it claims to be is unproven, and good only for a hint about a node that is missing anyway. */
static void complain_of_caller(const struct connection *connection, const char *cause,
                               enum dcd_log_level level) {
    struct dcd_cluster *cluster = connection->cluster;
    struct peer *claimed = &cluster->peers[connection->theirs.host];
    complain(cluster->trouble, "a daemon that called", cause, level);
    if (connection->theirs.magic && !claimed->up)
        snprintf(claimed->trouble, sizeof claimed->trouble, "%s", cause);
}

static void lose(struct peer *peer, const char *cause, enum dcd_log_level level) {
    struct dcd *dcd = peer->cluster->dcd;
    bool was_up = peer->up;
    peer->connection = NULL;
    peer->up = false;
    if (dcd->stopping)
        return;
    uv_timer_stop(&peer->timer);
    complain(peer->trouble, dcd_host_name(dcd, peer->host), cause, level);
    if (was_up)
        peer->cluster->handler->down(dcd, peer->host, cause);
    dcd_fabric_disconnect(dcd->fabric, peer->host);
    if (peer->host < dcd_this_host(dcd) && dcd_host_is_listed(dcd, peer->host))
        uv_timer_start(&peer->timer, dial, peer->retry_ms, 0);
    peer->retry_ms = dcp_min(2 * peer->retry_ms, LAST_RETRY_MS);
}

static void drop(struct connection *connection, const char *cause, enum dcd_log_level level) {
    struct dcd_cluster *cluster = connection->cluster;
    if (uv_is_closing((uv_handle_t *)&connection->wire.tcp))
        return;
    dcp_list_remove(&connection->link);
    cluster->connection_count--;
    /* The other end takes an orderly close to mean that this daemon has ended. */
    if (connection->next >= DCD_ADDRESS && !cluster->dcd->stopping)
        dcd_link_abandon(&connection->wire);
    dcd_link_close(&connection->wire);
    if (connection->peer)
        lose(connection->peer, cause, level);
    else if (!cluster->dcd->stopping)
        complain_of_caller(connection, cause, level);
}

static void on_broken(struct dcd_link *wire, const char *cause) {
    struct connection *connection = (struct connection *)wire;
    const struct peer *peer = connection->peer;
    bool ended = peer && peer->up && peer->connection == connection && dcd_link_was_closed(wire);
    drop(connection, cause, DCD_INFO);
    if (ended)
        connection->cluster->handler->ended(connection->cluster->dcd, peer->host);
}

static void on_closed(struct dcd_link *wire) {
    release(((struct connection *)wire)->cluster);
    free(wire);
}

static uint64_t roster_of(const struct dcd *dcd, size_t count) {
    uint64_t hash = 0;
    for (uint32_t host = 0; host < count; host++)
        for (const char *c = dcd_host_name(dcd, host); *c; c++)
            hash = dcp_hash(hash + host, (unsigned char)*c);
    return hash << 16 | count;
}

/* While nodes reload one by one, one list may go on beyond the other. Its node then checks. */
static bool rosters_agree(const struct dcd_cluster *cluster, uint64_t theirs) {
    uint16_t count = (uint16_t)theirs;
    return theirs == cluster->roster || count > (uint16_t)cluster->roster ||
           theirs == roster_of(cluster->dcd, count);
}

static const char *on_greeting(struct connection *connection, const struct dcd_greeting *theirs,
                               char *text, size_t size) {
    const struct dcd *dcd = connection->cluster->dcd;
    if (theirs->magic != DCP_MAGIC)
        return "it is not a dcd";
    if (theirs->newest < DCP_VERSION_OLDEST || theirs->oldest > DCP_VERSION_NEWEST) {
        snprintf(text, size, "it speaks protocol versions %u to %u, and this daemon %d to %d",
                 theirs->oldest, theirs->newest, DCP_VERSION_OLDEST, DCP_VERSION_NEWEST);
        return text;
    }
    if (!rosters_agree(connection->cluster, theirs->roster))
        return "its cluster.nodes differs from ours; give every node the same list";
    if (!dcd_host_is_listed(dcd, theirs->host))
        return "cluster.nodes here lacks it, or has retired it; reload the same list everywhere";
    bool expected = connection->peer ? theirs->host == connection->peer->host
                                     : theirs->host > dcd_this_host(dcd);
    if (!expected)
        return "it takes itself for another node; check its --node and its address";
    uint8_t proof[DCD_PROOF_SIZE];
    connection->theirs = *theirs;
    dcd_proof_make(connection->cluster->key, &connection->ours, theirs, proof);
    dcd_link_send(&connection->wire, DCD_PROOF, proof, sizeof proof);
    return NULL;
}

static const char *on_proof(struct connection *connection, const uint8_t *proof) {
    struct dcd_cluster *cluster = connection->cluster;
    if (!dcd_proof_holds(cluster->key, &connection->theirs, &connection->ours, proof))
        return "it has another key; give every node the same cluster.key_file";
    if (!dcd_host_is_listed(cluster->dcd, connection->theirs.host))
        return RETIRED;
    struct peer *peer = &cluster->peers[connection->theirs.host];
    if (peer->connection && peer->connection != connection)
        drop(peer->connection, "it restarted", DCD_INFO);
    peer->connection = connection;
    connection->peer = peer;
    connection->wire.largest = LARGEST_FRAME;
    size_t size = 0;
    const void *address = dcd_fabric_address(cluster->dcd->fabric, &size);
    dcd_link_send(&connection->wire, DCD_ADDRESS, address, size);
    return NULL;
}

static const char *on_address(struct connection *connection, const void *address, size_t size) {
    struct dcd *dcd = connection->cluster->dcd;
    struct peer *peer = connection->peer;
    if (!dcd_fabric_connect(dcd->fabric, peer->host, address, size))
        return "out of memory";
    if (peer->was_up && peer->incarnation != connection->theirs.incarnation)
        connection->cluster->handler->ended(dcd, peer->host);
    peer->incarnation = connection->theirs.incarnation;
    peer->up = peer->was_up = true;
    peer->retry_ms = FIRST_RETRY_MS;
    peer->trouble[0] = '\0';
    dcd_log(DCD_INFO, "linked with %s", dcd_host_name(dcd, peer->host));
    connection->cluster->handler->up(dcd, peer->host);
    return NULL;
}

static void on_frame(struct dcd_link *wire, uint32_t type, void *body, size_t size) {
    struct connection *connection = (struct connection *)wire;
    struct dcd_cluster *cluster = connection->cluster;
    char text[128];
    const char *fault = "it broke the protocol";
    if (connection->next == DCD_HEARTBEAT) {
        if (type == DCD_PING)
            dcd_link_send(wire, DCD_HEARTBEAT, NULL, 0);
        if (type == DCD_PING || type == DCD_HEARTBEAT ||
            cluster->handler->message(cluster->dcd, connection->peer->host, type, body, size))
            return;
    } else if (type == connection->next++) {
        if (type == DCD_GREETING && size >= sizeof(struct dcd_greeting))
            fault = on_greeting(connection, body, text, sizeof text);
        else if (type == DCD_PROOF && size == DCD_PROOF_SIZE)
            fault = on_proof(connection, body);
        else if (type == DCD_ADDRESS && size)
            fault = on_address(connection, body, size);
    }
    if (fault)
        drop(connection, fault, DCD_WARNING);
}

static struct connection *add_connection(struct dcd_cluster *cluster, struct peer *peer) {
    static const struct dcd_link_handler handler = {on_frame, on_broken, on_closed};
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct connection){.cluster = cluster,
                                      .peer = peer,
                                      .next = DCD_GREETING,
                                      .ours = {.magic = DCP_MAGIC,
                                               .oldest = DCP_VERSION_OLDEST,
                                               .newest = DCP_VERSION_NEWEST,
                                               .host = dcd_this_host(cluster->dcd),
                                               .roster = cluster->roster,
                                               .incarnation = cluster->incarnation}};
    randombytes_buf(connection->ours.nonce, sizeof connection->ours.nonce);
    dcd_link_init(&connection->wire, cluster->dcd->loop, &handler);
    dcp_list_append(&cluster->connections, &connection->link);
    cluster->connection_count++;
    cluster->references++;
    return connection;
}

static void greet(struct connection *connection, int status) {
    if (status < 0) {
        drop(connection, uv_strerror(status), DCD_INFO);
        return;
    }
    dcd_link_start(&connection->wire);
    dcd_link_send(&connection->wire, DCD_GREETING, &connection->ours, sizeof connection->ours);
}

static void on_connected(uv_connect_t *request, int status) {
    greet((struct connection *)request->handle, status);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found) {
    struct peer *peer = DCP_CONTAINER(lookup, struct peer, lookup);
    struct dcd_cluster *cluster = peer->cluster;
    struct connection *connection =
        status == 0 && !cluster->dcd->stopping ? add_connection(cluster, peer) : NULL;
    peer->resolving = false;
    peer->connection = connection;
    if (connection)
        status = uv_tcp_connect(&connection->wire.connect, &connection->wire.tcp, found->ai_addr,
                                on_connected);
    if (!connection)
        lose(peer, uv_strerror(status ? status : UV_ENOMEM), DCD_WARNING);
    else if (status < 0)
        greet(connection, status);
    uv_freeaddrinfo(found);
    release(cluster);
}

static void dial(uv_timer_t *timer) {
    struct peer *peer = DCP_CONTAINER(timer, struct peer, timer);
    const struct dcd_node *node = &peer->cluster->dcd->config.cluster.nodes[peer->host];
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    char port[8];
    snprintf(port, sizeof port, "%u", node->port);
    int status =
        uv_getaddrinfo(timer->loop, &peer->lookup, on_resolved, node->address, port, &hints);
    peer->resolving = status == 0;
    peer->cluster->references += peer->resolving;
    if (status < 0)
        lose(peer, uv_strerror(status), DCD_WARNING);
}

static void on_call(uv_stream_t *server, int status) {
    struct dcd_cluster *cluster = server->data;
    /* Making room, rather than refusing, keeps idle strangers from locking the nodes out. */
    if (cluster->connection_count >= cluster->dcd->config.cluster.node_count + SPARE_CONNECTIONS) {
        DCP_EACH (struct connection, oldest, &cluster->connections) {
            if (!oldest->peer) {
                drop(oldest, "too many callers have not proved the key", DCD_WARNING);
                break;
            }
        }
    }
    struct connection *connection = status == 0 ? add_connection(cluster, NULL) : NULL;
    if (connection)
        greet(connection, uv_accept(server, (uv_stream_t *)&connection->wire.tcp));
}

static void on_beat(uv_timer_t *timer) {
    struct dcd_cluster *cluster = timer->data;
    uint64_t now = uv_now(timer->loop);
    uint64_t limit = cluster->dcd->config.cluster.peer_timeout / DCP_MILLISECOND;
    uint64_t period = dcp_min(dcp_max(limit / BEATS_PER_LIMIT, 1), LONGEST_BEAT_MS);
    /* After a stall of our own, what the others sent is still unread. */
    bool stalled = now - cluster->last_beat > 2 * period;
    cluster->last_beat = now;
    DCP_EACH (struct connection, connection, &cluster->connections) {
        if (!stalled && now - connection->wire.heard + period > limit) {
            dcd_link_abandon(&connection->wire);
            drop(connection, "it has been silent for cluster.peer_timeout", DCD_WARNING);
        } else if (connection->next == DCD_HEARTBEAT) {
            dcd_link_send(&connection->wire, DCD_PING, NULL, 0);
        }
    }
    uv_timer_start(timer, on_beat, period, 0);
}

static dc_status listen_at(struct dcd_cluster *cluster, int activated,
                           const struct dcd_address *address, struct dcp_error *error) {
    const struct dcd_config *config = &cluster->dcd->config;
    const struct dcd_node *self = &config->cluster.nodes[config->cluster.self];
    int status = activated >= 0
                     ? uv_tcp_open(&cluster->server, activated)
                     : uv_tcp_bind(&cluster->server, (const struct sockaddr *)&address->socket, 0);
    if (status == 0)
        status = uv_listen((uv_stream_t *)&cluster->server, SOMAXCONN, on_call);
    if (status < 0)
        return dcp_fail(error, DC_ERR_SYSTEM, "cannot listen for other nodes at %s port %u: %s",
                        self->address, self->port, uv_strerror(status));
    return DC_OK;
}

static struct dcd_cluster *create(struct dcd *dcd, const struct dcd_cluster_handler *handler) {
    struct dcd_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return NULL;
    cluster->dcd = dcd;
    cluster->handler = handler;
    randombytes_buf(&cluster->incarnation, sizeof cluster->incarnation);
    cluster->references = 2;
    dcp_list_init(&cluster->connections);
    uv_tcp_init(dcd->loop, &cluster->server);
    uv_timer_init(dcd->loop, &cluster->beat);
    cluster->server.data = cluster->beat.data = cluster;
    return cluster;
}

static void add_peers(struct dcd_cluster *cluster) {
    const struct dcd *dcd = cluster->dcd;
    for (; cluster->peer_count < dcd->config.cluster.node_count; cluster->peer_count++) {
        struct peer *peer = &cluster->peers[cluster->peer_count];
        *peer = (struct peer){
            .cluster = cluster, .host = cluster->peer_count, .retry_ms = FIRST_RETRY_MS};
        uv_timer_init(dcd->loop, &peer->timer);
        peer->timer.data = cluster;
        cluster->references++;
    }
}

void dcd_cluster_follow_config(struct dcd *dcd) {
    struct dcd_cluster *cluster = dcd->cluster;
    if (!cluster)
        return;
    add_peers(cluster);
    cluster->roster = roster_of(dcd, cluster->peer_count - dcd->config.cluster.dropped);
    for (uint32_t host = 0; host < cluster->peer_count; host++) {
        struct peer *peer = &cluster->peers[host];
        if (!dcd_host_is_listed(dcd, host)) {
            uv_timer_stop(&peer->timer);
            if (peer->connection)
                drop(peer->connection, RETIRED, DCD_INFO);
        } else if (host < dcd_this_host(dcd) && !peer->connection && !peer->resolving) {
            uv_timer_start(&peer->timer, dial, 0, 0);
        }
    }
}

dc_status dcd_cluster_open(struct dcd *dcd, int activated,
                           const struct dcd_cluster_handler *handler,
                           const struct dcd_fabric_handler *receiver, struct dcp_error *error) {
    struct dcd_address address;
    DCP_TRY(dcd_address_find(&dcd->config, &address, error));
    struct dcd_cluster *cluster = dcd->cluster = create(dcd, handler);
    if (!cluster)
        return dcp_fail_memory(error);
    add_peers(cluster);
    if (dcd->config.cluster.key_file)
        DCP_TRY(dcd_key_load(dcd->config.cluster.key_file, cluster->key, error));
    else if (dcd_address_is_exposed(&dcd->config, &address, activated))
        return dcp_fail(
            error, DC_ERR_PERMISSION,
            "listening beyond loopback needs cluster.key_file; make one with dcctl keygen");
    DCP_TRY(dcd_fabric_open(dcd->loop, &dcd->config, address.interface, receiver, dcd, &dcd->fabric,
                            error));
    DCP_TRY(listen_at(cluster, activated, &address, error));
    dcd_cluster_follow_config(dcd);
    uv_timer_start(&cluster->beat, on_beat, 0, 0);
    return DC_OK;
}

static void on_handle_closed(uv_handle_t *handle) {
    release(handle->data);
}

void dcd_cluster_close(struct dcd *dcd) {
    struct dcd_cluster *cluster = dcd->cluster;
    if (!cluster)
        return;
    DCP_EACH (struct connection, connection, &cluster->connections)
        drop(connection, "this daemon is stopping", DCD_DEBUG);
    for (uint32_t host = 0; host < dcd->config.cluster.node_count; host++) {
        if (cluster->peers[host].resolving)
            uv_cancel((uv_req_t *)&cluster->peers[host].lookup);
        uv_close((uv_handle_t *)&cluster->peers[host].timer, on_handle_closed);
    }
    uv_close((uv_handle_t *)&cluster->server, on_handle_closed);
    uv_close((uv_handle_t *)&cluster->beat, on_handle_closed);
    dcd->cluster = NULL;
}

bool dcd_host_is_listed(const struct dcd *dcd, uint32_t host) {
    return host < dcd->config.cluster.node_count && !dcd->config.cluster.nodes[host].retired;
}

bool dcd_peer_is_up(const struct dcd *dcd, uint32_t host) {
    return dcd->cluster && dcd->cluster->peers[host].up;
}

const char *dcd_peer_state(const struct dcd *dcd, uint32_t host) {
    if (dcd_peer_is_up(dcd, host))
        return "up";
    return dcd->cluster && !dcd->cluster->peers[host].was_up ? "connecting" : "down";
}

const char *dcd_peer_trouble(const struct dcd *dcd, uint32_t host) {
    const char *trouble = dcd->cluster ? dcd->cluster->peers[host].trouble : "";
    return *trouble ? trouble : NULL;
}

void dcd_peer_send(struct dcd *dcd, uint32_t host, enum dcd_peer_type type, const void *body,
                   size_t size) {
    if (dcd_peer_is_up(dcd, host))
        dcd_link_send(&dcd->cluster->peers[host].connection->wire, type, body, size);
}

void dcd_peers_send(struct dcd *dcd, enum dcd_peer_type type, const void *body, size_t size) {
    for (uint32_t host = 0; host < dcd->config.cluster.node_count; host++)
        dcd_peer_send(dcd, host, type, body, size);
}

static void on_suspect(uv_timer_t *timer) {
    struct peer *peer = DCP_CONTAINER(timer, struct peer, timer);
    drop(peer->connection, peer->suspicion, DCD_WARNING);
}

void dcd_peer_suspect(struct dcd *dcd, uint32_t host, const char *cause) {
    if (!dcd_peer_is_up(dcd, host))
        return;
    struct peer *peer = &dcd->cluster->peers[host];
    if (uv_is_active((uv_handle_t *)&peer->timer))
        return;
    snprintf(peer->suspicion, sizeof peer->suspicion, "its data path failed (%s)", cause);
    uv_timer_start(&peer->timer, on_suspect, SUSPECT_MS, 0);
}
