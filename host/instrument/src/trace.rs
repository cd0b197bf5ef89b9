//! The code of one traced instruction: its captures, its record, and when that is sent.

use grace_analyze::{Moment, SurveyedKernel, TracedInstruction};
use grace_ir::{Barrier, Capture, DIGEST_FACTOR, Description, Pointer, describe};
use grace_ptx::{Address, Base, Instruction, Operand, Reg, Space, Type};

use crate::access::word;
use crate::barriers;
use crate::emit::Emitter;
use crate::layout::Layout;
use crate::polls::{Poll, Polls};

/// One traced instruction, as it is emitted.
pub(crate) struct Tracer<'a> {
    pub kernel: &'a SurveyedKernel<'a>,
    pub number: u32,
    pub traced: &'a TracedInstruction,
    /// How it is recorded, if its thread keeps a history.
    pub layout: Option<&'a Layout>,
    pub polls: &'a Polls,
    /// The register with the bits of [`Polls`].
    pub polling: Reg,
    /// In lock-step each instruction is a message of its own.
    pub lockstep: bool,
}

impl Tracer<'_> {
    pub fn emit(&self, out: &mut Emitter<'_>, original: &Instruction) {
        let instruction = original.clone().under(None);
        out.under(original.guard, |out| {
            if let Some(layout) = self.layout {
                return match self.traced.event.is_mbarrier_wait() {
                    true => self.wait_in_history(out, layout, instruction),
                    false => self.ahead(out, &[], instruction),
                };
            }
            let words: Vec<Option<Reg>> = self
                .traced
                .captures
                .iter()
                .map(|c| self.capture_before(out, c))
                .collect();
            match self.traced.moment {
                Moment::Whenever | Moment::Before => self.ahead(out, &words, instruction),
                Moment::After if !self.traced.event.is_mbarrier_wait() => {
                    push_converged(out, instruction);
                    out.emit("mov.b32", (self.polling, 0));
                    self.record(out, &words);
                }
                Moment::After => self.wait(out, &words, instruction),
                Moment::Together => self.atomic(out, &words, instruction),
            }
        });
    }

    fn bit(&self) -> Option<u32> {
        self.polls.bits.get(&self.number).copied()
    }

    /// A predicate that holds if this instruction's bit is set.
    fn is_repeat(&self, out: &mut Emitter<'_>) -> Reg {
        let bit = out.compute(
            Type::B32,
            "and.b32",
            (self.polling, self.bit().unwrap_or(0)),
        );
        out.predicate("setp.ne.u32", (bit, 0))
    }

    /// A predicate that holds if this wait's bit is set, and it tests the same mbarrier as last time.
    /// It comes before the wait.
    pub fn is_repeated_test(&self, out: &mut Emitter<'_>, wait: &Instruction) -> Reg {
        let is_repeat = self.is_repeat(out);
        if let Some(&Base::Reg(base)) = wait.address().map(|address| &address.base) {
            let now = out.copy_address(base);
            let ty = out.type_of(now);
            let (last, ty) = (out.register(ty), ty.name());
            out.emit(
                &format!("setp.eq.and.{ty}"),
                (is_repeat, now, last, is_repeat),
            );
            out.emit(&format!("mov.{ty}"), (last, now));
        }
        is_repeat
    }

    /// After a poll is recorded: sets its bit if it `changed` nothing, and else clears them all.
    pub fn note_poll(&self, out: &mut Emitter<'_>, changed: Reg) {
        let kept = out.compute(Type::B32, "and.b32", (self.polling, !self.polls.fences));
        let idle = out.compute(Type::B32, "or.b32", (kept, self.bit().unwrap_or(0)));
        out.emit("selp.b32", (self.polling, 0, idle, changed));
    }

    fn record(&self, out: &mut Emitter<'_>, words: &[Option<Reg>]) {
        if let Some(layout) = self.layout {
            return self.append(out, layout, false);
        }
        out.inline("grace_trace", self.number);
        for (word, capture) in words.iter().zip(&self.traced.captures) {
            let word = match (word, capture) {
                (None, Capture::After(operand)) => Some(widen(out, operand)),
                (None, Capture::EditedMap { address, space, .. }) => {
                    Some(digest(out, address, *space))
                }
                (None, Capture::StoredWord(address, space)) => {
                    Some(stored_word(out, address, *space))
                }
                _ => *word,
            };
            out.inline("grace_trace", word.map_or(Operand::int(0), Operand::from));
        }
        if self.traced.moment != Moment::Whenever || self.lockstep {
            out.inline("grace_flush", ());
        }
    }

    /// An instruction that is recorded before it runs.
    fn ahead(&self, out: &mut Emitter<'_>, words: &[Option<Reg>], instruction: Instruction) {
        let recorded = out.label();
        if let Some(bit) = self.bit() {
            let is_repeat = self.is_repeat(out);
            out.branch_if(is_repeat, true, recorded);
            out.emit("or.b32", (self.polling, self.polling, bit));
        } else {
            out.emit("mov.b32", (self.polling, 0));
        }
        self.record(out, words);
        out.place(recorded);
        let Description::Barrier(barrier) = describe(&instruction) else {
            return push_converged(out, instruction);
        };
        if let (Barrier::Warp, Some(mask)) = (barrier, instruction.operands.first()) {
            let guard = barriers::holds_own_lane(out, mask.clone());
            out.push(instruction.under(Some(guard)));
        } else {
            out.push(barriers::unaligned(&instruction));
        }
    }

    /// A wait on an mbarrier. Of a row of failures on one mbarrier, only the first is recorded.
    fn wait(&self, out: &mut Emitter<'_>, words: &[Option<Reg>], instruction: Instruction) {
        let result = instruction.operands[0].clone();
        let is_repeat = self.is_repeated_test(out, &instruction);
        out.push(instruction);
        let (done, result) = (out.label(), widen(out, &result));
        let succeeded = out.predicate("setp.ne.u64", (result, 0));
        let is_known = out.predicate("setp.eq.and.u64", (result, 0, is_repeat));
        out.branch_if(is_known, true, done);
        self.record(out, words);
        self.note_poll(out, succeeded);
        out.place(done);
    }

    /// An atomic that may synchronise. It runs and is sent under a lock, unless it would only repeat
    /// a poll: then a load that finds the same value takes its place.
    fn atomic(&self, out: &mut Emitter<'_>, words: &[Option<Reg>], instruction: Instruction) {
        let address = self
            .traced
            .event
            .flag_address()
            .and_then(|address| words[address]);
        let lock = (
            out.workspace(),
            &address.map_or(Operand::int(0), Operand::from),
        );
        let poll = self
            .bit()
            .and_then(|_| Poll::new(out, &instruction, address?));
        let done = out.label();
        if let Some(poll) = &poll {
            let is_repeat = self.is_repeat(out);
            poll.try_repeat(out, is_repeat, done);
        }
        out.inline("grace_lock", lock);
        out.push(instruction);
        match &poll {
            Some(poll) => {
                let changed = poll.conclude(out);
                self.note_poll(out, changed);
            }
            None => out.emit("mov.b32", (self.polling, 0)),
        }
        self.record(out, words);
        out.inline("grace_unlock", lock);
        out.place(done);
    }

    /// A new register with the capture's value, unless that is taken afterwards.
    pub fn capture_before(&self, out: &mut Emitter<'_>, capture: &Capture) -> Option<Reg> {
        Some(match capture {
            Capture::Address(address, space) => self.pointer(out, address, *space),
            Capture::Before(operand) => widen(out, operand),
            Capture::After(_)
            | Capture::StoredWord(..)
            | Capture::EditedMap { is_after: true, .. } => return None,
            Capture::EditedMap { address, space, .. } => digest(out, address, *space),
            Capture::SharedBase => {
                let start = out.shared_address(0);
                widen(out, &start.into())
            }
            Capture::TensorMap(operand) => {
                let (base, offset) = match operand {
                    Operand::Symbol(name, offset) => (Base::Symbol(name.clone()), *offset),
                    other => (Base::Reg(widen(out, other)), 0),
                };
                digest(out, &Address { base, offset }, None)
            }
            Capture::Digest(operands) => {
                let hash = widen(out, &Operand::int(0));
                for operand in operands {
                    let word = widen(out, operand);
                    mix(out, hash, word);
                }
                hash
            }
            Capture::RowWord {
                matrices,
                transposes,
                word,
            } => row_word(out, matrices, *transposes, *word),
        })
    }

    /// An address, encoded as a [`Pointer`].
    fn pointer(&self, out: &mut Emitter<'_>, address: &Address, mut space: Option<Space>) -> Reg {
        let base = match &address.base {
            Base::Reg(reg) => widen(out, &(*reg).into()),
            Base::Symbol(name) => {
                space = if self.kernel.layout.symbol(name).is_some() {
                    Some(Space::Shared)
                } else {
                    Some(Space::Global)
                };
                out.compute(Type::B64, "mov.u64", Operand::Symbol(name.clone(), 0))
            }
            Base::Absolute => widen(out, &Operand::int(0)),
        };
        let result = out.compute(Type::B64, "add.s64", (base, address.offset));
        let is_cluster = self.kernel.cluster_size() > 1;
        let window = if is_cluster {
            "shared::cluster"
        } else {
            "shared"
        };
        let elsewhere = out.label();
        match space {
            Some(Space::Shared | Space::SharedCluster) => {}
            Some(_) => return result,
            None => {
                let is_shared = out.predicate(&format!("isspacep.{window}"), result);
                out.branch_if(is_shared, false, elsewhere);
                out.emit(&format!("cvta.to.{window}.u64"), (result, result));
            }
        }
        let (mut local, mut upper) = (word(out, result), Operand::int(Pointer::SHARED));
        if is_cluster {
            let own = out.special("%cluster_ctarank");
            let mut rank = own;
            if space != Some(Space::Shared) {
                rank = out.compute(Type::B32, "getctarank.shared::cluster.u32", local);
                local = out.compute(Type::B32, "mapa.shared::cluster.u32", (local, own));
            }
            upper = out.compute(Type::B32, "or.b32", (rank, upper)).into();
        }
        let upper = out.compute(Type::B32, "mov.b32", upper);
        let start = out.shared_address(0);
        let offset = out.compute(Type::B32, "sub.s32", (local, start));
        out.emit(
            "mov.b64",
            (result, Operand::Vector(vec![offset.into(), upper.into()])),
        );
        out.place(elsewhere);
        result
    }
}

/// Adds an instruction. If it is one of tensor memory's for a whole warp, the lanes meet first.
fn push_converged(out: &mut Emitter<'_>, instruction: Instruction) {
    if matches!(describe(&instruction), Description::Tcgen05(kind) if kind.is_aligned()) {
        out.emit("bar.warp.sync", -1);
    }
    out.push(instruction);
}

/// The word that the warp has just stored at `address`. No lane goes on, and perhaps writes over it,
/// until all have read it.
fn stored_word(out: &mut Emitter<'_>, address: &Address, space: Option<Space>) -> Reg {
    let load = space.map_or("ld.u32".into(), |space| format!("ld.{}.u32", space.name()));
    out.emit("bar.warp.sync", -1);
    let word = out.compute(Type::B32, &load, Operand::Address(address.clone()));
    out.emit("bar.warp.sync", -1);
    widen(out, &word.into())
}

/// A new 64-bit register with an operand's bits, zero-extended.
pub(crate) fn widen(out: &mut Emitter<'_>, operand: &Operand) -> Reg {
    match *operand {
        Operand::Reg(reg) if out.type_of(reg) == Type::Pred => {
            out.compute(Type::B64, "selp.b64", (1, 0, reg))
        }
        Operand::Reg(reg) if out.type_of(reg).bytes() < 8 => {
            let low = word(out, reg);
            let low = out.compute(Type::B32, "mov.b32", low);
            out.compute(Type::B64, "cvt.u64.u32", low)
        }
        Operand::Reg(reg) if out.type_of(reg).bytes() > 8 => widen(out, &Operand::int(0)),
        _ => out.compute(Type::B64, "mov.b64", operand),
    }
}

/// [`grace_ir::digest`] of the tensor map at `map`.
fn digest(out: &mut Emitter<'_>, map: &Address, space: Option<Space>) -> Reg {
    let load = space.map_or("ld.u64".into(), |space| format!("ld.{}.u64", space.name()));
    let hash = widen(out, &Operand::int(0));
    for distance in (0..128).step_by(8) {
        let (base, offset) = (map.base.clone(), map.offset.wrapping_add(distance));
        let word = out.compute(Type::B64, &load, Operand::Address(Address { base, offset }));
        mix(out, hash, word);
    }
    hash
}

/// Adds one word to a digest.
fn mix(out: &mut Emitter<'_>, hash: Reg, word: Reg) {
    let factor = DIGEST_FACTOR as i64;
    out.emit("mad.lo.u64", (hash, hash, factor, word));
}

/// Fetches one word of the row of a `stmatrix` whose address this lane gives. Lane `8m + r` gives
/// that of row `r` of matrix `m`, whose words are in lanes `4r` to `4r + 3`.
fn row_word(out: &mut Emitter<'_>, matrices: &[Operand], transposes: bool, word: u32) -> Reg {
    let lane = out.special("%laneid");
    let row = out.compute(Type::B32, "and.b32", (lane, 7));
    let holder = out.compute(Type::B32, "mad.lo.u32", (row, 4, word));
    let own = out.compute(Type::B32, "shr.u32", (lane, 3));
    let result = out.compute(Type::B32, "mov.b32", 0);
    for (index, matrix) in (0..).zip(matrices) {
        let mut value = out.compute(Type::B32, "mov.b32", matrix);
        if transposes {
            out.emit("bar.warp.sync", -1);
            value = out.compute(Type::B32, "movmatrix.sync.aligned.m8n8.trans.b16", value);
        }
        let fetched = out.compute(Type::B32, "shfl.sync.idx.b32", (value, holder, 31, -1));
        let is_own = out.predicate("setp.eq.u32", (own, index));
        out.emit("selp.b32", (result, fetched, result, is_own));
    }
    widen(out, &result.into())
}
