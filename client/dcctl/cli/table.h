/* Tables whose columns line up on a terminal, whatever script their text is in. */
#ifndef DCCTL_TABLE_H
#define DCCTL_TABLE_H

#include "client/dcctl/cli/output.h"

struct dcctl_cell {
    char text[512];
    enum dcctl_style style;
    bool right; /* aligned to that side */
};

/* `cells` holds the rows one after another. Their text is made harmless in place. */
void dcctl_table_print(FILE *out, struct dcctl_cell *cells, size_t rows, size_t columns);

#endif
