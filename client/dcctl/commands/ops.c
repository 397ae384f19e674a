#include "client/dcctl/commands/list.h"
#include "client/dcctl/state/view.h"

static const struct dcctl_column columns[] = {
    {"job", "JOB", DCCTL_AS_TEXT},
    {"group", "GROUP", DCCTL_AS_TEXT},
    {"rank", "RANK", DCCTL_AS_NUMBER},
    {"stream", "STREAM", DCCTL_AS_NUMBER},
    {"operation", "OPERATION", DCCTL_AS_TEXT},
    {"type", "TYPE", DCCTL_AS_TEXT},
    {"bytes", "SIZE", DCCTL_AS_BYTES},
    {"state", "STATE", DCCTL_AS_TEXT},
    {"waited_seconds", "FOR", DCCTL_AS_SECONDS},
    {"site", "SITE", DCCTL_AS_TEXT},
    {"shapes", "SHAPES", DCCTL_AS_TEXT},
    {0},
};

static int ops(const struct dcctl_arguments *arguments) {
    static const struct dcctl_view view = {
        .key = "ops", .empty = "No operations.", .columns = columns, .topic = "ops"};
    (void)arguments;
    return dcctl_views_show((const struct dcctl_view *const[]){&view, NULL});
}

const struct dcctl_command dcctl_ops_command = {
    .name = "ops",
    .summary = "List the operations of this node's ranks that have not ended",
    .examples = "dcctl ops\n"
                "dcctl ops --json | jq '.ops[] | select(.waited_seconds > 10)'",
    .options = dcctl_query_options,
    .run = ops,
};
