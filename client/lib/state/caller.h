/* Where an operation comes from. Each of its texts is the first that is given of the dc_op's and
 * the one from dc_site_begin. Without either, its line is the symbol that called the library. */
#ifndef DCC_CALLER_H
#define DCC_CALLER_H

#include "proto/op/site.h"

#include <dcclient.h>

struct dcc_caller {
    const void *address; /* to which the thread's outermost public call returns, or NULL */
    const char *site, *shapes, *label;
};

/* So declared, it shares one look-up with a function's other thread-local variables. */
extern _Thread_local struct dcc_caller dcc_caller
    __attribute__((visibility("hidden"), tls_model("local-dynamic")));

/* Gives what is to be cleared when the call returns. */
static inline const void **dcc_caller_note(const void *address) {
    if (dcc_caller.address)
        return NULL;
    dcc_caller.address = address;
    return &dcc_caller.address;
}

static inline void dcc_caller_forget(const void ***noted) {
    if (*noted)
        **noted = NULL;
}

/* The first statement of each public function that makes operations. */
#define DCC_NOTE_CALLER()                                                     \
    __attribute__((cleanup(dcc_caller_forget), unused)) const void **noted_ = \
        dcc_caller_note(__builtin_return_address(0))

/* It has an address only if it has no site. */
static inline struct dcc_caller dcc_caller_merge(const struct dcc_caller *thread, const dc_op *op) {
    const char *site = op->site ? op->site : thread->site;
    return (struct dcc_caller){site ? NULL : thread->address, site,
                               op->shapes ? op->shapes : thread->shapes,
                               op->label ? op->label : thread->label};
}

static inline struct dcc_caller dcc_caller_of(const dc_op *op) {
    return dcc_caller_merge(&dcc_caller, op);
}

/* For an operation that the library makes up: the program's label, or else its own. */
static inline const char *dcc_label_or(const char *own) {
    return dcc_caller.label ? dcc_caller.label : own;
}

void dcc_caller_locate(const struct dcc_caller *caller, struct dcp_site *site);

#endif
