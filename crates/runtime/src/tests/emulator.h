// Enough of CUDA to run a generated kernel on the CPU, one thread after another.
// System headers are left out, because they would take longer to compile than the kernel.

#define __global__
#define __device__
#define __forceinline__
#define __launch_bounds__(...)

struct Dim { unsigned x, y, z; } blockIdx, blockDim, gridDim, threadIdx;

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(exp) UNARY(sin)
BINARY(atan2) BINARY(pow) BINARY(fmod)

extern "C" {
double fma(double, double, double);
float fmaf(float, float, float);
void* memcpy(void*, const void*, unsigned long);
long read(int, void*, unsigned long);
long write(int, const void*, unsigned long);
void __asan_poison_memory_region(const volatile void*, unsigned long);
void __asan_unpoison_memory_region(const volatile void*, unsigned long);
}

template <class T> T from_bits(unsigned long long bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
#define __int_as_float from_bits<float>
#define __longlong_as_double from_bits<double>

template <class T> void atomicAdd(T* sum, T term) { *sum += term; }

// Becomes whatever type a kernel's parameter has.
struct Word {
    unsigned long long bits;
    template <class T> operator T() const { return from_bits<T>(bits); }
};

#define EACH(index, size) \
    for (index.z = 0; index.z < size.z; ++index.z) \
    for (index.y = 0; index.y < size.y; ++index.y) \
    for (index.x = 0; index.x < size.x; ++index.x)

// Threads that exchange values are coroutines. They take turns, and each runs to its next exchange.
#ifdef TOGETHER
#include <ucontext.h>
#define __shared__

ucontext_t scheduler, contexts[256];
char stacks[256][1 << 19];
unsigned long long offered[2][256];
unsigned exchanges[256], running;

void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

template <class T> T shuffle(T value, int distance) {
    const unsigned own = threadIdx.x, turn = exchanges[own]++ % 2;
    memcpy(&offered[turn][own], &value, sizeof value);
    __syncthreads();
    return own % 32 + distance < 32 ? from_bits<T>(offered[turn][own + distance]) : value;
}
#define __shfl_up_sync(mask, value, distance) shuffle(value, -(distance))
#define __shfl_xor_sync(mask, value, bit) shuffle(value, int(threadIdx.x ^ bit) - int(threadIdx.x))
#define __shfl_down_sync(mask, value, distance) shuffle(value, distance)

void run_together(void (*thread)()) {
    static void (*body)();
    static bool is_done[256];
    body = thread, running = blockDim.x;
    for (unsigned at = 0; at < blockDim.x; ++at) {
        getcontext(&contexts[at]);
        contexts[at].uc_stack.ss_sp = stacks[at], contexts[at].uc_stack.ss_size = sizeof stacks[at];
        contexts[at].uc_link = &scheduler;
        makecontext(&contexts[at], [] { body(), is_done[threadIdx.x] = true, --running; }, 0);
        // The sanitizer would clear the record of the whole stack at each turn.
        contexts[at].uc_stack.ss_size = 0;
        exchanges[at] = 0, is_done[at] = false;
    }
    while (running)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
            if (!is_done[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
}
#endif
