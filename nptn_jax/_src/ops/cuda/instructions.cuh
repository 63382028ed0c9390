// What CUDA C++ can say only in assembly. The tests' emulator brings its own.
#pragma once

#ifdef __CUDACC__

// The same pointer into global memory. nvcc would else work it out again for each load.
template <typename T>
__device__ __forceinline__ const T* Pinned(const T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The same number, which nvcc then keeps in a register.
__device__ __forceinline__ unsigned Opaque(unsigned word) {
  asm("" : "+r"(word));
  return word;
}

__device__ __forceinline__ float MaxOrNan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

// C (16 x 8) += A (16 x 8) B (8 x 8), by a whole warp. It reads 10 bits of each operand's mantissa.
// Lane 4 * quad + member holds
//   a: A[quad][member], A[quad + 8][member], A[quad][member + 4], A[quad + 8][member + 4]
//   b: B[member][quad], B[member + 4][quad]
//   c: C[quad][2 * member], the next in its row, C[quad + 8][2 * member], the next in its row
__device__ __forceinline__ void MultiplyTiles(const float (&a)[4], const float (&b)[2], float& c0,
                                              float& c1, float& c2, float& c3) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// The same with A (16 x 4) and B (4 x 8), which are the first halves of `a` and `b` above.
__device__ __forceinline__ void MultiplyHalfTiles(const float (&a)[2], float b, float& c0,
                                                  float& c1, float& c2, float& c3) {
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(b)));
}

#endif
