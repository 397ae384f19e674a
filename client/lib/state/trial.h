/* The trial at the join. Peer access can be offered and yet not work, as behind some IOMMUs, and
 * then a kernel would wait for ever. So before a group counts on its ranks' kernels, they gather a
 * few bytes from each other, both inline and in place, and check them. */
#ifndef DCC_TRIAL_H
#define DCC_TRIAL_H

#include "client/lib/state/group.h"

/* For a group that has just formed, and whose executor is on trial: sets group->ports if its local
 * ranks all find that their kernels work together. The calling thread makes no driver call. Fails
 * only if the program has cancelled the formation. */
dc_status dcc_trial_run(dc_group *group, struct dcp_error *error);

/* Frees what abandoned trials have left, before dcc_kernels_close. */
void dcc_trials_close(dc_context *context);

#endif
