// The flawed kernels that the rules were fitted to, each beside its mended form.
// A comment "flaw: NAME" marks the lines that a reader should be sent to.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * (size_t)blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * (size_t)blockDim.x)

KERNEL transpose_direct(const float* a, float* b, int n) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) {
        float value = a[(size_t)(y + j) * n + x];
        b[(size_t)x * n + y + j] = value;  // flaw: transpose
    }
}

template <int PADDING> __device__ void transpose_tile(const float* a, float* b, int n) {
    __shared__ float tile[32][32 + PADDING];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8)
        tile[threadIdx.y + j][threadIdx.x] = a[(size_t)(y + j) * n + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8)
        b[(size_t)(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];  // flaw: square_tile
}
KERNEL transpose_square(const float* a, float* b, int n) { transpose_tile<0>(a, b, n); }
KERNEL transpose_padded(const float* a, float* b, int n) { transpose_tile<1>(a, b, n); }

KERNEL scale_member(const float* a, float* b) {
    float value = a[THREAD * 8];  // flaw: structs
    b[THREAD] = value * 2.f;
}
KERNEL scale(const float* a, float* b) { b[THREAD] = a[THREAD] * 2.f; }

template <int N> __device__ __forceinline__ float mix(const float* a, int rounds) {
    float r[N];
#pragma unroll
    for (int k = 0; k < N; k++) r[k] = a[THREAD % 128 + k * 256];
    for (int j = 0; j < rounds; j++) {
#pragma unroll
        for (int k = 0; k < N; k++) r[k] = r[k] * r[(k + 7) % N] + 0.1f;  // flaw: launch_bounds, last_wave
    }
    float sum = 0;
#pragma unroll
    for (int k = 0; k < N; k++) sum += r[k];
    return sum;
}
KERNEL scale_or_mix(const float* a, float* b, int rounds) {
    b[THREAD] = rounds ? mix<200>(a, rounds) : a[THREAD] * 2.f;  // flaw: rare_branch
}
extern "C" __global__ void __launch_bounds__(256, 8) mix_bounded(const float* a, float* b, int rounds) {
    b[THREAD] = mix<96>(a, rounds);
}
KERNEL mix_free(const float* a, float* b, int rounds) { b[THREAD] = mix<96>(a, rounds); }
KERNEL mix_short(const float* a, float* b, int rounds) { b[THREAD] = mix<32>(a, rounds); }

KERNEL scale_in_loop(const float* a, float* b, int n) {
    for (size_t i = THREAD; i < n; i += THREADS)
        b[i] = a[i] * 2.f;  // flaw: eight_blocks
}

KERNEL sum_by_atomics(const float* a, float* total) {
    float value = a[THREAD];
    atomicAdd(total, value);  // flaw: one_total
}
KERNEL sum_by_blocks(const float* a, float* total, int n) {
    __shared__ float of_warps[8];
    float sum = 0;
    for (size_t i = THREAD; i < n; i += THREADS) sum += a[i];
    for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; warp++) sum += of_warps[warp];
        atomicAdd(total, sum);
    }
}

__device__ __forceinline__ float relax(float value, int rounds) {
    for (int j = 0; j < rounds; j++) {  // flaw: one_lane
#pragma unroll
        for (int k = 0; k < 16; k++) value = value * 0.999f + 0.5f;  // flaw: one_lane
    }
    return value;
}
KERNEL relax_scattered(const float* a, float* b, int rounds) {
    b[THREAD] = relax(a[THREAD], THREAD % 32 == 0 ? rounds : 0);
}
KERNEL relax_gathered(const float* a, float* b, int rounds) {
    size_t heavy = THREADS / 32, rest = THREAD - heavy;
    size_t i = THREAD < heavy ? THREAD * 32 : rest + rest / 31 + 1;
    b[i] = relax(a[i], THREAD < heavy ? rounds : 0);
}

KERNEL damp_double(const float* a, float* b) {
    float value = a[THREAD];
    for (int k = 0; k < 16; k++) value = value * 0.999 + 0.1;  // flaw: literals
    b[THREAD] = value;
}
KERNEL damp_single(const float* a, float* b) {
    float value = a[THREAD];
    for (int k = 0; k < 16; k++) value = value * 0.999f + 0.1f;
    b[THREAD] = value;
}

KERNEL invert_bytes(const unsigned char* a, unsigned char* b, int n) {
    for (size_t i = THREAD; i < n; i += THREADS)
        b[i] = ~a[i];  // flaw: single_bytes
}
KERNEL invert_words(const uint4* a, uint4* b) {
    uint4 v = a[THREAD];
    b[THREAD] = make_uint4(~v.x, ~v.y, ~v.z, ~v.w);
}
