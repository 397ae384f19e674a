#include "client/dcctl/commands/list.h"
#include "client/dcctl/state/view.h"

/* Each kind of device chooses its own keys. */
const struct dcctl_view dcctl_devices_view = {
    .key = "devices", .title = "Devices", .empty = "No device is in use."};

static const struct dcctl_column nearest_columns[] = {
    {"bus_id", "BUS ID", DCCTL_AS_TEXT},
    {"rails", "RAILS", DCCTL_AS_TEXT},
    {"path", "PATH", DCCTL_AS_TEXT},
    {0},
};

static const struct dcctl_view nearest_view = {
    .key = "nearest_rails", .title = "Each GPU's nearest rails", .columns = nearest_columns};

static int devices(const struct dcctl_arguments *arguments) {
    (void)arguments;
    return dcctl_views_show(
        (const struct dcctl_view *const[]){&dcctl_devices_view, &nearest_view, NULL});
}

const struct dcctl_command dcctl_devices_command = {
    .name = "devices",
    .summary = "List the GPUs that the daemon has opened, and their nearest rails",
    .examples = "dcctl devices\n"
                "dcctl devices --json",
    .options = dcctl_query_options,
    .run = devices,
};
