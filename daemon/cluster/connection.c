/* One TCP connection with another daemon: its handshake, its frames and its end. */
#include "daemon/cluster/peer.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FRAME (4 * DCP_MIB)
#define BROKE_PROTOCOL "it broke the protocol"

/* ---- Ending */

void dcd_connection_close(struct dcd_connection *connection) {
    struct dcd_cluster *cluster = connection->cluster;
    dcp_list_remove(&connection->link);
    cluster->connection_count--;
    /* The peer takes an orderly close to mean that this daemon has ended, so any other is a
     * reset. */
    if (connection->next >= DCD_ADDRESS && !cluster->closing)
        dcd_link_abandon(&connection->wire);
    dcd_link_close(&connection->wire);
    if (connection->peer)
        connection->peer->connection = NULL;
    connection->peer = NULL;
}

/* The caller has not proved who it is. So its claim serves only as a hint at why a node is not
 * up. */
static void log_incoming_trouble(const struct dcd_connection *connection, const char *cause,
                                 enum dcd_log_level level) {
    struct dcd_cluster *cluster = connection->cluster;
    struct dcd_peer *claimed = &cluster->peers[connection->theirs.host];
    dcd_log_trouble(cluster->trouble, "a daemon that called", cause, level);
    if (connection->theirs.magic && !claimed->up)
        snprintf(claimed->trouble, sizeof claimed->trouble, "%s", cause);
}

/* A healthy peer is silent for up to a heartbeat's period, so that much does not count. */
static void interrupt(struct dcd_peer *peer, struct dcd_silence silence, const char *cause) {
    struct dcd_cluster *cluster = peer->cluster;
    peer->silence = silence;
    peer->silence.since =
        dcp_min(silence.since + dcd_heartbeat_period_ms(cluster), uv_now(cluster->loop));
    dcd_log_trouble(peer->trouble, dcd_peer_name(peer), cause, DCD_INFO);
    dcd_dial(peer);
}

void dcd_connection_end(struct dcd_connection *connection, enum dcd_ending ending,
                        const char *cause, enum dcd_log_level level) {
    struct dcd_peer *peer = connection->peer;
    if (uv_is_closing((uv_handle_t *)&connection->wire.tcp))
        return;
    dcd_connection_close(connection);
    if (!peer)
        log_incoming_trouble(connection, cause, level);
    else if (connection->next != DCD_HEARTBEAT && connection->dialed)
        dcd_dial_on_failure(peer, ending, cause, level);
    else if (ending != DCD_BROKEN || !peer->session.id)
        dcd_peer_lose(peer, cause, level);
    else if (connection->next == DCD_HEARTBEAT)
        interrupt(peer, connection->wire.silence, cause);
    else
        dcd_dial(peer);
}

static void on_broken(struct dcd_link *wire, const char *cause) {
    struct dcd_connection *connection = (struct dcd_connection *)wire;
    const struct dcd_peer *peer = connection->peer;
    bool ended = peer && connection->next == DCD_HEARTBEAT && dcd_link_was_closed(wire);
    /* A caller that says nothing may only be asking whether this daemon is there. */
    dcd_connection_end(connection, ended ? DCD_FINAL : DCD_BROKEN, cause,
                       peer || connection->theirs.magic ? DCD_INFO : DCD_DEBUG);
    if (ended)
        connection->cluster->handler->ended(connection->cluster->context, peer->host);
}

static void on_fault(struct dcd_link *wire, const char *cause) {
    struct dcd_connection *connection = (struct dcd_connection *)wire;
    dcd_connection_end(connection, connection->next == DCD_HEARTBEAT ? DCD_FINAL : DCD_REFUSED,
                       cause, DCD_WARNING);
}

static void on_closed(struct dcd_link *wire) {
    dcd_cluster_unref(((struct dcd_connection *)wire)->cluster);
    free(wire);
}

/* ---- The handshake. Each step returns what is wrong with the other end, or NULL. */

static uint32_t version_of(const struct dcd_connection *connection) {
    return (uint32_t)dcp_min(connection->theirs.newest, DCP_VERSION_NEWEST);
}

static struct dcd_session_report report_on(struct dcd_peer *peer) {
    peer->session.reported = peer->session.received;
    return (struct dcd_session_report){.id = peer->session.id,
                                       .received = peer->session.received,
                                       .timeout_ms = dcd_cluster_timeout_ms(peer->cluster)};
}

/* While the nodes reload one by one, some have a longer list than others. That is fine if the
 * shorter one is its start, which only the node with the longer one can check. */
static bool node_lists_agree(const struct dcd_cluster *cluster, uint64_t theirs) {
    uint16_t count = (uint16_t)theirs;
    return theirs == cluster->node_list || count > (uint16_t)cluster->node_list ||
           theirs == dcd_cluster_hash_nodes(cluster, count);
}

static const char *on_greeting(struct dcd_connection *connection, const struct dcd_greeting *theirs,
                               char *text, size_t size) {
    struct dcd_cluster *cluster = connection->cluster;
    if (theirs->magic != DCP_MAGIC)
        return "it is not a dcd";
    if (theirs->newest < DCP_VERSION_OLDEST || theirs->oldest > DCP_VERSION_NEWEST) {
        snprintf(text, size, "it speaks protocol versions %u to %u, and this daemon %d to %d",
                 theirs->oldest, theirs->newest, DCP_VERSION_OLDEST, DCP_VERSION_NEWEST);
        return text;
    }
    if (!node_lists_agree(connection->cluster, theirs->node_list))
        return "its cluster.nodes differs from ours; give every node the same list";
    if (!dcd_config_has_host(cluster->config, theirs->host))
        return "cluster.nodes here lacks it, or has retired it; reload the same list everywhere";
    bool expected =
        connection->peer ? theirs->host == connection->peer->host : theirs->host > cluster->self;
    if (!expected)
        return "it takes itself for another node; check its --node and its address";
    uint8_t proof[DCD_PROOF_SIZE];
    connection->theirs = *theirs;
    dcd_proof_make(connection->cluster->key, &connection->ours, theirs, proof);
    dcd_link_send(&connection->wire, DCD_PROOF, proof, sizeof proof);
    connection->next = DCD_PROOF;
    return NULL;
}

/* To a peer that is still up, two more may be opened before the handshake ends: one for the present
 * connection, and one for its replacement. */
static uint64_t most_endpoints(const struct dcd_connection *connection) {
    const struct dcd_peer *peer = connection->peer;
    if (peer->incarnation != connection->theirs.incarnation)
        return 0;
    return dcd_fabric_opened(connection->cluster->fabric, peer->host) + (peer->up ? 2 : 0);
}

static const char *send_address(struct dcd_connection *connection) {
    size_t size = 0, prefix = version_of(connection) > 1 ? sizeof(struct dcd_session_report) : 0;
    const void *address =
        dcd_fabric_address(connection->cluster->fabric, version_of(connection), &size);
    connection->offered = report_on(connection->peer);
    connection->offered.endpoints = most_endpoints(connection);
    char *body = malloc(prefix + size);
    if (!body)
        return "out of memory";
    memcpy(body, &connection->offered, prefix);
    memcpy(body + prefix, address, size);
    dcd_link_send(&connection->wire, DCD_ADDRESS, body, prefix + size);
    free(body);
    return NULL;
}

static const char *on_proof(struct dcd_connection *connection, const uint8_t *proof) {
    struct dcd_cluster *cluster = connection->cluster;
    if (!dcd_proof_holds(cluster->key, &connection->theirs, &connection->ours, proof))
        return "it has another key; give every node the same cluster.key_file";
    if (!dcd_config_has_host(cluster->config, connection->theirs.host))
        return DCD_RETIRED;
    struct dcd_peer *peer = &cluster->peers[connection->theirs.host];
    if (peer->connection == connection)
        peer->connection = NULL;
    if (peer->up && peer->incarnation != connection->theirs.incarnation)
        dcd_peer_lose(peer, "it restarted", DCD_INFO);
    /* This end may not have heard yet that the last connection broke. */
    if (dcd_peer_is_linked(peer))
        dcd_connection_end(peer->connection, DCD_BROKEN, "it called again", DCD_INFO);
    else if (peer->connection)
        dcd_connection_close(peer->connection);
    peer->connection = connection;
    connection->peer = peer;
    connection->next = DCD_ADDRESS;
    connection->wire.largest = LARGEST_FRAME;
    return send_address(connection);
}

static void become_linked(struct dcd_connection *connection) {
    connection->next = DCD_HEARTBEAT;
    connection->peer->trouble[0] = '\0';
    dcd_dial_on_linked(connection->peer);
}

static const char *resume_session(struct dcd_connection *connection, uint64_t received) {
    struct dcd_peer *peer = connection->peer;
    if (!peer->session.id)
        return "too many messages were waiting for it";
    if (!dcd_session_acknowledge(&peer->session, received))
        return BROKE_PROTOCOL;
    become_linked(connection);
    dcd_link_send_frames(&connection->wire, peer->session.kept, peer->session.size);
    dcd_log(DCD_INFO, "linked with %s again, and nothing was lost", dcd_peer_name(peer));
    return NULL;
}

/* Both ends work out the same id, which no earlier session had. */
static uint64_t session_id(const struct dcd_connection *connection) {
    uint64_t ours = 0, theirs = 0;
    memcpy(&ours, connection->ours.nonce, sizeof ours);
    memcpy(&theirs, connection->theirs.nonce, sizeof theirs);
    return version_of(connection) > 1 ? (ours ^ theirs) | 1 : 0;
}

static const char *begin_session(struct dcd_connection *connection, const void *address,
                                 size_t size, uint64_t their_endpoints) {
    struct dcd_cluster *cluster = connection->cluster;
    struct dcd_peer *peer = connection->peer;
    if (peer->up) {
        peer->connection = NULL;
        dcd_peer_lose(peer, "it had given this node up", DCD_WARNING);
        peer->connection = connection;
    }
    if (!dcd_fabric_connect(cluster->fabric, peer->host, version_of(connection), address, size))
        return "its data address is malformed, or this daemon is out of memory";
    if (peer->incarnation != connection->theirs.incarnation)
        dcd_fabric_forget(cluster->fabric, peer->host);
    if (peer->was_up && peer->incarnation != connection->theirs.incarnation)
        cluster->handler->ended(cluster->context, peer->host);
    peer->incarnation = connection->theirs.incarnation;
    uint64_t endpoints = dcp_max(connection->offered.endpoints, their_endpoints);
    if (version_of(connection) > 1 &&
        !dcd_fabric_catch_up(cluster->fabric, peer->host, endpoints)) {
        dcd_fabric_disconnect(cluster->fabric, peer->host);
        return "it has opened many more data connections, so catching up takes another call";
    }
    peer->version = version_of(connection);
    peer->up = peer->was_up = true;
    dcd_session_begin(&peer->session, session_id(connection));
    become_linked(connection);
    peer->has_spoken = false;
    dcd_connection_beat(connection, DCD_HEARTBEAT);
    dcd_log(DCD_INFO, "linked with %s", dcd_peer_name(peer));
    cluster->handler->up(cluster->context, peer->host);
    return NULL;
}

/* Both ends see both reports, so either both resume or both begin anew. */
static const char *on_address(struct dcd_connection *connection, const char *body, size_t size) {
    struct dcd_peer *peer = connection->peer;
    struct dcd_session_report report = {0};
    size_t prefix = version_of(connection) > 1 ? sizeof report : 0;
    if (size <= prefix)
        return BROKE_PROTOCOL;
    memcpy(&report, body, prefix);
    peer->timeout_ms = report.timeout_ms;
    return report.id && report.id == connection->offered.id
               ? resume_session(connection, report.received)
               : begin_session(connection, body + prefix, size - prefix, report.endpoints);
}

/* ---- Frames */

void dcd_connection_beat(struct dcd_connection *connection, enum dcd_peer_type type) {
    struct dcd_session_report report = report_on(connection->peer);
    dcd_link_send(&connection->wire, type, &report, version_of(connection) > 1 ? sizeof report : 0);
}

/* False if it is malformed. */
static bool on_message(struct dcd_connection *connection, uint32_t type, void *body, size_t size) {
    struct dcd_cluster *cluster = connection->cluster;
    struct dcd_peer *peer = connection->peer;
    if (!peer->has_spoken)
        dcd_cluster_on_spoken(peer);
    if (type != DCD_PING && type != DCD_HEARTBEAT) {
        if (dcd_session_count(&peer->session, size))
            dcd_connection_beat(connection, DCD_HEARTBEAT);
        return cluster->handler->message(cluster->context, peer->host, type, body, size);
    }
    if (type == DCD_PING)
        dcd_connection_beat(connection, DCD_HEARTBEAT);
    const struct dcd_session_report *report = body;
    if (size < sizeof *report)
        return true;
    peer->timeout_ms = report->timeout_ms;
    return dcd_session_acknowledge(&peer->session, report->received);
}

static void on_frame(struct dcd_link *wire, uint32_t type, void *body, size_t size) {
    struct dcd_connection *connection = (struct dcd_connection *)wire;
    char text[128];
    const char *fault = BROKE_PROTOCOL;
    if (connection->next == DCD_HEARTBEAT) {
        fault = on_message(connection, type, body, size) ? NULL : fault;
    } else if (type == connection->next) {
        if (type == DCD_GREETING && size >= sizeof(struct dcd_greeting))
            fault = on_greeting(connection, body, text, sizeof text);
        else if (type == DCD_PROOF && size == DCD_PROOF_SIZE)
            fault = on_proof(connection, body);
        else if (type == DCD_ADDRESS)
            fault = on_address(connection, body, size);
    }
    if (fault)
        on_fault(wire, fault);
}

struct dcd_connection *dcd_connection_create(struct dcd_cluster *cluster, struct dcd_peer *peer) {
    static const struct dcd_link_handler handler = {on_frame, on_broken, on_fault, on_closed};
    struct dcd_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct dcd_connection){.cluster = cluster,
                                          .peer = peer,
                                          .dialed = peer != NULL,
                                          .ours = {.magic = DCP_MAGIC,
                                                   .oldest = DCP_VERSION_OLDEST,
                                                   .newest = DCP_VERSION_NEWEST,
                                                   .host = cluster->self,
                                                   .node_list = cluster->node_list,
                                                   .incarnation = cluster->incarnation}};
    randombytes_buf(connection->ours.nonce, sizeof connection->ours.nonce);
    dcd_link_init(&connection->wire, cluster->loop, &handler);
    dcp_list_append(&cluster->connections, &connection->link);
    cluster->connection_count++;
    cluster->references++;
    if (peer)
        peer->connection = connection;
    return connection;
}

void dcd_connection_greet(struct dcd_connection *connection) {
    connection->next = DCD_GREETING;
    dcd_link_start(&connection->wire);
    dcd_link_send(&connection->wire, DCD_GREETING, &connection->ours, sizeof connection->ours);
}
