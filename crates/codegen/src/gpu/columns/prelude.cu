extern __shared__ Pack<char, 16> shared[];

// Starts to copy an element to shared memory.
template <class T> __device__ void stage(T* near, const char* far) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) >= 4) {
        const unsigned to = __cvta_generic_to_shared(near);
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" :: "r"(to), "l"(far), "n"(sizeof(T)) : "memory");
        return;
    }
#endif
    *near = *(const T*)far;
}

__device__ inline void wait_for_stages() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}
