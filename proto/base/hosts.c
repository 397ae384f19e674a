#include "proto/base/hosts.h"

#include "proto/base/limits.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DIGITS 9

struct expansion {
    struct dcp_hosts *hosts;
    const char *pattern;
    const char *end; /* of the comma-separated item being expanded */
    char name[DCP_NAME_SIZE];
    struct dcp_error *error;
};

struct range {
    unsigned long first, last;
    int width; /* of the first number, whose leading zeros all keep */
};

static dc_status refuse(const struct expansion *expansion, const char *cause) {
    return dcp_fail(expansion->error, DC_ERR_INVALID, "'%.80s' %s", expansion->pattern, cause);
}

static dc_status refuse_range(const struct expansion *expansion) {
    return refuse(expansion, "has a malformed range; write it as in gpu[01-08,12]");
}

static dc_status refuse_length(const struct expansion *expansion) {
    return dcp_fail(expansion->error, DC_ERR_LIMIT, "'%.80s' gives a name of more than %d bytes",
                    expansion->pattern, DCP_NAME_SIZE - 1);
}

static dc_status add_name(struct expansion *expansion, size_t length) {
    struct dcp_hosts *hosts = expansion->hosts;
    if (length == 0)
        return refuse(expansion, "has an empty name");
    if (hosts->count == DCP_MAX_NODES)
        return dcp_fail(expansion->error, DC_ERR_LIMIT, "'%.80s' gives more than %d names",
                        expansion->pattern, DCP_MAX_NODES);
    char **names = reallocarray(hosts->names, hosts->count + 1, sizeof *names);
    if (!names)
        return dcp_fail_memory(expansion->error);
    hosts->names = names;
    names[hosts->count] = strndup(expansion->name, length);
    return names[hosts->count++] ? DC_OK : dcp_fail_memory(expansion->error);
}

/* Returns the number of digits, or 0 for no number. */
static int scan_number(const char **at, unsigned long *number) {
    *at += strspn(*at, " ");
    size_t digits = strspn(*at, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS)
        return 0;
    *number = strtoul(*at, NULL, 10);
    *at += digits + strspn(*at + digits, " ");
    return (int)digits;
}

/* Leaves `at` on the comma or bracket after the range. */
static dc_status scan_range(const struct expansion *expansion, const char **at,
                            struct range *range) {
    range->width = scan_number(at, &range->first);
    range->last = range->first;
    if (range->width && **at == '-') {
        ++*at;
        if (!scan_number(at, &range->last))
            return refuse_range(expansion);
    }
    if (!range->width || (**at != ',' && **at != ']'))
        return refuse_range(expansion);
    return range->first <= range->last ? DC_OK : refuse(expansion, "has a range that counts down");
}

/* Completes the `length` bytes of the name so far with what is left of the item. */
static dc_status expand(struct expansion *expansion, const char *at, size_t length) {
    for (; at < expansion->end && *at != '['; at++) {
        if (length + 1 == sizeof expansion->name)
            return refuse_length(expansion);
        expansion->name[length++] = *at;
    }
    if (at == expansion->end)
        return add_name(expansion, length);
    const char *closing = memchr(at, ']', (size_t)(expansion->end - at));
    if (!closing)
        return refuse_range(expansion);
    while (at++ < closing) {
        struct range range = {0};
        DCP_TRY(scan_range(expansion, &at, &range));
        for (unsigned long number = range.first; number <= range.last; number++) {
            size_t room = sizeof expansion->name - length;
            size_t digits =
                (size_t)snprintf(expansion->name + length, room, "%0*lu", range.width, number);
            if (digits >= room)
                return refuse_length(expansion);
            DCP_TRY(expand(expansion, closing + 1, length + digits));
        }
    }
    return DC_OK;
}

/* The first comma outside brackets, or the end of the text. */
static const char *find_separator(const char *at) {
    for (bool inside = false; *at && (inside || *at != ','); at++)
        if (*at == '[' || *at == ']')
            inside = *at == '[';
    return at;
}

dc_status dcp_hosts_expand(struct dcp_hosts *hosts, const char *pattern, struct dcp_error *error) {
    struct expansion expansion = {.hosts = hosts, .pattern = pattern, .error = error};
    for (const char *at = pattern;; at++) {
        at += strspn(at, " ");
        const char *separator = find_separator(at);
        for (expansion.end = separator; expansion.end > at && strchr(" \n", expansion.end[-1]);)
            expansion.end--;
        DCP_TRY(expand(&expansion, at, 0));
        at = separator;
        if (!*at)
            return DC_OK;
    }
}

void dcp_hosts_free(struct dcp_hosts *hosts) {
    for (size_t i = 0; i < hosts->count; i++)
        free(hosts->names[i]);
    free(hosts->names);
}
