/* A benchmark of the loops at the end of this file. It repeats them for a second or more, and prints
   the time of one call. Run it as `taskset -c 0 PROGRAM [CALLS]`, or under `likwid-perfctr -m` if it
   was built with markers. */

#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#ifdef LIKWID_PERFMON
#include <likwid-marker.h>
#else
#define LIKWID_MARKER_INIT
#define LIKWID_MARKER_REGISTER(region)
#define LIKWID_MARKER_START(region)
#define LIKWID_MARKER_STOP(region)
#define LIKWID_MARKER_CLOSE
#endif
#ifdef _OPENMP
#define KERNROOF_EACH_THREAD _Pragma("omp parallel")
#define KERNROOF_SHARED _Pragma("omp parallel for")
#else
#define KERNROOF_EACH_THREAD
#define KERNROOF_SHARED
#endif

void kernroof_loops(void *const *arrays, void *const *scalars);

/* Whether a number is infinite, NaN or subnormal. It reads the bits, which -ffast-math leaves alone. */
static int kernroof_is_odd(const void *number, int bytes) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, number, bytes);
    bits <<= 65 - 8 * bytes;
    unsigned long long all = bytes == 8 ? 0x7ff : 0xff, exponent = bits >> (bytes == 8 ? 53 : 56);
    return bits != 0 && (exponent == 0 || exponent == all);
}

static double kernroof_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

@DATA@
/* The time of so many calls, in batches that each start from the first values. */
static double kernroof_time(long calls, long batch, int marked) {
    double total = 0;
    for (long done = 0; done < calls; done += batch) {
        kernroof_fill();
        if (marked) { KERNROOF_EACH_THREAD { LIKWID_MARKER_START("loops"); } }
        double start = kernroof_now();
        for (long call = done; call < calls && call < done + batch; call++)
            kernroof_call();
        total += kernroof_now() - start;
        if (marked) { KERNROOF_EACH_THREAD { LIKWID_MARKER_STOP("loops"); } }
    }
    return total;
}

int main(int count, char **words) {
    long calls = count > 1 ? atol(words[1]) : 0;
    if (count > 2 || (count > 1 && calls < 1)) {
        fprintf(stderr, "usage: %s [CALLS]\n", words[0]);
        return 2;
    }
    if (posix_memalign((void **)&kernroof_memory, 2 << 20, KERNROOF_BYTES)) {
        fprintf(stderr, "%zu bytes cannot be allocated\n", (size_t)KERNROOF_BYTES);
        return 2;
    }
    madvise(kernroof_memory, KERNROOF_BYTES, MADV_HUGEPAGE);
    LIKWID_MARKER_INIT;
    KERNROOF_EACH_THREAD { LIKWID_MARKER_REGISTER("loops"); }

    /* A batch grows for as long as the numbers stay normal. */
    long batch = 1;
    double each = kernroof_time(1, 1, 0);
    if (kernroof_diverged())
        fprintf(stderr, "warning: the loops compute infinite, NaN or subnormal numbers\n");
    while (batch * each < 0.25 && batch < 1L << 30) {
        double longer = kernroof_time(2 * batch, 2 * batch, 0);
        if (kernroof_diverged())
            break;
        batch *= 2;
        each = longer / batch;
    }
    if (calls == 0)
        calls = each > 1e-9 ? 1 / each + 1 : 1e9;
    printf("%.6g s per call, over %ld calls\n", kernroof_time(calls, batch, 1) / calls, calls);
    LIKWID_MARKER_CLOSE;
    return 0;
}

