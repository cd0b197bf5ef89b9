// The two ways in which a simulation stops early.
#pragma once

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

using u32 = uint32_t;
using u64 = uint64_t;

// The simulator cannot go on, as at an instruction that it does not know. This ends the process.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

// The kernel did something that a card would stop it for. The launch returns the card's error.
struct Fault : std::runtime_error {
  enum Kind { ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, TRAP } kind;
  Fault(Kind kind, const std::string &message) : runtime_error(message), kind(kind) {}
};

inline std::string hex(u64 number) {
  char text[20];
  snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(number));
  return text;
}
