//! A report of many findings is cut short for people, and can be stopped.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::Folder;
use crate::long_runs::signal;

const RUN: &str = "run k.ptx --grid 1 --block 64 --no-fix --backend cpu";

/// A kernel with one race on each of `count` lines.
fn races(count: usize) -> Folder {
    let folder = Folder::empty();
    let store = |i| format!("st.shared.u32 [s+{}], %t;\n", 4 * i);
    let stores: String = (0..count).map(store).collect();
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {{\n.reg .b32 %t;\n\
         .shared .align 4 .b8 s[4096];\nmov.u32 %t, %tid.x;\n{stores}ret;\n}}"
    );
    folder.write("k.ptx", &ptx);
    folder
}

#[test]
fn only_the_text_stops_at_the_print_limit() {
    let folder = races(103);
    let stored = folder
        .grace(&format!("{RUN} --print-limit 1 --format json"))
        .exits(1);
    assert_eq!(stored.json()["findings"].as_array().unwrap().len(), 103);
    folder.write("r.json", &stored.stdout);
    for command in [RUN, "report r.json"] {
        for (option, shown) in [("", 103), ("--print-limit 2", 2), ("--print-limit 0", 103)] {
            let run = folder.grace(&format!("{command} {option}")).exits(1);
            let text = run.prints("verdict: race (103 errors").stdout;
            assert_eq!(text.matches("error[write-write]").count(), shown);
            let rest = format!("not shown: {} more findings; --print-limit 0", 103 - shown);
            assert_eq!(text.contains(&rest), shown < 103, "{text}");
        }
    }
}

#[test]
fn ctrl_c_stops_the_writing() {
    // The text is more than a pipe holds, so the process is still writing when the signal comes.
    let folder = races(500);
    let mut command = folder.command(&format!("{RUN} --print-limit 0"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut text = child.stdout.take().unwrap();
    text.read_exact(&mut [0]).unwrap();
    signal("INT", child.id());
    let mut rest = Vec::new();
    text.read_to_end(&mut rest).unwrap();
    assert!(!String::from_utf8_lossy(&rest).contains("verdict:"));
    assert_eq!(child.wait().unwrap().signal(), Some(2));
}
