//! Rewrites PTX so that a thread accesses only the bytes that it uses.
//!
//! Compilers load more than the source reads. They *widen* neighbouring loads into one that also
//! covers other bytes, and they *hoist* a load out of its guard, so that every thread makes it.
//! What is loaded so and never used is neither a race nor out of bounds. This pass runs before
//! every other stage, so all backends see the same accesses.
//!
//! Invariants: a kernel computes what it did before, and a byte whose value may be used is still
//! accessed between the same two synchronising instructions. Doubt leaves a load as it is. So does
//! a load that is volatile or atomic, or of which nothing at all is used: a compiler would have
//! removed that one, so it is there on purpose.
//!
//! The opposite case is settled here too: [`spell_out_printed_strings`] adds the loads that `printf`
//! makes and that the PTX does not show, and [`supply_groups`] what cooperative groups
//! take from the driver and the device runtime.

mod alignment;
mod calls;
mod code;
mod demand;
mod groups;
mod hoisted;
mod registers;
mod rename;
mod results;
mod strings;
mod widened;

use grace_ptx::{FunctionId, Module};

pub use groups::{TILE_MEMORY, supply_groups};
pub use strings::spell_out_printed_strings;

/// Trims the loads of `entry`, and of every function that it may call. Instructions keep their
/// lines and source locations, but not their indices.
pub fn trim(module: &mut Module, entry: FunctionId) {
    supply_groups(module, entry);
    results::spell_out(module, entry);
    narrow_widened(module, entry);
    guard_hoisted(module, entry);
}

/// The first half of [`trim`]: replaces each widened load with loads of the bytes that are used.
pub fn narrow_widened(module: &mut Module, entry: FunctionId) {
    let functions = module.reachable(entry);
    let narrowest_writes = widened::narrowest_writes(module, &functions);
    for id in functions {
        let edits = widened::narrow(module, module.function(id), narrowest_writes);
        edits.apply(&mut module.functions[id.index()]);
    }
}

/// The second half of [`trim`]: makes each hoisted load an access only for the threads that use
/// its value. The result holds only while no barrier is added.
pub fn guard_hoisted(module: &mut Module, entry: FunctionId) {
    for id in module.reachable(entry) {
        let edits = hoisted::guard(module, module.function(id));
        edits.apply(&mut module.functions[id.index()]);
    }
}
