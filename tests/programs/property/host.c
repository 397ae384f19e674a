#include "tests/programs/property/property.h"

int main(int argc, char **argv) {
    static const struct memory_kind *const kinds[] = {&heap_memory, &shared_memory};
    struct platform host = {.device = DC_HOST, .kinds = kinds, .kind_count = LENGTH(kinds)};
    return property_main(argc, argv, &host);
}
