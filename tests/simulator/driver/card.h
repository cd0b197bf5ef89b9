// The simulated card. Only card.cc and core.h see GPGPU-Sim's headers.
#pragma once

#include "../sass/launch.h"

namespace card {

struct Limits {
  u32 multiprocessors;
  u32 threads, blocks, registers, shared_bytes;  // of one multiprocessor
};

// What one instruction cost in a launch.
struct Cost {
  u64 issues = 0;
  u64 cycles = 0;  // since the same warp's previous issue, summed over all of them
};

struct Measurement {
  u64 cycles, warp_instructions;
  u32 resident_blocks;      // on one multiprocessor
  std::vector<Cost> costs;  // by instruction
};

// Reads gpgpusim.config from the current folder, the first time that it is called.
const Limits &limits();

// Runs a launch to its end, or throws once it has taken `cycle_limit` cycles.
Measurement run(const sass::Launch &launch, u64 cycle_limit);

// A card gives out registers by eights.
inline u32 allocated_registers(const sass::Kernel &kernel) {
  return (kernel.registers + 7) / 8 * 8;
}

}  // namespace card
