//! The CUDA driver's ABI as one list, and the description of a card.
//!
//! | To | Use |
//! |---|---|
//! | Call a driver | [`Driver`], which has an `unsafe` method for each function |
//! | Hook a function, or stand in for it | [`export!`] |
//! | Generate something for every function | [`functions!`] |
//! | Add a function | a row in `functions.rs` |
//! | Know a card's limits and occupancy | [`Card`] |
//! | Lock, or recurse, on a CUDA program's thread | [`threads`] |
//!
//! A test holds every signature, structure, constant and error against the toolkit's headers.

#[macro_use]
mod functions;

mod attributes;
mod card;
pub mod constants;
mod driver;
mod error;
mod export;
mod handles;
mod launch;
mod models;
mod occupancy;
mod pointer;
mod structures;
#[cfg(test)]
mod tests;
pub mod threads;

pub use abi::*;
pub use card::Card;
pub use driver::Driver;
pub use error::{ERRORS, Error, ErrorNames, Status, status};
#[doc(hidden)]
pub use export::{SIGNATURES_SECTION, signature_bytes};
pub use launch::{Grouping, parameter_ranges};
pub use occupancy::Usage;
pub use pointer::fetch;
pub use structures::{Field, Layout, layouts};

/// The types that signatures are written in.
pub mod abi {
    pub use std::ffi::{c_char, c_int, c_uint};

    pub use crate::handles::*;
    pub use crate::pointer::{In, InArray, Opaque, Out, OutArray, Text};
    pub use crate::structures::graph::*;
    pub use crate::structures::memory::*;
    pub use crate::structures::runtime::*;
    pub use crate::structures::texture::*;
    pub use crate::structures::types::*;
}

/// Every function that the driver exports, but for the variants for a default stream per thread.
/// [`names`] reads it.
pub const DRIVER_NAMES: &str = include_str!("driver.txt");

/// The same for the runtime.
pub const RUNTIME_NAMES: &str = include_str!("runtime.txt");

/// The names in one of those lists.
pub fn names(list: &str) -> impl Iterator<Item = &str> {
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace)
}
