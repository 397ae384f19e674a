/* Results go to standard output and complaints to standard error. Text from elsewhere is made
 * harmless before it reaches either. */
#ifndef DCCTL_OUTPUT_H
#define DCCTL_OUTPUT_H

#include "proto/base/error.h"

#include <cJSON.h>
#include <stdbool.h>
#include <stdio.h>

enum dcctl_style {
    DCCTL_PLAIN,
    DCCTL_BOLD,
    DCCTL_FAINT,
    DCCTL_GOOD,
    DCCTL_WARNING,
    DCCTL_BAD
};

/* Whether `fd` is a terminal that understands escape sequences. */
bool dcctl_is_terminal(int fd);

/* Styles take effect if standard output is a terminal and $NO_COLOR is empty. */
__attribute__((format(printf, 3, 4))) void dcctl_print(FILE *out, enum dcctl_style style,
                                                       const char *format, ...);

/* A blank line, then a title. */
void dcctl_heading(FILE *out, const char *title);

void dcctl_print_json(const cJSON *value);

__attribute__((format(printf, 1, 2))) void dcctl_complain(const char *format, ...);

/* Complains, and returns the exit code that fits the error. */
int dcctl_report(const struct dcp_error *error);

/* Returns `memory`, or ends the program if it is NULL. */
__attribute__((returns_nonnull)) void *dcctl_need(void *memory);

/* A new string, which the caller frees. */
__attribute__((format(printf, 1, 2))) char *dcctl_format(const char *format, ...);

#endif
