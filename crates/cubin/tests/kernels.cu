// Kernels with every class of instruction. The tests find lines by the words in their comments.
__device__ __forceinline__ float scaled(float value) {
    return value * 0.999 + 0.1;  // double
}

__device__ __noinline__ float apart(const float *from, int at) {
    return from[at] * from[at + 7];
}

extern "C" __global__ void every(const float *a, float *b, double *d, int *n, float **far, int count) {
    __shared__ float tile[1024];
    __shared__ int hits[32];
    float table[40];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    tile[threadIdx.x] = a[i];
    for (int k = 0; k < 40; k++) table[k] = a[k * i];
    __syncthreads();
    float v = tile[n[i]] + table[n[i + 1]] + apart(a, i);
#pragma unroll 1
    for (int k = 0; k < count; k++) {
        v = scaled(v);  // call
        v = __expf(v) * v + 1.0f;
#pragma unroll 1
        for (int j = 0; j < n[k]; j++) d[j] = d[j + 1] * d[j + 2] > v ? d[j] + v : d[j] * 3;  // inner
    }
    atomicAdd(b, v);
    v += atomicAdd(n, i) + atomicAdd(hits + n[i], i) + atomicCAS(n + 3, i, 2) + atomicAdd(b + i, v);
    atomicMax(n + i, i);
    float *anywhere = i % 2 ? far[i] : tile;
    *anywhere = anywhere[3] + atomicAdd(anywhere + 7, v) + atomicAdd((int *)anywhere + 9, i);
#if __CUDA_ARCH__ >= 800
    int address = __cvta_generic_to_shared(tile + i);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(a + i));
#endif
}

extern "C" __global__ void __launch_bounds__(1024, 1) crowded(float *a, int count) {
    float r[80];
#pragma unroll
    for (int k = 0; k < 80; k++) r[k] = a[threadIdx.x + k * 1024];
#pragma unroll 1
    for (int j = 0; j < count; j++)
#pragma unroll
        for (int k = 0; k < 80; k++) r[k] = r[k] * r[(k + 7) % 80] + 0.5f;
#pragma unroll
    for (int k = 0; k < 80; k++) a[threadIdx.x + k * 1024] = r[k];
}

extern "C" __global__ void chase(const int *next, int *last, int count) {  // declaration
    int at = threadIdx.x;
#pragma unroll 1
    for (int k = 0; k < count; k++)
        at = next[at];  // load
    last[threadIdx.x] = at;
}
