#include "proto/base/units.h"

#include "proto/base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MINUTE (60 * DCP_SECOND)
#define KILO ((uint64_t)1000)
#define GIGA (KILO * KILO * KILO)

struct unit {
    uint64_t scale;
    const char *names[7]; /* the first is the one printed */
};

/* Each table ascends, and ends with a scale of 0. */
static const struct unit binary_sizes[] = {
    {1, {"B", "byte", "bytes"}},         {DCP_KIB, {"KiB", "Ki", "K"}},
    {DCP_MIB, {"MiB", "Mi", "M"}},       {DCP_GIB, {"GiB", "Gi", "G"}},
    {DCP_GIB << 10, {"TiB", "Ti", "T"}}, {DCP_GIB << 20, {"PiB", "Pi", "P"}},
    {DCP_GIB << 30, {"EiB", "Ei", "E"}}, {0},
};

static const struct unit decimal_sizes[] = {
    {KILO, {"kB"}},
    {(KILO * KILO), {"MB"}},
    {GIGA, {"GB"}},
    {(GIGA * KILO), {"TB"}},
    {(GIGA * KILO * KILO), {"PB"}},
    {(GIGA * GIGA), {"EB"}},
    {0},
};

static const struct unit durations[] = {
    {1, {"ns", "nsec", "nanosecond", "nanoseconds"}},
    {DCP_MICROSECOND, {"us", "\u00b5s", "\u03bcs", "usec", "microsecond", "microseconds"}},
    {DCP_MILLISECOND, {"ms", "msec", "millisecond", "milliseconds"}},
    {DCP_SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {MINUTE, {"min", "m", "mins", "minute", "minutes"}},
    {MINUTE * 60, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE * 60 * 24, {"d", "day", "days"}},
    {0},
};

/* A number and the word after it. */
struct term {
    uint64_t whole, numerator, denominator; /* the denominator is 1 without a fraction */
    const char *word;
    int word_length;
};

struct scanner {
    const char *text, *at;
    const char *expected; /* completes "... is not" */
    struct dcp_error *error;
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Includes the no-break spaces that come with text pasted from documents. */
static size_t blank_length(const char *at) {
    static const char *const blanks[] = {" ", "\t", "\n", "\r", "\u00a0", "\u202f"};
    for (size_t i = 0; i < DCP_LENGTH(blanks); i++)
        if (strncmp(at, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return 0;
}

static void skip_blanks(struct scanner *scanner) {
    while (blank_length(scanner->at))
        scanner->at += blank_length(scanner->at);
}

static dc_status refuse(const struct scanner *scanner, const char *cause) {
    return dcp_fail(scanner->error, DC_ERR_INVALID, "'%.64s' %s", scanner->text, cause);
}

static dc_status refuse_form(const struct scanner *scanner) {
    return dcp_fail(scanner->error, DC_ERR_INVALID, "'%.64s' is not %s", scanner->text,
                    scanner->expected);
}

static dc_status scan_number(struct scanner *scanner, struct term *term) {
    const char *at = scanner->at;
    if (at[0] == '-' && is_digit(at[1]))
        return refuse(scanner, "is negative");
    at += *at == '+';
    if (!is_digit(at[at[0] == '.']))
        return refuse_form(scanner);
    for (; is_digit(*at); at += 1 + (at[1] == '_' && is_digit(at[2])))
        if (__builtin_mul_overflow(term->whole, 10, &term->whole) ||
            __builtin_add_overflow(term->whole, *at - '0', &term->whole))
            return refuse(scanner, "is too large");
    if (at[0] == '.' && is_digit(at[1]))
        for (at++; is_digit(*at); at++)
            if (term->denominator <= GIGA * GIGA) {
                term->numerator = term->numerator * 10 + (uint64_t)(*at - '0');
                term->denominator *= 10;
            }
    if (at[0] == ',' && is_digit(at[1]))
        return refuse(scanner, "is ambiguous: write thousands without a comma, and a fraction "
                               "with a point");
    scanner->at = at;
    return DC_OK;
}

static dc_status scan_term(struct scanner *scanner, struct term *term) {
    *term = (struct term){.denominator = 1};
    skip_blanks(scanner);
    DCP_TRY(scan_number(scanner, term));
    skip_blanks(scanner);
    term->word = scanner->at;
    while (*scanner->at && !is_digit(*scanner->at) && !blank_length(scanner->at))
        scanner->at++;
    term->word_length = (int)(scanner->at - term->word);
    skip_blanks(scanner);
    return DC_OK;
}

/* The scale of the unit that the term names, or 0. */
static uint64_t find_scale(const struct unit *units, const struct term *term) {
    size_t length = (size_t)term->word_length;
    for (; units->scale; units++)
        for (const char *const *name = units->names; *name; name++)
            if (strlen(*name) == length && strncasecmp(*name, term->word, length) == 0)
                return units->scale;
    return 0;
}

static dc_status add_term(const struct scanner *scanner, const struct term *term, uint64_t scale,
                          uint64_t *total) {
    unsigned __int128 value = (unsigned __int128)term->whole * scale +
                              (unsigned __int128)term->numerator * scale / term->denominator;
    if (__builtin_add_overflow(*total, value, total))
        return refuse(scanner, "is too large");
    return DC_OK;
}

dc_status dcp_parse_count(const char *text, uint64_t *count, struct dcp_error *error) {
    struct scanner scanner = {text, text, "a whole number", error};
    struct term term;
    DCP_TRY(scan_term(&scanner, &term));
    if (*scanner.at || term.word_length || term.denominator > 1)
        return refuse_form(&scanner);
    *count = term.whole;
    return DC_OK;
}

dc_status dcp_parse_size(const char *text, uint64_t *bytes, struct dcp_error *error) {
    struct scanner scanner = {text, text, "a size such as 4096, 64KiB, 256MB or 1.5GiB", error};
    struct term term;
    DCP_TRY(scan_term(&scanner, &term));
    uint64_t scale = term.word_length ? find_scale(binary_sizes, &term) : 1;
    if (!scale)
        scale = find_scale(decimal_sizes, &term);
    if (!scale || *scanner.at)
        return refuse_form(&scanner);
    if (scale == 1 && term.denominator > 1)
        return refuse(&scanner, "is not a whole number of bytes; add a unit such as MiB");
    /* All in lower case is haste, but "Gb" is how gigabits are written. */
    if (scale > 1 && term.word[0] <= 'Z' && term.word[term.word_length - 1] == 'b')
        return refuse(&scanner, "is ambiguous: 'b' stands for bits; write 'B' for bytes");
    uint64_t total = 0;
    DCP_TRY(add_term(&scanner, &term, scale, &total));
    *bytes = total;
    return DC_OK;
}

dc_status dcp_parse_duration(const char *text, uint64_t *nanoseconds, struct dcp_error *error) {
    struct scanner scanner = {text, text, "a duration such as 500ms, 30s, 5min or 1h30m", error};
    uint64_t total = 0;
    uint64_t previous = UINT64_MAX;
    do {
        struct term term;
        DCP_TRY(scan_term(&scanner, &term));
        bool is_bare = term.word_length == 0 && !*scanner.at;
        if (is_bare && (term.whole || term.numerator))
            return refuse(&scanner, "is ambiguous without a unit: add ms, s, min or h");
        uint64_t scale = is_bare ? 1 : find_scale(durations, &term);
        if (!scale || scale >= previous)
            return refuse_form(&scanner);
        DCP_TRY(add_term(&scanner, &term, scale, &total));
        previous = scale;
    } while (*scanner.at);
    *nanoseconds = total;
    return DC_OK;
}

static struct dcp_quantity format_rounded(const struct unit *unit, uint64_t value) {
    while (unit[1].scale && (double)value >= 0.9995 * (double)unit[1].scale)
        unit++;
    double scaled = (double)value / (double)unit->scale;
    struct dcp_quantity out;
    if (scaled >= 999.5)
        snprintf(out.text, sizeof out.text, "%.0f %s", scaled, unit->names[0]);
    else
        snprintf(out.text, sizeof out.text, "%.3g %s", scaled, unit->names[0]);
    return out;
}

static struct dcp_quantity format_exactly(const struct unit *unit, uint64_t value) {
    while (value && unit[1].scale && value % unit[1].scale == 0)
        unit++;
    struct dcp_quantity out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", value / unit->scale,
             value ? unit->names[0] : "");
    return out;
}

struct dcp_quantity dcp_format_size(uint64_t bytes) {
    return format_rounded(binary_sizes, bytes);
}

struct dcp_quantity dcp_format_duration(uint64_t nanoseconds) {
    return format_rounded(durations, nanoseconds);
}

struct dcp_quantity dcp_format_size_exactly(uint64_t bytes) {
    return format_exactly(binary_sizes, bytes);
}

struct dcp_quantity dcp_format_duration_exactly(uint64_t nanoseconds) {
    return format_exactly(durations, nanoseconds);
}
