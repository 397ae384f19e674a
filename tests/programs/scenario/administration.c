/* Jobs for an administrator to abort and drain. */
#include "tests/programs/scenario/scenario.h"

/* On each node, the first rank waits for the others in a group that no other node knows. */
DRIVEN(wait_in_groups_by_node) {
    dc_group_options options = {sizeof options, .name = "local"};
    dc_group *local;
    OK(dc_group_split(world, dc_group_node(world, rank), 0, &options, &local));
    meet();
    if (dc_group_rank(local) > 0 || dc_group_size(local) == 1)
        pause_at("waiting");
    announce("waiting");
    report(dc_barrier(local, NULL), local);
}

DRIVEN(make_groups_after_a_pause) {
    meet();
    pause_at("halfway");
    check_usable(solo_group());
    check_usable(new_group("later"));
}
