template <class T, int N> struct alignas(sizeof(T) * N) Pack { T v[N]; };

// Loads a pack that may reach past the bytes low..high of an array, with zero for what does.
template <class T, int N>
__device__ Pack<T, N> load_within(const char* array, long long at, long long low, long long high) {
    if (at >= low && at + (long long)sizeof(Pack<T, N>) <= high) return *(const Pack<T, N>*)(array + at);
    Pack<T, N> pack;
    for (int l = 0; l < N; ++l, at += sizeof(T)) pack.v[l] = at >= low && at < high ? *(const T*)(array + at) : 0;
    return pack;
}

// Loads 4 or 8 bytes that the kernel never writes, and has the L2 cache fetch the 256 bytes around them.
template <class T, int N> __device__ Pack<T, N> load_widely(const char* address) {
    Pack<T, N> pack;
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 2) {
        unsigned words[2];
        if (N == 2) asm("ld.global.nc.L2::256B.b32 %0, [%1];" : "=r"(words[0]) : "l"(address));
        else asm("ld.global.nc.L2::256B.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(address));
#pragma unroll
        for (int l = 0; l < N; l += 2) asm("mov.b32 {%0, %1}, %2;" : "=h"(pack.v[l]), "=h"(pack.v[l + 1]) : "r"(words[l / 2]));
    } else if (sizeof(T) == 4) asm("ld.global.nc.L2::256B.f32 %0, [%1];" : "=f"(*(float*)pack.v) : "l"(address));
    else asm("ld.global.nc.L2::256B.f64 %0, [%1];" : "=d"(*(double*)pack.v) : "l"(address));
#else
    pack = *(const Pack<T, N>*)address;
#endif
    return pack;
}

__device__ inline void prefetch(const char* address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" :: "l"(address));
#endif
}

// Hides that a value is the same in every round, so that nothing that follows from it takes a register.
__device__ inline int unknown(int value) {
    asm volatile("" : "+r"(value));
    return value;
}
