//! Output files are replaced whole or not at all, and may be of any size.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::{Folder, RACY, Run};

/// Runs a shell script in which `$0` is grace-rs.
fn shell(folder: &Folder, script: &str) -> Run {
    let mut shell = folder.tool("sh", "-c");
    Run::of(shell.args([script, env!("CARGO_BIN_EXE_grace-rs")]))
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_no_draft() {
    let folder = Folder::case(RACY);
    let count = || fs::read_dir(folder.path("")).unwrap().count();
    for (file, command) in [
        (
            "b.json",
            "run launch.toml --no-fix --baseline b.json --update-baseline",
        ),
        ("r.json", "run launch.toml --no-fix --format json -o r.json"),
        ("1.bin", "run launch.toml --no-fix --dump-args ."),
        ("out.ptx", "instrument launch.toml -o out.ptx"),
    ] {
        folder.grace(command);
        let before = (folder.read(file), count());
        assert!(!before.0.is_empty());
        let run = shell(&folder, &format!("ulimit -f 0; exec \"$0\" {command}"));
        run.exits(2).mentions("cannot write");
        assert_eq!((folder.read(file), count()), before, "{file}");
    }
}

#[test]
fn links_are_followed_and_permissions_kept() {
    let folder = Folder::case(RACY);
    folder.write("kept/report.txt", "old");
    let file = folder.path("kept/report.txt");
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("link", "kept/report.txt"), ("dangling", "kept/new.txt")] {
        symlink(target, folder.path(link)).unwrap();
        folder
            .grace(&format!("run launch.toml --no-fix -o {link}"))
            .exits(1);
        assert!(folder.path(link).is_symlink());
        assert!(folder.read(target).starts_with(b"error[read-write]"));
    }
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn descriptors_and_pipes_are_written_in_place() {
    let folder = Folder::case(RACY);
    let run = "\"$0\" run launch.toml --no-fix -o";
    for script in [
        format!("{run} /dev/stdout | cat"),
        format!("{run} /dev/stdout > log; cat log"),
        format!("mkfifo pipe; cat pipe & {run} pipe; wait"),
    ] {
        shell(&folder, &script).prints("verdict: race");
    }
    let appended = format!("echo first > log; {run} /dev/stdout >> log; cat log");
    shell(&folder, &appended).prints("first\nerror[read-write]");
}

#[test]
fn two_new_outputs_may_not_share_a_path() {
    let run = Folder::case(RACY).grace("run launch.toml --baseline x --update-baseline -o ./x");
    run.refuses("would overwrite");
}

#[test]
fn every_format_holds_every_finding() {
    // More findings than the page shows in full: one for each pair of stores.
    let (stores, findings) = (24, 24 * 25 / 2);
    let folder = Folder::empty();
    let head = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n.reg .b32 %t;\n\
                .shared .align 4 .b8 s[4];\nmov.u32 %t, %tid.x;\n";
    folder.write(
        "k.ptx",
        &format!("{head}{}}}", "st.shared.u32 [s], %t;\n".repeat(stores)),
    );
    let run = "run k.ptx --grid 1 --block 64 --no-fix";
    for (format, mark) in [
        ("text", "error[write-write]"),
        ("json", "\"kind\": \"write-write\""),
        ("sarif", "\"ruleId\": \"write-write\""),
        ("junit", "<failure "),
        ("html", "data race on"),
    ] {
        let report = folder
            .grace(&format!("{run} --format {format}"))
            .exits(1)
            .stdout;
        assert_eq!(report.matches(mark).count(), findings, "{format}");
    }
    let notes = folder.grace(&format!("{run} --allow write-write")).exits(0);
    assert_eq!(notes.stdout.matches("note[write-write]").count(), 1);
    notes.prints(&format!("{} more notes like this", findings - 1));
}
