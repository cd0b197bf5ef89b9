// One machine instruction, as decoder/ writes it. The decoder has checked its modifiers and the
// kinds of its operands against decoder/forms.py, so the interpreter can rely on them.
#pragma once

#include <algorithm>
#include <istream>
#include <string_view>
#include <vector>

#include "errors.h"

namespace sass {

// The opcodes, grouped by the file that runs them. `step` relies on the order of the groups. A
// uniform instruction has the opcode of the ordinary one that it mirrors.
// clang-format off
#define SASS_OPCODES(X)                                                                                     \
  X(UNKNOWN)                                                                                                \
  /* integer.cc */                                                                                          \
  X(MOV) X(S2R) X(SEL) X(IADD3) X(IMAD) X(LEA) X(IABS) X(IMNMX) X(VABSDIFF) X(IDP) X(I2I) X(ISETP) X(LOP3)  \
  X(PLOP3) X(SHF) X(SGXT) X(BMSK) X(POPC) X(FLO) X(BREV) X(PRMT) X(P2R) X(R2P) X(QSPC)                      \
  /* floats.cc */                                                                                           \
  X(FADD) X(FMUL) X(FFMA) X(FMNMX) X(FSEL) X(FSET) X(FSETP) X(FCHK) X(MUFU) X(DADD) X(DMUL) X(DFMA)         \
  X(DSETP) X(HADD2) X(HMUL2) X(HFMA2) X(F2FP) X(F2F) X(FRND) X(F2I) X(I2F)                                  \
  /* collectives.cc */                                                                                      \
  X(VOTE) X(MATCH) X(REDUX) X(SHFL) X(R2UR) X(B2R)                                                          \
  /* accesses.cc */                                                                                         \
  X(LD) X(ST) X(ATOM)                                                                                       \
  /* control.cc */                                                                                          \
  X(BRA) X(BRX) X(CALL) X(RET) X(EXIT) X(BPT) X(BSSY) X(BSYNC) X(BREAK) X(BMOV) X(WARPSYNC) X(YIELD)        \
  X(NANOSLEEP) X(BAR) X(MEMBAR) X(CCTL) X(NOP)
// clang-format on

#define SASS_ENUMERATOR(name) name,
enum class Opcode { SASS_OPCODES(SASS_ENUMERATOR) };
#undef SASS_ENUMERATOR

// Every instruction is this long.
constexpr u32 INSTRUCTION_BYTES = 16;
// The register and the uniform register that are always zero, and the predicate that is always
// true.
constexpr int RZ = 255, URZ = 63, PT = 7;

// The letters of these three types are those of the decoder.
enum class Unit : char {
  INTEGER = 'i',
  FLOAT = 'f',
  DOUBLE = 'd',
  SPECIAL_FUNCTION = 's',
  BRANCH = 'b',
  UNIFORM = 'u',
  MEMORY = 'm',
  FENCE = 'F',
  BARRIER = 'B',
  EXIT = 'E',
};
enum class Space : char { NONE = '-', GLOBAL = 'G', SHARED = 'S', LOCAL = 'L', GENERIC = '*' };
enum class Kind : char {
  REGISTER = 'r',
  UNIFORM_REGISTER = 'u',
  PREDICATE = 'p',
  UNIFORM_PREDICATE = 'q',
  IMMEDIATE = 'i',
  CONSTANT = 'c',
  ADDRESS = 'a',
  CONVERGENCE_BARRIER = 'b',
  SPECIAL_REGISTER = 's',
};

struct Operand {
  Kind kind = Kind::REGISTER;
  char sign = '+';           // or '-', '~' or '!'
  bool is_absolute = false;  // |R0|
  std::string suffix;        // such as H0_H0 or B1, or the name of a special register
  int number = RZ;
  // An address, or a place in a constant bank, is R[number] * scale + UR[uniform] + value.
  int scale = 1, uniform = URZ, bank = 0;
  int64_t value = 0;

  bool is_predicate() const { return kind == Kind::PREDICATE || kind == Kind::UNIFORM_PREDICATE; }
};

struct Instruction {
  u32 pc;
  Opcode opcode;
  Unit unit;
  Space space;
  u32 bytes;  // of its result, or of its access
  std::vector<std::string> modifiers;
  Operand guard;
  std::vector<Operand> results, predicates, sources;  // it writes the first two
  std::vector<u32> written, read;  // its registers, as the scoreboard numbers them
  std::string text;

  Instruction(u32 pc, std::istream &line);

  bool has(std::string_view modifier) const {
    return std::ranges::find(modifiers, modifier) != modifiers.end();
  }
  bool is_uniform() const { return unit == Unit::UNIFORM; }
  std::string describe() const { return "`" + text + "` at " + hex(pc); }
};

}  // namespace sass
