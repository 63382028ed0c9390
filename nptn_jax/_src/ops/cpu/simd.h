// The vector type, and the few operations that differ between instruction sets.
#pragma once

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define NPTN_INLINE inline __attribute__((always_inline))
#define NPTN_INLINE_LAMBDA __attribute__((always_inline))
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
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// Wrapped so that a std::vector keeps the element's attributes.
struct alignas(sizeof(Floats)) Sum {
  Floats lanes;
};

NPTN_INLINE Floats Splat(float value) { return value - Floats{}; }

// Stops the compiler from loading a value again for each use, which halves the loops' speed.
NPTN_INLINE Floats InRegister(Floats value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
  return value;
}

// sum[i][j] += a(i) * b(j). The shorter side stays in registers, so that sixteen suffice.
template <int I, int J, typename A, typename B>
NPTN_INLINE void AddOuterProduct(Floats (&sum)[I][J], A a, B b) {
  Floats held[I <= J ? I : J];
  if constexpr (I <= J) {
    NPTN_UNROLL for (int i = 0; i < I; ++i) held[i] = InRegister(a(i));
    NPTN_UNROLL for (int j = 0; j < J; ++j) {
      const Floats value = I == 1 ? b(j) : InRegister(b(j));
      NPTN_UNROLL for (int i = 0; i < I; ++i) sum[i][j] += held[i] * value;
    }
  } else {
    NPTN_UNROLL for (int j = 0; j < J; ++j) held[j] = InRegister(b(j));
    NPTN_UNROLL for (int i = 0; i < I; ++i) {
      const Floats value = J == 1 ? a(i) : InRegister(a(i));
      NPTN_UNROLL for (int j = 0; j < J; ++j) sum[i][j] += held[j] * value;
    }
  }
}

// `value` where `mask` is set, and zero elsewhere.
NPTN_INLINE Floats Keep(Ints mask, Floats value) { return (Floats)(mask & (Ints)value); }

NPTN_INLINE Ints Select(Ints mask, Ints yes, Ints no) { return (mask & yes) | (~mask & no); }

NPTN_INLINE float SumLanes(Floats value) {
  Four parts[kLanes / 4];
  __builtin_memcpy(parts, &value, sizeof value);
  for (int i = 1; i < kLanes / 4; ++i) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// Larger(a, b): the maximum, which is NaN if b is.
// EitherNan(a, b): a mask, whose set lanes are themselves NaNs.
// Low(a, b), High(a, b): the low or high halves of each four lanes, interleaved.
// Join(four): the vector whose i-th four lanes are four(i).
// Pick(four, index): four[index & 3] in each lane.
#if defined(__AVX512F__)
NPTN_INLINE Floats Larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (a != a) | (b != b); }
NPTN_INLINE Floats Low(Floats a, Floats b) { return _mm512_unpacklo_ps(a, b); }
NPTN_INLINE Floats High(Floats a, Floats b) { return _mm512_unpackhi_ps(a, b); }
template <typename Get>
NPTN_INLINE Floats Join(Get four) {
  const __m512 low = _mm512_insertf32x4(_mm512_castps128_ps512(four(0)), four(1), 1);
  return _mm512_insertf32x4(_mm512_insertf32x4(low, four(2), 2), four(3), 3);
}
NPTN_INLINE Floats Pick(const float* four, Words index) {
  return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(four)), (__m512i)index);
}
#elif defined(__AVX2__)
NPTN_INLINE Floats Larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (Ints)_mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
NPTN_INLINE Floats Low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
NPTN_INLINE Floats High(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
template <typename Get>
NPTN_INLINE Floats Join(Get four) {
  return _mm256_set_m128(four(1), four(0));
}
NPTN_INLINE Floats Pick(const float* four, Words index) {
  return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128*)four), (__m256i)index);
}
#else
NPTN_INLINE Floats Larger(Floats a, Floats b) { return (Floats)Select(a > b, (Ints)a, (Ints)b); }
NPTN_INLINE Ints EitherNan(Floats a, Floats b) { return (a != a) | (b != b); }
NPTN_INLINE Floats Low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
NPTN_INLINE Floats High(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }
template <typename Get>
NPTN_INLINE Floats Join(Get four) {
  return four(0);
}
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

// Transposes each 4x4 block of four vectors.
NPTN_INLINE void Transpose(Floats (&v)[4]) {
  const Floats a = Low(v[0], v[2]), b = Low(v[1], v[3]), c = High(v[0], v[2]), d = High(v[1], v[3]);
  v[0] = Low(a, b), v[1] = High(a, b), v[2] = Low(c, d), v[3] = High(c, d);
}

#if defined(__AVX512F__)
// The even or the odd quarters of a, and then those of b.
template <bool kOdd>
NPTN_INLINE Floats Quarters(Floats a, Floats b) {
  return (Floats)_mm512_shuffle_i32x4((__m512i)a, (__m512i)b, kOdd ? 0xdd : 0x88);
}

// Transposes sixteen vectors, so that a pixel's channels move as one whole cache line. The lanes'
// images tend to share a cache set, which holds fewer than sixteen lines: moved four channels at a
// time, each line would be fetched four times.
NPTN_INLINE void Transpose(Floats (&v)[16]) {
  Floats four[4][4];
  NPTN_UNROLL for (int i = 0; i < 16; ++i) four[i / 4][i % 4] = v[i];
  NPTN_UNROLL for (int group = 0; group < 4; ++group) Transpose(four[group]);
  NPTN_UNROLL for (int i = 0; i < 4; ++i) {
    const Floats a = Quarters<0>(four[0][i], four[1][i]), b = Quarters<0>(four[2][i], four[3][i]);
    const Floats c = Quarters<1>(four[0][i], four[1][i]), d = Quarters<1>(four[2][i], four[3][i]);
    v[i] = Quarters<0>(a, b), v[4 + i] = Quarters<0>(c, d);
    v[8 + i] = Quarters<1>(a, b), v[12 + i] = Quarters<1>(c, d);
  }
}
#endif

// vectors[c * stride][lane] = pixel[lane][c], for each of `count` channels.
NPTN_INLINE void PixelsToLanes(float* const (&pixel)[kLanes], int64_t count, Floats* vectors,
                               int64_t stride) {
  int64_t c = 0;
#if defined(__AVX512F__)
  for (; c + 16 <= count; c += 16) {
    Floats v[16];
    NPTN_UNROLL for (int lane = 0; lane < 16; ++lane) v[lane] = _mm512_loadu_ps(pixel[lane] + c);
    Transpose(v);
    NPTN_UNROLL for (int i = 0; i < 16; ++i) vectors[(c + i) * stride] = v[i];
  }
#endif
  for (; c + 4 <= count; c += 4) {
    Floats v[4];
    NPTN_UNROLL for (int i = 0; i < 4; ++i) {
      v[i] = Join([&](int group) { return *(const Four*)(pixel[4 * group + i] + c); });
    }
    Transpose(v);
    NPTN_UNROLL for (int i = 0; i < 4; ++i) vectors[(c + i) * stride] = v[i];
  }
  for (; c < count; ++c) {
    Floats value{};
    NPTN_UNROLL for (int lane = 0; lane < kLanes; ++lane) value[lane] = pixel[lane][c];
    vectors[c * stride] = value;
  }
}

// The reverse, which stores or adds.
template <bool kAdd>
NPTN_INLINE void LanesToPixels(const Floats* vectors, int64_t stride, int64_t count,
                               float* const (&pixel)[kLanes]) {
  int64_t c = 0;
#if defined(__AVX512F__)
  for (; c + 16 <= count; c += 16) {
    Floats v[16];
    NPTN_UNROLL for (int i = 0; i < 16; ++i) v[i] = vectors[(c + i) * stride];
    Transpose(v);
    NPTN_UNROLL for (int lane = 0; lane < 16; ++lane) {
      float* to = pixel[lane] + c;
      _mm512_storeu_ps(to, kAdd ? _mm512_loadu_ps(to) + v[lane] : v[lane]);
    }
  }
#endif
  for (; c + 4 <= count; c += 4) {
    Floats v[4];
    NPTN_UNROLL for (int i = 0; i < 4; ++i) v[i] = vectors[(c + i) * stride];
    Transpose(v);
    NPTN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      Four* to = (Four*)(pixel[lane] + c);
      const Four value = ((const Four*)&v[lane % 4])[lane / 4];
      *to = kAdd ? *to + value : value;
    }
  }
  for (; c < count; ++c) {
    NPTN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      const float value = vectors[c * stride][lane];
      pixel[lane][c] = kAdd ? pixel[lane][c] + value : value;
    }
  }
}

}  // namespace nptn
