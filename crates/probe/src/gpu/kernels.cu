// A block handles one tile of 16-byte vectors. The grid's second axis repeats the sweep, so that a
// long sample has no gaps between launches. Loads bypass L1, which no two kernels share.

enum Pattern { READ, WRITE, COPY };

// READ adds the sum of each thread's words to `sum` if it is above `key`. While timing it never
// is, but the compiler cannot know that. WRITE stores words made from their index and `key`. COPY
// stores what it loaded, xor `key`; `to` may be `from`.
template <Pattern PATTERN, int VECTORS>
__device__ __forceinline__ void sweep(uint4* to, const uint4* from, unsigned key, unsigned* sum) {
    const size_t first = (size_t)blockIdx.x * blockDim.x * VECTORS + threadIdx.x;
    uint4 values[VECTORS];
#pragma unroll
    for (int k = 0; k < VECTORS; k++) {
        const size_t at = first + k * blockDim.x;
        const unsigned word = 4 * (unsigned)at;
        values[k] = PATTERN == WRITE ? make_uint4(word, word + 1, word + 2, word + 3)
                                     : __ldcg(from + at);
    }
    unsigned total = 0;
#pragma unroll
    for (int k = 0; k < VECTORS; k++) {
        const uint4 v = values[k];
        if (PATTERN == READ)
            total += v.x + v.y + v.z + v.w;
        else
            to[first + k * blockDim.x] = make_uint4(v.x ^ key, v.y ^ key, v.z ^ key, v.w ^ key);
    }
    if (PATTERN == READ && total > key)
        atomicAdd(sum, total);
}

#define SWEEP(name, pattern, vectors) \
    extern "C" __global__ void __launch_bounds__(512) \
    name##_##vectors(uint4* to, const uint4* from, unsigned key, unsigned* sum) { \
        sweep<pattern, vectors>(to, from, key, sum); \
    }
#define SWEEPS(vectors) \
    SWEEP(read, READ, vectors) SWEEP(write, WRITE, vectors) SWEEP(copy, COPY, vectors)

SWEEPS(1)
SWEEPS(2)
SWEEPS(4)
SWEEPS(8)

// With factor = addend = 1, each multiply-add counts itself. A thread makes CHAINS * LINKS of them
// in a step, and sets `wrong` if its count is off.
constexpr int CHAINS = 8, LINKS = 64;

template <typename Real>
__device__ __forceinline__ void multiply_add(int steps, Real factor, Real addend, unsigned* wrong) {
    Real chains[CHAINS];
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++)
        chains[chain] = Real(threadIdx.x + chain);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int link = 0; link < CHAINS * LINKS; link++)
            chains[link % CHAINS] = fma(chains[link % CHAINS], factor, addend);
    }
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++)
        if (chains[chain] != Real(threadIdx.x + chain + steps * LINKS))
            *wrong = 1;
}

extern "C" __global__ void
multiply_add_float32(int steps, float factor, float addend, unsigned* wrong) {
    multiply_add<float>(steps, factor, addend, wrong);
}

extern "C" __global__ void
multiply_add_float64(int steps, float factor, float addend, unsigned* wrong) {
    multiply_add<double>(steps, factor, addend, wrong);
}

extern "C" __global__ void empty() {}
