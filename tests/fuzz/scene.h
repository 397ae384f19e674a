/* The daemon's callers, played by hand: clients on its socket, and the other nodes. */
#ifndef FUZZ_SCENE_H
#define FUZZ_SCENE_H

#include "daemon/cluster/messages.h"
#include "daemon/state/channel.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/rig.h"

#define CLIENTS 3
#define ARENA_BYTES (12 * DCP_MIB)

struct client {
    int socket; /* or -1 */
    uint64_t arena, ticket, group;
    struct dcp_join join;
};

struct peer {
    int socket; /* or -1 */
    uint32_t host;
    struct dcd_greeting ours, daemons;
};

/* The first clients are the first ranks of one group, whose others are on the peers. The last
 * client waits in another join, as rank 1 of 2. */
struct scene {
    struct client clients[CLIENTS];
    struct peer peers[RIG_NODES - 1];
    uint32_t local_ranks, ranks, version;
    uint64_t epoch;
    uint64_t posted[2]; /* operations on the collectives' channel, and on the pair's */
};

/* The group has at least `least_remote` ranks on other nodes. */
void scene_open(struct scene *scene, struct input *input, uint32_t least_remote);
void scene_close(struct scene *scene);

/* The collectives, or the messages between rank 0 and another. */
uint64_t scene_channel(const struct scene *scene, bool pair);

/* Gives a join one of that many ranks, and may make it a newcomer's or part of a growth. */
void scene_vary_join(const struct scene *scene, struct input *input, uint32_t ranks,
                     struct dcp_join *join);

/* ---- client.c */

/* The memfd behind every arena. */
int client_memory(void);
void client_connect(struct client *client);
void client_open(struct client *client);
void client_join(struct client *client, const char *name, uint32_t rank, uint32_t ranks,
                 uint32_t flags, uint32_t version);
void client_send(struct client *client, uint32_t type, const void *body, size_t size, int fd);

/* Sends, lets the daemon turn, and returns the reply's status: DC_ERR_DAEMON if there is none. */
dc_status client_call(struct client *client, uint32_t type, const void *body, size_t size,
                      void *reply, size_t reply_size);
void client_close(struct client *client);

/* Actions. */
void act_request(struct scene *scene, struct input *input);
void act_replace_client(struct scene *scene, struct input *input);

/* ---- peer.c */

void peer_connect(struct peer *peer);
void peer_link(struct peer *peer);
void peer_send(struct peer *peer, uint32_t type, const void *body, size_t size);

/* Sends back, a little changed, a frame that the daemon has sent: the latest, or an older one. */
void peer_echo(struct peer *peer, size_t age, struct input *input);
void peer_close(struct peer *peer);

void act_send_frame(struct scene *scene, struct input *input);
void act_echo(struct scene *scene, struct input *input);
void act_replace_peer(struct scene *scene, struct input *input);
void act_answer_message(struct scene *scene, struct input *input);

/* ---- board.c */

void act_post(struct scene *scene, struct input *input);
void act_scribble_on_board(struct scene *scene, struct input *input);

/* ---- messages.c */

/* Of a send or a receive of that rank. */
struct dcp_key scene_message_key(const struct scene *scene, uint32_t rank, struct input *input);

void act_use_ring(struct scene *scene, struct input *input);
void act_write_mailbox(struct scene *scene, struct input *input);
void act_tell_of_message(struct scene *scene, struct input *input);
void act_relay(struct scene *scene, struct input *input);
void act_send_message_frame(struct scene *scene, struct input *input);

/* ---- inspect.c */

void wait_table_clear(void);

void act_publish_queue(struct scene *scene, struct input *input);
void act_publish_messages(struct scene *scene, struct input *input);
void act_write_recorder(struct scene *scene, struct input *input);
void act_inspect(struct scene *scene, struct input *input);
void act_report_waiting(struct scene *scene, struct input *input);
void act_ask_ranks(struct scene *scene, struct input *input);
void act_answer(struct scene *scene, struct input *input);

#endif
