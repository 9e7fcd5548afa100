typedef unsigned long long u64;

// Each thread keeps four 16-byte loads in flight, which covers the latency of the link.
extern "C" __global__ void __launch_bounds__(512, 2)
kernroof_copy(char* __restrict__ to, const char* __restrict__ from, u64 bytes) {
    const u64 thread = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    const u64 threads = (u64)gridDim.x * blockDim.x;
    const u64 vectors = ((u64)to | (u64)from) % 16 == 0 ? bytes / 16 : 0;
    uint4* destination = (uint4*)to;
    const uint4* source = (const uint4*)from;

    u64 i = thread;
    for (; i + 3 * threads < vectors; i += 4 * threads) {
        uint4 values[4];
        for (int k = 0; k < 4; k++) values[k] = source[i + k * threads];
        for (int k = 0; k < 4; k++) destination[i + k * threads] = values[k];
    }
    for (; i < vectors; i += threads) destination[i] = source[i];
    for (i = 16 * vectors + thread; i < bytes; i += threads) to[i] = from[i];
}

// Each word holds the index of the next, so every load waits for the one before.
extern "C" __global__ void kernroof_chase(u64* last, const volatile u64* words, u64 steps) {
    u64 index = 0;
    for (u64 step = 0; step < steps; step++) index = words[index];
    *last = index;
}
