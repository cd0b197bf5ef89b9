//! Gives out the hooks to programs that ask the driver for its functions, as NVIDIA's runtime does.

use std::ffi::{CString, c_int};

use crate::error::Status;
use crate::export::enter;
use crate::pointer::{Opaque, Out, Text};
use crate::{monitor, real};

const VERSIONS: [&str; 5] = ["", "_v2", "_v3", "_v4", "WithFlags"];
const STREAMS: [&str; 3] = ["", "_ptsz", "_ptds"];

/// The driver answers with the address of one of its exports, which tells the version meant.
fn replace(name: Text<'_>, function: Out<'_, usize>) -> Status {
    let answer = function.get()?;
    if answer == 0 {
        return Ok(());
    }
    let base = name.to_string()?;
    let names = VERSIONS
        .iter()
        .flat_map(|version| STREAMS.map(|stream| format!("{base}{version}{stream}")));
    let mut names = names.flat_map(CString::new);
    if let Some(hook) =
        names.find_map(|name| real::hook(&name).filter(|_| real::symbol(&name) == Some(answer)))
    {
        return function.set(hook);
    }
    let can_hide_launches = ["cuLaunch", "cuGraph", "cuGetProcAddress"]
        .iter()
        .any(|start| base.starts_with(start));
    if can_hide_launches && real::hook(name.get()?).is_some() {
        let reason = format!(
            "the driver has a version of {base} that grace-rs does not know, and cannot watch"
        );
        monitor::get().gap("", reason);
    }
    Ok(())
}

export! { "hook", enter;
    fn cuGetProcAddress(name: Text, function: Out<usize>, version: c_int, flags: u64) {
        real::cuGetProcAddress(name, function, version, flags)?;
        replace(name, function)
    }

    fn cuGetProcAddress_v2(
        name: Text,
        function: Out<usize>,
        version: c_int,
        flags: u64,
        result: Opaque,
    ) {
        real::cuGetProcAddress_v2(name, function, version, flags, result)?;
        replace(name, function)
    }
}
