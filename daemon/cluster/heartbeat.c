/* Finding the peers that have fallen silent. */
#include "daemon/cluster/peer.h"

#define BEATS_PER_TIMEOUT 5
#define LONGEST_PERIOD_MS 1000 /* so that a reloaded time-out soon applies */

uint64_t dcd_heartbeat_period_ms(const struct dcd_cluster *cluster) {
    return dcp_min(dcp_max(dcd_cluster_timeout_ms(cluster) / BEATS_PER_TIMEOUT, 1),
                   LONGEST_PERIOD_MS);
}

/* While this daemon was stopped, the others only seemed silent. They may have been stopped with it,
 * so each gets a whole time-out anew. That happens once for each silence, or a daemon that is held
 * up again and again would never give a peer up. */
static uint64_t measure(struct dcd_silence *silence, uint64_t now, uint64_t stopped) {
    if (stopped) {
        silence->since = silence->renewed ? dcp_min(silence->since + stopped, now) : now;
        silence->renewed = true;
    }
    return now - silence->since;
}

static void check_connection(struct dcd_connection *connection, uint64_t silent, uint64_t period) {
    bool linked = connection->next == DCD_HEARTBEAT;
    /* TCP's own retries come ever more seldom, and would miss a path that is back in time. */
    bool unanswered = !connection->next && connection->peer && connection->peer->up;
    if (silent + period > dcd_cluster_timeout_ms(connection->cluster)) {
        dcd_link_abandon(&connection->wire);
        dcd_connection_end(connection, linked ? DCD_FINAL : DCD_BROKEN,
                           "it has been silent for cluster.peer_timeout", DCD_WARNING);
    } else if (unanswered && silent >= period) {
        dcd_connection_end(connection, DCD_BROKEN, "it does not answer", DCD_INFO);
    } else if (linked) {
        dcd_connection_beat(connection, DCD_PING);
    }
}

static void on_timer(uv_timer_t *timer) {
    struct dcd_cluster *cluster = timer->data;
    uint64_t now = uv_now(timer->loop), period = dcd_heartbeat_period_ms(cluster);
    uint64_t stopped = now > cluster->next_heartbeat + period ? now - cluster->next_heartbeat : 0;
    /* After a reload, the peers have been asked less often than the new time-out needs. */
    stopped += cluster->period_ms - dcp_min(period, cluster->period_ms);
    cluster->period_ms = period;
    DCP_EACH (struct dcd_connection, connection, &cluster->connections)
        check_connection(connection, measure(&connection->wire.silence, now, stopped), period);
    for (struct dcd_peer *peer = cluster->peers; peer < cluster->peers + cluster->peer_count;
         peer++) {
        /* There is no use in waiting after the peer has given up. */
        uint64_t timeout = dcp_min(dcd_cluster_timeout_ms(cluster), peer->timeout_ms);
        if (peer->up && !dcd_peer_is_linked(peer) &&
            measure(&peer->silence, now, stopped) >= timeout)
            dcd_peer_lose(peer, "its link broke, and has been down for cluster.peer_timeout",
                          DCD_WARNING);
    }
    dcd_cluster_check_ports(cluster);
    cluster->next_heartbeat = now + period;
    uv_timer_start(timer, on_timer, period, 0);
}

void dcd_heartbeat_start(struct dcd_cluster *cluster) {
    cluster->next_heartbeat = uv_now(cluster->loop);
    uv_timer_start(&cluster->heartbeat, on_timer, 0, 0);
}
