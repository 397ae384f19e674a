/* For programs that run as ranks of a test: checks that end the process with a message, seeded
 * random numbers, and steps that the driving test can wait for. */
#ifndef TESTS_RANK_H
#define TESTS_RANK_H

#include <dcclient.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

__attribute__((format(printf, 3, 4), noreturn)) static inline void
fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fflush(stdout);
    (void)fprintf(stderr, "%s:%d: ", file, line);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

static inline void check_at(const char *file, int line, const char *text, bool holds) {
    if (!holds)
        fail_at(file, line, "false: %s", text);
}

static inline void check_equal_at(const char *file, int line, const char *text, long double actual,
                                  long double expected) {
    if (actual != expected)
        fail_at(file, line, "%s is %.20Lg, not %.20Lg", text, actual, expected);
}

/* Finds `part` in `text`, but not inside a longer number. */
static inline bool mentions(const char *text, const char *part) {
    size_t length = strlen(part);
    for (const char *at = text; length && (at = strstr(at, part)); at++) {
        bool longer_before = at > text && strspn(at - 1, "0123456789") > 1;
        bool longer_after = strspn(at + length - 1, "0123456789") > 1;
        if (!longer_before && !longer_after)
            return true;
    }
    return false;
}

static inline void check_status_at(const char *file, int line, const char *text, dc_status actual,
                                   dc_status expected, const char *const *parts) {
    if (actual != expected)
        fail_at(file, line, "%s gave %s, not %s: %s", text, dc_status_name(actual),
                dc_status_name(expected), dc_last_error());
    for (; *parts; parts++)
        if (!mentions(dc_last_error(), *parts))
            fail_at(file, line, "%s does not mention \"%s\": %s", text, *parts, dc_last_error());
}

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) check_at(__FILE__, __LINE__, #condition, (condition))
#define CHECK_EQUAL(actual, expected) \
    check_equal_at(__FILE__, __LINE__, #actual, (actual), (expected))

/* The call gives `status`, and its message mentions each further argument. */
#define GIVES(call, status, ...)                                 \
    check_status_at(__FILE__, __LINE__, #call, (call), (status), \
                    (const char *const[]){__VA_OPT__(__VA_ARGS__, ) NULL})
#define OK(call) GIVES(call, DC_OK)

/* calloc that never gives NULL. */
static inline void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        FAIL("no memory for %zu bytes", bytes);
    return memory;
}

/* SplitMix64: any state is a good seed. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline size_t random_below(uint64_t *state, size_t bound) {
    return bound ? random_next(state) % bound : 0;
}

static inline bool one_in(uint64_t *state, size_t chances) {
    return random_below(state, chances) == 0;
}

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Ends the test's Process.reach(step). */
static inline void announce(const char *step) {
    printf("at %s\n", step);
    (void)fflush(stdout);
}

/* Announces, then waits for the test's Process.resume(). */
static inline void pause_at(const char *step) {
    char byte;
    announce(step);
    if (read(STDIN_FILENO, &byte, 1) != 1)
        FAIL("the test went away at %s", step);
}

#endif
