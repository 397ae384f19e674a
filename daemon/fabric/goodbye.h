/* Keeps UCX's TCP transport from saying goodbye on a connection that it has been told to cut.
 *
 * Even a forced close only half-closes such a connection, with a packet of UCX's own. In 1.13:
 *  - that send spins until there is room, so a silent peer stops the daemon's loop for good;
 *  - the packet can follow half a message, and be read as its data;
 *  - an endpoint that hears it is freed, and then used if its socket was also writable.
 * No setting avoids it. So the daemon exports the function through which UCX sends the packet, and
 * ends the stream instead. UCX then drops the connection, as after any error. */
#ifndef DCD_FABRIC_GOODBYE_H
#define DCD_FABRIC_GOODBYE_H

/* Takes the handle of the loaded UCX, before it is used. */
void dcd_goodbyes_intercept(void *library);

#endif
