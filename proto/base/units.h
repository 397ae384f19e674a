/* Counts, sizes and durations, read as people type them and written as people read them. */
#ifndef DCP_UNITS_H
#define DCP_UNITS_H

#include "proto/base/error.h"

#include <stdint.h>

/* Each parser ignores the locale, and blanks around the number. Its error quotes the text and says
 * what to write instead; the caller adds where the text came from. */

/* A whole number: "4096", "1_000_000". */
dc_status dcp_parse_count(const char *text, uint64_t *count, struct dcp_error *error);

/* "4096", "64K", "1.5GiB", "256 MB". K, Ki and KiB are 1024 and KB is 1000, and so on up to E. A
 * fraction of a byte is dropped. */
dc_status dcp_parse_size(const char *text, uint64_t *bytes, struct dcp_error *error);

/* "500ms", "1.5 s", "2 minutes", "1h 30m". Only 0 may go without a unit. */
dc_status dcp_parse_duration(const char *text, uint64_t *nanoseconds, struct dcp_error *error);

/* Returned by value, for use as in printf("%s", dcp_format_size(bytes).text). */
struct dcp_quantity {
    char text[32];
};

/* Rounded to three digits, for tables and messages: "1.5 GiB", "12.3 ms". */
struct dcp_quantity dcp_format_size(uint64_t bytes);
struct dcp_quantity dcp_format_duration(uint64_t nanoseconds);

/* Parses back to the same value: "1536MiB", "90s". */
struct dcp_quantity dcp_format_size_exactly(uint64_t bytes);
struct dcp_quantity dcp_format_duration_exactly(uint64_t nanoseconds);

#endif
