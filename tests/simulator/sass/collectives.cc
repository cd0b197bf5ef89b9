// Instructions whose result depends on other lanes. They involve just the lanes that run together:
// ptxas puts a WARPSYNC first wherever it cannot tell that those are the right ones.
#include "interpreter.h"

namespace sass {
namespace {

u32 lanes_equal_to(const Instruction &i, const Warp &w, u32 active, u32 lane) {
  auto value = [&](u32 of) {
    return i.has("U64") ? w.pair(i.sources[0], of) : w.word(i.sources[0], of);
  };
  u32 lanes = 0;
  for (u32 other : Bits{active}) lanes |= u32(value(other) == value(lane)) << other;
  return lanes;
}

u32 reduce(const Instruction &i, const Warp &w, u32 active) {
  u32 all = w.word(i.sources[0], *Bits{active});
  for (u32 lane : Bits{active & (active - 1)}) {
    u32 x = w.word(i.sources[0], lane);
    bool is_less = i.has("S32") ? int32_t(x) < int32_t(all) : x < all;
    if (i.has("SUM"))
      all += x;
    else if (i.has("OR"))
      all |= x;
    else if (i.has("XOR"))
      all ^= x;
    else if (i.has("MIN"))
      all = is_less ? x : all;
    else if (i.has("MAX"))
      all = is_less ? all : x;
    else
      all &= x;
  }
  return all;
}

// As the PTX manual defines `shfl.sync`.
Computed shuffle(const Instruction &i, const Warp &w, int lane) {
  int b = w.word(i.sources[1], lane) & 31, c = w.word(i.sources[2], lane), segment = c >> 8 & 31;
  int last = (lane & segment) | (c & 31 & ~segment);
  int from = i.has("UP")     ? lane - b
             : i.has("DOWN") ? lane + b
             : i.has("BFLY") ? lane ^ b
                             : (lane & segment) | (b & ~segment);
  bool is_inside = i.has("UP") ? from >= last : from <= last;
  return {w.word(i.sources[0], is_inside ? from : lane), is_inside};
}

Computed compute(const Instruction &i, const Warp &w, u32 active, u32 lane) {
  using enum Opcode;
  switch (i.opcode) {
    case VOTE: {
      u32 ballot = w.lanes_where(i.sources[0]) & active;
      return {ballot, i.has("ANY") ? ballot != 0 : ballot == active || (i.has("EQ") && !ballot)};
    }
    case MATCH: {
      u32 equal = lanes_equal_to(i, w, active, lane);
      return {i.has("ANY") || equal == active ? equal : 0, equal == active};
    }
    case REDUX: return {reduce(i, w, active)};
    case SHFL: return shuffle(i, w, lane);
    case R2UR: return {w.word(i.sources[0], lane), lanes_equal_to(i, w, active, lane) != active};
    case B2R:
      if (!w.tally) throw Unsupported("no reducing barrier came before it");
      return {w.tally->result(), w.tally->result() != 0};
    default: throw Unsupported("it is not a collective instruction");
  }
}

}  // namespace

void run_collective(const Instruction &i, Warp &w, u32 active) {
  // Every lane reads before any writes, since a result may replace a source.
  std::array<Computed, LANES> computed;
  for (u32 lane : Bits{i.is_uniform() ? active & -active : active})
    computed[lane] = compute(i, w, active, lane);
  for (u32 lane : Bits{active}) {
    const Computed &own = computed[i.is_uniform() ? *Bits{active} : lane];
    for (const Operand &result : i.results) w.set(result, lane, own.value);
    for (const Operand &predicate : i.predicates) w.set(predicate, lane, own.flags);
  }
}

}  // namespace sass
