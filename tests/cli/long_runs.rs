//! What is seen while a kernel runs: its own output, progress, and the report after Ctrl-C.

use grace_needs::needs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{FIXED, Folder, RACY, Run};

/// Blocks enough for hours, none of which reads its input.
const ENDLESS: &str = "run launch.toml --grid 2000000000 --arg i32[1] --arg i32[1] --arg u32=0";

/// The case without its last store, so that it needs no memory for any grid.
fn endless(case: &str) -> Folder {
    let folder = Folder::case(case);
    folder.edit("kernel.ptx", |ptx| ptx.replace("st.global", "// "));
    folder
}

pub fn signal(name: &str, process: u32) {
    let command = format!("kill -{name} {process}");
    assert!(
        Command::new("bash")
            .args(["-c", &command])
            .status()
            .unwrap()
            .success()
    );
}

/// Whether the process has begun to catch SIGTERM, which is bit 15 of the mask, from 1.
#[cfg(target_os = "linux")]
fn is_catching(process: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
    u64::from_str_radix(mask.unwrap().trim(), 16).unwrap() >> 14 & 1 == 1
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_gives_the_findings_so_far_and_never_clean() {
    let interrupted = |case, backend: &str, name, wait| {
        let folder = endless(case);
        let words = format!("{ENDLESS} --format json --timeout 60 --backend {backend}");
        let mut command = folder.command(&words);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = child.spawn().unwrap();
        while !is_catching(child.id()) && child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(wait);
        signal(name, child.id());
        let sent = Instant::now();
        let output = child.wait_with_output().unwrap();
        assert!(sent.elapsed().as_secs() < 40, "only --timeout ended it");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let reasons = report["unchecked"].to_string();
        assert!(reasons.contains("interrupted"), "{backend}: {reasons}");
        output.status.code()
    };
    for (backend, name) in [("cpu", "INT"), ("gpu-sim", "TERM")] {
        assert_eq!(interrupted(FIXED, backend, name, Duration::ZERO), Some(3));
        // The first block races, but a busy machine may take a while to get there.
        let mut waits = (0..6).map(|n| Duration::from_millis(300 << n));
        assert!(waits.any(|wait| interrupted(RACY, backend, name, wait) == Some(1)));
    }
}

#[cfg(target_os = "linux")]
#[needs(script)]
#[test]
fn a_terminal_shows_progress_and_takes_ctrl_c() {
    let folder = endless(FIXED);
    let mut script = folder.tool("script", "--quiet --return /dev/null --command");
    script.arg(format!(
        "exec \"$GRACE\" {} --timeout 60",
        ENDLESS.replace("i32[1]", "'i32[1]'")
    ));
    script
        .env("GRACE", env!("CARGO_BIN_EXE_grace-rs"))
        .env("SHELL", "/bin/sh");
    script.env("TERM", "xterm").env("NO_COLOR", "1");
    let mut child = script
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut screen = BufReader::new(child.stdout.take().unwrap());
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains(" of 2000000000 blocks") {
        let read = screen.read_until(b',', &mut seen).unwrap();
        assert!(
            read > 0,
            "no progress in {}",
            String::from_utf8_lossy(&seen)
        );
    }
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"\x03").unwrap();
    let mut rest = String::new();
    screen.read_to_string(&mut rest).unwrap();
    assert!(rest.contains("verdict: incomplete"), "{rest}");
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[needs(nvcc)]
#[test]
fn what_a_kernel_prints_stays_out_of_the_report() {
    let folder = Folder::empty();
    let source = r#"#include <cstdio>
        __global__ void hello() { printf("thread %d\x1b[2J\n", threadIdx.x); }"#;
    folder.write("hello.cu", source);
    Run::of(&mut folder.tool("nvcc", "-ptx hello.cu")).exits(0);
    for backend in ["cpu", "gpu-sim"] {
        let words = format!("run hello.ptx --grid 1 --block 2 --format json --backend {backend}");
        let run = folder.grace(&words).exits(0);
        let run = run.mentions("thread 0\\u{1b}[2J\n").mentions("thread 1");
        assert_eq!(run.json()["verdict"], "clean");
    }
}
