//! Where a kernel's shared variables lie. Every backend uses this one layout.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::{FunctionId, Module, Name, Space, Variable};

/// The widest shared-memory access. The dynamic part starts at a multiple of it.
const WIDEST_ACCESS: u32 = 16;

/// One shared variable, placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedSymbol {
    /// The variable's name in the PTX.
    pub name: Name,
    /// Its bytes, counted from the start of the block's shared memory.
    pub bytes: Range<u32>,
    /// Whether it is an `.extern` array. All of those cover the whole dynamic part.
    pub is_dynamic: bool,
}

/// The shared memory of one block: the static variables that the kernel names, then the dynamic part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedLayout {
    /// The variables, in order of address.
    pub symbols: Vec<SharedSymbol>,
    /// Bytes in all. A size that does not fit saturates.
    pub size: u32,
    /// The alignment that the start must have.
    pub alignment: u32,
}

impl SharedLayout {
    /// Lays out what `entry` and its callees name, with `dynamic_bytes` of dynamic shared memory.
    pub fn new(module: &Module, entry: FunctionId, dynamic_bytes: u32) -> Self {
        let reachable = module.reachable(entry);

        let mut named = FxHashSet::default();
        for (_, instruction) in module.instructions(&reachable) {
            instruction.visit_symbols(&mut |name| _ = named.insert(name));
        }
        let inner = reachable
            .iter()
            .flat_map(|&id| module.function(id).variables());
        let declared = module.variables.iter().chain(inner);
        let (dynamic, fixed): (Vec<&Variable>, Vec<&Variable>) = declared
            .filter(|v| v.space == Space::Shared && named.contains(&v.name))
            .partition(|v| v.size() == 0);

        let mut layout = Self {
            symbols: Vec::new(),
            size: 0,
            alignment: WIDEST_ACCESS,
        };
        for variable in fixed {
            let size = u32::try_from(variable.size()).unwrap_or(u32::MAX);
            let bytes = layout.append(size, variable.alignment());
            let name = variable.name.clone();
            layout.symbols.push(SharedSymbol {
                name,
                bytes,
                is_dynamic: false,
            });
        }
        if dynamic_bytes > 0 || !dynamic.is_empty() {
            let alignment = dynamic
                .iter()
                .map(|v| v.alignment())
                .fold(WIDEST_ACCESS, u32::max);
            let bytes = layout.append(dynamic_bytes, alignment);
            layout
                .symbols
                .extend(dynamic.iter().map(|variable| SharedSymbol {
                    name: variable.name.clone(),
                    bytes: bytes.clone(),
                    is_dynamic: true,
                }));
        }
        layout
    }

    fn append(&mut self, size: u32, alignment: u32) -> Range<u32> {
        let start = self
            .size
            .checked_next_multiple_of(alignment)
            .unwrap_or(u32::MAX);
        self.size = start.saturating_add(size);
        self.alignment = self.alignment.max(alignment);
        start..self.size
    }

    /// Finds a variable by name.
    pub fn symbol(&self, name: &str) -> Option<&SharedSymbol> {
        self.symbols.iter().find(|symbol| &*symbol.name == name)
    }

    /// The variable that holds the byte at `offset`, or else the last one before it.
    pub fn symbol_at(&self, offset: u32) -> Option<&SharedSymbol> {
        let symbols = || self.symbols.iter();
        let holds = symbols().find(|symbol| symbol.bytes.contains(&offset));
        holds.or_else(|| symbols().rfind(|symbol| symbol.bytes.start <= offset))
    }
}
