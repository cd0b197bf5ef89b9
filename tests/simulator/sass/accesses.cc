// Loads, stores and atomics. Each takes effect when it is issued, lane after lane, so memory is
// sequentially consistent.
#include <cmath>
#include <cstring>

#include "interpreter.h"

namespace sass {
namespace {

// The host's bytes for an address within its space.
char *locate(Warp &w, u32 lane, Space space, u64 address, u32 bytes) {
  if (address % bytes) throw Fault(Fault::MISALIGNED_ADDRESS, hex(address) + " is misaligned");
  if (space == Space::GLOBAL) return w.launch->memory.at(address, bytes);
  bool is_shared = space == Space::SHARED;
  u64 limit = is_shared ? w.launch->shared_bytes : w.launch->stack_bytes;
  if (address + bytes > limit)
    throw Fault(Fault::ILLEGAL_ADDRESS, hex(address) + " is beyond " + hex(limit) + " bytes of " +
                                            (is_shared ? "shared memory" : "stack"));
  return is_shared ? &w.block->shared[address] : &w.stacks[lane * limit + address];
}

void load(const Instruction &i, Warp &w, u32 lane, const char *from) {
  u32 words[4] = {};
  memcpy(words, from, i.bytes);
  if (i.has("S8")) words[0] = int8_t(words[0]);
  if (i.has("S16")) words[0] = int16_t(words[0]);
  for (u32 part = 0; 4 * part < i.bytes; part++) w.set(i.results[0], lane, words[part], part);
}

void store(const Instruction &i, const Warp &w, u32 lane, char *to) {
  u32 words[4];
  for (u32 part = 0; 4 * part < i.bytes; part++) words[part] = w.word(i.sources[1], lane, part);
  memcpy(to, words, i.bytes);
}

u64 add_floats(const Instruction &i, u64 a, u64 b) {
  if (i.has("F64")) return std::bit_cast<u64>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
  auto flushed = [](float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x;
  };
  return std::bit_cast<u32>(
      flushed(flushed(std::bit_cast<float>(u32(a))) + flushed(std::bit_cast<float>(u32(b)))));
}

// What an atomic leaves in memory that held `old`.
u64 combine(const Instruction &i, u64 old, u64 given, u64 replacement) {
  if (i.has("POPC")) return old + 1;
  if (i.has("ADD")) return i.has("F32") || i.has("F64") ? add_floats(i, old, given) : old + given;
  if (i.has("EXCH")) return given;
  if (i.has("CAS") || i.has("CAST")) return old == given ? replacement : old;
  if (i.has("AND")) return old & given;
  if (i.has("OR")) return old | given;
  if (i.has("XOR")) return old ^ given;
  if (i.has("INC")) return old >= given ? 0 : old + 1;
  if (i.has("DEC")) return old == 0 || old > given ? given : old - 1;
  bool is_less = i.has("S32")   ? int32_t(old) < int32_t(given)
                 : i.has("S64") ? int64_t(old) < int64_t(given)
                                : old < given;
  return is_less == i.has("MIN") ? old : given;
}

// A generic atomic that its space cannot do leaves its predicate false, and ptxas's code then
// does the work in another way.
bool is_declined(const Instruction &i, Space space) {
  if (i.space != Space::GENERIC || space == Space::GLOBAL || i.predicates.empty() ||
      i.predicates[0].number == PT)
    return false;
  return space == Space::LOCAL || i.has("F32") || (i.bytes == 8 && !i.has("CAS") && !i.has("EXCH"));
}

void update(const Instruction &i, Warp &w, u32 lane, char *at) {
  auto source = [&](size_t n) -> u64 {
    if (n >= i.sources.size()) return 0;
    return i.bytes == 8 ? w.pair(i.sources[n], lane) : w.word(i.sources[n], lane);
  };
  u64 old = 0;
  memcpy(&old, at, i.bytes);
  u64 updated = combine(i, old, source(1), source(2));
  // CAST, a compare and store, gives whether it stored.
  u64 result = i.has("CAST") ? old == source(1) : old;
  if (updated != old) memcpy(at, &updated, i.bytes);
  for (const Operand &o : i.results)
    for (u32 part = 0; 4 * part < i.bytes; part++) w.set(o, lane, result >> 32 * part, part);
}

}  // namespace

void run_access(const Instruction &i, Warp &w, Effects &effects) {
  for (u32 lane : Bits{effects.active}) {
    u64 address =
        w.address(i.sources[0], lane, i.space == Space::GLOBAL || i.space == Space::GENERIC);
    Space space = i.space == Space::GENERIC ? space_of(address) : i.space;
    if (i.space == Space::GENERIC && space != Space::GLOBAL) address %= WINDOW_BYTES;
    char *at = locate(w, lane, space, address, i.bytes);

    if (i.opcode == Opcode::LD)
      load(i, w, lane, at);
    else if (i.opcode == Opcode::ST)
      store(i, w, lane, at);
    else {
      bool is_done = !is_declined(i, space);
      if (is_done) update(i, w, lane, at);
      for (const Operand &predicate : i.predicates) w.set(predicate, lane, is_done);
    }

    if (effects.space == Space::NONE) effects.space = space;
    if (effects.space != space) effects.active &= ~(1u << lane);
    effects.addresses[lane] = address;
  }
}

}  // namespace sass
