/* Sweeps and arithmetic at the widest vectors of this CPU. Each variant is an instance of one of
   the inline functions, with constants for its last parameters. */

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32") for
#define LINE_BYTES 64
/* What a loop handles in one step, over all its streams. */
#define STEP_BYTES 512
#define PREFETCH_BYTES 2048
/* L2 can wait for more lines at once than L1 can. */
#define INTO_L2 2

typedef unsigned long long word;
typedef word vector __attribute__((vector_size(VECTOR_BYTES)));

INLINE void store(char *to, vector value, int streaming) {
    if (!streaming) {
        *(vector *)to = value;
        return;
    }
#if defined(__clang__)
    __builtin_nontemporal_store(value, (vector *)to);
#elif defined(__AVX__)
    __asm__ volatile("vmovntdq %1, %0" : "=m"(*(vector *)to) : "v"(value));
#elif defined(__SSE2__)
    __asm__ volatile("movntdq %1, %0" : "=m"(*(vector *)to) : "x"(value));
#else
    *(vector *)to = value;
#endif
}

/* Makes `passes` sweeps over `bytes`, as `streams` equal parts side by side. What is loaded is
   added to `key` and stored; with nothing to load, `key` is stored; with nothing to store, the
   xor of all loaded words is returned. With two `loads`, the second array follows the first.
   Sums do not cancel, as an xor with an earlier pass's key does: Zen writes zeros twice as fast. */
INLINE word sweep(char *to, const char *from, long bytes, long passes, word key,
                  int loads, int stores, int streams, int prefetch, int streaming) {
    const long part = bytes / streams, step = STEP_BYTES / streams;
    const vector keys = (vector){0} + key;
    vector sums[4] = {{0}};
    for (long pass = 0; pass < passes; pass++) {
        for (long start = 0; start < part; start += step) {
            UNROLLED (int stream = 0; stream < streams; stream++) {
                UNROLLED (int offset = 0; offset < step; offset += VECTOR_BYTES) {
                    const long at = stream * part + start + offset;
                    if (prefetch && offset % LINE_BYTES == 0)
                        __builtin_prefetch((loads ? from : to) + at + PREFETCH_BYTES, 0, INTO_L2);
                    if (prefetch && offset % LINE_BYTES == 0 && loads == 2)
                        __builtin_prefetch(from + bytes + at + PREFETCH_BYTES, 0, INTO_L2);
                    vector loaded = loads ? *(const vector *)(from + at) : (vector){0};
                    if (loads == 2)
                        loaded += *(const vector *)(from + bytes + at);
                    if (stores)
                        store(to + at, loaded + keys, streaming);
                    else
                        sums[(stream * step + offset) / VECTOR_BYTES % 4] ^= loaded;
                }
            }
            /* Keeps the compiler from merging passes, or from calling memset. */
            __asm__ volatile("" ::: "memory");
        }
    }
    if (streaming)
        __sync_synchronize();
    const vector sum = sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
    word result = 0;
    UNROLLED (int lane = 0; lane < VECTOR_BYTES / 8; lane++)
        result ^= sum[lane];
    return result;
}

#define SWEEP(name, ...) \
    word name(char *to, const char *from, long bytes, long passes, word key) { \
        return sweep(to, from, bytes, passes, key, __VA_ARGS__); \
    }

/* Enough independent chains to fill the pipelines, and few enough to stay in registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

/* Contraction is off, so the fused instruction has to be named. */
#if defined(__FMA__) || defined(__AVX512F__)
#define MULTIPLY_ADD(x, a, b, x86, arm, scalar) \
    __asm__ volatile("vfmadd231" x86 " %2, %1, %0" : "+v"(x) : "v"(a), "v"(b))
#elif defined(__SSE2__)
#define MULTIPLY_ADD(x, a, b, x86, arm, scalar) x = x * a + b
#elif defined(__aarch64__)
#define MULTIPLY_ADD(x, a, b, x86, arm, scalar) \
    __asm__ volatile("fmla %0." arm ", %1." arm ", %2." arm : "+w"(x) : "w"(a), "w"(b))
#else
#define MULTIPLY_ADD(x, a, b, x86, arm, scalar) \
    UNROLLED (unsigned lane = 0; lane < sizeof x / sizeof x[0]; lane++) \
        x[lane] = scalar(a[lane], b[lane], x[lane])
#endif

/* With `one` = 1, each multiply-add counts itself. Returns their number. */
#define ARITHMETIC(name, real, x86, arm, scalar) \
    double name(long steps, double one) { \
        typedef real reals __attribute__((vector_size(VECTOR_BYTES))); \
        const reals ones = (reals){0} + (real)one; \
        reals chains[CHAINS]; \
        UNROLLED (int chain = 0; chain < CHAINS; chain++) \
            chains[chain] = ones * (real)chain; \
        for (long step = 0; step < steps; step++) { \
            UNROLLED (int chain = 0; chain < CHAINS; chain++) { \
                reals x = chains[chain]; \
                MULTIPLY_ADD(x, ones, ones, x86, arm, scalar); \
                chains[chain] = x; \
            } \
        } \
        double count = 0; \
        UNROLLED (int chain = 0; chain < CHAINS; chain++) { \
            const reals x = chains[chain]; \
            for (unsigned lane = 0; lane < VECTOR_BYTES / sizeof(real); lane++) \
                count += x[lane] - (real)chain; \
        } \
        return count; \
    }

ARITHMETIC(multiply_add_float32, float, "ps", "4s", __builtin_fmaf)
ARITHMETIC(multiply_add_float64, double, "pd", "2d", __builtin_fma)

/* Each addition waits for the one before, and so takes one cycle. The addend is in a register,
   since some processors fold constants before they execute anything. */
word count(long steps, word one) {
    word sum = 0;
    for (long step = 0; step < steps; step++) {
        UNROLLED (int addition = 0; addition < 32; addition++) {
            sum += one;
            __asm__ volatile("" : "+r"(sum));
        }
    }
    return sum;
}

/* Follows a chain of addresses. */
word chase(word at, long loads) {
    for (long load = 0; load < loads; load++)
        at = *(const volatile word *)at;
    return at;
}
