#include "client/dcctl/launch/hub.h"

#include "client/dcctl/cli/command.h"
#include "client/dcctl/cli/output.h"
#include "client/dcctl/launch/process.h"
#include "client/dcctl/launch/tcp.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define STRANGERS 64 /* callers that have not shown the token, beyond one for each host */
#define CALLERS (DCCTL_MAX_HOSTS + STRANGERS)
#define CLEANING_PATIENCE (60 * DCP_SECOND)

enum stage {
    GATHERING, /* at the deadline, the job fails */
    RUNNING,
    ENDING, /* at the deadline, the remote shells are killed */
};

struct caller {
    int link; /* -1: a free place */
    bool admitted, finished;
    struct dcctl_note arrival, note;
    size_t received; /* of `note` */
};

struct session {
    struct dcctl_hub *hub;
    struct caller callers[CALLERS];
    struct caller *members[DCCTL_MAX_HOSTS]; /* by host */
    unsigned next_place, arrived, finished;
    enum stage stage;
    uint64_t deadline;
    int code;
    int signals;
};

dc_status dcctl_hub_open(struct dcctl_hub *hub, struct dcp_error *error) {
    DCP_TRY(dcctl_key_draw(&hub->ticket.key, error));
    DCP_TRY(dcctl_key_draw(&hub->ticket.token, error));
    DCP_TRY(dcctl_tcp_listen(DCCTL_NETWORK, &hub->listener, &hub->ticket.port, error));
    fcntl(hub->listener, F_SETFL, O_NONBLOCK);
    return DC_OK;
}

static void tell_all(const struct session *session, struct dcctl_note note) {
    for (size_t host = 0; host < session->hub->hosts->count; host++)
        if (session->members[host])
            dcctl_note_send(session->members[host]->link, note);
}

static void hang_up(struct caller *caller) {
    if (caller->link >= 0)
        close(caller->link);
    caller->link = -1;
}

static void stop_gathering(struct session *session, enum stage stage) {
    struct dcctl_hub *hub = session->hub;
    if (hub->ticket_file)
        unlink(hub->ticket_file);
    shutdown(hub->listener, SHUT_RDWR); /* for the children that hold it, too */
    close(hub->listener);
    hub->listener = -1;
    for (size_t i = 0; i < CALLERS; i++)
        if (!session->callers[i].admitted)
            hang_up(&session->callers[i]);
    session->stage = stage;
    session->deadline = stage == RUNNING ? UINT64_MAX : dcp_now();
}

/* The first failure decides the exit code. */
static void fail(struct session *session, int code) {
    if (session->code)
        return;
    session->code = code;
    tell_all(session, (struct dcctl_note){.kind = DCCTL_FAILED, .value = (uint32_t)code});
    if (session->stage == GATHERING)
        stop_gathering(session, ENDING);
}

static void finish(struct session *session, struct caller *caller) {
    if (caller->finished || session->stage != RUNNING)
        return;
    caller->finished = true;
    if (++session->finished < session->hub->hosts->count)
        return;
    tell_all(session,
             (struct dcctl_note){.kind = DCCTL_FINISHED, .value = (uint32_t)session->code});
    session->stage = ENDING;
    session->deadline = dcp_now() + CLEANING_PATIENCE;
}

static bool shows_token(const struct dcctl_note *note, const struct dcctl_key *token) {
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof note->token; i++)
        difference |= (unsigned char)(note->token[i] ^ token->text[i]);
    return difference == 0;
}

static void admit(struct session *session, struct caller *caller) {
    const struct dcctl_note *note = &caller->note;
    size_t count = session->hub->hosts->count;
    if (note->kind != DCCTL_ARRIVED || !shows_token(note, &session->hub->ticket.token) ||
        note->host >= count || session->members[note->host]) {
        hang_up(caller);
        return;
    }
    caller->admitted = true;
    caller->arrival =
        (struct dcctl_note){DCCTL_ARRIVED, note->host, note->value, note->master_port, ""};
    session->members[note->host] = caller;
    if (++session->arrived < count)
        return;
    stop_gathering(session, RUNNING);
    for (size_t host = 0; host < count; host++)
        tell_all(session, session->members[host]->arrival);
}

static void lose(struct session *session, struct caller *caller) {
    hang_up(caller);
    if (!caller->admitted || caller->finished || session->stage == ENDING)
        return;
    dcctl_complain("lost host %s", session->hub->hosts->names[caller->arrival.host]);
    fail(session, DCCTL_EXIT_FAILED);
    finish(session, caller);
}

static void hear(struct session *session, struct caller *caller) {
    ssize_t size = recv(caller->link, (char *)&caller->note + caller->received,
                        sizeof caller->note - caller->received, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        lose(session, caller);
    if (size <= 0 || (caller->received += (size_t)size) < sizeof caller->note)
        return;
    caller->received = 0;
    if (!caller->admitted)
        admit(session, caller);
    else if (caller->note.kind == DCCTL_FAILED)
        fail(session, (int)caller->note.value);
    else if (caller->note.kind == DCCTL_FINISHED)
        finish(session, caller);
}

/* Places are reused in turn, so idle strangers cannot lock the hosts out. */
static void answer(struct session *session) {
    int link = accept4(session->hub->listener, NULL, NULL, SOCK_CLOEXEC);
    if (link < 0)
        return;
    dcctl_tcp_watch(link);
    struct caller *caller = NULL;
    do
        caller = &session->callers[session->next_place++ % CALLERS];
    while (caller->admitted);
    hang_up(caller);
    *caller = (struct caller){.link = link};
}

/* Returns how many still run. */
static unsigned reap_shells(struct session *session) {
    struct dcctl_hub *hub = session->hub;
    unsigned running = 0;
    for (size_t host = 0; host < hub->hosts->count; host++) {
        int status = 0;
        if (!hub->shells[host] || waitpid(hub->shells[host], &status, WNOHANG) == 0) {
            running += hub->shells[host] != 0;
            continue;
        }
        hub->shells[host] = 0;
        /* A host that fails says so on its link first, and ends only when all have. */
        if (session->code || (status == 0 && session->stage == ENDING))
            continue;
        dcctl_complain("the remote shell to %s %s%s", hub->hosts->names[host],
                       dcctl_describe_exit(status).text,
                       session->stage == GATHERING ? " before the job started" : "");
        fail(session, DCCTL_EXIT_FAILED);
    }
    return running;
}

static void take_signal(struct session *session) {
    struct signalfd_siginfo info;
    if (read(session->signals, &info, sizeof info) != sizeof info || info.ssi_signo == SIGCHLD)
        return;
    int number = (int)info.ssi_signo;
    if (dcctl_signal_stops(number))
        session->hub->stopped_by = number;
    if (session->stage == GATHERING && dcctl_signal_stops(number))
        fail(session, 128 + number);
    else if (session->stage == RUNNING && !session->hub->ticket_file)
        tell_all(session, (struct dcctl_note){.kind = DCCTL_SIGNALLED, .value = info.ssi_signo});
}

static void name_the_missing(struct session *session) {
    const struct dcctl_hub *hub = session->hub;
    char names[512] = "";
    for (size_t host = 0; host < hub->hosts->count; host++)
        if (!session->members[host])
            dcp_text_append(names, sizeof names, "%s%s", *names ? ", " : "",
                            hub->hosts->names[host]);
    dcctl_complain("no word from %s within %s; dcctl must start there, %s%s and reach port %u here",
                   names, dcp_format_duration(hub->patience).text,
                   hub->ticket_file ? "read " : "under the remote shell,",
                   hub->ticket_file ? hub->ticket_file : "", hub->ticket.port);
    fail(session, DCCTL_EXIT_FAILED);
}

static void await_event(struct session *session) {
    struct pollfd pollers[CALLERS + 2];
    for (size_t i = 0; i < CALLERS; i++)
        pollers[i] = (struct pollfd){.fd = session->callers[i].link, .events = POLLIN};
    pollers[CALLERS] = (struct pollfd){.fd = session->hub->listener, .events = POLLIN};
    pollers[CALLERS + 1] = (struct pollfd){.fd = session->signals, .events = POLLIN};
    poll(pollers, DCP_LENGTH(pollers), dcctl_milliseconds_until(session->deadline));
    for (size_t i = 0; i < CALLERS; i++)
        if (pollers[i].revents && session->callers[i].link >= 0)
            hear(session, &session->callers[i]);
    if (pollers[CALLERS].revents && session->stage == GATHERING)
        answer(session);
    if (pollers[CALLERS + 1].revents)
        take_signal(session);
    if (session->stage == GATHERING && dcp_now() >= session->deadline)
        name_the_missing(session);
}

int dcctl_hub_serve(struct dcctl_hub *hub) {
    struct session *session = dcctl_need(calloc(1, sizeof *session));
    session->hub = hub;
    session->deadline = dcctl_deadline(hub->patience);
    for (size_t i = 0; i < CALLERS; i++)
        session->callers[i].link = -1;
    sigset_t signals;
    dcctl_choose_signals(&signals);
    session->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (session->signals < 0) {
        struct dcp_error error;
        dcp_fail_errno(&error, "watching for signals");
        fail(session, dcctl_report(&error));
    }
    for (;;) {
        unsigned shells = reap_shells(session);
        if (session->stage == ENDING && (shells == 0 || dcp_now() >= session->deadline))
            break;
        await_event(session);
    }
    for (size_t i = 0; i < CALLERS; i++)
        hang_up(&session->callers[i]);
    close(session->signals);
    int code = session->code;
    free(session);
    return code;
}
