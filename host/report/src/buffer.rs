//! Global memory that is no variable's, as a finding names it.
//!
//! None of this is part of a finding's identity: a loop may allocate anew in each round, and pass
//! its buffers in another order.

use serde::{Deserialize, Serialize};

use crate::origin::list_frames;
use crate::{HostFrame, plural, printable};

/// The buffer that an access is in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Buffer {
    /// What kind of memory it is.
    pub memory: MemoryKind,
    /// The argument of the access's kernel that points into it. The access's offset is from that
    /// pointer, or else from the start of the allocation.
    pub argument: Option<PointerArgument>,
    /// In a program, the allocation that holds it.
    pub allocation: Option<Allocation>,
}

/// Where a buffer lies, and who else can reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryKind {
    /// The device's own.
    #[default]
    Device,
    /// Managed memory.
    Managed,
    /// Pinned or registered memory of the host's.
    Pinned,
    /// The heap of the device's `malloc`.
    Heap,
}

/// A pointer among a kernel's arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PointerArgument {
    /// The argument's number, from 0.
    pub index: u32,
    /// Where the pointer is in it, if it is a structure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub byte: Option<u32>,
    /// The parameter's name, if the PTX has one that a person gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Memory that a program got from one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// Its size.
    pub bytes: u64,
    /// Where in it the access is.
    pub offset: i64,
    /// Whether a caching allocator holds it, and hands out parts of it. It then has no stack,
    /// since the call that made it was for some other array.
    pub is_cached: bool,
    /// The user's calls that made it, innermost first.
    pub host_stack: Vec<HostFrame>,
}

impl MemoryKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Device => "device memory",
            Self::Managed => "managed memory",
            Self::Pinned => "pinned memory",
            Self::Heap => "the heap of `malloc`",
        }
    }
}

impl Buffer {
    /// Its name for scripts and suppressions: `argument 1`, `argument 0+8`, the parameter's own
    /// name, `allocation at app.cu:12`, or the kind of memory.
    pub fn name(&self) -> String {
        match (&self.argument, self.allocated_at()) {
            (Some(PointerArgument { index, byte, name }), _) => {
                let name = name.clone().unwrap_or_else(|| format!("argument {index}"));
                name + &byte.map(|byte| format!("+{byte}")).unwrap_or_default()
            }
            (None, Some(place)) => format!("allocation at {place}"),
            (None, None) => self.memory.noun().replace('`', ""),
        }
    }

    /// The same as a noun phrase for people.
    pub(crate) fn phrase(&self) -> String {
        printable(&match (&self.argument, self.allocated_at()) {
            (Some(PointerArgument { index, byte, name }), _) => {
                let name = name.as_ref().map(|name| format!("`{name}`"));
                match (name, byte) {
                    (Some(name), None) => name,
                    (None, None) => format!("argument {index}'s buffer"),
                    (name, Some(byte)) => {
                        let name = name.unwrap_or_else(|| format!("argument {index}"));
                        format!("the buffer at byte {byte} of {name}")
                    }
                }
            }
            (None, Some(place)) => format!("the buffer from {place}"),
            (None, None) if self.allocation.is_some() => {
                format!("a buffer of {}", self.memory.noun())
            }
            (None, None) => self.memory.noun().into(),
        })
    }

    /// The innermost line of the user's that allocated it, without its folders.
    fn allocated_at(&self) -> Option<String> {
        let frame = self.allocation.as_ref()?.host_stack.first()?;
        let file = crate::words::file_name(frame.file.as_ref()?);
        Some(format!("{file}:{}", frame.line?))
    }

    /// What people are told of its allocation.
    pub(crate) fn note(&self) -> Option<String> {
        let allocation = self.allocation.as_ref().filter(|it| !it.is_cached)?;
        let (bytes, memory) = (
            plural(allocation.bytes as usize, "byte"),
            self.memory.noun(),
        );
        Some(match list_frames(&allocation.host_stack) {
            frames if frames.is_empty() => format!("the allocation has {bytes} of {memory}"),
            frames => format!("the allocation has {bytes} of {memory}, and was made{frames}"),
        })
    }
}
