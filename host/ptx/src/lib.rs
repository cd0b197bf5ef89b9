//! Parses and prints PTX.
//!
//! Statements are parsed by shape, so an opcode that is new to this crate still reads and prints.
//! Names are resolved while parsing: registers and labels become ids, and every variable has a
//! name that is unique where it can be seen. What an instruction does is for `grace-ir` to say.

mod ast;
mod layout;
mod opcode;
mod parse;
mod print;
mod query;
mod shape;

pub use ast::*;
pub use layout::{SharedLayout, SharedSymbol};
pub use opcode::{Opcode, Space, Type};
pub use parse::{ParseError, parse};
pub use query::Call;
pub use shape::{Shape, WARP_SIZE};
