/* Keeps UCX 1.13 from registering the target of every rendezvous anew.
 *
 * A receiver that fetches the data overlooks the handle that it was given: rndv.c puts the index of
 * a memory domain where its bit belongs. 1.14 mends that. No setting avoids it, since the other
 * scheme overlooks the sender's handle. So the daemon exports the functions through which UCX
 * registers. It notes the keys that go into a handle, and lends them to the receives that use it.
 */
#ifndef DCD_FABRIC_FETCH_H
#define DCD_FABRIC_FETCH_H

#include "proto/base/list.h"

#include <stddef.h>

/* What the memory domains of one worker gave for one registration. */
struct dcd_keys {
    unsigned count;
    struct dcd_key {
        void *domain, *key;
    } keys[4];
};

struct dcd_loan {
    struct dcp_list link;
    const struct dcd_keys *keys; /* NULL unless they are lent */
    const void *target;
    size_t size;
};

/* Until it is called with NULL, adds what this thread registers. A later UCX leaves `keys` empty.
 */
void dcd_keys_record(struct dcd_keys *keys);

/* In between, UCX gets those keys when it registers exactly that target. No other memory will do:
 * an address may by now have other pages than an older registration holds. */
void dcd_keys_lend(struct dcd_loan *loan, const struct dcd_keys *keys, const void *target,
                   size_t size);
void dcd_keys_take_back(struct dcd_loan *loan);

#endif
