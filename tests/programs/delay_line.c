/* Usage: delay-line DEVICE SECONDS LOSS
 *
 * Returns each packet to a TUN device, that much later, as netem would on a kernel that has it. It
 * loses a share of them, the same ones in every run, and prints a line for each of those. */
#include "tests/support/rank.h"

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>

#define LARGEST (128 * KIB)

struct packet {
    struct packet *next;
    double due;
    size_t size;
    char bytes[];
};

static struct packet *first, **end = &first;

static int open_device(const char *name, bool whole_bursts) {
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    CHECK(device >= 0 && ioctl(device, TUNSETIFF, &request) == 0);
    if (whole_bursts) /* up to 64 KiB of a stream then come as one packet */
        CHECK(ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0);
    return device;
}

static void hold(const char *bytes, size_t size, double due) {
    struct packet *packet = malloc(sizeof *packet + size);
    if (!packet)
        FAIL("no memory");
    *packet = (struct packet){.due = due, .size = size};
    memcpy(packet->bytes, bytes, size);
    *end = packet;
    end = &packet->next;
}

static void release_due(int device) {
    for (struct packet *packet; (packet = first) && packet->due <= seconds_now(); free(packet)) {
        CHECK(write(device, packet->bytes, packet->size) == (ssize_t)packet->size);
        first = packet->next;
        if (!first)
            end = &first;
    }
}

static void await_work(int device) {
    double wait = first ? first->due - seconds_now() : 1;
    long nanoseconds = wait > 0 ? (long)(wait * 1e9) : 0;
    struct timespec patience = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    ppoll(&(struct pollfd){device, POLLIN, 0}, 1, &patience, NULL);
}

int main(int argc, char **argv) {
    static char bytes[LARGEST];
    CHECK(argc == 4);
    double delay = strtod(argv[2], NULL), loss = strtod(argv[3], NULL);
    int device = open_device(argv[1], loss == 0);
    announce("attached");
    for (uint64_t chance = 1;;) {
        release_due(device);
        ssize_t size = read(device, bytes, sizeof bytes);
        if (size <= 0)
            await_work(device);
        else if ((double)random_below(&chance, 1000000) < loss * 1e6)
            announce("lost");
        else
            hold(bytes, (size_t)size, seconds_now() + delay);
    }
}
