/* Plain loops over arrays side by side, one vector of each at a time, as a compiler writes them.
   The arrays start `gap` bytes apart: first those that are read, then updated, then written. */

#define UNROLLED _Pragma("GCC unroll 64") for
#if defined(__x86_64__)
#define REGISTER "v"
#elif defined(__aarch64__)
#define REGISTER "w"
#else
#define REGISTER "m"
#endif

typedef unsigned long long words __attribute__((vector_size(WIDTH)));
typedef words loose __attribute__((aligned(8)));
typedef double reals __attribute__((vector_size(WIDTH)));

#if defined(__AVX__)
#define STREAM(to, value) __asm__ volatile("vmovntdq %1, %0" : "=m"(*(to)) : "v"(value))
#else
#define STREAM(to, value) *(to) = value
#endif
#define PREFETCH_BYTES 4096

/* Beside each vector, it loads `neighbours` that follow it an element apart, and `near_loads` from
   parts of `near` that wrap round at `mask`. It takes what it read through `operations`
   multiplications, in chains of four. What it stores waits for all of that, as in real code. With
   `streamed` it prefetches and has streaming stores, as kernroof's own large sweeps do. */
#define STREAMS(name, read, updated, written, neighbours, near_loads, operations, streamed) \
    void name(char *data, long gap, long bytes, long passes, const char *near, long mask) { \
        reals one = (reals){0} + 1; \
        __asm__ volatile("" : "+" REGISTER(one)); \
        for (long pass = 0; pass < passes; pass++) \
            for (long at = 0; at < bytes; at += WIDTH) { \
                if (streamed) \
                    __builtin_prefetch(data + at + PREFETCH_BYTES); \
                words value = read ? *(words *)(data + at) : (words){0} + 0x5a5a5a5a5a5a1111; \
                UNROLLED (int array = 1; array < read; array++) \
                    value |= *(words *)(data + array * gap + at); \
                UNROLLED (int next = 1; next <= neighbours; next++) { \
                    value |= *(loose *)(data + at + 8 * next); \
                    __asm__ volatile("" : "+" REGISTER(value)); \
                } \
                UNROLLED (int part = 0; part < near_loads; part++) { \
                    value |= *(loose *)(near + part * (mask + 1 + 192) + (at & mask)); \
                    __asm__ volatile("" : "+" REGISTER(value)); \
                } \
                const reals loaded = (reals)value; \
                UNROLLED (int chain = 0; chain < operations / 4; chain++) { \
                    reals product = loaded; \
                    UNROLLED (int link = 0; link < 4; link++) { \
                        __asm__ volatile("" : "+" REGISTER(product)); \
                        product *= one; \
                    } \
                    value |= (words)product; \
                } \
                UNROLLED (int array = read; array < read + updated; array++) \
                    *(words *)(data + array * gap + at) |= value; \
                UNROLLED (int array = read + updated; array < read + updated + written; array++) \
                    if (streamed) \
                        STREAM((words *)(data + array * gap + at), value | 1); \
                    else \
                        *(words *)(data + array * gap + at) = value | 1; \
                __asm__ volatile("" : : REGISTER(value) : "memory"); \
            } \
    }

/* Goes down each of `columns`, which lie `step` bytes apart, with one word in each row. */
#define WALK(name, access) \
    void name(char *data, long stride, long rows, long step, long columns) { \
        unsigned long long value = 0x5a5a5a5a5a5a1111; \
        for (long column = 0; column < columns; column++) \
            for (long row = 0; row < rows; row++) { \
                unsigned long long *word = (void *)(data + column * step + row * stride); \
                access; \
                __asm__ volatile("" : "+r"(value) : : "memory"); \
            } \
    }
WALK(walk_reading, value |= *word)
WALK(walk_writing, *word = value)
