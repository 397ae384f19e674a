/* The pages behind host memory of dc_alloc. Only those that lie wholly within a range count. */
#ifndef DCC_PAGES_H
#define DCC_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* Whoever first touches a page pays for it and decides its NUMA node, so its owner does. */
bool dcc_pages_commit(char *start, size_t size, bool huge);
void dcc_pages_return(char *start, size_t size);

#endif
