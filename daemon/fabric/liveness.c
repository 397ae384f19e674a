/* Finds the connections that have fallen silent. UCX would notice only after minutes, if ever. Time
 * is counted in ticks, so that a stop of this daemon does not count. */
#include "daemon/fabric/bulk.h"
#include "daemon/fabric/paths.h"

void dcd_neighbour_update(struct dcd_neighbour *neighbour) {
    if (dcp_list_empty(&neighbour->bulks) && !neighbour->is_checked) {
        dcp_list_remove(&neighbour->link);
    } else if (dcp_list_empty(&neighbour->link)) {
        neighbour->quiet_ms = 0;
        dcp_list_append(&neighbour->fabric->busy, &neighbour->link);
        dcd_fabric_keep_time(neighbour->fabric);
    }
}

void dcd_neighbour_is_alive(struct dcd_neighbour *neighbour) {
    neighbour->quiet_ms = 0;
    if (!neighbour->is_checked)
        return;
    neighbour->is_checked = false;
    dcd_neighbour_update(neighbour);
}

void dcd_fabric_check(struct dcd_fabric *fabric, uint32_t host) {
    struct dcd_neighbour *neighbour = fabric->neighbours[host];
    if (!neighbour || !neighbour->takes_notes)
        return;
    neighbour->is_checked = true;
    dcd_neighbour_update(neighbour);
}

/* A peer may have nothing to say for long, so silence only leads to a ping. */
static void watch_main_rail(struct dcd_neighbour *neighbour, uint64_t patience_ms) {
    struct dcd_fabric *fabric = neighbour->fabric;
    uint64_t before = neighbour->quiet_ms;
    neighbour->quiet_ms += DCD_TICK_MS;
    if (before < patience_ms && neighbour->quiet_ms >= patience_ms)
        dcd_note_send(neighbour, (struct dcd_note){.type = DCD_NOTE_PING}, NULL, 0);
    else if (neighbour->quiet_ms >= 3 * patience_ms)
        dcd_fabric_break(fabric, neighbour->host, "no answer has come for cluster.peer_timeout");
}

void dcd_neighbours_tick(struct dcd_fabric *fabric) {
    uint64_t patience_ms = dcp_max(dcd_fabric_timeout_ms(fabric) / 2, 4 * (uint64_t)DCD_TICK_MS);
    DCP_EACH (struct dcd_neighbour, neighbour, &fabric->busy) {
        uint32_t overdue = dcd_bulks_tick(neighbour);
        watch_main_rail(neighbour, patience_ms);
        for (size_t rail = 0; rail < fabric->rail_count; rail++) {
            struct dcd_path *path = &neighbour->paths[rail];
            if (overdue >> rail & 1)
                dcd_path_reset(path, NULL);
            else if (!dcp_list_empty(&path->parts) && (path->quiet_ms += DCD_TICK_MS) > patience_ms)
                dcd_path_reset(path, "nothing passed for half of cluster.peer_timeout");
        }
    }
}
