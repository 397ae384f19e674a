#include "client/dcctl/cli/command.h"
#include "client/dcctl/cli/output.h"
#include "proto/base/text.h"

#include <string.h>

#define WIDTH 80
#define HELP_COLUMN 26

/* Prints words from `column` on, and continues at `indent` on further lines. */
static void wrap(const char *text, int column, int indent) {
    for (bool first = true; *text; first = false) {
        int length = (int)strcspn(text, " \n");
        if (!first && column + 1 + length > WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        else if (!first && column > 0)
            column += printf(" ");
        column += printf("%.*s", length, text);
        for (text += length; *text == ' ' || *text == '\n'; text++)
            if (*text == '\n')
                column = printf("\n") - 1;
    }
    printf("\n");
}

static void print_option(const struct dcctl_option *option) {
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    column += printf("--%s %s", option->name, option->value ? option->value : "");
    if (column + 2 > HELP_COLUMN)
        column = printf("\n") - 1;
    column += printf("%*s", HELP_COLUMN - column, "");
    char help[1024] = "";
    dcp_text_append(help, sizeof help, "%s%s", option->help, option->choices ? ": " : "");
    if (option->choices)
        dcctl_choices_join(option->choices, ", ", help, sizeof help);
    wrap(help, column, HELP_COLUMN);
}

void dcctl_command_help(const struct dcctl_command *command) {
    printf("Usage: dcctl %s%s", command->name, command->options ? " [OPTION...]" : "");
    if (command->operands == DCCTL_COMMAND_LINE)
        printf(" -- %s [ARGUMENT...]", command->operand);
    else if (command->operand)
        printf(" %s", command->operand);
    printf("\n\n%s.\n", command->summary);
    if (command->details) {
        printf("\n");
        wrap(command->details, 0, 0);
    }
    if (command->choices) {
        char names[512] = "";
        dcctl_choices_join(command->choices, ", ", names, sizeof names);
        printf("\n");
        wrap(names, printf("%s is one of ", command->operand), 0);
    }

    dcctl_heading(stdout, "Options");
    for (const struct dcctl_option *option = command->options; option && option->name; option++)
        print_option(option);
    print_option(&(struct dcctl_option){.name = "help", .letter = 'h', .help = "Show this help"});

    dcctl_heading(stdout, "Examples");
    for (const char *line = command->examples; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
}
