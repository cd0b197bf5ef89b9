//! Gives out the hooks to programs that ask the driver for its functions, as NVIDIA's runtime does.

use std::ffi::CString;

use grace_cuda::{Status, abi::*};

use crate::{monitor, real};

const VERSIONS: [&str; 5] = ["", "_v2", "_v3", "_v4", "WithFlags"];
const STREAMS: [&str; 3] = ["", "_ptsz", "_ptds"];

/// The driver answers with the address of one of its exports, which tells the version meant.
fn replace(name: Text<'_>, answer: usize, function: Out<'_, HostAddress>) -> Status {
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
        return function.set(HostAddress(hook));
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

hooks! {
    cuGetProcAddress | cuGetProcAddress_v2(name, function, ..) => |forward| {
        forward()?;
        // SAFETY: the driver has set it.
        replace(name, unsafe { function.get() }?.0, function)
    };
}
