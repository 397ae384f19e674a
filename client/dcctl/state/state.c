#include "client/dcctl/state/state.h"

#include "client/dcctl/cli/output.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct dcctl_query dcctl_query;
const struct dcctl_option dcctl_query_options[] = {DCCTL_SOCKET_OPTION, DCCTL_JSON_OPTION, {0}};

static dc_status parse_answer(int fd, cJSON **answer, struct dcp_error *error) {
    struct stat file;
    if (fstat(fd, &file) < 0)
        return dcp_fail_errno(error, "reading the daemon's answer");
    char *text = dcctl_need(malloc((size_t)file.st_size + 1));
    ssize_t size = pread(fd, text, (size_t)file.st_size, 0);
    *answer = size > 0 ? cJSON_ParseWithLength(text, (size_t)size) : NULL;
    free(text);
    return *answer ? DC_OK : dcp_fail(error, DC_ERR_VERSION, "the daemon's answer is not JSON");
}

dc_status dcctl_inspect(struct dcp_connection *connection, const char *topic, cJSON **answer,
                        struct dcp_error *error) {
    struct dcp_inspect request = {0};
    snprintf(request.topic, sizeof request.topic, "%s", topic);
    int fd = -1;
    struct dcp_call call = {
        .type = DCP_INSPECT, .body = &request, .size = sizeof request, .reply_fd = &fd};
    DCP_TRY(dcp_call(connection, &call, error));
    dc_status status = parse_answer(fd, answer, error);
    close(fd);
    return status;
}

dc_status dcctl_inspect_once(const char *topic, cJSON **answer, struct dcp_error *error) {
    struct dcp_connection connection;
    DCP_TRY(dcp_connect_as_admin(&connection, dcctl_query.socket, error));
    dc_status status = dcctl_inspect(&connection, topic, answer, error);
    dcp_disconnect(&connection);
    return status;
}

const char *dcctl_text(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(dcctl_item(object, key));
    return text ? text : "";
}

uint64_t dcctl_number(const cJSON *object, const char *key) {
    double number = cJSON_GetNumberValue(dcctl_item(object, key));
    return number >= 0 && number < 0x1p64 ? (uint64_t)number : 0;
}
