#include "proto/base/quick_clock.h"

#include "proto/base/util.h"

#ifdef __x86_64__

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* In ticks, of which a nanosecond has one to five. */
#define LONGEST_REACH (1U << 24) /* NTP can bend the system's clock only slightly within it */
#define SLOWEST_FIX 1024         /* a slower one was interrupted */

#define RATE_SHIFT 32
#define LOAD(field) atomic_load_explicit(&fix.field, memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&fix.field, value, memory_order_relaxed)

static struct {
    _Atomic uint64_t version; /* odd while a thread writes the rest */
    _Atomic uint64_t ticks, time;
    _Atomic uint64_t rate;  /* nanoseconds a tick, in fixed point */
    _Atomic uint64_t reach; /* the ticks for which it holds */
} fix;

static bool counter_is_trusted;

/* The kernel takes the counter off this list if it stops, or differs between cores. */
static void ask_kernel(void) {
    char sources[256] = " ";
    int fd = open("/sys/devices/system/clocksource/clocksource0/available_clocksource",
                  O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    counter_is_trusted = read(fd, sources + 1, sizeof sources - 2) > 0 && strstr(sources, " tsc ");
    close(fd);
}

/* The rate is measured since the last fix, and used for at most twice as long. So its error, which
 * is large at first, never comes to more than a few times that of a reading. */
static void replace_fix(uint64_t ticks, uint64_t time) {
    bool follows = LOAD(time) && ticks > LOAD(ticks) && time > LOAD(time);
    uint64_t span = follows ? ticks - LOAD(ticks) : 0;
    if (follows)
        STORE(rate, (uint64_t)(((__uint128_t)(time - LOAD(time)) << RATE_SHIFT) / span));
    STORE(reach, 2 * dcp_min(span, LONGEST_REACH / 2));
    STORE(ticks, ticks);
    STORE(time, time);
}

__attribute__((noinline)) static uint64_t take_fix(uint64_t version) {
    static pthread_once_t asked = PTHREAD_ONCE_INIT;
    pthread_once(&asked, ask_kernel);
    if (!counter_is_trusted)
        return dcp_now();
    uint64_t before = __builtin_ia32_rdtsc();
    uint64_t time = dcp_now();
    uint64_t took = __builtin_ia32_rdtsc() - before;
    if (took <= SLOWEST_FIX && version % 2 == 0 &&
        atomic_compare_exchange_strong(&fix.version, &version, version + 1)) {
        replace_fix(before + took / 2, time);
        atomic_store_explicit(&fix.version, version + 2, memory_order_release);
    }
    return time;
}

uint64_t dcp_quick_now(void) {
    uint64_t version = atomic_load_explicit(&fix.version, memory_order_acquire);
    uint64_t reach = LOAD(reach), passed = reach ? __builtin_ia32_rdtsc() - LOAD(ticks) : 0;
    uint64_t now = LOAD(time) + (passed * LOAD(rate) >> RATE_SHIFT);
    atomic_thread_fence(memory_order_acquire);
    return passed < reach && version % 2 == 0 && version == LOAD(version) ? now : take_fix(version);
}

#else

uint64_t dcp_quick_now(void) {
    return dcp_now();
}

#endif
