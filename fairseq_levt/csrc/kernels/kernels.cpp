// Each instruction set gives its vector's width, its tile, its 8-bit dot product and its way to
// store each lane's low byte. The rest is the same text, compiled once for each. All dot products
// are exact, so their sums agree.
#include "kernels/kernels.h"

#include <algorithm>  // IWYU pragma: keep, for each_target.h
#include <cmath>      // IWYU pragma: keep, for each_target.h
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>  // IWYU pragma: keep, for sparse_avx2.h
#include <stdexcept>
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <arm_neon.h>
#include <sys/auxv.h>
#define LEVT_ARM_DOT
#endif

// `kOffset` is added to each activation, where the instruction takes unsigned ones.
#define LEVT_SHAPE(lanes, vectors, rows, int8_rows, offset)                              \
  constexpr int kLanes = lanes, kVectors = vectors, kRows = rows, kInt8Rows = int8_rows; \
  constexpr int kOffset = offset;                                                        \
  using Vec = float __attribute__((vector_size(4 * lanes)));                             \
  using IntVec = int32_t __attribute__((vector_size(4 * lanes)));
#define LEVT_INLINE LEVT_TARGET __attribute__((always_inline)) inline

namespace levt {
namespace {

namespace portable {
#define LEVT_TARGET
LEVT_SHAPE(4, 4, 3, 2, 0)
LEVT_INLINE void store_bytes(void* to, IntVec values) {
  const auto bytes = __builtin_convertvector(values, uint8_t __attribute__((vector_size(4))));
  std::memcpy(to, &bytes, sizeof bytes);
}
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  using Bits = uint32_t __attribute__((vector_size(16)));
  for (int shift = 0; shift < 32; shift += 8) {
    sums += ((IntVec)((Bits)w << (24 - shift)) >> 24) * int32_t{int8_t(quad >> shift)};
  }
  return sums;
}
#include "kernels/each_target.h"
#undef LEVT_TARGET
}  // namespace portable

#if defined(__x86_64__)
namespace avx2 {
#define LEVT_TARGET __attribute__((target("avx2,fma")))
LEVT_SHAPE(8, 2, 6, 4, 0)
LEVT_INLINE void store_bytes(void* to, IntVec values) {
  const __m256i lows = _mm256_shuffle_epi8((__m256i)values, _mm256_set1_epi32(0x0c080400));
  const __m128i both =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(lows), _mm256_extracti128_si256(lows, 1));
  _mm_storel_epi64(static_cast<__m128i*>(to), both);
}
// The activation's sign moves to the weight, so that two products always fit in 16 bits.
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  const __m256i x = _mm256_set1_epi32(quad);
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(x), _mm256_sign_epi8((__m256i)w, x));
  return sums + (IntVec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#include "kernels/each_target.h"
// These two build on it.
#include "kernels/bounded_avx2.h"
#include "kernels/sparse_avx2.h"
#undef LEVT_TARGET
}  // namespace avx2

#if defined(__clang__) ? __clang_major__ >= 13 : __GNUC__ >= 11
#define LEVT_AVX_VNNI
namespace avx_vnni {
#define LEVT_TARGET __attribute__((target("avx2,fma,avxvnni")))
LEVT_SHAPE(8, 2, 6, 6, 128)
using avx2::store_bytes;
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  return (IntVec)_mm256_dpbusd_avx_epi32((__m256i)sums, _mm256_set1_epi32(quad), (__m256i)w);
}
#include "kernels/each_target.h"
#undef LEVT_TARGET
}  // namespace avx_vnni
#endif

namespace avx512 {
#define LEVT_TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,fma")))
LEVT_SHAPE(16, 4, 6, 4, 0)
LEVT_INLINE void store_bytes(void* to, IntVec values) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm512_cvtepi32_epi8((__m512i)values));
}
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  const __m512i x = _mm512_set1_epi32(quad), weights = (__m512i)w;
  const __m512i signs = _mm512_mask_sub_epi8(weights, _mm512_movepi8_mask(x), __m512i{}, weights);
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(x), signs);
  return sums + (IntVec)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}
#include "kernels/each_target.h"
#undef LEVT_TARGET
}  // namespace avx512

namespace avx512_vnni {
#define LEVT_TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,fma")))
LEVT_SHAPE(16, 4, 6, 6, 128)
using avx512::store_bytes;
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  // With the intrinsic, GCC copies each sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(_mm512_set1_epi32(quad)), "v"(w));
  return sums;
}
#include "kernels/each_target.h"
#undef LEVT_TARGET
}  // namespace avx512_vnni
#endif

#if defined(LEVT_ARM_DOT)
namespace arm_dot {
#define LEVT_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
LEVT_SHAPE(4, 4, 6, 6, 0)
LEVT_INLINE void store_bytes(void* to, IntVec values) {
  const int16x4_t halves = vmovn_s32((int32x4_t)values);
  const int32_t quad = vget_lane_s32((int32x2_t)vmovn_s16(vcombine_s16(halves, halves)), 0);
  std::memcpy(to, &quad, sizeof quad);
}
LEVT_INLINE IntVec dot(IntVec sums, int32_t quad, IntVec w) {
  return (IntVec)vdotq_s32((int32x4_t)sums, (int8x16_t)w, (int8x16_t)vdupq_n_s32(quad));
}
#include "kernels/each_target.h"
#undef LEVT_TARGET
}  // namespace arm_dot
#endif

}  // namespace

const std::vector<const Kernels*>& usable_kernels() {
  static const auto* found = [] {
    auto* usable = new std::vector<const Kernels*>;
    const auto add = [&](bool is_usable, Kernels kernels, const char* name) {
      kernels.name = name;
      if (is_usable) usable->push_back(new Kernels(kernels));
    };
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512dq");
    const auto on_x86 = [](Kernels kernels, bool has_vnni) {
      if (!has_vnni) kernels.bounded_int8 = {avx2::quantise_bounded, avx2::multiply_bounded};
      kernels.multiply_sparse = avx2::multiply_sparse;
      kernels.sparse_below = has_vnni ? 0.05f : 0.22f;
      return kernels;
    };
    add(has_avx512 && __builtin_cpu_supports("avx512vnni"), on_x86(avx512_vnni::kAll, true),
        "avx512_vnni");
    add(has_avx512, on_x86(avx512::kAll, false), "avx512");
#if defined(LEVT_AVX_VNNI)
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    add(has_avx2 && (features & 1 << 4), on_x86(avx_vnni::kAll, true), "avx_vnni");
#endif
    add(has_avx2, on_x86(avx2::kAll, false), "avx2");
#elif defined(LEVT_ARM_DOT)
    add(getauxval(AT_HWCAP) & HWCAP_ASIMDDP, arm_dot::kAll, "arm_dot");
#endif
    add(true, portable::kAll, "portable");
    return usable;
  }();
  return *found;
}

const Kernels& kernels() {
  static const Kernels* chosen = [] {
    const char* wanted = std::getenv("FAIRSEQ_LEVT_KERNELS");
    std::string names;
    for (const Kernels* usable : usable_kernels()) {
      if (!wanted || !*wanted || std::strcmp(wanted, usable->name) == 0) return usable;
      names += std::string(" ") + usable->name;
    }
    throw std::domain_error("FAIRSEQ_LEVT_KERNELS names none of this processor's:" + names);
  }();
  return *chosen;
}

}  // namespace levt
