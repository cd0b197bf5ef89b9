//! The code of one probe: the bounds check, the entries, and the marks on the map.

use std::ops::Range;

use grace_analyze::Site;
use grace_ir::flow::Node;
use grace_ir::{Dataflow, describe};
use grace_ptx::{Address, Base, Instruction, Label, Operand, Reg, Type};

use crate::emit::Emitter;
use crate::probes::{Class, Probe};
use crate::uniform::Keeper;

/// One probe, as it is emitted.
pub(crate) struct Access<'a> {
    pub probe: &'a Probe,
    /// The site with the lowest address. The others are alike in all but their offset.
    pub site: &'a Site,
    /// That site's instruction.
    pub instruction: &'a Instruction,
    /// Its memory operand.
    pub address: &'a Address,
    /// log2 of the bytes in a cell of the map.
    pub grain: u32,
    pub lockstep: bool,
    /// The register in which invariant probes note that they have logged.
    pub logged: Reg,
    /// In a uniform kernel, what keeps the entries, and the statement that the probe is at.
    pub keeper: Option<(&'a Keeper<'a>, Node)>,
}

impl Access<'_> {
    /// Emits the probe of a single site, and `access` as the site's own instruction. If that would
    /// leave its bounds it is skipped, and its result is zero.
    pub fn guard_one(&self, out: &mut Emitter<'_>, access: impl FnOnce(&mut Emitter<'_>)) {
        let (ahead, after) = (out.label(), out.label());
        let base = self.base(out);
        self.check_and_log(out, base, ahead, |out| {
            self.instruction.visit_written(&mut |reg| zero(out, reg));
            out.branch(None, after);
        });
        access(out);
        out.place(after);
    }

    /// Emits the probe of a run, and returns the base register that its reads must use. If any
    /// would leave its bounds, they are all pointed at the start of those instead.
    pub fn guard_run(&self, out: &mut Emitter<'_>) -> Reg {
        let (ahead, own) = (out.label(), self.base(out));
        let base = out.copy_address(own);
        self.check_and_log(out, base, ahead, |out| {
            let width = out.type_of(base).bytes() * 8;
            let opcode = if self.site.generic {
                "cvta.shared"
            } else {
                "mov"
            };
            out.emit(&format!("{opcode}.u{width}"), (base, Emitter::shared(0)));
            let distance = i64::from(self.positions().0).wrapping_sub(self.address.offset);
            out.emit(&format!("add.s{width}"), (base, base, distance));
            out.branch(None, ahead);
        });
        base
    }

    /// The lowest offset at which the run is in bounds, and how many such offsets there are.
    fn positions(&self) -> (u32, u32) {
        self.site
            .positions((self.probe.sites.len() as u32 - 1) * self.probe.stride + self.site.size)
    }

    fn run(&self) -> Operand {
        Operand::int(self.probe.run(self.site).0)
    }

    /// A register of 32 or 64 bits that holds the address's base.
    fn base(&self, out: &mut Emitter<'_>) -> Reg {
        match &self.address.base {
            Base::Reg(reg) if out.type_of(*reg).bytes() == 8 => *reg,
            Base::Reg(reg) if self.site.generic => out.compute(Type::B64, "cvt.u64.u32", *reg),
            Base::Reg(reg) => word(out, *reg),
            Base::Symbol(name) if self.site.generic => out.compute(
                Type::B64,
                "cvta.shared.u64",
                Operand::Symbol(name.clone(), 0),
            ),
            Base::Symbol(name) => {
                out.compute(Type::B32, "mov.u32", Operand::Symbol(name.clone(), 0))
            }
            Base::Absolute => out.compute(Type::B64, "mov.b64", 0),
        }
    }

    /// Emits everything up to and including the label `ahead`. `suppress` ends the rare path.
    fn check_and_log(
        &self,
        out: &mut Emitter<'_>,
        base: Reg,
        ahead: Label,
        suppress: impl FnOnce(&mut Emitter<'_>),
    ) {
        out.branch_unless(self.instruction.guard, ahead);
        let address = self.address(out, base, ahead);
        let outside = out.label();
        let distance = out.distance_from(self.site.first_position(), address);
        self.check_bounds(out, distance, outside);
        out.rarely(|out| {
            let (record, Range { start, end }) = (self.probe.first_record, &self.site.bounds);
            out.place(outside);
            let offset = out.distance_from(0, address);
            let arguments = (out.workspace(), record, offset, self.run(), *start, *end);
            out.call("grace_out_of_bounds", arguments);
            suppress(out);
        });
        let is_kept = self.keeper.is_none_or(|(keeper, at)| keeper.keeps(at));
        if let Some(bit) = self.probe.once.filter(|_| is_kept) {
            let earlier = out.compute(Type::B32, "and.b32", (self.logged, bit));
            let is_repeat = out.predicate("setp.ne.u32", (earlier, 0));
            out.branch_if(is_repeat, true, ahead);
            out.emit("or.b32", (self.logged, self.logged, bit));
        }
        match (self.probe.number.filter(|_| is_kept), self.keeper) {
            (None, _) => {}
            (Some(_), Some((keeper, at))) => {
                let stores = Class::of(self.site).stores();
                let values = stores.then(|| self.stored_words(out));
                keeper.log(out, at, (address, distance), values.unwrap_or_default());
            }
            (Some(number), None) => {
                let offset = out.plus(distance, self.site.first_position());
                self.log(out, number, offset);
            }
        }
        out.place(ahead);
    }

    /// The address in the shared window. A generic address outside that goes to `elsewhere`.
    fn address(&self, out: &mut Emitter<'_>, base: Reg, elsewhere: Label) -> Reg {
        let displacement = self.address.offset;
        if self.site.generic {
            let generic = out.compute(Type::B64, "add.s64", (base, displacement));
            let is_shared = out.predicate("isspacep.shared", generic);
            out.branch_if(is_shared, false, elsewhere);
            let shared = out.compute(Type::B64, "cvta.to.shared.u64", generic);
            word(out, shared)
        } else {
            let base = word(out, base);
            out.plus(base, displacement as u32)
        }
    }

    /// Branches to `outside` unless the whole run is aligned and in bounds. Rotating the low bits to
    /// the top lets one comparison test both.
    fn check_bounds(&self, out: &mut Emitter<'_>, distance: Reg, outside: Label) {
        let ((_, positions), size) = (self.positions(), self.site.size);
        let position = out.compute(
            Type::B32,
            "shf.r.wrap.b32",
            (distance, distance, size.ilog2()),
        );
        let is_outside = out.predicate("setp.ge.u32", (position, positions));
        out.branch_if(is_outside, true, outside);
    }

    /// Logs in the block's slot.
    fn log(&self, out: &mut Emitter<'_>, number: u32, offset: Reg) {
        let class = Class::of(self.site);
        if class == Class::Read {
            return out.inline("grace_log_read", (number, offset, self.run()));
        }
        if self.lockstep {
            out.inline("grace_log_step", ());
        }
        let values = if class == Class::Atomic {
            vec![self.run()]
        } else {
            self.stored_words(out)
        };
        for (value, bytes) in values.into_iter().zip((0..).step_by(4)) {
            let offset = out.plus(offset, bytes);
            out.inline("grace_log_write", (number, offset, value));
        }
        for bytes in (0..self.site.size).step_by(1 << self.grain) {
            let offset = out.plus(offset, bytes);
            match class {
                Class::Atomic => out.inline("grace_mark_atomic", (offset, self.site.size)),
                _ => out.inline("grace_mark_store", offset),
            }
        }
    }

    /// What a store writes, as little-endian words. Less than a word is padded with zeros.
    fn stored_words(&self, out: &mut Emitter<'_>) -> Vec<Operand> {
        let elements = self.instruction.operands[1].elements();
        let ty = describe(self.instruction)
            .access()
            .and_then(|store| store.ty)
            .unwrap_or(Type::B32);
        let words: Vec<Operand> = elements
            .iter()
            .flat_map(|element| split(out, element, ty))
            .collect();
        if ty.bytes() >= 4 {
            return words;
        }
        let bits = ty.bytes() * 8;
        let pack = |parts: &[Operand]| {
            parts
                .iter()
                .zip(0..)
                .fold(Operand::int(0), |packed, (part, position)| {
                    out.compute(Type::B32, "bfi.b32", (part, packed, position * bits, bits))
                        .into()
                })
        };
        words.chunks((32 / bits) as usize).map(pack).collect()
    }
}

/// The low 32 bits of a register of up to 64. It is zero-extended if it has fewer.
pub(crate) fn word(out: &mut Emitter<'_>, reg: Reg) -> Reg {
    match out.type_of(reg).bytes() {
        4 => reg,
        1 => out.compute(Type::B32, "cvt.u32.u8", reg),
        bytes => {
            let (ty, bits) = (if bytes == 2 { Type::B16 } else { Type::B64 }, bytes * 8);
            let untyped = out.compute(ty, &format!("mov.b{bits}"), reg);
            out.compute(Type::B32, &format!("cvt.u32.u{bits}"), untyped)
        }
    }
}

/// The words of one element of a store of type `ty`, lowest first.
fn split(out: &mut Emitter<'_>, element: &Operand, ty: Type) -> Vec<Operand> {
    let count = ty.bytes().div_ceil(4);
    let halves = |out: &mut Emitter<'_>, whole: Operand, half: Type| {
        let pair = [out.register(half), out.register(half)].map(Operand::from);
        out.emit(
            &format!("mov.b{}", half.bytes() * 16),
            (Operand::Vector(pair.to_vec()), whole),
        );
        pair
    };
    match element {
        Operand::Immediate(number) => {
            let word = |index: u32| number.bits(ty).unbounded_shr(32 * index) as u32;
            (0..count).map(|index| Operand::int(word(index))).collect()
        }
        Operand::Reg(reg) if count == 1 => vec![word(out, *reg).into()],
        _ if count == 1 => vec![out.compute(Type::B32, "mov.b32", element).into()],
        _ if count == 2 => {
            let whole = out.compute(Type::B64, "mov.b64", element);
            halves(out, whole.into(), Type::B32).into()
        }
        _ => {
            let pair = halves(out, element.clone(), Type::B64);
            pair.into_iter()
                .flat_map(|half| halves(out, half, Type::B32))
                .collect()
        }
    }
}

fn zero(out: &mut Emitter<'_>, reg: Reg) {
    match out.type_of(reg).bytes() {
        1 => out.emit("cvt.u8.u32", (reg, 0)),
        16 => {
            let half = out.compute(Type::B64, "mov.b64", 0);
            out.emit(
                "mov.b128",
                (reg, Operand::Vector(vec![half.into(), half.into()])),
            );
        }
        bytes => out.emit(&format!("mov.b{}", bytes * 8), (reg, 0)),
    }
}
