#ifndef DCC_ALLOCATOR_H
#define DCC_ALLOCATOR_H

#include <dcclient.h>

/* Undoes dc_allocator_attach, if the context is the one that serves its device. */
void dcc_allocator_detach(dc_context *context);

#endif
