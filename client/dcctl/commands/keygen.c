#include "client/dcctl/cli/output.h"
#include "client/dcctl/commands/list.h"
#include "client/dcctl/launch/key.h"

static int keygen(const struct dcctl_arguments *arguments) {
    struct dcp_error error;
    if (dcctl_key_create(arguments->operands[0], &error) != DC_OK)
        return dcctl_report(&error);
    dcctl_print(stdout, DCCTL_PLAIN,
                "Wrote %s. Copy it to every node, owned by the daemon's account with mode 0600.",
                arguments->operands[0]);
    putchar('\n');
    return DCCTL_EXIT_OK;
}

const struct dcctl_command dcctl_keygen_command = {
    .name = "keygen",
    .summary = "Write a new key for a cluster",
    .details = "Daemons accept only peers that hold the same key. Name the file in the "
               "configuration as cluster.key_file. An existing file is never replaced.",
    .examples = "dcctl keygen cluster.key",
    .operands = DCCTL_ONE_PATH,
    .operand = "FILE",
    .run = keygen,
};
