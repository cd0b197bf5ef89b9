//! Opcodes, and the types and state spaces that their modifiers name.

use std::fmt;
use std::sync::Arc;

/// An instruction's name with its modifiers, such as `ld.shared.v2.f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(Arc<str>);

impl Opcode {
    /// Wraps the dotted text.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// The dotted text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part before the first dot.
    pub fn name(&self) -> &str {
        split_part(&self.0).0
    }

    /// The parts after the name, without their dots. `shared::cta` is one part.
    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        let mut rest = split_part(&self.0).1;
        std::iter::from_fn(move || {
            let part;
            (part, rest) = split_part(rest?);
            Some(part)
        })
    }

    /// Whether `modifier`, written without its dot, is present.
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|m| m == modifier)
    }

    /// The same with `new` wherever it has the modifier `old`.
    pub fn replace(&self, old: &str, new: &str) -> Self {
        if !self.has(old) {
            return self.clone();
        }
        let parts = self
            .0
            .split('.')
            .map(|part| if part == old { new } else { part });
        Self::new(&Vec::from_iter(parts).join("."))
    }

    /// The modifiers that are types, in order: the destination's comes first in a `cvt`.
    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.modifiers().filter_map(Type::from_name)
    }

    /// The first state space named. `None` on a memory instruction means a generic address.
    pub fn space(&self) -> Option<Space> {
        self.modifiers().find_map(Space::from_name)
    }

    /// The `N` of a `.vN` modifier, or 1.
    pub fn vector(&self) -> u32 {
        self.modifiers().find_map(vector_width).unwrap_or(1)
    }
}

/// The text before the first dot, and after it. Parts are so short that a plain scan is quicker
/// than `str::split`, and every pass asks for them.
fn split_part(text: &str) -> (&str, Option<&str>) {
    match text.bytes().position(|byte| byte == b'.') {
        Some(dot) => (&text[..dot], Some(&text[dot + 1..])),
        None => (text, None),
    }
}

pub(crate) fn vector_width(modifier: &str) -> Option<u32> {
    match modifier {
        "v2" => Some(2),
        "v4" => Some(4),
        "v8" => Some(8),
        _ => None,
    }
}

impl From<&str> for Opcode {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// `.reg`, as the space of a function's parameter.
    Reg,
    /// `.global`
    Global,
    /// `.shared` and `.shared::cta`
    Shared,
    /// `.shared::cluster`
    SharedCluster,
    /// `.local`
    Local,
    /// `.const`
    Const,
    /// `.param`, `.param::entry` and `.param::func`
    Param,
}

impl Space {
    /// Reads a space's name, written without its dot.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Reg,
            "global" => Self::Global,
            "shared" | "shared::cta" => Self::Shared,
            "shared::cluster" => Self::SharedCluster,
            "local" => Self::Local,
            "const" => Self::Const,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }

    /// The name, without its dot.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::SharedCluster => "shared::cluster",
            Self::Local => "local",
            Self::Const => "const",
            Self::Param => "param",
        }
    }
}

macro_rules! types {
    ($($variant:ident $name:literal $bytes:literal,)*) => {
        /// A fundamental type, or an alternate floating-point format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Type {
            $(#[doc = concat!("`.", $name, "`")] $variant,)*
        }

        impl Type {
            /// Reads a type's name, written without its dot.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name, without its dot.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The size in bytes. A predicate counts as one.
            pub fn bytes(self) -> u32 {
                match self {
                    $(Self::$variant => $bytes,)*
                }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 1, B16 "b16" 2, B32 "b32" 4, B64 "b64" 8, B128 "b128" 16,
    U8 "u8" 1, U16 "u16" 2, U32 "u32" 4, U64 "u64" 8, U16x2 "u16x2" 4,
    S8 "s8" 1, S16 "s16" 2, S32 "s32" 4, S64 "s64" 8, S16x2 "s16x2" 4,
    F16 "f16" 2, F16x2 "f16x2" 4, Bf16 "bf16" 2, Bf16x2 "bf16x2" 4,
    Tf32 "tf32" 4, F32 "f32" 4, F32x2 "f32x2" 8, F64 "f64" 8,
    E4m3 "e4m3" 1, E5m2 "e5m2" 1, E4m3x2 "e4m3x2" 2, E5m2x2 "e5m2x2" 2,
    TexRef "texref" 8, SamplerRef "samplerref" 8, SurfRef "surfref" 8,
}

impl Type {
    /// Whether this is one of `.s8` to `.s64`.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether this is a scalar bit-size, unsigned or signed type of at most 64 bits.
    pub fn is_integer(self) -> bool {
        use Type::{B8, B16, B32, B64, U8, U16, U32, U64};
        self.is_signed() || matches!(self, B8 | B16 | B32 | B64 | U8 | U16 | U32 | U64)
    }
}
