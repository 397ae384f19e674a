#include "client/dcctl/commands/list.h"
#include "client/dcctl/state/view.h"

static const struct dcctl_column columns[] = {
    {"job", "JOB", DCCTL_AS_TEXT},
    {"rank", "RANK", DCCTL_AS_NUMBER},
    {"pid", "PID", DCCTL_AS_NUMBER},
    {"device", "DEVICE", DCCTL_AS_NUMBER},
    {"kind", "KIND", DCCTL_AS_TEXT},
    {"stream", "STREAM", DCCTL_AS_NUMBER},
    {"priority", "PRIORITY", DCCTL_AS_NUMBER},
    {"queued", "QUEUED", DCCTL_AS_NUMBER},
    {"completed", "COMPLETED", DCCTL_AS_NUMBER},
    {"waited_seconds", "FOR", DCCTL_AS_SECONDS},
    {"waiting", "WAITING", DCCTL_AS_TEXT},
    {0},
};

static int streams(const struct dcctl_arguments *arguments) {
    static const struct dcctl_view view = {
        .key = "streams", .empty = "No streams.", .columns = columns, .topic = "streams"};
    (void)arguments;
    return dcctl_views_show((const struct dcctl_view *const[]){&view, NULL});
}

const struct dcctl_command dcctl_streams_command = {
    .name = "streams",
    .summary = "List this node's streams, and the threads that are blocked in a call",
    .examples = "dcctl streams\n"
                "dcctl streams --json | jq '.streams[] | select(.queued > 0)'",
    .options = dcctl_query_options,
    .run = streams,
};
