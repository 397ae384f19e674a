#include "client/dcctl/doctor/examination.h"
#include "client/dcctl/cli/output.h"
#include "proto/base/rlimit.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

void dcctl_add_finding(struct dcctl_examination *exam, const char *check, enum dcctl_health health,
                       char *finding, char *remedy) {
    static const char *const words[] = {"ok", "warning", "failed"};
    static const enum dcctl_style styles[] = {DCCTL_GOOD, DCCTL_WARNING, DCCTL_BAD};
    cJSON *entry = dcctl_need(cJSON_CreateObject());
    cJSON_AddStringToObject(entry, "check", check);
    cJSON_AddStringToObject(entry, "state", words[health]);
    cJSON_AddStringToObject(entry, "finding", finding);
    cJSON_AddItemToObject(entry, "remedy",
                          remedy ? cJSON_CreateString(remedy) : cJSON_CreateNull());
    cJSON_AddItemToArray(exam->findings, entry);
    exam->broken |= health == DCCTL_BROKEN;
    if (!dcctl_query.json) {
        dcctl_print(stdout, styles[health], "%-9s", words[health]);
        dcctl_print(stdout, DCCTL_PLAIN, "%-13s%s", check, finding);
        putchar('\n');
        if (remedy) {
            dcctl_print(stdout, DCCTL_BOLD, "%22s%s", "", remedy);
            putchar('\n');
        }
    }
    free(finding);
    free(remedy);
}

bool dcctl_daemon_limit(const struct dcctl_examination *exam, const char *name, uint64_t *limit) {
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    getsockopt(exam->connection.socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    /* Under socket activation, the socket's peer is systemd. */
    pid_t pid = peer.pid == 0 ? 0 : (pid_t)dcctl_number(exam->state, "pid");
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/limits", pid);
    FILE *file = fopen(line, "re");
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strncmp(line, name, strlen(name)) == 0;
    if (file)
        fclose(file);
    if (!found)
        return false;
    char *end = NULL;
    *limit = strtoull(line + strlen(name), &end, 10);
    if (end == line + strlen(name))
        *limit = DCP_UNLIMITED;
    return true;
}

size_t dcctl_count_files(const char *pattern) {
    glob_t matches;
    size_t count = glob(pattern, GLOB_NOSORT, NULL, &matches) == 0 ? matches.gl_pathc : 0;
    globfree(&matches);
    return count;
}
