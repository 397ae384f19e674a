#include "client/dcctl/cli/screen.h"

#include "client/dcctl/cli/output.h"
#include "proto/base/util.h"

#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The alternate screen, no cursor and no wrapping, and the reverse. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

static const int watched[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
static volatile sig_atomic_t caught;

static void note_signal(int number) {
    if (number != SIGWINCH)
        caught = number;
}

/* Signals are let in only during a pause, so none can leave the terminal half restored. */
static void catch_signals(struct dcctl_screen *screen) {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < DCP_LENGTH(watched); i++) {
        sigaddset(&blocked, watched[i]);
        sigaction(watched[i], &(struct sigaction){.sa_handler = note_signal}, NULL);
    }
    sigprocmask(SIG_BLOCK, &blocked, &screen->mask);
}

void dcctl_screen_open(struct dcctl_screen *screen, bool whole) {
    *screen = (struct dcctl_screen){.whole = whole && dcctl_is_terminal(STDOUT_FILENO)};
    if (!screen->whole)
        return;
    catch_signals(screen);
    screen->keyboard = tcgetattr(STDIN_FILENO, &screen->settings) == 0;
    if (screen->keyboard) {
        struct termios raw = screen->settings;
        raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        raw.c_cc[VMIN] = 1;
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    fputs(ENTER, stdout);
}

void dcctl_screen_close(struct dcctl_screen *screen) {
    if (!screen->whole)
        return;
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (screen->keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->settings);
    for (size_t i = 0; i < DCP_LENGTH(watched); i++)
        signal(watched[i], SIG_DFL);
    sigprocmask(SIG_SETMASK, &screen->mask, NULL);
}

/* Each line is erased just before it is written, which does not flicker. */
static void draw(const char *text) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    int rows = size.ws_row ? size.ws_row : 24;
    int row = 1;
    for (; row < rows && *text; row++) {
        int length = (int)strcspn(text, "\n");
        printf("\033[%dH\033[K%.*s", row, length, text);
        text += length + (text[length] == '\n');
    }
    printf("\033[%dH\033[J\033[%dH", row, rows);
    dcctl_print(stdout, DCCTL_FAINT, "%sq quits.", *text ? "More does not fit. " : "");
}

void dcctl_screen_show(const struct dcctl_screen *screen, const char *text) {
    if (screen->whole)
        draw(text);
    else
        puts(text);
    fflush(stdout);
}

bool dcctl_screen_pause(struct dcctl_screen *screen, uint64_t nanoseconds) {
    struct timespec wait = {(time_t)(nanoseconds / DCP_SECOND), (long)(nanoseconds % DCP_SECOND)};
    struct pollfd keys = {.fd = screen->keyboard ? STDIN_FILENO : -1, .events = POLLIN};
    caught = 0;
    if (ppoll(&keys, 1, &wait, screen->whole ? &screen->mask : NULL) > 0) {
        char key = 0;
        return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
    }
    if (caught != SIGTSTP)
        return !caught;
    dcctl_screen_close(screen);
    raise(SIGTSTP);
    dcctl_screen_open(screen, true);
    return true;
}
