/* Shields the kernels from the calling thread's floating-point mode: its rounding direction,
 * flushing of subnormals and traps. The mode is read on entry, and only an unusual one is written.
 * As any arithmetic does, the kernels may raise the sticky exception flags. */
#ifndef DCP_FLOAT_MODE_H
#define DCP_FLOAT_MODE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

#define DCP_MXCSR_DEFAULT 0x1f80U
#define DCP_MXCSR_FLAGS 0x3fU

struct dcp_float_mode {
    uint32_t mxcsr;
};

/* Returns whether the mode was changed, and so has to be restored. */
static inline bool dcp_float_mode_reset(struct dcp_float_mode *saved) {
    saved->mxcsr = _mm_getcsr();
    if ((saved->mxcsr & ~DCP_MXCSR_FLAGS) == DCP_MXCSR_DEFAULT)
        return false;
    _mm_setcsr(DCP_MXCSR_DEFAULT);
    return true;
}

static inline void dcp_float_mode_restore(const struct dcp_float_mode *saved) {
    _mm_setcsr(saved->mxcsr);
}

#elif defined(__aarch64__)

struct dcp_float_mode {
    uint64_t fpcr;
};

static inline bool dcp_float_mode_reset(struct dcp_float_mode *saved) {
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved->fpcr));
    if (saved->fpcr == 0)
        return false;
    __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return true;
}

static inline void dcp_float_mode_restore(const struct dcp_float_mode *saved) {
    __asm__ volatile("msr fpcr, %0" : : "r"(saved->fpcr) : "memory");
}

#else /* Slower, and needs libm. */
#include <fenv.h>

struct dcp_float_mode {
    fenv_t environment;
};

static inline bool dcp_float_mode_reset(struct dcp_float_mode *saved) {
    fegetenv(&saved->environment);
    fesetenv(FE_DFL_ENV);
    return true;
}

static inline void dcp_float_mode_restore(const struct dcp_float_mode *saved) {
    fesetenv(&saved->environment);
}

#endif

#endif
