// The vector type, and the few operations that differ between instruction sets.
#pragma once

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define NPTN_INLINE inline __attribute__((always_inline))
#define NPTN_UNROLL _Pragma("GCC unroll 16")

namespace nptn {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// XLA aligns buffers to 16 bytes at least, and no more is assumed.
typedef float Floats __attribute__((vector_size(4 * kLanes), aligned(16), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes), aligned(16), may_alias));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes), aligned(16), may_alias));

NPTN_INLINE Floats Splat(float value) { return value - Floats{}; }

// `value` where `mask` is set, and zero elsewhere.
NPTN_INLINE Floats Keep(Ints mask, Floats value) { return (Floats)(mask & (Ints)value); }

NPTN_INLINE Ints Select(Ints mask, Ints yes, Ints no) { return (mask & yes) | (~mask & no); }

NPTN_INLINE float SumLanes(Floats value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  __builtin_memcpy(parts, &value, sizeof value);
  for (int i = 1; i < kLanes / 4; ++i) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// Larger(a, b): the maximum, which is NaN if b is.
// EitherNan(a, b): a mask, whose set lanes are themselves NaNs.
// Pick(four, index): four[index & 3] in each lane.
#if defined(__AVX512F__)
NPTN_INLINE Floats Larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (a != a) | (b != b); }
NPTN_INLINE Floats Pick(const float* four, Words index) {
  return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(four)), (__m512i)index);
}
#elif defined(__AVX2__)
NPTN_INLINE Floats Larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (Ints)_mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
NPTN_INLINE Floats Pick(const float* four, Words index) {
  return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128*)four), (__m256i)index);
}
#else
NPTN_INLINE Floats Larger(Floats a, Floats b) { return (Floats)Select(a > b, (Ints)a, (Ints)b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (a != a) | (b != b); }
NPTN_INLINE Floats Pick(const float* four, Words index) {
  index &= 3;
#if defined(__aarch64__)
  const Words bytes = index * 0x04040404u + 0x03020100u;
  return (Floats)vqtbl1q_u8((uint8x16_t)vld1q_f32(four), (uint8x16_t)bytes);
#else
  return Floats{four[index[0]], four[index[1]], four[index[2]], four[index[3]]};
#endif
}
#endif

}  // namespace nptn
