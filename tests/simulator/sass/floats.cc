// Floating-point arithmetic and conversions. The approximate functions of MUFU are computed
// exactly, so their last bits may differ from a card's.
#include <cfenv>
#include <cmath>

#include "interpreter.h"

namespace sass {
namespace {

using half = _Float16;

// Puts the host in the instruction's rounding mode for as long as it lives.
struct Rounding {
  int mode;
  explicit Rounding(const Instruction &i) {
    mode = i.has("RZ") || i.has("TRUNC")   ? FE_TOWARDZERO
           : i.has("RM") || i.has("FLOOR") ? FE_DOWNWARD
           : i.has("RP") || i.has("CEIL")  ? FE_UPWARD
                                           : FE_TONEAREST;
    if (mode != FE_TONEAREST) fesetround(mode);
  }
  ~Rounding() {
    if (mode != FE_TONEAREST) fesetround(FE_TONEAREST);
  }
};

float flushed(const Instruction &i, float x) {
  return std::fpclassify(x) == FP_SUBNORMAL && i.has("FTZ") ? std::copysign(0.0f, x) : x;
}

// The sources of one instruction, for one lane.
struct Sources {
  const Instruction &i;
  const Warp &w;
  u32 lane;

  template <class Real>
  Real with_sign(size_t n, Real x) const {
    if (i.sources[n].is_absolute) x = std::abs(x);
    return i.sources[n].sign == '-' ? -x : x;
  }
  u32 word(size_t n) const { return w.word(i.sources[n], lane); }
  bool holds(size_t n) const { return w.holds(i.sources[n], lane); }
  float f32(size_t n) const { return with_sign(n, flushed(i, std::bit_cast<float>(word(n)))); }
  // An immediate is the upper word of a double.
  double f64(size_t n) const {
    return i.sources[n].kind == Kind::IMMEDIATE
               ? upper(n)
               : with_sign(n, std::bit_cast<double>(w.pair(i.sources[n], lane)));
  }
  double upper(size_t n) const { return with_sign(n, std::bit_cast<double>(u64(word(n)) << 32)); }
  // One of a pair of halves. A suffix such as H1_H1 takes the same one for both.
  double f16(size_t n, int which) const {
    if (const std::string &suffix = i.sources[n].suffix; !suffix.empty()) which = suffix[1] - '0';
    return with_sign(n, double(std::bit_cast<half>(uint16_t(word(n) >> 16 * which))));
  }
  double of_type(size_t n, std::string_view type) const {
    return type == "F64" ? f64(n) : type == "F16" ? f16(n, 0) : f32(n);
  }
};

// A card gives one and the same NaN for every single or half result.
u64 bits32(const Instruction &i, float x) {
  if (i.has("SAT")) x = x > 0 ? std::min(x, 1.0f) : 0;
  return std::isnan(x) ? 0x7FFFFFFF : std::bit_cast<u32>(flushed(i, x));
}
u64 bits16(double x) { return std::isnan(x) ? 0x7FFF : std::bit_cast<uint16_t>(half(x)); }
u64 bits64(double x) { return std::bit_cast<u64>(x); }
u64 bits_of_type(const Instruction &i, double x, std::string_view type) {
  return type == "F64" ? bits64(x) : type == "F16" ? bits16(x) : bits32(i, x);
}

// `how` is such as LT, or LTU, which also holds if either side is a NaN.
bool compare(std::string_view how, double a, double b) {
  bool is_unordered = std::isunordered(a, b);
  if (how == "NUM" || how == "NAN") return is_unordered == (how == "NAN");
  if (is_unordered) return how.ends_with('U');
  how = how.substr(0, 2);
  return how == "EQ"   ? a == b
         : how == "NE" ? a != b
         : how == "LT" ? a < b
         : how == "LE" ? a <= b
         : how == "GT" ? a > b
                       : a >= b;
}

float least_or_greatest(const Instruction &i, float a, float b, bool wants_least) {
  if (std::isunordered(a, b)) return i.has("NAN") ? NAN : std::isnan(a) ? b : a;
  bool is_less = a == b ? std::signbit(a) : a < b;
  return is_less == wants_least ? a : b;
}

// Whether a division needs its slow path. That path is always right, so this errs towards it.
bool is_hard_division(float a, float b) {
  auto is_moderate = [](float x) { return std::abs(x) > 0x1p-60f && std::abs(x) < 0x1p60f; };
  return !is_moderate(a) || !is_moderate(b);
}

u64 special_function(const Instruction &i, const Sources &s) {
  std::string_view name = i.modifiers[0];
  if (name == "RCP64H") return bits64(1 / s.upper(0)) >> 32;
  if (name == "RSQ64H") return bits64(1 / std::sqrt(s.upper(0))) >> 32;
  if (name == "TANH") return bits32(i, std::tanh(s.f32(0)));
  auto normal = [](float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x;
  };
  double x = normal(s.f32(0));
  // The angle of SIN and COS is in turns.
  double y = name == "RCP"    ? 1 / x
             : name == "RSQ"  ? 1 / std::sqrt(x)
             : name == "SQRT" ? std::sqrt(x)
             : name == "EX2"  ? std::exp2(x)
             : name == "LG2"  ? std::log2(x)
             : name == "SIN"  ? std::sin(2 * M_PI * x)
                              : std::cos(2 * M_PI * x);
  return bits32(i, normal(y));
}

// The two types of a conversion. Those of 32 bits are not spelt out.
std::string_view float_type(const Instruction &i) {
  return i.has("F64") ? "F64" : i.has("F16") ? "F16" : "F32";
}
struct IntegerType {
  bool is_signed = true;
  int bits = 32;
  explicit IntegerType(const Instruction &i) {
    for (const std::string &m : i.modifiers)
      if ((m[0] == 'U' || m[0] == 'S') && isdigit(m[1]))
        is_signed = m[0] == 'S', bits = std::stoi(m.substr(1));
  }
};

u64 to_integer(const Instruction &i, const Sources &s) {
  IntegerType type(i);
  double x = std::nearbyint(s.of_type(0, float_type(i)));
  if (std::isnan(x)) return i.has("NTZ") ? 0 : 1ull << (type.bits - 1);
  __int128 limit = __int128(1) << (type.bits - type.is_signed);
  return std::clamp<__int128>(std::clamp(x, -0x1p65, 0x1p65), type.is_signed ? -limit : 0,
                              limit - 1);
}

u64 from_integer(const Instruction &i, const Sources &s) {
  IntegerType type(i);
  // A suffix such as B2 or H1 names a byte or a half of the register.
  const std::string &suffix = i.sources[0].suffix;
  u64 raw =
      type.bits == 64
          ? s.w.pair(i.sources[0], s.lane)
          : s.word(0) >> (suffix.empty() ? 0 : (suffix[0] == 'B' ? 8 : 16) * (suffix[1] - '0'));
  int spare = 64 - type.bits;
  // A long double holds 64 bits exactly, so there is only one rounding.
  long double x = type.is_signed ? static_cast<long double>(int64_t(raw << spare) >> spare)
                                 : static_cast<long double>(raw << spare >> spare);
  return i.has("F64") ? bits64(x) : i.has("F16") ? bits16(x) : bits32(i, x);
}

u64 half_pair(const Instruction &i, const Sources &s) {
  auto one = [&](int which) {
    double a = s.f16(0, which), b = s.f16(1, which);
    return i.opcode == Opcode::HADD2   ? a + b
           : i.opcode == Opcode::HMUL2 ? a * b
                                       : std::fma(a, b, s.f16(2, which));
  };
  return i.has("F32") ? bits32(i, one(0)) : bits16(one(1)) << 16 | bits16(one(0));
}

float product_scale(const Instruction &i) {
  if (i.modifiers.empty()) return 1;
  return i.has("M2")   ? 2
         : i.has("M4") ? 4
         : i.has("M8") ? 8
         : i.has("D2") ? 0.5
         : i.has("D4") ? 0.25
         : i.has("D8") ? 0.125
                       : 1;
}

// Not inlined, so that the compiler cannot move arithmetic past a change of rounding mode.
[[gnu::noinline]] Computed compute(const Instruction &i, const Sources &s) {
  using enum Opcode;
  switch (i.opcode) {
    case FADD: return {bits32(i, s.f32(0) + s.f32(1))};
    case FMUL: return {bits32(i, double(s.f32(0)) * s.f32(1) * product_scale(i))};
    case FFMA: return {bits32(i, std::fma(s.f32(0), s.f32(1), s.f32(2)))};
    case FMNMX: return {bits32(i, least_or_greatest(i, s.f32(0), s.f32(1), s.holds(2)))};
    case FSEL: return {std::bit_cast<u32>(s.f32(s.holds(2) ? 0 : 1))};
    case FSET:
      return {bits32(
          i, comparison_flags(i, compare(i.modifiers[1], s.f32(0), s.f32(1)), s.holds(2)) & 1)};
    case FSETP:
      return {0, comparison_flags(i, compare(i.modifiers[0], s.f32(0), s.f32(1)), s.holds(2))};
    case FCHK: return {0, is_hard_division(s.f32(0), s.f32(1))};
    case MUFU: return {special_function(i, s)};
    case DADD: return {bits64(s.f64(0) + s.f64(1))};
    case DMUL: return {bits64(s.f64(0) * s.f64(1))};
    case DFMA: return {bits64(std::fma(s.f64(0), s.f64(1), s.f64(2)))};
    case DSETP:
      return {0, comparison_flags(i, compare(i.modifiers[0], s.f64(0), s.f64(1)), s.holds(2))};
    case HADD2:
    case HMUL2:
    case HFMA2: return {half_pair(i, s)};
    case F2FP: return {bits16(s.f32(0)) << 16 | bits16(s.f32(1))};
    case F2F: {
      size_t first = i.has("FTZ");
      return {bits_of_type(i, s.of_type(0, i.modifiers[first + 1]), i.modifiers[first])};
    }
    case FRND: return {bits_of_type(i, std::nearbyint(s.of_type(0, float_type(i))), float_type(i))};
    case F2I: return {to_integer(i, s)};
    case I2F: return {from_integer(i, s)};
    default: throw Unsupported("it is not a floating-point instruction");
  }
}

}  // namespace

Computed compute_float(const Instruction &i, const Warp &w, u32 lane) {
  Rounding rounding(i);
  return compute(i, {i, w, lane});
}

}  // namespace sass
