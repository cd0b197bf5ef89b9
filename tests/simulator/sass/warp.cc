#include "warp.h"

#include <cstring>

namespace sass {

void Warp::start(const Launch &new_launch, Block &new_block, u32 first, u32 threads) {
  launch = &new_launch;
  block = &new_block;
  first_thread = first;
  alive = threads >= LANES ? ~0u : (1u << threads) - 1;
  splits = {{alive, 0, false}};
  yields = 0;
  tally = nullptr;
  memset(convergence_barriers, 0, sizeof convergence_barriers);
  stacks.resize(LANES * launch->stack_bytes, Memory::RUBBISH);
}

u32 Warp::word(const Operand &o, u32 lane, int part) const {
  switch (o.kind) {
    case Kind::REGISTER: return o.number == RZ ? 0 : registers[o.number + part][lane];
    case Kind::UNIFORM_REGISTER: return o.number == URZ ? 0 : uniform_registers[o.number + part];
    case Kind::IMMEDIATE: return o.value >> 32 * part;
    case Kind::CONSTANT: return launch->constant(o.bank, address(o, lane, false) + 4 * part);
    case Kind::CONVERGENCE_BARRIER: return convergence_barriers[o.number][lane];
    default: throw Unsupported("an operand has no value");
  }
}

u32 Warp::lanes_where(const Operand &o) const {
  u32 lanes = o.number == PT
                  ? ~0u
                  : (o.kind == Kind::PREDICATE ? predicates : uniform_predicates)[o.number];
  return o.sign == '!' ? ~lanes : lanes;
}

u64 Warp::address(const Operand &o, u32 lane, bool is_wide) const {
  u64 base = 0, uniform = 0;
  if (o.number != RZ) {
    base = registers[o.number][lane];
    if (is_wide && o.suffix != "U32") base |= u64(registers[o.number + 1][lane]) << 32;
  }
  if (o.uniform != URZ) {
    uniform = uniform_registers[o.uniform];
    if (is_wide) uniform |= u64(uniform_registers[o.uniform + 1]) << 32;
  }
  u64 sum = base * o.scale + uniform + o.value;
  return is_wide ? sum : u32(sum);
}

void Warp::set(const Operand &o, u32 lane, u32 value, int part) {
  switch (o.kind) {
    case Kind::REGISTER:
      if (o.number != RZ) registers[o.number + part][lane] = value;
      break;
    case Kind::UNIFORM_REGISTER:
      if (o.number != URZ) uniform_registers[o.number + part] = value;
      break;
    case Kind::PREDICATE:
      if (o.number != PT)
        predicates[o.number] = (predicates[o.number] & ~(1u << lane)) | u32(value != 0) << lane;
      break;
    case Kind::UNIFORM_PREDICATE:
      if (o.number != PT) uniform_predicates[o.number] = value ? ~0u : 0;
      break;
    case Kind::CONVERGENCE_BARRIER: convergence_barriers[o.number][lane] = value; break;
    default: throw Unsupported("an operand cannot be written");
  }
}

}  // namespace sass
