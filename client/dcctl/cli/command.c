#include "client/dcctl/cli/command.h"

#include "client/dcctl/cli/output.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

#define MAX_OPTIONS 32
#define FIRST_LONG_CODE 256 /* for getopt, of options without a letter */

int dcctl_usage_error(const struct dcctl_command *command, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dcctl_complain("%s", text);
    fprintf(stderr, "See `dcctl %s%s--help`.\n", command ? command->name : "", command ? " " : "");
    return DCCTL_EXIT_USAGE;
}

void dcctl_choices_join(dcctl_choices *choices, const char *separator, char *buffer, size_t size) {
    for (unsigned number = 1; choices(number); number++)
        dcp_text_append(buffer, size, "%s%s", number > 1 ? separator : "", choices(number));
}

/* People write all-reduce, all_reduce and AllReduce. */
static bool same_word(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "-_");
        b += strspn(b, "-_");
        if (!*a || strncasecmp(a, b, 1) != 0)
            return *a == *b;
    }
}

static dc_status parse_choice(dcctl_choices *choices, const char *text, unsigned *choice,
                              struct dcp_error *error) {
    for (*choice = 1; choices(*choice); ++*choice)
        if (same_word(choices(*choice), text))
            return DC_OK;
    char names[512] = "";
    dcctl_choices_join(choices, ", ", names, sizeof names);
    return dcp_fail(error, DC_ERR_INVALID, "'%.80s' is not one of %s", text, names);
}

static dc_status parse_count(const char *text, uint64_t most, uint64_t *count,
                             struct dcp_error *error) {
    DCP_TRY(dcp_parse_count(text, count, error));
    if (*count < 1 || *count > most)
        return dcp_fail(error, DC_ERR_INVALID, "%" PRIu64 " is not between 1 and %" PRIu64, *count,
                        most);
    return DC_OK;
}

static dc_status store(const struct dcctl_option *option, const char *text,
                       struct dcp_error *error) {
    switch (option->kind) {
    case DCCTL_FLAG:
        *(bool *)option->target = true;
        break;
    case DCCTL_TEXT:
    case DCCTL_PATH:
        if (!*text)
            return dcp_fail(error, DC_ERR_INVALID, "the value is empty");
        *(const char **)option->target = text;
        break;
    case DCCTL_COUNT:
        return parse_count(text, option->most, option->target, error);
    case DCCTL_DURATION:
        return dcp_parse_duration(text, option->target, error);
    case DCCTL_CHOICE:
        return parse_choice(option->choices, text, option->target, error);
    }
    return DC_OK;
}

struct getopt_tables {
    char letters[2 * MAX_OPTIONS + 4];
    struct option names[MAX_OPTIONS + 2];
};

static void fill_tables(const struct dcctl_command *command, struct getopt_tables *tables) {
    *tables = (struct getopt_tables){0};
    dcp_text_append(tables->letters, sizeof tables->letters, "%s:h",
                    command->operands == DCCTL_COMMAND_LINE ? "+" : "");
    int i = 0;
    for (; command->options && command->options[i].name; i++) {
        const struct dcctl_option *option = &command->options[i];
        bool valued = option->kind != DCCTL_FLAG;
        assert(i < MAX_OPTIONS);
        tables->names[i] = (struct option){option->name, valued, NULL,
                                           option->letter ? option->letter : FIRST_LONG_CODE + i};
        if (option->letter)
            dcp_text_append(tables->letters, sizeof tables->letters, "%c%s", option->letter,
                            valued ? ":" : "");
    }
    tables->names[i] = (struct option){"help", no_argument, NULL, 'h'};
}

static const struct dcctl_option *find_option(const struct dcctl_command *command,
                                              const struct getopt_tables *tables, int code) {
    for (int i = 0; command->options && command->options[i].name; i++)
        if (tables->names[i].val == code)
            return &command->options[i];
    return NULL;
}

static int refuse_option(const struct dcctl_command *command, const struct dcctl_option *known,
                         const char *word) {
    if (known)
        return dcctl_usage_error(command, "--%s %s value", known->name,
                                 known->kind == DCCTL_FLAG ? "takes no" : "needs a");
    if (optopt && optopt != 'h')
        return dcctl_usage_error(command, "unknown option '-%c'", optopt);
    return dcctl_usage_error(command, "unknown option '%.80s'", word);
}

static int check_operands(const struct dcctl_command *command, struct dcctl_arguments *arguments) {
    char **operands = arguments->operands;
    if (command->operands != DCCTL_NO_OPERAND && !operands[0]) {
        char names[512] = "";
        if (command->choices)
            dcctl_choices_join(command->choices, ", ", names, sizeof names);
        return dcctl_usage_error(command, "%s needs %s%s%s", command->name, command->operand,
                                 *names ? ", one of " : "", names);
    }
    const char *extra = operands[command->operands != DCCTL_NO_OPERAND];
    if (extra && command->operands != DCCTL_COMMAND_LINE)
        return dcctl_usage_error(command, "unexpected argument '%.80s'", extra);
    struct dcp_error error;
    if (command->choices &&
        parse_choice(command->choices, operands[0], &arguments->choice, &error) != DC_OK)
        return dcctl_usage_error(command, "%s", error.text);
    return DCCTL_EXIT_OK;
}

int dcctl_command_main(const struct dcctl_command *command, int argc, char **argv) {
    struct getopt_tables tables;
    fill_tables(command, &tables);
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1;) {
        if (code == 'h') {
            dcctl_command_help(command);
            return DCCTL_EXIT_OK;
        }
        const struct dcctl_option *option = find_option(command, &tables, code);
        struct dcp_error error;
        if (!option)
            return refuse_option(command, find_option(command, &tables, optopt), argv[optind - 1]);
        if (store(option, optarg, &error) != DC_OK)
            return dcctl_usage_error(command, "--%s: %s", option->name, error.text);
    }
    struct dcctl_arguments arguments = {.words = argv + 1, .operands = argv + optind};
    int code = check_operands(command, &arguments);
    return code != DCCTL_EXIT_OK ? code : command->run(&arguments);
}
