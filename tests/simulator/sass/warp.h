// The state of a block and of its warps, and access to operands.
#pragma once

#include <bit>
#include <memory>

#include "launch.h"

namespace sass {

constexpr u32 LANES = 32, BARRIERS = 16;

// The set bits of a mask, lowest first: `for (u32 lane : Bits{mask})`.
struct Bits {
  u32 mask;
  Bits begin() const { return *this; }
  Bits end() const { return {0}; }
  u32 operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const Bits &) const = default;
};

// The predicates that threads have brought to one use of a reducing barrier.
struct Tally {
  enum Operation { AND, OR, POPC } operation;
  u32 warps = 0;  // a bit for each warp of the block that has arrived
  u32 threads = 0, true_threads = 0;

  u32 result() const {
    return operation == POPC ? true_threads
           : operation == OR ? true_threads > 0
                             : true_threads == threads;
  }
};

struct Block {
  Dimensions index;
  Bytes shared;
  std::array<std::shared_ptr<Tally>, BARRIERS> tallies;  // by barrier
};

// Lanes that run together. If they wait, it is at the instruction at `pc`.
struct Split {
  u32 lanes, pc;
  bool waits;
};

struct Warp {
  const Launch *launch;
  Block *block;
  u32 first_thread;           // within the block
  u32 multiprocessor, slot;   // %smid and %warpid
  u64 cycle;                  // at which its current instruction is issued
  u32 alive;                  // the lanes that have not exited
  std::vector<Split> splits;  // the last one runs
  u32 yields;                 // since lanes last joined
  std::shared_ptr<Tally> tally;

  u32 registers[RZ][LANES], uniform_registers[URZ], convergence_barriers[16][LANES];
  u32 predicates[PT], uniform_predicates[PT];  // a bit for each lane
  Bytes stacks;

  void start(const Launch &launch, Block &block, u32 first_thread, u32 threads);

  // Word `part` of an operand, without its sign.
  u32 word(const Operand &o, u32 lane, int part = 0) const;
  // The first two words, without the sign.
  u64 pair(const Operand &o, u32 lane) const { return u64(word(o, lane, 1)) << 32 | word(o, lane); }
  // The lanes for which a predicate holds.
  u32 lanes_where(const Operand &o) const;
  bool holds(const Operand &o, u32 lane) const { return lanes_where(o) >> lane & 1; }
  // The sum that an address stands for. A generic or global one has 64 bits.
  u64 address(const Operand &o, u32 lane, bool is_wide) const;

  void set(const Operand &o, u32 lane, u32 value, int part = 0);
};

}  // namespace sass
