//! The library that a checked program loads on `cpu` and `gpu-sim`. It links the hooks and the
//! stand-in, which know nothing of each other, and exports the functions of both.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod allocations;
mod inputs;
mod memory;
mod static_runtime;
mod streams;
mod watch;

/// The loader runs this before any code that is linked to the driver.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    join();
    static_runtime::redirect_executable();
}

/// Ties the hooks and the stand-in together. It may be called more than once.
fn join() {
    grace_stand_in_api::embed(&watch::Watcher);
    grace_hooks::system::WAIT_FOR_DRIVER.get_or_init(|| grace_stand_in_api::finish);
    grace_hooks::session::RECOVER_DRIVER.get_or_init(|| grace_stand_in_api::recover);
}

// Nothing here calls its functions, but they are exported.
extern crate grace_stand_in_libraries as _;
