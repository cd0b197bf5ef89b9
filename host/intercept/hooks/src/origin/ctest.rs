//! Looks for ctest among this process's ancestors.

use std::fs;

use grace_journal::CtestChild;

/// The process that ctest started, if this is that or one of its descendants.
pub fn ctest_child() -> Option<CtestChild> {
    let mut child = String::from("self");
    loop {
        let status = fs::read(format!("/proc/{child}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        let parent = parent.trim().to_owned();
        // Some distributions call it `ctest3`.
        let is_ctest = |path: &String| path.trim_end_matches('3').ends_with("/ctest");
        if let Some(ctest) = link_of(&parent, "exe").filter(is_ctest) {
            let environment = list_of(&child, "environ");
            let mut variables = environment.iter();
            let configuration = variables.find_map(|text| text.strip_prefix("CMAKE_CONFIG_TYPE="));
            return Some(CtestChild {
                ctest,
                build: link_of(&parent, "cwd")?,
                configuration: configuration.map(Into::into),
                arguments: list_of(&child, "cmdline"),
                directory: link_of(&child, "cwd")?,
                environment: environment.iter().map(|v| CtestChild::digest(v)).collect(),
            });
        }
        child = parent;
    }
}

fn link_of(process: &str, name: &str) -> Option<String> {
    let path = fs::read_link(format!("/proc/{process}/{name}")).ok()?;
    Some(path.to_string_lossy().into_owned())
}

/// The strings of a process's file in which each ends in a NUL.
pub fn list_of(process: &str, name: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{process}/{name}")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split_terminator('\0').map(Into::into).collect()
}
