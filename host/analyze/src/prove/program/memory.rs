//! Translates loads, stores and atomics, and the `.param` variables through which calls pass values.

use grace_ir::{Access, AccessKind, Description, Event};
use grace_ptx::{Address, Base, Instruction, Operand, Place, Space, Type, Variable};
use rustc_hash::FxHashSet;

use super::frame::{Binding, Translator, width};
use super::{BlockId, Constant, End, Op, Private, Slot};
use crate::prove::domain::{Operation, Origin, Relation};
use crate::{Form, SiteId};

/// More stored pieces than this make a `.param` variable opaque.
const MAX_FIELDS: usize = 256;

/// A `.param` variable of a call. Each piece that is stored in it becomes a slot.
pub struct Passed {
    /// The block in which it comes into being.
    declared_in: BlockId,
    /// Offsets with their slots.
    fields: Vec<(i64, Slot)>,
    /// Whether it may change in a way that is not followed.
    pub is_opaque: bool,
}

impl<'m> Translator<'_, 'm> {
    /// Gives a meaning to the name of a variable that is declared in a body.
    pub fn declare(&mut self, variable: &'m Variable) {
        let locals = &mut self.code.program.locals;
        let binding = match (variable.space, u16::try_from(locals.len())) {
            (Space::Param, _) => self.new_passed(false),
            (Space::Local, Ok(index)) => {
                locals.push(variable.size());
                Binding::Address(Origin::Local {
                    variable: index,
                    log2_alignment: variable.alignment().trailing_zeros().min(4) as u8,
                    generic: false,
                })
            }
            _ => {
                self.frame.names.remove(&*variable.name);
                return;
            }
        };
        self.frame.names.insert(&variable.name, binding);
    }

    fn new_passed(&mut self, is_opaque: bool) -> Binding {
        self.passed.push(Passed {
            declared_in: self.code.current,
            fields: Vec::new(),
            is_opaque,
        });
        Binding::Passed {
            index: self.passed.len() - 1,
            writable: true,
        }
    }

    fn passed_by(&self, operand: &Operand) -> Option<(usize, bool)> {
        let Operand::Symbol(name, 0) = operand else {
            return None;
        };
        match *self.frame.names.get(&**name)? {
            Binding::Passed { index, writable } => Some((index, writable)),
            Binding::Address(_) => None,
        }
    }

    /// What a callee's parameter or result stands for: the caller's own variable.
    pub fn pass(&mut self, operand: &Operand, is_result: bool, results: &[Operand]) -> Binding {
        match self.passed_by(operand) {
            Some((index, writable)) if !results.contains(operand) => Binding::Passed {
                index,
                writable: writable && is_result,
            },
            _ => self.new_passed(true),
        }
    }

    /// Makes a call's result unknown.
    pub fn lose_result(&mut self, result: &Operand) {
        match self.passed_by(result) {
            Some((index, _)) => self.passed[index].is_opaque = true,
            None => self.clobber(result),
        }
    }

    /// Makes each `.param` variable start unknown, and an opaque one stay so.
    pub fn finish_passed(&mut self) {
        for passed in &self.passed {
            self.code.current = passed.declared_in;
            for &(_, slot) in &passed.fields {
                self.code.forget(slot);
            }
            let ops = &mut self.code.program.blocks[passed.declared_in].ops;
            ops.rotate_right(passed.fields.len());
        }
        let opaque = self.passed.iter().filter(|passed| passed.is_opaque);
        let slots: FxHashSet<Slot> = opaque.flat_map(|p| &p.fields).map(|f| f.1).collect();
        let mut blocks = std::mem::take(&mut self.code.program.blocks);
        for op in blocks.iter_mut().flat_map(|block| &mut block.ops) {
            if let Op::Compute { to, from, .. } = op
                && slots.contains(to)
            {
                from[0] = self.code.unknown(self.code.bits(*to));
            }
        }
        self.code.program.blocks = blocks;
    }

    /// Translates what an instruction does to memory. Gives `None` if it leaves the instruction's
    /// destination to the caller.
    pub fn memory(
        &mut self,
        statement: u32,
        instruction: &Instruction,
        description: Description<'_>,
    ) -> Option<()> {
        let place = self.place(statement);
        self.copy_group(place);
        let (site, address) = (self.kernel.site_at(place), instruction.address());
        let space = description.footprints().next()?.space;
        if let Some(site) = site {
            self.access(site, address, space);
        }
        let (address, access) = (address?, description.access());
        if let Some(access) = access
            && self.transfer(access, instruction, site.is_some()).is_some()
        {
            return Some(());
        }
        if !description.is_load() {
            let base = self.base(address, space);
            match self.private(space) {
                Some(_) if access.is_some_and(|access| access.kind != AccessKind::Store) => {
                    let value = self.code.unknown(64);
                    self.store_at(Private::Generic, base, address.offset, value);
                }
                Some(_) => self.code.push(Op::Forget(None)),
                None => {}
            }
        }
        None
    }

    /// Follows the values of a load or a store, if each fits a slot.
    fn transfer(&mut self, access: Access, instruction: &Instruction, is_site: bool) -> Option<()> {
        let (address, space) = (instruction.address()?, access.space);
        let ty = access.ty.filter(|ty| ty.bytes() <= 8)?;
        let is_whole = |operand: &Operand| operand.elements().len() == access.vector as usize;
        let is_followed = is_site && access.vector == 1;
        match (access.kind, instruction.operands.as_slice()) {
            (AccessKind::Load, [to @ Operand::Reg(_), ..])
                if is_followed && self.private(space).is_none() =>
            {
                let value = self.code.slot(width(ty));
                self.code.push(Op::Fetch { to: value });
                self.write(to, value, ty.is_signed());
            }
            (AccessKind::Load, [to, _, ..]) if is_whole(to) => {
                let places = Self::elements(address, ty).take(to.elements().len());
                let values: Vec<Slot> = places.map(|at| self.load(space, &at, ty)).collect();
                for (element, value) in to.elements().iter().zip(values) {
                    self.write(element, value, ty.is_signed());
                }
            }
            (AccessKind::Store, [_, from, ..]) if is_whole(from) => {
                for (element, at) in from.elements().iter().zip(Self::elements(address, ty)) {
                    let value = self.read(element, ty);
                    self.store(space, &at, value);
                    if is_followed {
                        self.code.push(Op::Publish { value });
                    }
                }
            }
            (AccessKind::Load | AccessKind::Store, _) => return None,
            (AccessKind::Atom(_) | AccessKind::Red(_), _) => return None,
        }
        Some(())
    }

    fn access(&mut self, site: SiteId, address: Option<&Address>, space: Option<Space>) {
        let (address, offset) = match address {
            Some(address) => (self.base(address, space), address.offset),
            None => (self.code.unknown(64), 0),
        };
        let access = Op::Access {
            site,
            address,
            offset,
        };
        let Form::Matrix { lanes } = self.kernel.sites[site.index()].form else {
            return self.code.push(access);
        };
        let (lane, after) = (self.code.constant(Constant::Lane), self.code.block());
        let gives_row =
            self.code
                .compute_with(Operation::Compare(Relation::BELOW), lane, lanes.into());
        self.code.branch(gives_row, false, after);
        self.code.push(access);
        self.code.finish(End::Jump(after), after);
    }

    /// Translates a commit or a wait, if there is one at `place`.
    fn copy_group(&mut self, place: Place) {
        let events = &self.kernel.events;
        let Ok(index) = events.binary_search_by_key(&place, |&(at, _)| at) else {
            return;
        };
        let event = events[index].1;
        if let Event::Commit(_) | Event::Wait { commits: true, .. } = event {
            self.code.push(Op::Commit);
        }
        if let Event::Wait { pending, .. } = event {
            self.code.push(Op::Wait { pending });
        }
    }

    fn elements(address: &Address, ty: Type) -> impl Iterator<Item = Address> {
        (0..).map(move |index| Address {
            base: address.base.clone(),
            offset: address.offset.wrapping_add(index * i64::from(ty.bytes())),
        })
    }

    fn private(&self, space: Option<Space>) -> Option<Private> {
        match space {
            Some(Space::Param) => Some(Private::Param),
            Some(Space::Local) if self.has_locals => Some(Private::Local),
            None if self.has_locals => Some(Private::Generic),
            _ => None,
        }
    }

    /// What an address's offset is added to. A variable that a generic access names stands for its
    /// generic address.
    pub fn base(&mut self, address: &Address, space: Option<Space>) -> Slot {
        let name = match &address.base {
            Base::Reg(reg) => return self.register(*reg),
            Base::Absolute => return self.code.unknown(64),
            Base::Symbol(name) => name,
        };
        match self.address_of(name, 0, 64) {
            Some(base) if space.is_none() => {
                let (shared, to_generic) = (self.shared.contains_key(&**name), true);
                let convert = Operation::ConvertAddress { shared, to_generic };
                self.code.compute(convert, &[base])
            }
            Some(base) => base,
            None => self.code.unknown(64),
        }
    }

    fn passed_at(&self, address: &Address) -> Option<(usize, bool)> {
        match &address.base {
            Base::Symbol(name) => self.passed_by(&Operand::Symbol(name.clone(), 0)),
            _ => None,
        }
    }

    fn load(&mut self, space: Option<Space>, at: &Address, ty: Type) -> Slot {
        let bits = width(ty);
        if let Some((index, _)) = self.passed_at(at) {
            let mut fields = self.passed[index].fields.iter();
            return match fields.find(|field| field.0 == at.offset) {
                Some(&(_, slot)) if self.code.bits(slot) >= bits => {
                    self.code.resize(slot, bits, false)
                }
                _ => self.code.unknown(bits),
            };
        }
        let Some(private) = self.private(space) else {
            return self.code.unknown(bits);
        };
        let (to, address) = (self.code.slot(bits), self.base(at, space));
        self.code.push(Op::Load {
            to,
            space: private,
            address,
            offset: at.offset,
        });
        to
    }

    fn store(&mut self, space: Option<Space>, at: &Address, value: Slot) {
        if let Some((index, writable)) = self.passed_at(at) {
            let to = self.field(index, at.offset, self.code.bits(value));
            self.passed[index].is_opaque |= !writable;
            self.code.assign(to, Operation::Copy, &[value]);
        } else if let Some(private) = self.private(space) {
            let address = self.base(at, space);
            self.store_at(private, address, at.offset, value);
        }
    }

    fn store_at(&mut self, space: Private, address: Slot, offset: i64, value: Slot) {
        self.code.push(Op::Store {
            value,
            space,
            address,
            offset,
        });
    }

    /// The slot for a stored piece. Pieces that partly overlap make their variable opaque.
    fn field(&mut self, index: usize, offset: i64, bits: u8) -> Slot {
        let passed = &mut self.passed[index];
        let end = |offset: i64, bits: u8| offset.saturating_add(bits.div_ceil(8).into());
        for &(other, slot) in &passed.fields {
            let other_bits = self.code.bits(slot);
            if (other, other_bits) == (offset, bits) {
                return slot;
            }
            passed.is_opaque |= other < end(offset, bits) && offset < end(other, other_bits);
        }
        let slot = self.code.slot(bits);
        if passed.fields.len() < MAX_FIELDS {
            passed.fields.push((offset, slot));
        } else {
            passed.is_opaque = true;
        }
        slot
    }
}
