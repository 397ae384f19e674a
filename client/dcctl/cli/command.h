/* A command describes itself once, and parsing, --help and shell completion all follow from that.
 * To add one, define `dcctl_NAME_command` in commands/NAME.c and name it in commands/list.h. */
#ifndef DCCTL_COMMAND_H
#define DCCTL_COMMAND_H

#include "proto/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum dcctl_exit {
    DCCTL_EXIT_OK = 0,
    DCCTL_EXIT_FAILED = 1,
    DCCTL_EXIT_USAGE = 2,
    DCCTL_EXIT_NO_DAEMON = 3,
};

#define DCCTL_EXIT_CODES "0 success, 1 failure, 2 bad command line, 3 no daemon."

/* The names of a set of choices, numbered from 1. NULL follows the last. */
typedef const char *dcctl_choices(unsigned number);

/* Each kind says what its option's `target` points to. */
enum dcctl_option_kind {
    DCCTL_FLAG,     /* bool */
    DCCTL_TEXT,     /* const char * */
    DCCTL_PATH,     /* const char * */
    DCCTL_COUNT,    /* uint64_t, from 1 to `most` */
    DCCTL_DURATION, /* uint64_t, nanoseconds */
    DCCTL_CHOICE,   /* unsigned, the number of one of `choices` */
};

/* A list of options ends with one that has no name. Targets hold the defaults. */
struct dcctl_option {
    const char *name;
    char letter; /* or 0 */
    enum dcctl_option_kind kind;
    const char *value; /* what --help calls the value */
    const char *help;
    void *target;
    uint64_t most;
    dcctl_choices *choices;
};

struct dcctl_arguments {
    char **words;    /* all that followed the command's name, up to NULL */
    char **operands; /* those that are not options, up to NULL */
    unsigned choice; /* the operand's number, for a command with `choices` */
};

enum dcctl_operands {
    DCCTL_NO_OPERAND,
    DCCTL_ONE_CHOICE,
    DCCTL_ONE_PATH,
    DCCTL_ONE_NAME,
    DCCTL_COMMAND_LINE, /* options end where it starts */
};

struct dcctl_command {
    const char *name;
    const char *summary;
    const char *details;  /* optional paragraphs */
    const char *examples; /* one a line */
    const struct dcctl_option *options;
    enum dcctl_operands operands;
    const char *operand; /* what --help calls it */
    dcctl_choices *choices;
    int (*run)(const struct dcctl_arguments *arguments); /* returns the exit code */
};

/* Parses a command line whose argv[0] is the command's name, then runs it or prints its help. */
int dcctl_command_main(const struct dcctl_command *command, int argc, char **argv);

void dcctl_command_help(const struct dcctl_command *command);

/* Appends the names of all choices to `buffer`. */
void dcctl_choices_join(dcctl_choices *choices, const char *separator, char *buffer, size_t size);

/* Reports a bad command line, points to the help, and returns DCCTL_EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) int dcctl_usage_error(const struct dcctl_command *command,
                                                            const char *format, ...);

#endif
