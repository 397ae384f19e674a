/* Where in its program a rank called an operation. It is only ever shown: ranks need not agree on
 * it, and nothing depends on it. Protocol 1 has no sites. */
#ifndef DCP_SITE_H
#define DCP_SITE_H

#include <stdbool.h>
#include <stddef.h>

#define DCP_SITE_TEXT_SIZE 64

/* Either may be "". What follows each text is zeros, so that sites compare as memory. */
struct dcp_site {
    char line[DCP_SITE_TEXT_SIZE]; /* such as "train.py:17", or a symbol */
    char shapes[DCP_SITE_TEXT_SIZE];
};

/* Either may be NULL. A long line loses its start, which is the least telling part of a path, and
 * long shapes lose their end. */
void dcp_site_set(struct dcp_site *site, const char *line, const char *shapes);

static inline bool dcp_site_is_known(const struct dcp_site *site) {
    return site->line[0] || site->shapes[0];
}

/* Appends such as ` at train.py:17 with [4, 8]`. */
void dcp_site_describe(const struct dcp_site *site, char *text, size_t size);

#endif
