// Executes ptxas's sm_80 machine code, one instruction of one warp at a time. It knows nothing of
// time: the timing model chooses the warp, and is told what the instruction did.
//
// NVIDIA does not document this code, so the meanings here are inferred from what ptxas emits.
#pragma once

#include <optional>

#include "warp.h"

namespace sass {

// What the timing model needs to know of an instruction that has run.
struct Effects {
  u32 active = 0;  // the lanes whose guard held
  u32 exited = 0;
  bool empties_l1 = false;
  // An access. If a generic one reaches several spaces, `active` keeps the lanes of the first.
  Space space = Space::NONE;
  std::array<u64, LANES> addresses;
};

// A whole warp's arrival at a block barrier.
struct Arrival {
  u32 barrier;
  std::optional<u32> threads;  // or else all of the block
  bool waits;
};

// Runs the next instruction of the warp's running split.
Effects step(Warp &warp);

// The arrival that the next `step` makes, if any. The timing model holds and releases the warps.
std::optional<Arrival> next_arrival(const Warp &warp);

// The rest is for the interpreter's own files. Each function handles the opcodes that
// instruction.h lists for its file.

// What one lane computes: the result, and a bit for each predicate that is written.
struct Computed {
  u64 value = 0;
  u32 flags = 0;
};

Computed compute_integer(const Instruction &i, Warp &w, u32 lane);
Computed compute_float(const Instruction &i, const Warp &w, u32 lane);
void run_collective(const Instruction &i, Warp &w, u32 active);
void run_access(const Instruction &i, Warp &w, Effects &effects);
void run_control(const Instruction &i, Warp &w, Effects &effects);

// Joins a comparison with a further predicate. The second flag is for the opposite comparison.
inline u32 comparison_flags(const Instruction &i, bool holds, bool other) {
  auto join = [&](bool own) {
    return i.has("AND") ? own && other : i.has("OR") ? own || other : own != other;
  };
  return join(holds) | join(!holds) << 1;
}

}  // namespace sass
