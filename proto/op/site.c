#include "proto/op/site.h"

#include "proto/base/text.h"

#include <string.h>

static const char cut[] = "...";

#define KEPT (DCP_SITE_TEXT_SIZE - sizeof cut) /* bytes of a text that is cut */

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static void keep_end(char *to, const char *text) {
    size_t length = strlen(text);
    const char *from = text;
    if (length >= DCP_SITE_TEXT_SIZE) {
        to = stpcpy(to, cut);
        for (from = text + length - KEPT; continues_character(*from);)
            from++;
    }
    memcpy(to, from, (size_t)(text + length - from));
}

static void keep_start(char *to, const char *text) {
    size_t length = strnlen(text, DCP_SITE_TEXT_SIZE);
    if (length == DCP_SITE_TEXT_SIZE) {
        for (length = KEPT; length && continues_character(text[length]);)
            length--;
        memcpy(to + length, cut, sizeof cut);
    }
    memcpy(to, text, length);
}

void dcp_site_set(struct dcp_site *site, const char *line, const char *shapes) {
    *site = (struct dcp_site){0};
    if (line)
        keep_end(site->line, line);
    if (shapes)
        keep_start(site->shapes, shapes);
}

void dcp_site_describe(const struct dcp_site *site, char *text, size_t size) {
    if (site->line[0])
        dcp_text_append(text, size, " at %s", site->line);
    if (site->shapes[0])
        dcp_text_append(text, size, " with %s", site->shapes);
}
