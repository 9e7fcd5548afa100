// Flawed kernels that were written after the rules were fixed, each beside its mended form.
// A comment "flaw: NAME" marks the lines that a reader should be sent to.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

// Half a step for particles with 3 coordinates, 3 velocities and 10 further members.
KERNEL drift(float* particles, float* energy, int particle_stride, int member_stride) {
    float* own = particles + THREAD * particle_stride;
    float sum = 0;
    for (int axis = 0; axis < 3; axis++) {
        float v = own[(3 + axis) * member_stride];  // flaw: particles
        own[axis * member_stride] += 0.005f * v;  // flaw: particles
        sum += v * v;
    }
    energy[THREAD] = sum;
}

// A row of 64 for each patch of 8 by 8 in an image whose rows are 32 longer than n.
KERNEL unfold_patches(const float* image, float* rows, int n) {
    const float* corner = image + THREAD / n * (n + 32) + THREAD % n;
    for (int k = 0; k < 64; k++) rows[THREAD * 64 + k] = corner[k / 8 * (n + 32) + k % 8];  // flaw: patches
}
KERNEL unfold_entries(const float* image, float* rows, int n) {
    int first = THREAD / 32 * 32;
    const float* corner = image + first / n * (n + 32) + first % n;
    for (int at = THREAD % 32; at < 32 * 64; at += 32)
        rows[first * 64 + at] = corner[at % 64 / 8 * (n + 32) + at % 8 + at / 64];
}

// The permutation that starts a Fourier transform of 2048 points.
template <int PADDED> __device__ void reverse_bits(const float* a, float* b) {
    __shared__ float line[2048 + 32];
    for (int k = 0; k < 8; k++) {
        int i = k * 256 + threadIdx.x, to = __brev(i) >> 21;
        line[to + PADDED * (to / 64)] = a[blockIdx.x * 2048 + i];  // flaw: bit_reversal
    }
    __syncthreads();
    for (int k = 0; k < 8; k++) {
        int i = k * 256 + threadIdx.x;
        b[blockIdx.x * 2048 + i] = line[i + PADDED * (i / 64)];
    }
}
KERNEL reverse_tight(const float* a, float* b) { reverse_bits<0>(a, b); }
KERNEL reverse_padded(const float* a, float* b) { reverse_bits<1>(a, b); }

// The determinant of a matrix of up to 8 by 8 in each thread.
__device__ __forceinline__ void determinant(const float* a, float* out, int n) {
    float m[8][8], product = 1;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) m[i][j] = a[(i * n + j) * THREADS + THREAD] + (i == j);
#pragma unroll
    for (int k = 0; k < n; k++) {
        product *= m[k][k];
        for (int i = 0; i < n; i++) {
            if (i <= k) continue;
            float factor = __fdividef(m[i][k], m[k][k]);
            for (int j = 0; j < n; j++) m[i][j] -= factor * m[k][j];  // flaw: any_size
        }
    }
    out[THREAD] = product;
}
KERNEL determinant_any(const float* a, float* out, int n) { determinant(a, out, n); }
KERNEL determinant_of_8(const float* a, float* out, int) { determinant(a, out, 8); }

// Weights that index a table of 64 values.
__device__ __forceinline__ void decode(const uchar4* codes, const float* table, float4* out, int n) {
    for (int i = THREAD; i < n; i += THREADS) {
        uchar4 code = codes[i];
        out[i] = make_float4(table[code.x], table[code.y], table[code.z], table[code.w]);  // flaw: own_table
    }
}
KERNEL decode_private(const uchar4* codes, float4* out, int n, float scale) {
    float table[64];
    for (int k = 0; k < 64; k++) table[k] = scale * (k - 31.5f) * fabsf(k - 31.5f);  // flaw: own_table
    decode(codes, table, out, n);
}
KERNEL decode_shared(const uchar4* codes, float4* out, int n, float scale) {
    __shared__ float table[64];
    int k = threadIdx.x;
    if (k < 64) table[k] = scale * (k - 31.5f) * fabsf(k - 31.5f);
    __syncthreads();
    decode(codes, table, out, n);
}

// Differences over a distance, with room for the widest halo that it supports.
template <int WIDEST> __device__ void difference(const float4* a, float4* b, int distance) {
    __shared__ float4 window[128 + WIDEST];
    for (int i = threadIdx.x; i < 128 + distance; i += 128)
        window[i] = a[blockIdx.x * 128 + i];  // flaw: widest_halo
    __syncthreads();
    float4 near = window[threadIdx.x], far = window[threadIdx.x + distance];
    b[THREAD] = make_float4(far.x - near.x, far.y - near.y, far.z - near.z, far.w - near.w);
}
KERNEL difference_wide(const float4* a, float4* b, int distance) { difference<2900>(a, b, distance); }
KERNEL difference_narrow(const float4* a, float4* b, int distance) { difference<16>(a, b, distance); }

// The sums of squares of each channel, for a batch normalisation. The grid's y splits the images.
KERNEL channel_squares(const float4* x, float* sums, int images, int pixels) {
    float sum = 0;
    for (int image = blockIdx.y; image < images; image += gridDim.y)
        for (int i = threadIdx.x; i < pixels / 4; i += blockDim.x) {
            float4 v = x[(image * gridDim.x + blockIdx.x) * (pixels / 4) + i];  // flaw: per_channel
            sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
        }
    for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(sums + blockIdx.x, sum);
}

// The Mandelbrot set. A block takes `count` rows that are `step` apart.
KERNEL escape_times(float* out, int n, int count, int step) {
    for (int k = 0; k < count; k++) {
        int row = blockIdx.x * (step == 1 ? count : 1) + k * step, turns = 0;
        float cx = 3.f * threadIdx.x / blockDim.x - 2, cy = 4.f * row / n - 2, x = 0, y = 0;
        for (; turns < 512 && x * x + y * y < 4; turns++) {  // flaw: strips
            float next = x * x - y * y + cx;  // flaw: strips
            y = 2 * x * y + cy, x = next;  // flaw: strips
        }
        out[row * blockDim.x + threadIdx.x] = turns;
    }
}

// The sums of the points of each of 128 clusters.
__device__ __forceinline__ void add_points(const float2* points, const int* labels, float* sums, int n) {
    for (int i = THREAD; i < n; i += THREADS) {
        float2 point = points[i];
        float* own = sums + 2 * labels[i];
        atomicAdd(own, point.x);  // flaw: centroids
        atomicAdd(own + 1, point.y);  // flaw: centroids
    }
}
KERNEL centroids_global(const float2* points, const int* labels, float* sums, int n) {
    add_points(points, labels, sums, n);
}
KERNEL centroids_shared(const float2* points, const int* labels, float* sums, int n) {
    __shared__ float own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    add_points(points, labels, own, n);
    __syncthreads();
    atomicAdd(sums + threadIdx.x, own[threadIdx.x]);
}

// A reaction, with as many steps as each cell's stiffness asks for.
KERNEL react(const float* a, const int* steps, const int* order, float* b) {
    int cell = order[THREAD], count = steps[cell];
    float u = a[cell], v = 1, dt = 1.f / count;
    for (int k = 0; k < count; k++) {  // flaw: stiff_cells
        float rate = u * v * v;  // flaw: stiff_cells
        u += dt * (0.04f * (1 - u) - rate);  // flaw: stiff_cells
        v += dt * (rate - 0.1f * v);  // flaw: stiff_cells
    }
    b[cell] = v;
}

// The price of a call option by Black and Scholes. `Literal` is the type of its constants.
template <class Literal> __device__ void price(const float2* options, float* out) {
    const Literal rate = 0.02, sigma = 0.3, half = 0.5;
    float2 option = options[THREAD];
    float spread = sigma * sqrtf(option.y);
    float d = (logf(option.x) + (rate + half * sigma * sigma) * option.y) / spread;  // flaw: options
    float discount = exp(-rate * option.y);  // flaw: options
    float gain = half * erfc(-d * sqrt(half));  // flaw: options
    float cost = half * erfc((spread - d) * sqrt(half));  // flaw: options
    out[THREAD] = option.x * gain - discount * cost;
}
KERNEL price_double(const float2* options, float* out) { price<double>(options, out); }
KERNEL price_single(const float2* options, float* out) { price<float>(options, out); }

// The sums of bags of embeddings with 128 columns. A negative index ends a bag.
KERNEL bags_by_floats(const float* table, const int* bags, float* out) {
    float sum = 0;
    for (const int* row = bags + THREAD / 128 * 32; *row >= 0; row++)  // flaw: bags
        sum += table[*row * 128 + THREAD % 128];  // flaw: bags
    out[THREAD] = sum;
}
KERNEL bags_by_vectors(const float4* table, const int* bags, float4* out) {
    float4 sum = {};
    for (const int* row = bags + THREAD / 32 * 32; *row >= 0; row++) {
        float4 v = table[*row * 32 + THREAD % 32];
        sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
    }
    out[THREAD] = sum;
}

// The distance from each of n points to the nearest of 64 codewords, in d dimensions.
template <int EACH> __device__ void nearest(const float* points, const float* words, float* out, int n, int d) {
    float best = 1e30f;
    for (int word = 0; word < 64; word += EACH) {
        float sums[EACH] = {};
        for (int k = 0; k < d; k++) {
            float x = points[k * n + THREAD];  // flaw: codewords
            const float* own = words + k * 64 + word;
            if constexpr (EACH > 1) own = (const float*)__builtin_assume_aligned(own, 16);
            for (int j = 0; j < EACH; j++) sums[j] += (x - own[j]) * (x - own[j]);  // flaw: codewords
        }
        for (float sum : sums) best = fminf(best, sum);
    }
    out[THREAD] = best;
}
KERNEL nearest_singly(const float* points, const float* words, float* out, int n, int d) { nearest<1>(points, words, out, n, d); }
KERNEL nearest_by_16(const float* points, const float* words, float* out, int n, int d) { nearest<16>(points, words, out, n, d); }
