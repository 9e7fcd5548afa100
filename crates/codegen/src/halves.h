// Floats of 16 bits are held as their bits.
INLINE unsigned bits_of_float(float a) {
    unsigned bits;
    COPY(&bits, &a, 4);
    return bits;
}

INLINE float float_of_bits(unsigned bits) {
    float a;
    COPY(&a, &bits, 4);
    return a;
}

INLINE float float32_of_float16(unsigned short half) {
#ifdef __CUDA_ARCH__
    float a;
    asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(half));
    return a;
#else
    const unsigned size = half & 0x7fff, normal = (size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000);
    const unsigned subnormal = bits_of_float((int)size * 0x1p-24f);
    return float_of_bits((size < 0x400 ? subnormal : normal) | (half & 0x8000u) << 16);
#endif
}

INLINE unsigned short float16_of_float32(float a) {
#ifdef __CUDA_ARCH__
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(a));
    return half;
#else
    const unsigned bits = bits_of_float(a), size = bits & 0x7fffffff;
    const unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    // Floats from 0.5 on lie as far apart as the subnormal numbers do.
    const unsigned subnormal = bits_of_float(float_of_bits(size) + 0.5f) - 0x3f000000;
    const unsigned beyond = size > 0x7f800000 ? 0x7fff : 0x7c00;
    return (size < 0x38800000 ? subnormal : size < 0x47800000 ? normal : beyond) | (bits >> 16 & 0x8000);
#endif
}

INLINE float float32_of_bfloat16(unsigned short half) { return float_of_bits((unsigned)half << 16); }

INLINE unsigned short bfloat16_of_float32(float a) {
#if __CUDA_ARCH__ >= 800
    unsigned short half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(a));
    return half;
#else
    const unsigned bits = bits_of_float(a);
    return a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// The float beside `a` whose last bit is set, unless one equals it. To round that is to round `a` once.
INLINE float rounded_to_odd(double a) {
    const float near = (float)a;
    const int is_beyond = a < 0 ? near < a : near > a;
    return float_of_bits((bits_of_float(near) - is_beyond) | (near != a));
}

INLINE unsigned short float16_of_float64(double a) { return float16_of_float32(rounded_to_odd(a)); }
INLINE unsigned short bfloat16_of_float64(double a) { return bfloat16_of_float32(rounded_to_odd(a)); }
