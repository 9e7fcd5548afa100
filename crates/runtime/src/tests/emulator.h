// Enough of CUDA to run a generated kernel on the CPU, one thread after another.
// System headers are left out, because they would take longer to compile than the kernel.

#define __global__
#define __device__
#define __launch_bounds__(threads)

struct Dim { unsigned x, y, z; } blockIdx, blockDim, gridDim, threadIdx;

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(exp) UNARY(sin)
BINARY(atan2) BINARY(pow) BINARY(fmod)

extern "C" {
double fma(double, double, double);
float fmaf(float, float, float);
void* memcpy(void*, const void*, unsigned long);
long read(int, void*, unsigned long);
long write(int, const void*, unsigned long);
void __asan_poison_memory_region(const volatile void*, unsigned long);
void __asan_unpoison_memory_region(const volatile void*, unsigned long);
}

template <class T> T from_bits(unsigned long long bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
#define __int_as_float from_bits<float>
#define __longlong_as_double from_bits<double>

// Becomes whatever type a kernel's parameter has.
struct Word {
    unsigned long long bits;
    template <class T> operator T() const { return from_bits<T>(bits); }
};

#define EACH(index, size) \
    for (index.z = 0; index.z < size.z; ++index.z) \
    for (index.y = 0; index.y < size.y; ++index.y) \
    for (index.x = 0; index.x < size.x; ++index.x)
