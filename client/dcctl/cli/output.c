#include "client/dcctl/cli/output.h"

#include "client/dcctl/cli/command.h"
#include "proto/base/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *dcctl_need(void *memory) {
    if (!memory) {
        fputs("dcctl: out of memory\n", stderr);
        exit(DCCTL_EXIT_FAILED);
    }
    return memory;
}

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format,
                                                               va_list arguments) {
    char *text = NULL;
    return dcctl_need(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *dcctl_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

bool dcctl_is_terminal(int fd) {
    const char *terminal = getenv("TERM");
    return isatty(fd) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static bool colour_wanted(void) {
    const char *refusal = getenv("NO_COLOR");
    return !(refusal && *refusal) && dcctl_is_terminal(STDOUT_FILENO);
}

void dcctl_print(FILE *out, enum dcctl_style style, const char *format, ...) {
    static const int codes[] = {[DCCTL_BOLD] = 1,
                                [DCCTL_FAINT] = 2,
                                [DCCTL_GOOD] = 32,
                                [DCCTL_WARNING] = 33,
                                [DCCTL_BAD] = 31};
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    dcp_text_sanitize(text, strlen(text) + 1);
    if (style != DCCTL_PLAIN && colour_wanted())
        fprintf(out, "\033[%dm%s\033[0m", codes[style], text);
    else
        fputs(text, out);
    free(text);
}

void dcctl_heading(FILE *out, const char *title) {
    fputc('\n', out);
    dcctl_print(out, DCCTL_BOLD, "%s", title);
    fputc('\n', out);
}

void dcctl_print_json(const cJSON *value) {
    char *text = dcctl_need(cJSON_Print(value));
    puts(text);
    free(text);
}

void dcctl_complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    dcp_text_sanitize(text, strlen(text) + 1);
    fprintf(stderr, "dcctl: %s\n", text);
    free(text);
}

int dcctl_report(const struct dcp_error *error) {
    dcctl_complain("%s", error->text);
    return error->status == DC_ERR_DAEMON ? DCCTL_EXIT_NO_DAEMON : DCCTL_EXIT_FAILED;
}
