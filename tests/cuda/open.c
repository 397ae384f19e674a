/* Prints what opening device 0 gives. Unlike the other programs here, it links to no driver. */
#include "tests/support/rank.h"

int main(void) {
    dc_context *context = NULL;
    dc_status status = dc_open(0, NULL, &context);
    printf("%s: %s\n", dc_status_name(status), dc_last_error());
    dc_close(context);
    return 0;
}
