//! A module's `.global` and `.const` variables: where they lie, and what they hold at first.

use grace_ptx::{Function, Initial, Module, Name, Space, Type, Variable};
use rustc_hash::FxHashMap;

use super::symbols::{append, literal};
use crate::program::Image;
use crate::space::function_address;
use crate::{GlobalVariable, Memory, MemoryError, ObjectKind};

// After a variable come as many unused bytes as it has, within these limits, so that an overrun
// is a fault. The host has no pages for those.
const SMALLEST_GAP: u64 = 16 << 10;
const LARGEST_GAP: u64 = 16 << 20;

/// The variables of a module that is loaded in a [`Memory`]. They last from launch to launch.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// By the function that declares each, if any, and its name.
    placed: FxHashMap<(Option<Name>, Name), Placed>,
    /// The generic addresses at which the `.global` and the `.const` ones start.
    pub(crate) starts: [u64; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub space: Space,
    /// Its address in that space.
    pub address: u64,
    size: u64,
}

/// The `.global` and `.const` variables that a module defines, each with its function, if any.
pub fn defined(module: &Module) -> impl Iterator<Item = (Option<&Function>, &Variable)> {
    let inner = (module.functions.iter()).flat_map(|f| f.variables().map(move |v| (Some(f), v)));
    let all = module.variables.iter().map(|v| (None, v)).chain(inner);
    all.filter(|(_, v)| {
        matches!(v.space, Space::Global | Space::Const) && v.linkage.as_deref() != Some("extern")
    })
}

fn key(owner: Option<&Function>, name: &Name) -> (Option<Name>, Name) {
    (owner.map(|function| function.name.clone()), name.clone())
}

impl Variables {
    /// The global address and the size of a variable that is declared outside any function.
    pub fn find(&self, name: &str) -> Option<(u64, u64)> {
        let placed = self.get(None, &name.into())?;
        Some((self.generic(placed), placed.size))
    }

    /// All of them, in the order of their addresses.
    pub fn all(&self) -> Vec<GlobalVariable> {
        let all = self
            .placed
            .iter()
            .map(|((_, name), &placed)| GlobalVariable {
                name: name.clone(),
                bytes: self.generic(placed)..self.generic(placed).saturating_add(placed.size),
            });
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|variable| (variable.bytes.start, variable.bytes.end));
        all
    }

    pub(super) fn get(&self, owner: Option<&Function>, name: &Name) -> Option<Placed> {
        self.placed.get(&key(owner, name)).copied()
    }

    fn generic(&self, placed: Placed) -> u64 {
        match placed.space {
            Space::Const => self.starts[1].wrapping_add(placed.address),
            _ => placed.address,
        }
    }

    /// Places those of `module`'s variables that have no place yet, the `.global` ones from
    /// `global_start` on. Returns what the `.global` and the `.const` ones hold.
    pub(super) fn add(&mut self, module: &Module, global_start: u64) -> [Image; 2] {
        let (mut images, mut added) = (<[Image; 2]>::default(), Vec::new());
        let mut gaps = [0; 2];
        for (owner, variable) in defined(module) {
            if self.get(owner, &variable.name).is_some() {
                continue;
            }
            let (space, size) = (variable.space, variable.size());
            let (image, start) = if space == Space::Const {
                (1, 0)
            } else {
                (0, global_start)
            };
            let Image {
                size: end, objects, ..
            } = &mut images[image];
            *end = end.saturating_add(gaps[image]);
            let offset = append(end, variable, 1);
            gaps[image] = size.clamp(SMALLEST_GAP, LARGEST_GAP);
            let kind = ObjectKind::Variable(variable.name.clone());
            objects.get_or_insert_default().insert(offset, size, kind);
            let address = start.wrapping_add(offset);
            let placed = Placed {
                space,
                address,
                size,
            };
            self.placed.insert(key(owner, &variable.name), placed);
            added.push((owner, variable, image, offset));
        }
        for (owner, variable, image, offset) in added {
            let scalar = |initial| {
                let bits = u128::from(self.initial_bits(module, owner, initial, variable.ty));
                (bits.to_le_bytes().into_iter()).take(variable.ty.bytes() as usize)
            };
            let bytes = variable
                .init
                .iter()
                .flat_map(scalar)
                .take(variable.size() as usize);
            images[image].pieces.push((offset, bytes.collect()));
        }
        images
    }

    fn initial_bits(
        &self,
        module: &Module,
        owner: Option<&Function>,
        initial: &Initial,
        ty: Type,
    ) -> u64 {
        match *initial {
            Initial::Number(number) => literal(number, ty),
            Initial::Address {
                ref symbol,
                offset,
                generic,
                mask,
            } => {
                let address = match self.get(owner, symbol).or_else(|| self.get(None, symbol)) {
                    Some(placed) if generic => self.generic(placed),
                    Some(placed) => placed.address,
                    None => {
                        (module.find_function(symbol)).map_or(0, |id| function_address(id.index()))
                    }
                };
                let mask = mask.unwrap_or(u64::MAX);
                (address.wrapping_add_signed(offset) & mask).unbounded_shr(mask.trailing_zeros())
            }
        }
    }

    pub(super) fn starting_at(starts: [u64; 2]) -> Self {
        Self {
            starts,
            ..Self::default()
        }
    }
}

impl Memory {
    /// Allocates and initialises a module's variables, for
    /// [`Program::decode_with`](crate::Program::decode_with). All are ordinary global memory.
    pub fn load(&mut self, module: &Module) -> Result<Variables, MemoryError> {
        let [globals, constants] = Variables::default().add(module, 0).map(|image| {
            let mut buffer = self.buffer(image.size as usize, false)?;
            buffer.objects = image.objects;
            Ok(buffer)
        });
        let [first, second] = [globals?, constants?].map(|buffer| self.add(buffer));
        let mut variables = Variables::starting_at([first, second]);
        for (image, start) in variables.add(module, first).iter().zip([first, second]) {
            for (offset, bytes) in &image.pieces {
                self.write(start + offset, bytes)?;
            }
        }
        Ok(variables)
    }

    /// Frees what [`Memory::load`] allocated.
    pub fn unload(&mut self, variables: Variables) -> Result<(), MemoryError> {
        variables
            .starts
            .into_iter()
            .try_for_each(|start| self.free(start))
    }
}
