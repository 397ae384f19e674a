/* The ranks of a group that run their own kernels lend each other their device arenas.
 *
 * No kernel and no launch waits for a mapping. A thread of each context offers its arenas on the
 * groups' boards, maps those of its peers, and publishes at which address. An owner names its
 * memory to a peer only once it has seen that address. */
#ifndef DCC_LENDING_H
#define DCC_LENDING_H

#include "client/lib/state/group.h"

/* For a group whose executor is on trial. Lends all the context's device arenas, present and
 * future, to its local ranks, and borrows theirs. An arena that its owner frees is unmapped soon
 * after. Those of a rank that has died or left stay mapped until dcc_lending_close. */
dc_status dcc_lending_open(dc_group *group, struct dcp_error *error);

/* These two take no lock, and make no system call. `local_rank` may be the caller's own. */

/* Where that rank's kernels reach `address`, which lies in an allocation that the caller holds.
 * 0 if they do not, or not yet, and for memory of the host or of another context. */
uint64_t dcc_lent_address(const dc_group *group, uint32_t local_rank,
                          const struct dcc_allocation *allocation, const char *address);

/* Where this rank's kernels reach that rank's memory, or NULL. */
char *dcc_borrowed_address(const dc_group *group, uint32_t local_rank,
                           struct dcp_location location);

/* Does the thread's work for the group, as far as that takes no driver call. The thread itself may
 * be held up in one, for an arena that the caller does not need. */
void dcc_lending_catch_up(const dc_group *group);

/* Has the local peers make their seats, and say on the board in which arena they are. */
void dcc_lending_ask_for_seats(dc_group *group);

/* Whether one local rank has mapped an arena of another: DC_OK, DC_PENDING, or why it cannot. */
dc_status dcc_lending_check(const dc_group *group, uint32_t borrower, uint32_t owner,
                            uint64_t arena, struct dcp_error *error);

/* Whether that rank has died, or has closed its lending. */
bool dcc_lending_has_lost(const dc_group *group, uint32_t local_rank);

/* Whether an operation of that rank's context, in any group, has been waiting on its GPU for a
 * while. The driver may then keep it from making or mapping an arena until the operation ends. */
bool dcc_lending_may_be_held_up(dc_group *group, uint32_t local_rank);

/* Once none of this rank's kernels can run on the group, and before its channels close. Any group
 * will do, and more than once. Makes no driver call: the thread unmaps what no other group needs.
 *
 * It takes over a hold on `written`, which may be NULL. Peers' kernels may still write there, so
 * the hold lasts until each of them has closed too, or has died. */
void dcc_lending_close(dc_group *group, struct dcc_allocation *written);

/* ---- For the context */

/* After a device arena has entered or left its list, and after an attempt to make the seats. */
void dcc_lending_on_arenas_changed(dc_context *context);

/* After all its groups have been left. */
void dcc_lending_destroy(dc_context *context);

#endif
