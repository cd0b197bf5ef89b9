//! Tells the stores of NVIDIA's math library from those of the code that it is inlined into.
//!
//! The library keeps a few words in the frame for a moment, which nothing else reads. So its stores
//! may lie on a [detour](super::detour), and no others may.

use grace_ptx::Space;

use super::rule::{Reach, Rule};
use crate::execute::access::Access;
use crate::registers::Value;

/// What the names of the math library's tables and of its inner functions start with.
const PREFIXES: [&str; 2] = ["__cudart_", "__internal_"];

pub fn is_math_library(name: &str) -> bool {
    PREFIXES.iter().any(|start| name.starts_with(start))
}

/// Whether it names the bits of 2/π, by which a large angle is reduced.
pub fn is_reduction_table(name: &str) -> bool {
    name.starts_with("__cudart_i2opi")
}

/// What some instructions do with memory.
#[derive(Default)]
pub struct MemoryUse {
    pub names_library: bool,
    /// Whether one stores a parameter, or calls the library.
    writes_frame: bool,
    /// Whether no load follows the last of those, or of a debug build's stores.
    ends_with_write: bool,
    /// From where a reduction reads its table to its first load of the stack, it stores its product.
    is_reducing: bool,
    /// Whether a call of the library has come since the last load of the stack or computation.
    follows_call: bool,
    /// The addresses of the other stores to the stack.
    stored: Vec<(Value, u64)>,
    /// Those that are read straight after a call. Before CUDA 13, a quadrant is returned so.
    returned: Vec<(Value, u64)>,
}

impl MemoryUse {
    /// Adds the next instruction. Gives `None` if that leaves something behind in any case.
    pub fn add(&mut self, rule: &Rule) -> Option<()> {
        let address = |access: &Access| (access.base, access.offset);
        self.names_library |= rule.names_math_library;
        self.is_reducing |= rule.starts_reduction;
        match &rule.reach {
            Reach::Registers => self.follows_call = false,
            Reach::Load(load) => {
                self.ends_with_write &= !load.suits_math_library;
                if load.space == Some(Space::Local) {
                    self.is_reducing = false;
                    if std::mem::take(&mut self.follows_call) {
                        self.returned.extend(load.access.as_ref().map(address));
                    }
                }
            }
            Reach::Stack(_) if self.is_reducing => {}
            Reach::Stack(access) => self.stored.push(address(access.as_ref()?)),
            Reach::Variable(_) => self.ends_with_write = true,
            Reach::Frame => {
                (self.writes_frame, self.ends_with_write) = (true, true);
                self.follows_call = rule.names_math_library;
            }
            Reach::Beyond => return None,
        }
        Some(())
    }

    /// Whether all that they store is the library's own, or else a debug build's variable.
    pub fn leaves_nothing(&self) -> bool {
        let leaves_frame = match self.names_library {
            true => self.ends_with_write,
            false => self.writes_frame,
        };
        !leaves_frame && self.stored.iter().all(|it| self.returned.contains(it))
    }
}
