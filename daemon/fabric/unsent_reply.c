/* Lets UCX 1.13 drop a connection on which the reply of its own handshake still waits to be sent.
 *
 * Where it is built with assertions, as Debian's is, it asserts that this cannot be, and aborts.
 * Later releases just free the reply. So the daemon exports the function that discards what waits,
 * and keeps the handshake's messages from it. Only UCX could free them, so each costs a few hundred
 * bytes for good. That takes a connection which fails within a round trip of its start. */
#include "daemon/base/log.h"
#include "daemon/fabric/library.h"

#include <stdatomic.h>
#include <string.h>
#include <uct/api/uct.h>

__attribute__((visibility("default"))) void ucp_ep_err_pending_purge(uct_pending_req_t *request,
                                                                     void *status);

/* Each links to the one before, so that a leak checker sees that they are kept on purpose. */
static void *_Atomic kept;

void ucp_ep_err_pending_purge(uct_pending_req_t *request, void *status) {
    void *handshake = dcd_ucx_originals.send_handshake;
    if (handshake && (void *)request->func == handshake) {
        void *earlier = atomic_exchange(&kept, request);
        memcpy(request->priv, &earlier, sizeof earlier);
        dcd_log(DCD_DEBUG, "a data connection was closed in the middle of its handshake");
        return;
    }
    dcd_ucx_originals.purge(request, status);
}
