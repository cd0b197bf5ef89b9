#include "launch.h"

#include <cstring>

namespace sass {
namespace {
constexpr u32 DEFAULT_STACK_BYTES = 1024, FIRST_PARAMETER = 0x160;
// No constant has a generic address here, but tests for global memory compare with this window.
constexpr u64 CONSTANT_WINDOW = LOCAL_WINDOW + WINDOW_BYTES;
}  // namespace

Launch::Launch(const Kernel &kernel, Memory &memory, Dimensions grid, Dimensions block,
               u32 dynamic_shared_bytes, u32 multiprocessors, void **arguments)
    : kernel(kernel),
      memory(memory),
      grid(grid),
      block(block),
      shared_bytes(kernel.static_shared_bytes + dynamic_shared_bytes),
      stack_bytes(std::max(DEFAULT_STACK_BYTES, (kernel.stack_bytes + 15) / 16 * 16)),
      constant_banks(kernel.constant_banks) {
  // The driver fills bank 0. The decoder refuses to read the places that are not set here.
  Bytes &bank = constant_banks.at(0);
  auto put = [&](u32 offset, auto value) { memcpy(&bank.at(offset), &value, sizeof value); };
  put(0x00, block);
  put(0x0C, grid);
  put(0x18, SHARED_WINDOW);
  put(0x20, LOCAL_WINDOW);
  put(0x28, stack_bytes);
  put(0x2C, dynamic_shared_bytes);
  put(0x50, CONSTANT_WINDOW);
  put(0x10C, multiprocessors);
  put(0x114, u32(0));  // the shared memory that the system reserves
  put(0x118, u64(0));  // a descriptor of global memory, which accesses do not use here
  for (auto [offset, bytes] : kernel.parameters)
    memcpy(&bank.at(FIRST_PARAMETER + offset), *arguments++, bytes);
}

const Instruction &Launch::instruction_at(u32 pc) const {
  if (pc % INSTRUCTION_BYTES || pc / INSTRUCTION_BYTES >= kernel.code.size())
    throw Unsupported("there is no instruction at " + hex(pc));
  return kernel.code[pc / INSTRUCTION_BYTES];
}

u32 Launch::constant(int bank, u64 offset) const {
  auto found = constant_banks.find(bank);
  if (found == constant_banks.end() || offset >= found->second.size())
    throw Unsupported("there is no constant c[" + hex(bank) + "][" + hex(offset) + "]");
  u32 word = 0;
  memcpy(&word, &found->second[offset], std::min<u64>(sizeof word, found->second.size() - offset));
  return word;
}

}  // namespace sass
