//! The functions by which Python divides a run into [scopes](grace_journal::scope_folders).

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, OnceLock};

use grace_cuda::{Status, Text};

use crate::{context, export, monitor, origin, system};

/// Makes a driver usable again after a kernel's fault, as only the stand-in can be.
pub static RECOVER_DRIVER: OnceLock<fn()> = OnceLock::new();

/// The folder that this process shares with grace-rs.
#[unsafe(no_mangle)]
extern "C" fn grace_session_folder() -> *const c_char {
    static FOLDER: LazyLock<CString> = LazyLock::new(|| {
        CString::new(monitor::folder().as_os_str().as_bytes()).unwrap_or_default()
    });
    FOLDER.as_ptr()
}

/// Waits for every launch so far, and closes the journals. What is found from now on belongs to the
/// scopes in `list`. The result is 0, or the error of a fault that has ruined a GPU's context.
#[unsafe(no_mangle)]
extern "C" fn grace_session_enter(list: Text<'_>) -> c_int {
    export::enter(|| {
        let list = list.get()?.to_string_lossy();
        if monitor::is_forked() {
            return Ok(());
        }
        let mut health = Ok(());
        if monitor::is_owner() {
            system::account_for_launches();
            health = recover();
        }
        monitor::get().enter_scopes(&list);
        origin::start_period();
        health
    })
}

fn recover() -> Status {
    let mut ruined = context::all();
    ruined.retain(|context| context.health().is_err());
    let Some(recover) = RECOVER_DRIVER.get() else {
        return ruined.first().map_or(Ok(()), |context| context.health());
    };
    recover();
    // A kernel that was stopped has left its tables half written.
    ruined
        .iter()
        .for_each(|context| _ = context.buffers.shrink());
    Ok(())
}
