// A compiled kernel, and what all the threads of one of its launches share.
#pragma once

#include <array>

#include "instruction.h"
#include "memory.h"

namespace sass {

using Dimensions = std::array<u32, 3>;
using Bytes = std::vector<char>;

// Where shared and local memory appear among generic addresses. The code relies on their alignment.
constexpr u64 WINDOW_BYTES = 1 << 24;
constexpr u64 SHARED_WINDOW = 0x7F00ull << 32, LOCAL_WINDOW = SHARED_WINDOW + WINDOW_BYTES;

inline Space space_of(u64 generic) {
  if (generic - SHARED_WINDOW < WINDOW_BYTES) return Space::SHARED;
  return generic - LOCAL_WINDOW < WINDOW_BYTES ? Space::LOCAL : Space::GLOBAL;
}

struct Kernel {
  struct Parameter {
    u32 offset, bytes;
  };
  std::string name;
  u32 registers, static_shared_bytes, stack_bytes;
  std::vector<Parameter> parameters;
  std::map<int, Bytes> constant_banks;
  std::vector<Instruction> code;
};

struct Launch {
  const Kernel &kernel;
  Memory &memory;
  Dimensions grid, block;
  u32 shared_bytes;  // static and dynamic
  u32 stack_bytes;
  std::map<int, Bytes> constant_banks;

  Launch(const Kernel &kernel, Memory &memory, Dimensions grid, Dimensions block,
         u32 dynamic_shared_bytes, u32 multiprocessors, void **arguments);

  const Instruction &instruction_at(u32 pc) const;
  u32 constant(int bank, u64 offset) const;
};

}  // namespace sass
