#include "instruction.h"

namespace sass {
namespace {

template <class Letter>
Letter read_letter(std::istream &in) {
  char letter = 0;
  in >> letter;
  return Letter(letter);
}

std::istream &operator>>(std::istream &in, Operand &o) {
  o.kind = read_letter<Kind>(in);
  in >> o.sign >> o.is_absolute >> o.suffix >> o.number >> o.scale >> o.uniform >> o.bank >>
      o.value;
  if (o.suffix == "-") o.suffix.clear();
  return in;
}

// A list is its length and then its items.
template <class Item>
std::vector<Item> read_list(std::istream &in) {
  size_t length = 0;
  in >> length;
  std::vector<Item> items(length);
  for (Item &item : items) in >> item;
  return items;
}

Opcode read_opcode(std::istream &in) {
  std::string name;
  in >> name;
#define SASS_MATCH(opcode) \
  if (name == #opcode) return Opcode::opcode;
  SASS_OPCODES(SASS_MATCH)
#undef SASS_MATCH
  throw Unsupported("the decoder wrote the opcode `" + name + "`, which the interpreter lacks");
}

}  // namespace

Instruction::Instruction(u32 pc, std::istream &line) : pc(pc) {
  opcode = read_opcode(line);
  unit = read_letter<Unit>(line);
  space = read_letter<Space>(line);
  line >> bytes;
  modifiers = read_list<std::string>(line);
  line >> guard;
  for (auto *list : {&results, &predicates, &sources}) *list = read_list<Operand>(line);
  for (auto *list : {&written, &read}) *list = read_list<u32>(line);
  if (!std::getline(line >> std::ws, text))
    throw Unsupported("the decoded instruction at " + hex(pc) + " is cut short");
}

}  // namespace sass
