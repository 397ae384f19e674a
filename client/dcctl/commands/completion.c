#include "client/dcctl/commands/list.h"

#include <stdio.h>
#include <string.h>

enum shell {
    BASH = 1,
    ZSH
};

static const char *shell_name(unsigned number) {
    return number == BASH ? "bash" : number == ZSH ? "zsh" : NULL;
}

static void print_choices(const char *before, dcctl_choices *choices, const char *after) {
    char names[512] = "";
    dcctl_choices_join(choices, " ", names, sizeof names);
    printf("%s%s%s", before, names, after);
}

static void print_bash_value(const struct dcctl_option *option) {
    printf("        --%s", option->name);
    if (option->letter)
        printf(" | -%c", option->letter);
    if (option->choices)
        print_choices(") words='", option->choices, "' ;;\n");
    else
        printf(") %s ;;\n", option->kind == DCCTL_PATH ? "files=1" : "words=");
}

static void print_bash_command(const struct dcctl_command *command) {
    printf("    %s)\n        options='--help", command->name);
    for (const struct dcctl_option *option = command->options; option && option->name; option++)
        printf(" --%s", option->name);
    printf("'\n        case $3 in\n");
    for (const struct dcctl_option *option = command->options; option && option->name; option++)
        if (option->kind != DCCTL_FLAG)
            print_bash_value(option);
    if (command->choices)
        print_choices("        *) words='", command->choices, "' ;;\n");
    else
        printf("        *) %s ;;\n", command->operand ? "files=1" : "words=$options");
    printf("        esac\n        ;;\n");
}

static void print_bash(void) {
    printf("# bash completion for dcctl\n"
           "_dcctl() {\n"
           "    local words='' options='' files=''\n"
           "    ((COMP_CWORD == 1)) && options='--help --version' words='");
    for (size_t i = 0; dcctl_commands[i]; i++)
        printf("%s ", dcctl_commands[i]->name);
    printf("help'\n    ((COMP_CWORD > 1)) && case ${COMP_WORDS[1]} in\n");
    for (size_t i = 0; dcctl_commands[i]; i++)
        print_bash_command(dcctl_commands[i]);
    printf("    esac\n"
           "    [[ $2 == -* ]] && words=$options files=\n"
           "    [[ $files ]] && compopt -o default 2>/dev/null\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
           "}\n"
           "complete -F _dcctl dcctl\n");
}

/* Inside single quotes, and inside the brackets of an _arguments specification. */
static void print_zsh_text(const char *text) {
    for (; *text; text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf("%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
    }
}

static void print_zsh_option(const struct dcctl_option *option) {
    bool valued = option->kind != DCCTL_FLAG;
    printf(" \\\n        ");
    if (option->letter)
        printf("'(-%c --%s)'{-%c%s,--%s%s}'[", option->letter, option->name, option->letter,
               valued ? "+" : "", option->name, valued ? "=" : "");
    else
        printf("'--%s%s[", option->name, valued ? "=" : "");
    print_zsh_text(option->help);
    printf("]");
    if (valued)
        printf(":%s:%s", option->value, option->kind == DCCTL_PATH ? "_files" : "");
    if (option->choices)
        print_choices("(", option->choices, ")");
    printf("'");
}

static void print_zsh_command(const struct dcctl_command *command) {
    printf("    %s) _arguments -S '--help[Show help]'", command->name);
    for (const struct dcctl_option *option = command->options; option && option->name; option++)
        print_zsh_option(option);
    if (command->choices)
        print_choices(" '1:choice:(", command->choices, ")'");
    else if (command->operands == DCCTL_ONE_NAME)
        printf(" '1:%s: '", command->operand);
    else if (command->operand)
        printf(command->operands == DCCTL_ONE_PATH ? " '1:file:_files'" : " '*::command:_normal'");
    printf(" ;;\n");
}

static void print_zsh(void) {
    printf("#compdef dcctl\n"
           "if ((CURRENT == 2)); then\n"
           "    local -a dcctl_commands=(\n");
    for (size_t i = 0; dcctl_commands[i]; i++) {
        printf("        '%s:", dcctl_commands[i]->name);
        print_zsh_text(dcctl_commands[i]->summary);
        printf("'\n");
    }
    printf("    )\n"
           "    _describe command dcctl_commands\n"
           "    return\n"
           "fi\n"
           "shift words\n"
           "((CURRENT--))\n"
           "case $words[1] in\n");
    for (size_t i = 0; dcctl_commands[i]; i++)
        print_zsh_command(dcctl_commands[i]);
    printf("esac\n");
}

static int completion(const struct dcctl_arguments *arguments) {
    if (arguments->choice == BASH)
        print_bash();
    else
        print_zsh();
    return DCCTL_EXIT_OK;
}

const struct dcctl_command dcctl_completion_command = {
    .name = "completion",
    .summary = "Print the completion script for a shell",
    .examples = "source <(dcctl completion bash)\n"
                "dcctl completion zsh > \"${fpath[1]}/_dcctl\"",
    .operands = DCCTL_ONE_CHOICE,
    .operand = "SHELL",
    .choices = shell_name,
    .run = completion,
};
