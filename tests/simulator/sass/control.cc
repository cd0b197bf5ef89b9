// Branches, convergence and barriers.
//
// A warp is a stack of splits, of which the last runs. At a branch, the lanes that go on in line
// run first. Splits join only where the code says so, at a BSYNC or a WARPSYNC.
#include "interpreter.h"

namespace sass {
namespace {

// A split may be spinning on another lane of its own warp. It is taken to be once it has run this
// many YIELDs with no lanes joining. A NANOSLEEP counts as several.
constexpr u32 PATIENCE = 1024, YIELDS_PER_SLEEP = 256;

u32 mask_of(const Warp &w, const Operand &o, u32 lane) {
  return o.sign == '~' ? ~w.word(o, lane) : w.word(o, lane);
}

// Takes lanes out of the running split.
void split_off(Warp &w, u32 lanes, u32 pc, bool waits) {
  w.splits.back().lanes &= ~lanes;
  w.splits.insert(w.splits.end() - 1, {lanes, pc, waits});
}

// Sends each lane to `base` plus its own value of `offset`.
void jump_indirectly(Warp &w, u32 active, const Operand &offset, u32 base) {
  while (active) {
    u32 target = w.word(offset, *Bits{active}), lanes = 0;
    for (u32 lane : Bits{active}) lanes |= u32(w.word(offset, lane) == target) << lane;
    split_off(w, lanes, base + target, false);
    active &= ~lanes;
  }
}

void give_way(Warp &w) { std::rotate(w.splits.begin(), w.splits.end() - 1, w.splits.end()); }

// Lanes that wait at a BSYNC go on without the others, or else one that holds a lock would wait
// for ever for one that wants it. A WARPSYNC is never given up.
void give_up_convergence(Warp &w) {
  for (Split &split : w.splits) {
    const Instruction &i = w.launch->instruction_at(split.pc);
    if (!split.waits || i.opcode != Opcode::BSYNC) continue;
    for (u32 &members : w.convergence_barriers[i.sources[0].number]) members &= ~split.lanes;
    split = {split.lanes, split.pc + INSTRUCTION_BYTES, false};
  }
}

void yield(Warp &w, bool sleeps) {
  w.yields = w.splits.size() == 1 ? 0 : w.yields + (sleeps ? YIELDS_PER_SLEEP : 1);
  bool is_spinning = w.yields >= PATIENCE;
  if (is_spinning) {
    give_up_convergence(w);
    w.yields = 0;
  }
  if (is_spinning || sleeps) give_way(w);
}

// The split that a waiting one becomes, if its wait is over.
std::optional<Split> released(const Warp &w, Split split) {
  const Instruction &i = w.launch->instruction_at(split.pc);
  // Part of a warp may be at a block barrier only if the rest is on its way out.
  if (i.opcode == Opcode::BAR)
    return split.lanes == w.alive ? std::optional(Split{split.lanes, split.pc, false})
                                  : std::nullopt;
  u32 awaited = mask_of(w, i.sources[0], *Bits{split.lanes}), here = 0;
  for (Split other : w.splits)
    if (other.waits && other.pc == split.pc) here |= other.lanes;
  if (awaited & w.alive & ~here) return std::nullopt;
  return Split{here & (awaited | split.lanes), split.pc + INSTRUCTION_BYTES, false};
}

[[noreturn]] void report_deadlock(const Warp &w) {
  std::string message = "the lanes of a warp wait for each other, or reach a block barrier apart:";
  for (Split split : w.splits)
    message += "\n  lanes " + hex(split.lanes) + " are at " +
               w.launch->instruction_at(split.pc).describe();
  throw Unsupported(message);
}

// Leaves a split that can run at the top of the stack.
void schedule(Warp &w) {
  auto drop_empty = [&] { std::erase_if(w.splits, [](Split split) { return !split.lanes; }); };
  drop_empty();
  if (w.splits.empty() || !w.splits.back().waits) return;
  for (size_t at = w.splits.size(); at-- > 0;) {
    std::optional<Split> next = w.splits[at].waits ? released(w, w.splits[at]) : w.splits[at];
    if (!next) continue;
    if (next->lanes != w.splits[at].lanes) w.yields = 0;
    for (Split &other : w.splits) other.lanes &= ~next->lanes;
    w.splits.push_back(*next);
    return drop_empty();
  }
  report_deadlock(w);
}

Arrival arrival_at(const Instruction &i, const Warp &w) {
  u32 lane = *Bits{w.alive};
  Arrival arrival{w.word(i.sources[0], lane) % BARRIERS, std::nullopt, !i.has("ARV")};
  if (i.sources.size() > 1 && !i.sources[1].is_predicate()) {
    // If both are in a register it is the same one, with the count in its upper half.
    bool is_packed = i.sources[0].kind == Kind::REGISTER && i.sources[1].kind == Kind::REGISTER;
    arrival.threads = w.word(i.sources[1], lane) >> (is_packed ? 16 : 0) & 0xFFF;
  }
  return arrival;
}

void add_to_tally(const Instruction &i, Warp &w) {
  Arrival arrival = arrival_at(i, w);
  std::shared_ptr<Tally> &tally = w.block->tallies[arrival.barrier];
  u32 own = 1u << w.first_thread / LANES;
  // The last use of the barrier is over if this warp took part in it, or if it has all its threads.
  if (!tally || tally->warps & own || arrival.threads == LANES * std::popcount(tally->warps))
    tally = std::make_shared<Tally>(Tally{i.has("AND")  ? Tally::AND
                                          : i.has("OR") ? Tally::OR
                                                        : Tally::POPC});
  tally->warps |= own;
  tally->threads += std::popcount(w.alive);
  tally->true_threads += std::popcount(w.alive & w.lanes_where(i.sources.back()));
  w.tally = tally;
}

void branch(const Instruction &i, Warp &w, u32 active) {
  if (i.has("DIV") || i.has("CONV")) {
    bool is_diverged = (mask_of(w, i.sources[0], *Bits{active}) & w.alive) != active;
    if (is_diverged != i.has("DIV")) return;
  }
  split_off(w, active, i.sources.back().value, false);
}

}  // namespace

std::optional<Arrival> next_arrival(const Warp &w) {
  const Instruction &i = w.launch->instruction_at(w.splits.back().pc);
  if (i.opcode != Opcode::BAR || (w.splits.back().lanes & w.lanes_where(i.guard)) != w.alive)
    return std::nullopt;
  return arrival_at(i, w);
}

void run_control(const Instruction &i, Warp &w, Effects &effects) {
  using enum Opcode;
  const auto &s = i.sources;
  u32 active = effects.active;
  // A branch, a BREAK or an EXIT may have a second guard as its first operand.
  if (!s.empty() && s[0].is_predicate()) active &= w.lanes_where(s[0]);
  switch (i.opcode) {
    case BRA: branch(i, w, active); break;
    case BRX: jump_indirectly(w, active, s[0], i.pc + INSTRUCTION_BYTES + s[1].value); break;
    case CALL:
    case RET:
      if (s[0].kind == Kind::REGISTER)
        jump_indirectly(w, active, s[0], s[1].value);
      else
        split_off(w, active, s.back().value, false);
      break;
    case EXIT:
      w.splits.back().lanes &= ~active;
      w.alive &= ~active;
      effects.exited = active;
      break;
    case BPT: throw Fault(Fault::TRAP, "the kernel trapped");
    case BSSY:
      for (u32 lane : Bits{active}) w.set(s[0], lane, active);
      break;
    case BREAK:
      for (u32 &members : w.convergence_barriers[s.back().number]) members &= ~active;
      break;
    case BMOV:
      for (u32 lane : Bits{active}) {
        w.set(i.results[0], lane, w.word(s[0], lane));
        if (i.has("CLEAR")) w.set(s[0], lane, 0);
      }
      break;
    case BSYNC:
    case WARPSYNC: split_off(w, active, i.pc, true); break;
    case YIELD:
    case NANOSLEEP: yield(w, i.opcode == NANOSLEEP); break;
    case BAR:
      if (active != w.alive)
        split_off(w, active, i.pc, true);
      else if (i.has("RED"))
        add_to_tally(i, w);
      break;
    case CCTL: effects.empties_l1 = true; break;
    case MEMBAR:
    case NOP: break;
    default: throw Unsupported("it is not a control instruction");
  }
  schedule(w);
}

}  // namespace sass
