//! `ld` and `st`, and the memory operands that they share with atomics.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use grace_ir::{self as ir, AccessKind, Scope, Semantics};
use grace_ptx::{Address, Base, Operand, Space, Type};

use super::dependence::is_ordered;
use super::instruction::malformed;
use super::operands::{Fit, value};
use super::symbols::Symbol;
use super::{Decoded, Decoder};
use crate::execute::access::{Access, MAX_WORDS, Target};
use crate::lanes::Row;
use crate::program::Action;
use crate::registers::{Slot, Value};
use crate::space::{PARAM_WINDOW, function_address, param_to_generic};

/// Qualifiers that only say what caches should keep.
const CACHE_OPERATORS: [&str; 6] = ["ca", "cg", "cs", "lu", "wb", "wt"];
const CACHE_POLICY: &str = "L2::cache_hint";

impl<'a> Decoder<'a, '_> {
    pub fn memory(&mut self, described: ir::Access) -> Decoded {
        match described.kind {
            AccessKind::Load => self.load(described),
            AccessKind::Store => self.store(described),
            AccessKind::Atom(update) | AccessKind::Red(update) => self.atomic(described, update),
        }
    }

    fn load(&mut self, described: ir::Access) -> Decoded {
        let (ty, count) = self.element_type()?;
        let elements = self.elements(count)?;
        let access = self.ordered_access(described, ty, count)?;
        self.direct_access = self.actions.is_empty().then_some(access);
        self.cache_policy()?;
        self.polled = access.synchronizes.then_some((access, false));
        let mut rows = Vec::new();
        for element in elements {
            rows.extend(self.written_rows(element, ty, Fit::AtLeast)?);
        }
        if rows.len() * 4 == access.size as usize && ty.bytes() >= 4 {
            self.load_words(access, rows);
            return Ok(());
        }
        let words = self.scratch_words(access.size.div_ceil(4) as usize)?;
        self.load_words(access, words.clone());
        self.scatter(elements, ty, Fit::AtLeast, &words)
    }

    pub fn load_words(&mut self, access: Access, slots: Vec<Slot>) {
        if let Some(first) = self.param_word(&access) {
            return self.vector_step(
                #[inline(always)]
                move |cx, lanes| {
                    let words = &cx.launch.params().cells::<AtomicU32>()[first..];
                    for (&slot, word) in slots.iter().zip(words) {
                        cx.regs.write(slot, lanes, &Row::splat(word.load(Relaxed)));
                    }
                    Ok(())
                },
            );
        }
        self.actions.push(Action::Step(access.load_step(slots)));
    }

    /// The index of the first word, if this reads the kernel's parameters at a fixed, valid address.
    fn param_word(&self, access: &Access) -> Option<usize> {
        let size = self.builder.program.params.last()?.end as u64;
        let offset = access.offset.checked_sub(PARAM_WINDOW)?;
        let is_valid = offset + u64::from(access.size) <= size
            && offset.is_multiple_of(access.size.max(4).into());
        (access.base == Value::ZERO && access.target == Target::Generic && is_valid)
            .then_some(offset as usize / 4)
    }

    fn store(&mut self, described: ir::Access) -> Decoded {
        let (ty, count) = self.element_type()?;
        let access = self.ordered_access(described, ty, count)?;
        self.direct_access = self.actions.is_empty().then_some(access);
        let elements = self.elements(count)?;
        // A store of 256 bits may leave some of its elements out.
        if access.size == 32 && elements.contains(&Operand::Sink) {
            return Err(self.unsupported());
        }
        let words = self.gather(elements, ty, Fit::AtLeast)?;
        self.cache_policy()?;
        self.store_words(access, words);
        Ok(())
    }

    pub fn store_words(&mut self, access: Access, slots: Vec<Slot>) {
        self.actions.push(Action::Step(access.store_step(slots)));
    }

    /// Takes the type, and how many elements there are.
    pub fn element_type(&mut self) -> Decoded<(Type, usize)> {
        let (count, ty) = (self.vector_length(), self.ty(|ty| ty != Type::Pred)?);
        match ty.bytes() as usize * count <= MAX_WORDS * 4 {
            true => Ok((ty, count)),
            false => Err(malformed("moves too many bytes")),
        }
    }

    pub fn elements(&mut self, count: usize) -> Decoded<&'a [Operand]> {
        match self.operand()?.elements() {
            elements if elements.len() == count => Ok(elements),
            other => Err(malformed(format!(
                "has {} values, not {count}",
                other.len()
            ))),
        }
    }

    /// Takes `.L2::cache_hint` and its operand, if they are there.
    pub fn cache_policy(&mut self) -> Decoded {
        if self.take(CACHE_POLICY) && !self.operands.is_empty() {
            self.source(Type::B64)?;
        }
        Ok(())
    }

    /// Takes the memory operand of a load, a store or an atomic.
    pub fn ordered_access(
        &mut self,
        described: ir::Access,
        ty: Type,
        count: usize,
    ) -> Decoded<Access> {
        Ok(Access {
            is_strong: described.semantics != Semantics::Weak,
            synchronizes: is_ordered(described),
            releases: matches!(
                described.semantics,
                Semantics::Atomic(ordering, _) if ordering.releases()
            ),
            releases_to_host: matches!(
                described.semantics,
                Semantics::Atomic(ordering, Scope::System) if ordering.releases()
            ),
            ..self.access(described.space, ty.bytes() * count as u32)?
        })
    }

    /// Takes a memory operand, and the qualifiers for caches that have no operand.
    pub fn access(&mut self, space: Option<Space>, size: u32) -> Decoded<Access> {
        self.ignore(&CACHE_OPERATORS);
        let is_hint =
            |m: &str| m != CACHE_POLICY && (m.starts_with("L1::") || m.starts_with("L2::"));
        self.modifiers.retain(|m| !is_hint(m));
        let Operand::Address(address) = self.operand()? else {
            return Err(malformed("needs an address in brackets"));
        };
        let generic_accesses = &mut self.builder.program.generic_accesses;
        let unwatched = (space.is_none() && self.site.is_none()).then(|| {
            generic_accesses.push(self.place);
            generic_accesses.len() as u32 - 1
        });
        Ok(Access {
            site: self.site,
            instruction: self.memory_instruction(),
            unwatched,
            ..self.place_of(address, space, size)?
        })
    }

    /// The instruction's index among the program's `memory_instructions`.
    pub fn memory_instruction(&mut self) -> Option<u32> {
        let all = &mut self.builder.program.memory_instructions;
        if all.last() != Some(&self.place) {
            all.push(self.place);
        }
        Some(all.len() as u32 - 1)
    }

    pub fn place_of(
        &mut self,
        address: &Address,
        space: Option<Space>,
        size: u32,
    ) -> Decoded<Access> {
        let offset = address.offset as u64;
        let (space, base, offset) = match &address.base {
            Base::Absolute => (space, Value::ZERO, offset),
            Base::Reg(reg) => {
                let rows = self.register(*reg, Type::B32, Fit::AtLeast)?;
                (space, value(&rows)?, offset)
            }
            Base::Symbol(name) => match self.symbol(name)? {
                Symbol::Frame { offset: start, .. } => {
                    let base = Value::narrow(self.scope.frame.base);
                    (Some(Space::Local), base, offset.wrapping_add(start.into()))
                }
                Symbol::Function(id) => (None, Value::ZERO, function_address(id.index())),
                Symbol::Fixed(own, start) => {
                    let offset = offset.wrapping_add(start);
                    if own == Space::Param {
                        let generic = offset.wrapping_add(self.builder.program.window(own));
                        return Ok(Access::plain(Target::Generic, Value::ZERO, generic, size));
                    }
                    (Some(own), self.origin_of(own), offset)
                }
            },
        };
        let (target, base, offset) = match space {
            None => (Target::Generic, base, offset),
            Some(Space::Global) => (Target::Global, base, offset),
            Some(Space::Shared) => (Target::Shared, base, offset),
            Some(Space::SharedCluster) => (Target::Cluster, base, offset),
            Some(Space::Local) => (Target::Local, base, offset),
            Some(Space::Const) => (
                Target::Global,
                base,
                offset.wrapping_add(self.builder.program.window(Space::Const)),
            ),
            Some(Space::Param) => {
                let generic = self.scratch(Type::B64)?;
                self.map1(generic, base, move |a: u64| {
                    param_to_generic(a.wrapping_add(offset))
                });
                (Target::Generic, generic, 0)
            }
            Some(Space::Reg) => return Err(malformed("cannot address registers")),
        };
        Ok(Access::plain(target, base, offset, size))
    }
}
