#ifndef DCC_ANSWERER_H
#define DCC_ANSWERER_H

#include "client/lib/state/context.h"

/* Ends the wait of the context's answerer, if it has one, which then no longer uses the context. */
void dcc_answerer_detach(dc_context *context);

#endif
