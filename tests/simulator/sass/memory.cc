#include "memory.h"

#include <sys/mman.h>

#include <cstring>

namespace {
constexpr u64 PAGE = 4096;
constexpr u64 END = Memory::START + Memory::BYTES, FIRST_VARIABLE = END - (64 << 20);
}  // namespace

Memory::Memory() {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  bytes = static_cast<char *>(mmap(nullptr, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0));
  if (bytes == MAP_FAILED) throw Unsupported("cannot reserve the device's memory");
}

u64 Memory::allocate(u64 size, Region region) {
  u64 start = region == BUFFERS ? START : FIRST_VARIABLE;
  u64 limit = region == BUFFERS ? FIRST_VARIABLE : END;
  // It follows the region's last allocation, after an unused page that catches overruns.
  if (auto next = ends.lower_bound(limit); next != ends.begin() && (--next)->first >= start)
    start = (next->second + 2 * PAGE - 1) / PAGE * PAGE;
  if (start >= limit || size > limit - start) return 0;
  ends[start] = start + size;
  memset(at(start, size), RUBBISH, size);
  return start;
}

bool Memory::release(u64 address) { return ends.erase(address); }

char *Memory::at(u64 address, u64 size) const {
  auto next = ends.upper_bound(address);
  if (next == ends.begin() || address > (--next)->second || size > next->second - address)
    throw Fault(Fault::ILLEGAL_ADDRESS,
                std::to_string(size) + " bytes at " + hex(address) + " are in no allocation");
  return bytes + (address - START);
}
