// Global memory. Device and mapped allocations lie in one host array, so that the host can drain
// the ring during a launch.
#pragma once

#include <map>

#include "errors.h"

class Memory {
 public:
  static constexpr u64 START = 0xC0000000, BYTES = 1ull << 30;
  // New memory of every kind holds this byte, so that no kernel can count on zeros.
  static constexpr char RUBBISH = char(0xA5);

  // Addresses decide cache sets and DRAM banks. Modules' variables have a region of their own, so
  // that loading a module does not move the buffers and change a kernel's time.
  enum Region { BUFFERS, VARIABLES };

  Memory();
  // Gives 0 if there is no room.
  u64 allocate(u64 size, Region region = BUFFERS);
  // Gives false if no allocation starts at `address`.
  bool release(u64 address);
  // Throws a Fault unless all the bytes are in one allocation.
  char *at(u64 address, u64 size) const;
  u64 address_of(const void *host) const { return static_cast<const char *>(host) - bytes + START; }

 private:
  char *bytes;
  std::map<u64, u64> ends;  // of each allocation, by its start
};
