// Flawed kernels that were written after the rules were fixed, each beside its mended form.
// A comment "flaw: NAME" marks the lines that a reader should be sent to.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__device__ __forceinline__ void smooth(const float* a, float* b, int row, int column, int n) {
    if (row == 0 || column == 0 || row == n - 1 || column == n - 1) return;
    int at = row * n + column;
    b[at] = 0.25f * (a[at - 1] + a[at + 1] + a[at - n] + a[at + n]);  // flaw: swapped_axes
}
KERNEL smooth_down(const float* a, float* b, int n) {
    smooth(a, b, THREAD, blockIdx.y * blockDim.y + threadIdx.y, n);
}
KERNEL smooth_across(const float* a, float* b, int n) {
    smooth(a, b, blockIdx.y * blockDim.y + threadIdx.y, THREAD, n);
}

// Running sums of rows of 32, a row for each thread.
template <int PITCH> __device__ void scan_rows(const float* a, float* b) {
    __shared__ float rows[128 * PITCH];
    int first = blockIdx.x * 128 * 32;
    for (int i = threadIdx.x; i < 128 * 32; i += 128) rows[i / 32 * PITCH + i % 32] = a[first + i];
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 32; k++) {
        sum += rows[threadIdx.x * PITCH + k];  // flaw: own_rows
        rows[threadIdx.x * PITCH + k] = sum;  // flaw: own_rows
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 128 * 32; i += 128) b[first + i] = rows[i / 32 * PITCH + i % 32];
}
KERNEL scan_tight(const float* a, float* b) { scan_rows<32>(a, b); }
KERNEL scan_padded(const float* a, float* b) { scan_rows<33>(a, b); }

// The distances between all pairs of n points with d coordinates.
template <int PITCH> __device__ void distances(const float* points, float* out, int n, int d) {
    __shared__ float left[32][PITCH], right[32][PITCH];
    int x = threadIdx.x, y = threadIdx.y;
    float sum = 0;
    for (int first = 0; first < d; first += 32) {
        left[y][x] = points[(blockIdx.y * 32 + y) * d + first + x];
        right[y][x] = points[(blockIdx.x * 32 + y) * d + first + x];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += fabsf(left[y][k] - right[x][k]);  // flaw: point_tiles
        __syncthreads();
    }
    out[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + x] = sum;
}
KERNEL distances_tight(const float* points, float* out, int n, int d) { distances<32>(points, out, n, d); }
KERNEL distances_padded(const float* points, float* out, int n, int d) { distances<33>(points, out, n, d); }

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

KERNEL reverse_rows(const float* a, float* b, int length) {
    extern __shared__ float row[];
    for (int i = threadIdx.x; i < length; i += blockDim.x)
        row[i] = a[blockIdx.x * length + i];  // flaw: longest_row
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += blockDim.x)
        b[blockIdx.x * length + i] = row[length - 1 - i];
}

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

// Each block takes the roots of one segment.
KERNEL segment_roots(const float* a, float* b, const int* starts) {
    for (int i = starts[blockIdx.x] + threadIdx.x; i < starts[blockIdx.x + 1]; i += blockDim.x)
        b[i] = sqrtf(a[i]);  // flaw: long_segments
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
