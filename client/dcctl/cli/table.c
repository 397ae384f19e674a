#include "client/dcctl/cli/table.h"

#include "proto/base/text.h"
#include "proto/base/util.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define GAP 2

static size_t display_width(const char *text) {
    mbstate_t state = {0};
    size_t width = 0;
    while (*text) {
        wchar_t character = 0;
        size_t length = mbrtowc(&character, text, strlen(text), &state);
        bool valid = length <= MB_CUR_MAX;
        width += valid && wcwidth(character) >= 0 ? (size_t)wcwidth(character) : 1;
        text += valid ? length : 1;
    }
    return width;
}

static void print_row(FILE *out, const struct dcctl_cell *row, const size_t *widths,
                      size_t columns) {
    size_t blanks = 0; /* held back, so that no line ends with any */
    for (size_t column = 0; column < columns; column++) {
        const struct dcctl_cell *cell = &row[column];
        size_t spare = widths[column] - display_width(cell->text);
        fprintf(out, "%*s", (int)(blanks + (cell->right ? spare : 0)), "");
        dcctl_print(out, cell->style, "%s", cell->text);
        blanks = GAP + (cell->right ? 0 : spare);
    }
    fputc('\n', out);
}

void dcctl_table_print(FILE *out, struct dcctl_cell *cells, size_t rows, size_t columns) {
    /* Names are UTF-8 whatever the user's locale says. */
    setlocale(LC_CTYPE, "C.UTF-8");
    size_t *widths = dcctl_need(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < rows * columns; i++) {
        dcp_text_sanitize(cells[i].text, sizeof cells[i].text);
        widths[i % columns] = dcp_max(widths[i % columns], display_width(cells[i].text));
    }
    for (size_t row = 0; row < rows; row++)
        print_row(out, &cells[row * columns], widths, columns);
    free(widths);
}
