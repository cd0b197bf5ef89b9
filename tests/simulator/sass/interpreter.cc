#include "interpreter.h"

namespace sass {
namespace {

void run_lanes(const Instruction &i, Warp &w, u32 active) {
  for (u32 lane : Bits{i.is_uniform() ? active & -active : active}) {
    Computed computed =
        i.opcode < Opcode::FADD ? compute_integer(i, w, lane) : compute_float(i, w, lane);
    for (const Operand &result : i.results)
      for (u32 part = 0; 4 * part < i.bytes; part++)
        w.set(result, lane, computed.value >> 32 * part, part);
    for (size_t n = 0; n < i.predicates.size(); n++)
      w.set(i.predicates[n], lane, computed.flags >> n & 1);
  }
}

}  // namespace

Effects step(Warp &w) {
  const Instruction &i = w.launch->instruction_at(w.splits.back().pc);
  Effects effects;
  effects.active = w.splits.back().lanes & w.lanes_where(i.guard);
  w.splits.back().pc += INSTRUCTION_BYTES;
  if (!effects.active) return effects;
  try {
    // The opcodes are in the order of these files.
    if (i.opcode == Opcode::UNKNOWN)
      throw Unsupported("the instruction, a modifier or an operand is not known");
    if (i.opcode >= Opcode::BRA)
      run_control(i, w, effects);
    else if (i.opcode >= Opcode::LD)
      run_access(i, w, effects);
    else if (i.opcode >= Opcode::VOTE)
      run_collective(i, w, effects.active);
    else
      run_lanes(i, w, effects.active);
  } catch (const Fault &fault) {
    throw Fault(fault.kind, i.describe() + ": " + fault.what());
  } catch (const Unsupported &error) {
    throw Unsupported(i.describe() + ": " + error.what());
  }
  return effects;
}

}  // namespace sass
