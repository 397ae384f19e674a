#include "daemon/client/dispose.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct disposal {
    uv_work_t work;
    int fd;
    void *base;
    size_t size;
};

static void dispose(uv_work_t *work) {
    const struct disposal *disposal = (struct disposal *)work;
    /* Closing a lingering socket would hold the worker for as long as its sender likes. */
    if (disposal->base)
        munmap(disposal->base, disposal->size);
    else
        setsockopt(disposal->fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    close(disposal->fd);
}

static void on_disposed(uv_work_t *work, int status) {
    (void)status;
    free(work);
}

void dcd_dispose(uv_loop_t *loop, int fd, void *base, size_t size) {
    struct disposal now = {.fd = fd, .base = base, .size = size}, *later = malloc(sizeof *later);
    if (!later) {
        dispose(&now.work);
        return;
    }
    *later = now;
    uv_queue_work(loop, &later->work, dispose, on_disposed);
}
