/* These also replace the system's own, which use extensions of the compiler. */
#define NULL 0
#define FLT_MAX 3.40282347e+38f
#define FLT_MIN 1.17549435e-38f
#define FLT_EPSILON 1.19209290e-7f
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define INFINITY (1.0f / 0.0f)
#define HUGE_VAL (1.0 / 0.0)
#define assert(...)
#define static_assert(...)
#define _Complex_I 1.0fi

/* What loops commonly use without a header. A file's own definitions win. */
#define bool _Bool
#define true 1
#define false 0
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295u
#define LONG_MAX 9223372036854775807L
#define RAND_MAX 2147483647
#define M_E 2.7182818284590452354
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_LN2 0.69314718055994530942
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define __restrict restrict
#define __restrict__ restrict
#define __inline inline
#define __inline__ inline
#define __forceinline inline
#define __extension__
#define constexpr const
#define __declspec(...)
#define _Alignas(...) __attribute__((aligned))
#define alignas(...) __attribute__((aligned))
#define __builtin_assume_aligned(pointer, ...) (pointer)
#define __builtin_expect(value, expected) (value)
#define __assume_aligned(...)
#define _Static_assert(...)
#define LIKWID_MARKER_START(...)
#define LIKWID_MARKER_STOP(...)
#define LIKWID_MARKER_REGISTER(...)
#define LIKWID_MARKER_INIT
#define LIKWID_MARKER_THREADINIT
#define LIKWID_MARKER_CLOSE
