//! What PTX instructions mean, for every stage after the parser.
//!
//! [`describe`] reads an opcode as a [`Description`], whose methods are the predicates that passes
//! share. Only code that computes arithmetic looks at an opcode's text after that. [`observe`] adds
//! the operands, and gives the [`Event`] that the checker sees of each execution.
//!
//! A match on a description lists every family, so the compiler names each place that a new one
//! must be taught to.

#![warn(clippy::wildcard_enum_match_arm)]

mod arithmetic;
mod capture;
mod describe;
mod description;
mod device_runtime;
mod dump;
mod event;
pub mod flow;
mod named;
mod predicates;
mod registers;
pub mod respell;
mod tcgen05;
mod texture;

pub use arithmetic::{Operation, Operator, Relation, Variant};
pub use capture::{Capture, DIGEST_FACTOR, Pointer, digest};
pub use describe::{control, describe, describe_with_rest, matrix_shape};
pub use description::*;
pub use device_runtime::DeviceFunction;
pub use event::{
    Atomic, Bits, Bulk, Event, LeftFactor, Length, MapEdit, MapField, MbarrierEvent, Observation,
    ProductOperands, Reach, Receivers, Rows, Tcgen05Event, TensorAddress, Word, Words, observe,
};
pub use grace_model::{
    ALLOCATION_UNIT, Ordering, Queue, Region, Scope, TENSOR_COLUMNS, TENSOR_LANES,
};
pub use grace_ptx::Space;
pub use predicates::Footprint;
pub use registers::{Dataflow, barrier_operands, inputs, only_reads, visit_read, written};
pub use tcgen05::{
    AccessShape, CtaGroup, Packing, ProductKind, Tcgen05, TensorAccess, TensorCopy, TensorProduct,
    WarpMulticast,
};
pub use texture::{
    Boundary, Channel, Geometry, LevelOfDetail, Property, SurfaceAccess, SurfaceAction, Texture,
};
