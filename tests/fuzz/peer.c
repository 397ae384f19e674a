/* What other nodes send: frames on the control link, and messages on the fabric. */
#include "daemon/cluster/auth.h"
#include "daemon/cluster/cluster.h"
#include "daemon/group/group.h"
#include "tests/fuzz/scene.h"

#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#define TYPES 56 /* more than there are */
#define LARGEST_BODY 4096

struct frame {
    struct dcd_frame head;
    union {
        struct dcd_greeting greeting;
        struct dcd_announcement announcement;
        struct dcd_formation formation;
        struct dcd_question question;
        struct dcd_abort_order abort;
        uint64_t subject;
        uint8_t bytes[LARGEST_BODY];
    };
};

/* With a reset, which leaves no port waiting. */
void peer_close(struct peer *peer) {
    if (peer->socket < 0)
        return;
    setsockopt(peer->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(peer->socket);
    peer->socket = -1;
}

void peer_connect(struct peer *peer) {
    struct frame frame = {0};
    ssize_t size = sizeof frame.head + sizeof frame.greeting;
    peer_close(peer);
    peer->socket = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(peer->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    REQUIRE(connect(peer->socket, (struct sockaddr *)&rig.control_port, sizeof rig.control_port) ==
            0);
    do
        rig_turn(0);
    while (recv(peer->socket, &frame, (size_t)size, MSG_DONTWAIT | MSG_PEEK) < size);
    peer->ours = peer->daemons = frame.greeting;
    peer->ours.host = peer->host;
}

static void send_frame(struct peer *peer, const struct frame *frame, size_t size) {
    send(peer->socket, frame, sizeof frame->head + size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void peer_send(struct peer *peer, uint32_t type, const void *body, size_t size) {
    struct frame frame = {.head = {type, (uint32_t)size}};
    memcpy(frame.bytes, body, size);
    send_frame(peer, &frame, size);
}

/* A cluster on loopback may go without a key, and then proves one of zeros. */
static void prove(const struct peer *peer, uint8_t proof[DCD_PROOF_SIZE]) {
    dcd_proof_make((const uint8_t[DCD_KEY_SIZE]){0}, &peer->ours, &peer->daemons, proof);
}

void peer_link(struct peer *peer) {
    uint8_t proof[DCD_PROOF_SIZE];
    peer_connect(peer);
    prove(peer, proof);
    peer_send(peer, DCD_GREETING, &peer->ours, sizeof peer->ours);
    peer_send(peer, DCD_PROOF, proof, sizeof proof);
    peer_send(peer, DCD_ADDRESS, "none", 4);
    do
        rig_turn(0);
    while (!dcd_peer_is_up(rig.dcd, peer->host));
}

/* A group of the waiting client and ranks of the peers. */
static size_t draft_formation(const struct scene *scene, const struct peer *peer,
                              struct input *input, struct dcd_formation *formation) {
    const struct client *client = &scene->clients[CLIENTS - 1];
    struct dcd_enrolment *enrolments = (struct dcd_enrolment *)(formation + 1);
    *formation = (struct dcd_formation){.epoch = 1, .uid = getuid(), .join = client->join};
    formation->join.ranks += (uint32_t)choose(input, 3);
    for (uint32_t rank = 0; rank < formation->join.ranks; rank++)
        enrolments[rank] = (struct dcd_enrolment){.ticket = rank + 1, .host = peer->host};
    enrolments[1] = (struct dcd_enrolment){.ticket = client->ticket};
    return sizeof *formation + formation->join.ranks * sizeof *enrolments;
}

static size_t draft_departure(const struct scene *scene, struct input *input,
                              struct dcd_departure *departure) {
    departure->rank = (uint32_t)choose(input, scene->ranks);
    departure->tally_count = (uint32_t)choose(input, 3);
    return sizeof *departure + departure->tally_count * sizeof(struct dcd_tally);
}

/* Writes a sensible body, and returns its size. */
static size_t draft(const struct scene *scene, const struct peer *peer, struct input *input,
                    struct frame *frame) {
    const struct client *client = &scene->clients[choose(input, CLIENTS)];
    const uint64_t subjects[] = {scene->epoch, 1, client->ticket};
    frame->subject = subjects[choose(input, DCP_LENGTH(subjects))];
    switch (frame->head.type) {
    case DCD_GREETING:
        frame->greeting = peer->ours;
        return sizeof frame->greeting;
    case DCD_PROOF:
        prove(peer, frame->bytes);
        return DCD_PROOF_SIZE;
    case DCD_ADDRESS:
    case DCD_WITHDRAW:
    case DCD_START:
        return sizeof frame->subject;
    case DCD_ANNOUNCE:
        frame->announcement = (struct dcd_announcement){
            .ticket = 1 + choose(input, 8), .uid = getuid(), .join = client->join};
        frame->announcement.join.rank = (uint32_t)choose(input, 5);
        return sizeof frame->announcement;
    case DCD_ABORT:
        frame->abort = (struct dcd_abort_order){.uid = getuid(), .request.job = "job"};
        return sizeof frame->abort;
    case DCD_FORM:
        return draft_formation(scene, peer, input, &frame->formation);
    case DCD_DEPART:
        return draft_departure(scene, input, (struct dcd_departure *)frame->bytes);
    case DCD_REJECT:
    case DCD_FORMED:
    case DCD_FAIL:
        return sizeof(struct dcd_verdict);
    default:
        frame->question.channel = scene_channel(scene, rarely(input, 2));
        return choose(input, LARGEST_BODY / 8) * 8;
    }
}

void act_gossip(struct scene *scene, struct input *input) {
    struct peer *peer = &scene->peers[choose(input, DCP_LENGTH(scene->peers))];
    struct frame frame = {.head.type = (uint32_t)choose(input, TYPES)};
    size_t size = draft(scene, peer, input, &frame);
    size = rarely(input, 16) ? choose(input, LARGEST_BODY) : size;
    frame.head.size = (uint32_t)size;
    scribble(input, &frame, sizeof frame.head + size);
    send_frame(peer, &frame, size);
    rig_turn(0);
}

void act_replace_peer(struct scene *scene, struct input *input) {
    static void (*const changes[])(struct peer *) = {peer_close, peer_connect, peer_link};
    struct peer *peer = &scene->peers[choose(input, DCP_LENGTH(scene->peers))];
    changes[choose(input, DCP_LENGTH(changes))](peer);
    rig_turn(0);
}

/* Another node doing the same work would send much what the daemon did, under its own number. */
void act_answer_parcel(struct scene *scene, struct input *input) {
    struct rig_parcel parcel = {.header_size = DCD_FABRIC_HEADER_SIZE, .host = 1};
    size_t age = choose(input, RIG_KEPT_PARCELS);
    if (age < rig.sent_count)
        parcel = rig.sent[(rig.sent_count - 1 - age) % RIG_KEPT_PARCELS];
    struct {
        uint64_t epoch, channel, sequence;
        uint32_t node;
    } *start = (void *)parcel.header; /* of exchange.c's header */
    start->epoch = scene->epoch;
    start->node = DCP_IS_PAIR(start->channel) ? !start->node : parcel.host;
    scribble(input, parcel.header, parcel.header_size);
    if (rarely(input, 8))
        parcel.size = choose(input, 64 * DCP_KIB);
    if (rarely(input, 32))
        parcel.header_size = choose(input, DCD_FABRIC_HEADER_SIZE);
    scribble(input, parcel.payload, dcp_min(parcel.size, sizeof parcel.payload));
    rig_deliver(&parcel, !rarely(input, 32));
    rig_turn(0);
}
