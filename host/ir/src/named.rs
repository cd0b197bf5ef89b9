//! Enums whose variants stand for parts of an opcode.

/// Declares such an enum, with a `from_name` that reads it. Each variant is documented by its names.
macro_rules! named {
    ($(#[$doc:meta])* pub enum $name:ident {
        $($(#[$more:meta])* $variant:ident = $($text:literal)|+,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[doc = concat!("`", $text, "`.")])+ $(#[$more])* $variant,)*
        }

        impl $name {
            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($($text)|+ => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use named;
