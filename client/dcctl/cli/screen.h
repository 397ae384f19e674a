/* A display that is redrawn from time to time, and gives the terminal back as it found it. */
#ifndef DCCTL_SCREEN_H
#define DCCTL_SCREEN_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <termios.h>

struct dcctl_screen {
    bool whole;    /* it owns the terminal; otherwise frames follow one another */
    bool keyboard; /* it reads keys */
    struct termios settings;
    sigset_t mask;
};

/* `whole` counts only if standard output is a terminal. */
void dcctl_screen_open(struct dcctl_screen *screen, bool whole);
void dcctl_screen_close(struct dcctl_screen *screen);

/* What does not fit on the terminal is cut. */
void dcctl_screen_show(const struct dcctl_screen *screen, const char *text);

/* Returns early if the frame must be drawn again. False when the user has had enough. */
bool dcctl_screen_pause(struct dcctl_screen *screen, uint64_t nanoseconds);

#endif
