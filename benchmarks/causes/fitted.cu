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

// Each warp adds up one member of 32 structs.
KERNEL sum_members(const float* a, float* sums, int members) {
    float sum = a[THREAD * members];  // flaw: structs
    for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(sums + THREAD / 32 % 4096 * 8, sum);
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

// Sums by sorted keys.
KERNEL scatter_each(const float* a, const int* keys, float* sums) {
    atomicAdd(sums + keys[THREAD], a[THREAD]);  // flaw: sorted_keys
}
KERNEL scatter_runs(const float* a, const int* keys, float* sums) {
    int key = keys[THREAD];
    float sum = a[THREAD];
    if (__all_sync(~0u, key == __shfl_sync(~0u, key, 0))) {
        for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
        if (threadIdx.x % 32) return;
    }
    atomicAdd(sums + key, sum);
}

// The mean of the latest 16 values of each of n series.
template <int UNROLLED> __device__ void moving_mean(const float* a, float* b, int n, int steps) {
    float window[16] = {}, sum = 0;
    for (int first = 0; first < steps; first += 16) {
#pragma unroll UNROLLED
        for (int k = 0; k < 16; k++) {
            float value = a[(first + k) * n + THREAD];
            sum += value - window[k];  // flaw: ring_buffer
            window[k] = value;  // flaw: ring_buffer
            b[(first + k) * n + THREAD] = sum / 16;
        }
    }
}
KERNEL mean_rolled(const float* a, float* b, int n, int steps) { moving_mean<1>(a, b, n, steps); }
KERNEL mean_unrolled(const float* a, float* b, int n, int steps) { moving_mean<16>(a, b, n, steps); }

// Each element follows one of four rules, by its index.
__device__ __forceinline__ float follow(float x, int rule, int rounds) {
    float y = x;
    if (rule == 0) for (int k = 0; k < rounds; k++) y = y * y + x;  // flaw: four_rules
    else if (rule == 1) for (int k = 0; k < rounds; k++) y = y * 0.5f + x;  // flaw: four_rules
    else if (rule == 2) for (int k = 0; k < rounds; k++) y = x - y * y;  // flaw: four_rules
    else for (int k = 0; k < rounds; k++) y = y * x + 0.3f;  // flaw: four_rules
    return y;
}
KERNEL rule_by_lane(const float* a, float* b, int rounds) { b[THREAD] = follow(a[THREAD], THREAD % 4, rounds); }
KERNEL rule_by_warp(const float* a, float* b, int rounds) {
    int i = THREAD / 128 * 128 + THREAD % 32 * 4 + THREAD / 32 % 4;
    b[i] = follow(a[i], i % 4, rounds);
}

__device__ __forceinline__ float gelu_double(float x) {
    return 0.5 * x * (1.0 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)));  // flaw: double_tanh
}
__device__ __forceinline__ float gelu_single(float x) {
    return 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}
template <float (*F)(float)> __device__ void map(const float4* a, float4* b) {
    float4 v = a[THREAD];
    b[THREAD] = make_float4(F(v.x), F(v.y), F(v.z), F(v.w));
}
KERNEL gelus_double(const float4* a, float4* b) { map<gelu_double>(a, b); }
KERNEL gelus_single(const float4* a, float4* b) { map<gelu_single>(a, b); }

// A filter of 9 by 9 on an image whose rows are 32 longer than those of the result.
KERNEL filter_one(const float* image, const float* weights, float* out, int n) {
    int x = THREAD, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int j = 0; j < 9; j++)
        for (int i = 0; i < 9; i++)
            sum += weights[j * 9 + i] * image[(y + j) * (n + 32) + x + i];  // flaw: one_pixel
    out[y * n + x] = sum;
}
KERNEL filter_column(const float* image, const float* weights, float* out, int n) {
    int x = THREAD, y = (blockIdx.y * blockDim.y + threadIdx.y) * 16;
    float sums[16] = {};
    for (int i = 0; i < 9; i++) {
        float column[24];
#pragma unroll
        for (int j = 0; j < 24; j++) column[j] = image[(y + j) * (n + 32) + x + i];
#pragma unroll
        for (int j = 0; j < 9; j++) {
            float weight = weights[j * 9 + i];
#pragma unroll
            for (int k = 0; k < 16; k++) sums[k] += weight * column[k + j];
        }
    }
#pragma unroll
    for (int k = 0; k < 16; k++) out[(y + k) * n + x] = sums[k];
}

KERNEL invert_bytes(const unsigned char* a, unsigned char* b, int n) {
    for (size_t i = THREAD; i < n; i += THREADS)
        b[i] = ~a[i];  // flaw: single_bytes
}
KERNEL invert_words(const uint4* a, uint4* b) {
    uint4 v = a[THREAD];
    b[THREAD] = make_uint4(~v.x, ~v.y, ~v.z, ~v.w);
}
