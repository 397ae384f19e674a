#include "client/dcctl/cli/output.h"
#include "client/dcctl/doctor/examination.h"
#include "proto/base/text.h"
#include "proto/base/units.h"
#include "proto/base/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_MICROSECONDS 50000
#define SLOW_FACTOR 3
#define NAMED_PEERS 4

/* One rail to one peer. */
struct path {
    const char *peer, *rail, *trouble;
    uint64_t rate;      /* 0 if it has trouble */
    uint64_t peer_rate; /* the median of all rails to that peer */
};

struct checkup {
    struct path *paths; /* those of one peer follow each other */
    size_t count;
    uint64_t *rates; /* room to sort as many */
    char age[64];    /* a remark, if the daemon did not measure anew */
};

struct peers {
    char names[512];
    unsigned count;
};

static void add_peer(struct peers *peers, const char *name) {
    if (peers->count++ < NAMED_PEERS)
        dcp_text_append(peers->names, sizeof peers->names, "%s%s", *peers->names ? ", " : "", name);
}

static const char *finish_list(struct peers *peers) {
    if (peers->count > NAMED_PEERS)
        dcp_text_append(peers->names, sizeof peers->names, " and %u more",
                        peers->count - NAMED_PEERS);
    return peers->names;
}

static int compare_rates(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* Sorts them. Of two it is the higher, so that one can be slow beside the other. */
static uint64_t median(uint64_t *rates, size_t count) {
    qsort(rates, count, sizeof *rates, compare_rates);
    return count ? rates[count / 2] : 0;
}

static void find_peer_rates(const struct checkup *checkup) {
    struct path *paths = checkup->paths;
    for (size_t first = 0, end = 0; first < checkup->count; first = end) {
        size_t count = 0;
        for (; end < checkup->count && strcmp(paths[end].peer, paths[first].peer) == 0; end++)
            if (paths[end].rate)
                checkup->rates[count++] = paths[end].rate;
        uint64_t rate = median(checkup->rates, count);
        for (size_t i = first; i < end; i++)
            paths[i].peer_rate = rate;
    }
}

static void report_dead(struct dcctl_examination *exam, const struct checkup *checkup,
                        const cJSON *rail) {
    const char *name = dcctl_text(rail, "name"), *trouble = NULL;
    struct peers dead = {0};
    for (const struct path *path = checkup->paths; path < checkup->paths + checkup->count; path++)
        if (*path->trouble && strcmp(path->rail, name) == 0) {
            add_peer(&dead, path->peer);
            trouble = path->trouble;
        }
    if (!trouble)
        return;
    dcctl_add_finding(
        exam, "rail", DCCTL_BROKEN,
        dcctl_format("%s is dead to %s: %s%s", name, finish_list(&dead), trouble, checkup->age),
        dcctl_format("Check its cables, addresses and routes, the firewall for network.ports, and "
                     "that all nodes list their rails in one order.%s",
                     cJSON_IsTrue(dcctl_item(rail, "main"))
                         ? " Begin with this one, since the others depend on it."
                         : ""));
}

static void report_rates(struct dcctl_examination *exam, const struct checkup *checkup,
                         const char *name) {
    const struct path *end = checkup->paths + checkup->count, *slowest = NULL;
    size_t count = 0;
    for (const struct path *path = checkup->paths; path < end; path++)
        if (path->rate && strcmp(path->rail, name) == 0)
            checkup->rates[count++] = path->rate;
    uint64_t rail_rate = median(checkup->rates, count);
    struct peers slow = {0}, sound = {0};
    uint64_t least = UINT64_MAX, most = 0;
    for (const struct path *path = checkup->paths; path < end; path++) {
        if (!path->rate || strcmp(path->rail, name) != 0)
            continue;
        if (path->rate < dcp_max(rail_rate, path->peer_rate) / SLOW_FACTOR) {
            add_peer(&slow, path->peer);
            slowest = slowest && slowest->rate < path->rate ? slowest : path;
        } else {
            add_peer(&sound, path->peer);
            least = dcp_min(least, path->rate);
            most = dcp_max(most, path->rate);
        }
    }
    if (sound.count)
        dcctl_add_finding(exam, "rail", DCCTL_FINE,
                          dcctl_format("%s carries %s%s%s/s to %s%s", name,
                                       least < most ? dcp_format_size(least).text : "",
                                       least < most ? "/s to " : "", dcp_format_size(most).text,
                                       finish_list(&sound), checkup->age),
                          NULL);
    if (slowest)
        dcctl_add_finding(
            exam, "rail", DCCTL_DOUBTFUL,
            dcctl_format("%s is slow to %s: %s/s, where others carry %s/s%s", name,
                         finish_list(&slow), dcp_format_size(slowest->rate).text,
                         dcp_format_size(dcp_max(rail_rate, slowest->peer_rate)).text,
                         checkup->age),
            dcctl_format("Unless a job is using it, check the link's speed and errors at both ends "
                         "with `ibstat` or `ethtool`."));
}

static void report_rail(struct dcctl_examination *exam, const struct checkup *checkup,
                        const cJSON *rail) {
    const char *name = dcctl_text(rail, "name");
    if (strcmp(dcctl_text(rail, "state"), "up") != 0) {
        dcctl_add_finding(
            exam, "rail", DCCTL_DOUBTFUL, dcctl_format("%s is down", name),
            dcctl_format("Check its cable and `%s`, or leave it out of "
                         "network.devices on every node.",
                         cJSON_IsTrue(dcctl_item(rail, "rdma")) ? "ibstat" : "ip address"));
        return;
    }
    report_rates(exam, checkup, name);
    report_dead(exam, checkup, rail);
}

static void check_peers_rails(struct dcctl_examination *exam) {
    uint64_t own = 0;
    DCCTL_EACH (rail, dcctl_item(exam->state, "rails"))
        own += strcmp(dcctl_text(rail, "state"), "up") == 0;
    DCCTL_EACH (peer, dcctl_item(exam->state, "peers"))
        if (strcmp(dcctl_text(peer, "state"), "up") == 0 && dcctl_number(peer, "rails") < own)
            dcctl_add_finding(
                exam, "rail", DCCTL_DOUBTFUL,
                dcctl_format("%s shares %u of this node's %u rails", dcctl_text(peer, "name"),
                             (unsigned)dcctl_number(peer, "rails"), (unsigned)own),
                dcctl_format("Run `dcctl doctor` there: a port may be down, its network.devices "
                             "may differ, or it may run dcd 0.1."));
}

/* `is_fresh` says whether it was under way when we asked. */
static dc_status await_checkup(cJSON **answer, bool *is_fresh, struct dcp_error *error) {
    struct dcp_connection connection;
    DCP_TRY(dcp_connect_as_admin(&connection, dcctl_query.socket, error));
    dc_status status = dcctl_inspect(&connection, "new_checkup", answer, error);
    while (status == DC_OK && cJSON_IsTrue(dcctl_item(*answer, "running"))) {
        *is_fresh = true;
        cJSON_Delete(*answer);
        usleep(POLL_MICROSECONDS);
        status = dcctl_inspect(&connection, "checkup", answer, error);
    }
    dcp_disconnect(&connection);
    return status;
}

void dcctl_check_rails(struct dcctl_examination *exam) {
    const cJSON *rails = dcctl_item(exam->state, "rails");
    cJSON *answer = NULL;
    bool is_fresh = false;
    struct dcp_error error;
    if (cJSON_GetArraySize(rails) == 0)
        return;
    if (await_checkup(&answer, &is_fresh, &error) != DC_OK) {
        dcctl_add_finding(exam, "rail", DCCTL_BROKEN, dcctl_format("%s", error.text),
                          dcctl_format("See the daemon's log: `journalctl -u dcd`."));
        return;
    }
    const cJSON *paths = dcctl_item(answer, "paths");
    size_t room = (size_t)cJSON_GetArraySize(paths) + 1;
    struct checkup checkup = {.paths = dcctl_need(calloc(room, sizeof *checkup.paths)),
                              .rates = dcctl_need(calloc(room, sizeof *checkup.rates))};
    if (!is_fresh)
        snprintf(checkup.age, sizeof checkup.age, " (measured %s ago)",
                 dcp_format_duration(dcctl_nanoseconds(answer, "age_seconds")).text);
    DCCTL_EACH (path, paths)
        checkup.paths[checkup.count++] = (struct path){
            dcctl_text(path, "peer"), dcctl_text(path, "rail"), dcctl_text(path, "trouble"),
            .rate = dcctl_number(path, "bytes_per_second")};
    find_peer_rates(&checkup);
    DCCTL_EACH (rail, rails)
        report_rail(exam, &checkup, rail);
    check_peers_rails(exam);
    free(checkup.paths);
    free(checkup.rates);
    cJSON_Delete(answer);
}
