//! The library that a checked program loads on a GPU. `grace-emulated` puts it over the stand-in.
//!
//! The hooks stand between the program and a driver, and translate its calls for the engine. Images
//! are passed on untouched, and remembered. At a launch the engine finds the launch's class, and
//! compiles an instrumented kernel if the class needs one. That is launched in the original's
//! place, with its log buffers as one more argument. Other threads drain the buffers, so launches
//! stay asynchronous. Whenever an instrumented kernel cannot run, the original does, and the
//! journal says so.
//!
//! | Modules | Job |
//! |---|---|
//! | `launch`, `graph`, `modules`, `lookup`, `waits` | The hooks |
//! | `registry`, `kernels` | What the program's handles stand for, and each kernel's launch classes |
//! | `without_ptx` | Which kernels need no check |
//! | `context`, `driver_context`, `device`, `buffers` | What is kept and owned in each context |
//! | `real`, `handles` | The driver underneath, and safe calls on its handles |
//! | `system` | Replaces `dlsym` and `_exit` |
//! | `monitor` | Chooses the launches to check, and keeps the process's journal |
//! | `origin`, `session` | The test and the stack that a launch comes from; what Python calls between tests |
//!
//! Invariant: a launch that succeeds is either checked, left out by the user's filter, or named in
//! the journal as unchecked or as having no PTX.
//!
//! # Locks
//!
//! A thread takes a lock only if all that it holds are higher in this table.
//!
//! | Lock | Guards | May be held while |
//! |---|---|---|
//! | 1. An `Executable` | One graph | Its kernels are compiled, given buffers or launched |
//! | 2. An image's parse, a kernel's proofs, or a class's `runnable` | One piece of work that other launches of the same thing need | That work is done |
//! | 3. A module's slot, or a context's stack limit | The same | The driver compiles it, or sets it |
//! | 4. An `Event`'s turn | The log buffers that it follows, and their memory | They are launched with, waited for or freed |
//! | 5. A context's buffers, modules, kernels and latest launch; the lists of contexts, graphs, drains, links and captures; the registry; known stacks | A list or a map | It is read or changed. No two are held together. |
//! | 6. The journal writer | The report | The file is written |
//! | 7. The launches in flight of some buffers | A list | It is read or changed |
//!
//! The lock of a Python interpreter is taken with none of these held.
//!
//! So nothing compiles or waits for the GPU under a lock that a launch of another kernel needs. Nor
//! does any `Drop`: freeing memory and unloading a module may wait for the whole device, so an
//! owner that goes only marks them, and a later call frees them with no such lock held.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's names and signatures.
#![allow(non_snake_case, clippy::too_many_arguments)]

#[macro_use]
mod export;

mod buffers;
mod context;
mod device;
mod driver_context;
mod graph;
mod handles;
mod kernels;
mod launch;
mod lookup;
mod memory;
mod modules;
pub mod monitor;
pub mod origin;
pub mod originals;
mod real;
mod registry;
pub mod session;
pub mod system;
mod waits;
mod without_ptx;

pub use export::note_panic;
pub use handles::Live;
pub use real::{facade as facade_function, symbol as driver_function};
