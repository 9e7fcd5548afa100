// The kernels that only a full probe needs: on-chip bandwidth and latency.

// Every block reads the same ROWS * BLOCK vectors in each step, shifted by a line in every other
// one. `mask` is 1, but the compiler cannot know that, and so cannot keep a vector in a register.
constexpr unsigned BLOCK = 256, ROWS = 4, LINE = 8, VECTORS = ROWS * BLOCK + LINE;

// Every word of the data is this, which lets a thread check that it made all its loads.
constexpr unsigned WORD = 0x01010101;

template <bool GLOBAL>
__device__ __forceinline__ void reread(const uint4* data, unsigned steps, unsigned mask,
                                       unsigned* wrong) {
    unsigned total = 0;
#pragma unroll 2
    for (unsigned step = 0; step < steps; step++) {
        const uint4* first = data + threadIdx.x + (step & mask) * LINE;
#pragma unroll
        for (unsigned row = 0; row < ROWS; row++) {
            const uint4 v = GLOBAL ? __ldca(first + row * BLOCK) : first[row * BLOCK];
            total += v.x + v.y + v.z + v.w;
        }
    }
    if (total != steps * ROWS * 4 * WORD)
        *wrong = 1;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
read_l1(const uint4* data, unsigned steps, unsigned mask, unsigned* wrong) {
    reread<true>(data, steps, mask, wrong);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
read_shared(const uint4* data, unsigned steps, unsigned mask, unsigned* wrong) {
    __shared__ uint4 copy[VECTORS];
    for (unsigned at = threadIdx.x; at < VECTORS; at += BLOCK)
        copy[at] = data[at];
    __syncthreads();
    reread<false>(copy, steps, mask, wrong);
}

typedef unsigned long long Address;
constexpr unsigned LINK_WORDS = 16, LOADS_PER_STEP = 16;

// Gives each of `mask` + 1 lines, one to a thread, the address of the next. This generator has the
// full period for any power of two, so the lines form one cycle.
extern "C" __global__ void link_lines(Address* lines, unsigned mask) {
    const unsigned line = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned next = (line * 1664525u + 1013904223u) & mask;
    if (line <= mask)
        lines[(size_t)line * LINK_WORDS] = (Address)(lines + (size_t)next * LINK_WORDS);
}

// One thread goes on from `position`, and leaves there where it got to.
template <bool THROUGH_L1>
__device__ __forceinline__ void chase(Address* position, unsigned steps) {
    Address at = *position;
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
#pragma unroll
        for (unsigned load = 0; load < LOADS_PER_STEP; load++)
            at = THROUGH_L1 ? __ldca((const Address*)at) : __ldcg((const Address*)at);
    }
    *position = at;
}

extern "C" __global__ void chase_through_l1(Address* position, unsigned steps) {
    chase<true>(position, steps);
}

extern "C" __global__ void chase_past_l1(Address* position, unsigned steps) {
    chase<false>(position, steps);
}
