// Moves, and arithmetic on integers, bits and predicates.
#include "interpreter.h"

namespace sass {
namespace {

// Applies a sign as the adder does, so that a negated zero carries.
u64 with_sign(char sign, u32 x) { return sign == '-' ? u64(~x) + 1 : sign == '~' ? ~x : x; }

// The sources of one instruction, for one lane.
struct Sources {
  const Instruction &i;
  const Warp &w;
  u32 lane;

  u64 addend(size_t n) const { return with_sign(i.sources[n].sign, w.word(i.sources[n], lane)); }
  u32 operator[](size_t n) const { return addend(n); }
  // As a number, signed unless the instruction says otherwise.
  int64_t number(size_t n) const {
    return i.has("U32") ? int64_t((*this)[n]) : int32_t((*this)[n]);
  }
  // A predicate that is left out is false.
  bool holds(size_t n) const {
    if (n >= i.sources.size()) return false;
    const Operand &o = i.sources[n];
    return o.suffix == "SIGN" ? w.word(o, lane) >> 31 : w.holds(o, lane);
  }
};

Computed with_carries(u64 sum) { return {sum, u32(sum >> 32 >= 1) | u32(sum >> 32 >= 2) << 1}; }

u32 low_bits(u32 count) { return count >= 32 ? ~0u : (1u << count) - 1; }

// The count of a shift or the width of a field: `.W` wraps it, and otherwise it is clamped.
u32 bit_count(const Instruction &i, u32 count, u32 width = 32) {
  return i.has("W") ? count % width : std::min(count, width);
}

// Applies a truth table of three inputs to each bit.
u32 look_up(u32 a, u32 b, u32 c, u32 table) {
  u32 x = 0;
  for (u32 row : Bits{table & 0xFF})
    x |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return x;
}

Computed multiply_add(const Instruction &i, const Sources &s) {
  u64 product = u64(s.number(0)) * u64(s.number(1));
  if (!i.has("WIDE") && !i.has("HI")) return {product + s[2] + s.holds(3)};
  const Operand &third = i.sources[2];
  u64 addend = s.w.pair(third, s.lane);
  unsigned __int128 sum = product;
  sum += third.sign == '+' ? addend : ~addend;
  sum += (third.sign == '-') + s.holds(3);
  return {u64(sum) >> (i.has("HI") ? 32 : 0), u32(sum >> 64)};
}

// Adds a shifted value. `.HI` takes the upper word of a shifted pair.
Computed shift_add(const Instruction &i, const Sources &s) {
  bool has_upper = i.has("HI") && !i.has("SX32");
  u32 lower = s.w.word(i.sources[0], s.lane);
  u32 upper = has_upper ? s[2] : int32_t(lower) >> 31;
  u64 shifted = (u64(upper) << 32 | lower) << s[2 + has_upper];
  u64 first = with_sign(i.sources[0].sign, i.has("HI") ? shifted >> 32 : shifted);
  return with_carries(first + s.addend(1) + s.holds(3 + has_upper));
}

u32 compare(const Instruction &i, const Sources &s) {
  int64_t a = s.number(0), b = s.number(1);
  std::string_view how = i.modifiers[0];
  bool holds = how == "EQ"   ? a == b
               : how == "NE" ? a != b
               : how == "LT" ? a < b
               : how == "LE" ? a <= b
               : how == "GT" ? a > b
                             : a >= b;
  // Where the upper words are equal, the comparison of the lower words decides.
  if (i.has("EX") && a == b) holds = s.holds(3);
  return comparison_flags(i, holds, s.holds(2));
}

u32 funnel_shift(const Instruction &i, const Sources &s) {
  u32 count = bit_count(i, s[1], i.has("U64") || i.has("S64") ? 64 : 32);
  u64 pair = u64(s[2]) << 32 | s[0];
  __int128 whole = i.has("S32") || i.has("S64") ? __int128(int64_t(pair)) : __int128(pair);
  return u64(i.has("L") ? whole << count : whole >> count) >> (i.has("HI") ? 32 : 0);
}

u32 extend(u32 x, u32 bits, bool is_signed) {
  bool is_negative = is_signed && bits && x >> (bits - 1) & 1;
  return is_negative ? x | ~low_bits(bits) : x & low_bits(bits);
}

u32 find_leading_one(const Instruction &i, u32 x) {
  if (!i.has("U32") && x >> 31) x = ~x;
  if (!x) return ~0u;
  return i.has("SH") ? std::countl_zero(x) : 31 - std::countl_zero(x);
}

u32 reverse(u32 x) {
  u32 reversed = 0;
  for (u32 bit : Bits{x}) reversed |= 1u << (31 - bit);
  return reversed;
}

u32 permute(const Instruction &i, const Sources &s) {
  // Each mode is four ordinary selectors, of which the operand chooses one.
  static const std::map<std::string, std::array<u32, 4>> MODES = {
      {"F4E", {0x3210, 0x4321, 0x5432, 0x6543}}, {"B4E", {0x5670, 0x6701, 0x7012, 0x0123}},
      {"RC8", {0x0000, 0x1111, 0x2222, 0x3333}}, {"ECL", {0x3210, 0x3211, 0x3222, 0x3333}},
      {"ECR", {0x0000, 0x1110, 0x2210, 0x3210}}, {"RC16", {0x1010, 0x3232, 0x1010, 0x3232}},
  };
  u32 selectors = i.modifiers.empty() ? s[1] : MODES.at(i.modifiers[0])[s[1] % 4], x = 0;
  for (u32 byte = 0; byte < 4; byte++, selectors >>= 4) {
    u32 chosen = (u64(s[2]) << 32 | s[0]) >> 8 * (selectors & 7) & 0xFF;
    x |= (selectors & 8 ? (chosen >> 7) * 0xFF : chosen) << 8 * byte;
  }
  return x;
}

u32 dot_product(const Instruction &i, const Sources &s) {
  u32 terms = i.has("4A") ? 4 : 2, bits = 32 / terms, bytes = s[1] >> (i.has("HI") ? 16 : 0),
      sum = s[2];
  auto is_signed = [&](int from_end) { return i.modifiers.end()[-from_end][0] == 'S'; };
  for (u32 n = 0; n < terms; n++)
    sum += extend(s[0] >> bits * n, bits, is_signed(2)) * extend(bytes >> 8 * n, 8, is_signed(1));
  return sum;
}

u32 saturate(const Instruction &i, int32_t x) {
  int bits = i.has("U8") || i.has("S8") ? 8 : 16;
  if (i.has("U8") || i.has("U16")) return std::clamp(x, 0, (1 << bits) - 1);
  return std::clamp(x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1);
}

// Where the byte starts that B1, B2 or B3 names.
u32 byte_shift(std::string_view name) { return name.empty() ? 0 : 8 * (name[1] - '0'); }

Operand predicate(const Instruction &i, u32 number) {
  Operand o;
  o.kind = i.is_uniform() ? Kind::UNIFORM_PREDICATE : Kind::PREDICATE;
  o.number = number;
  return o;
}

u32 pack_predicates(const Instruction &i, const Sources &s) {
  u32 shift = i.modifiers.empty() ? 0 : byte_shift(i.modifiers[0]), mask = s[1] & 0xFF, bits = 0;
  for (u32 n : Bits{mask & low_bits(PT)}) bits |= s.w.holds(predicate(i, n), s.lane) << n;
  return (s[0] & ~(mask << shift)) | bits << shift;
}

u64 special_register(std::string_view name, const Warp &w, u32 lane) {
  u32 thread = w.first_thread + lane, own = 1u << lane;
  const Dimensions &size = w.launch->block;
  if (name == "TID.X") return thread % size[0];
  if (name == "TID.Y") return thread / size[0] % size[1];
  if (name == "TID.Z") return thread / size[0] / size[1];
  if (name.starts_with("CTAID.")) return w.block->index[name.back() - 'X'];
  if (name == "LANEID") return lane;
  if (name == "EQMASK") return own;
  if (name == "LTMASK") return own - 1;
  if (name == "LEMASK") return own | (own - 1);
  if (name == "GTMASK") return ~(own | (own - 1));
  if (name == "GEMASK") return ~(own - 1);
  if (name == "VIRTID") return w.slot << 8;
  if (name == "VIRTUALSMID") return w.multiprocessor;
  if (name == "SMEMSZ") return w.launch->shared_bytes;
  if (name == "CLOCKLO" || name == "GLOBALTIMERLO") return w.cycle;
  if (name == "CLOCKHI" || name == "GLOBALTIMERHI") return w.cycle >> 32;
  throw Unsupported("the special register is not known");
}

u64 move(const Instruction &i, const Sources &s) {
  if (i.bytes == 8) return s.w.pair(i.sources[0], s.lane);
  return extend(s[0], 8 * i.bytes, i.has("S8") || i.has("S16"));
}

}  // namespace

Computed compute_integer(const Instruction &i, Warp &w, u32 lane) {
  using enum Opcode;
  Sources s{i, w, lane};
  switch (i.opcode) {
    case MOV: return {move(i, s)};
    case S2R: return {special_register(i.sources[0].suffix, w, lane)};
    case SEL: return {s.holds(2) ? s[0] : s[1]};
    case IADD3:
      return with_carries(s.addend(0) + s.addend(1) + s.addend(2) + s.holds(3) + s.holds(4));
    case IMAD: return multiply_add(i, s);
    case LEA: return shift_add(i, s);
    case IABS: return {u64(std::abs(s.number(0)))};
    case IMNMX: return {(s.number(0) < s.number(1)) == s.holds(2) ? s[0] : s[1]};
    case VABSDIFF: return {u64(std::abs(s.number(0) - s.number(1))) + s[2]};
    case IDP: return {dot_product(i, s)};
    case I2I: return {saturate(i, s[0])};
    case ISETP: return {0, compare(i, s)};
    case LOP3: {
      u32 x = look_up(s[0], s[1], s[2], s[3]);
      return {x, i.has("PAND") ? x && s.holds(4) : x || s.holds(4)};
    }
    case PLOP3: {
      auto output = [&](size_t table) {
        return look_up(s.holds(0), s.holds(1), s.holds(2), s[table]) & 1;
      };
      return {0, output(3) | output(4) << 1};
    }
    case SHF: return {funnel_shift(i, s)};
    case SGXT: return {extend(s[0], bit_count(i, s[1]), !i.has("U32"))};
    case BMSK: return {u64(low_bits(bit_count(i, s[1]))) << bit_count(i, s[0])};
    case POPC: return {u64(std::popcount(s[0]))};
    case FLO: return {find_leading_one(i, s[0])};
    case BREV: return {reverse(s[0])};
    case PRMT: return {permute(i, s)};
    case P2R: return {pack_predicates(i, s)};
    case R2P:
      for (u32 n : Bits{s[1] & low_bits(PT)})
        w.set(predicate(i, n), lane, s[0] >> byte_shift(i.sources[0].suffix) >> n & 1);
      return {};
    case QSPC:
      return {0, space_of(w.address(i.sources[0], lane, true)) == Space(i.modifiers.back()[0])};
    default: throw Unsupported("it is not an integer instruction");
  }
}

}  // namespace sass
