//! Instrumented kernels fit an H100, as the stand-in plays it with register counts from `ptxas`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use grace_cuda::{Card, Usage};
use grace_needs::needs;
use grace_report::Verdict;
use tempfile::TempDir;

use crate::support::*;

/// In a block of `card.cu`.
const THREADS: u32 = 192;

/// A stand-in for an H100, for programs and for launch files.
struct H100(TempDir);

impl H100 {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        crate::install::install_driver(folder.path());
        Self(folder)
    }

    /// One whose `ptxas` compiles no instrumented module that has a register budget.
    fn that_meets_no_budget() -> Self {
        let card = Self::new();
        let script = r#"#!/bin/sh
            if grep -q grace_ in.ptx && grep -q minnctapersm in.ptx; then
                echo 'ptxas fatal   : Insufficient registers' >&2
                exit 255
            fi
            PATH=${PATH#*:} exec ptxas "$@""#;
        let path = card.0.path().join("ptxas");
        fs::write(&path, script).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        card
    }

    fn grace(&self) -> Command {
        let path = format!("{}:{}", self.0.path().display(), env::var("PATH").unwrap());
        // A grid that hangs would otherwise hold up the tests for good.
        let mut grace = Command::new("timeout");
        grace.args(["600", BINARY]);
        grace.env("GRACE_CARD", "h100").env("PATH", path);
        grace
    }

    fn program(&self, command: &[&str]) -> Run {
        let arguments = [&["--"], command].concat();
        run(self.grace(), "--backend gpu-sim", &arguments)
    }

    fn launch(&self, target: &str, options: &str) -> Run {
        let mut grace = self.grace();
        grace.env("LD_LIBRARY_PATH", self.0.path());
        run(grace, &format!("--backend gpu {options}"), &[target])
    }

    /// Launches a kernel of `card.cu`, whose blocks all wait for each other.
    fn run_grid_barrier(&self, ptx: &str, kernel: &str, blocks: u32, options: &str) -> Run {
        let buffers = "--arg u32[9216]=iota --arg u32[9216] --arg u32[1]";
        let shape = format!("--kernel {kernel} --grid {blocks} --block {THREADS}");
        self.launch(
            ptx,
            &format!("{shape} {buffers} --arg u32={blocks} {options}"),
        )
    }
}

fn program() -> String {
    build("card.cu", SHARED)
}

/// The PTX of `card.cu`, in a file with the usual ending.
fn ptx(card: &H100) -> String {
    let path = card.0.path().join("card.ptx");
    fs::copy(build("card.cu", "-lineinfo -arch=compute_90 -ptx"), &path).unwrap();
    path.display().to_string()
}

/// As many blocks of a kernel of `card.cu` as an H100 holds.
fn full_grid(ptx: &str, kernel: &str) -> u32 {
    let text = fs::read_to_string(ptx).unwrap();
    let counts = grace_ptxas::registers(&text, &grace_ptx::parse(&text).unwrap()).unwrap();
    let usage = Usage {
        registers: Some(counts[kernel]),
        shared_bytes: 4 * THREADS,
    };
    Card::H100.multiprocessors * Card::H100.occupancy(THREADS / 32, usage)
}

#[needs(nvcc)]
#[test]
fn occupancy_is_what_the_toolkit_calculates() {
    let calculator = build("occupancy.cpp", "-cudart none");
    let output = Command::new(calculator).output().unwrap();
    assert!(output.status.success() && !output.stdout.is_empty());
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let mut numbers = line.split(' ').map(|word| word.parse().unwrap());
        let mut next = || numbers.next().unwrap();
        let card = Card {
            architecture: next(),
            multiprocessors: next(),
            threads_per_multiprocessor: next(),
            blocks_per_multiprocessor: next(),
            shared_per_multiprocessor: next(),
            shared_per_block: next(),
            ..Card::H100
        };
        let warps = next();
        let usage = Usage {
            registers: Some(next()),
            shared_bytes: next(),
        };
        assert_eq!(card.occupancy(warps, usage), next(), "{line}");
    }
}

#[needs(nvcc)]
#[test]
fn the_stand_ins_hold_no_more_blocks_than_registers_allow() {
    let (program, card) = (program(), H100::new());
    let ptx = ptx(&card);
    let full = full_grid(&ptx, "heavy");
    assert!(full < 132 * (2048 / THREADS));
    let run = card.program(&[&program, "heavy", "size", "full", "over"]);
    assert!(
        run.stdout.starts_with(&format!("{full} blocks\n")),
        "{}",
        run.stdout
    );
    assert!(run.report.launches() == 2 && run.report.verdict() > Verdict::Benign);
    card.run_grid_barrier(&ptx, "heavy", full, "")
        .ends(Verdict::Clean, 0);
    card.run_grid_barrier(&ptx, "heavy", full + 1, "--timeout 10")
        .misses("time");
}

#[needs(nvcc)]
#[test]
fn a_programs_grid_that_fills_the_card_still_fits() {
    let program = program();
    let run = H100::new().program(&[&program, "full", "bounded", "cooperative"]);
    run.ends(Verdict::Clean, 0);
    assert!(run.report.launches() == 2 && run.report.stats.sites_instrumented > 0);
}

#[needs(nvcc)]
#[test]
fn a_launch_files_grid_that_fills_the_card_still_fits() {
    let card = H100::new();
    let ptx = ptx(&card);
    let run = card.run_grid_barrier(&ptx, "bounded", full_grid(&ptx, "bounded"), "");
    assert!(run.ends(Verdict::Clean, 0).report.stats.sites_instrumented > 0);
}

#[needs(nvcc)]
#[test]
fn a_warpgroups_product_compiles_under_its_budget() {
    let case = source("../../corpus/gemm_warp_specialised_fixed/launch.toml");
    H100::new().launch(&case, "").ends(Verdict::Clean, 0);
}

#[needs(nvcc)]
#[test]
fn a_module_that_misses_its_budget_is_compiled_without_one() {
    let (program, card) = (program(), H100::that_meets_no_budget());
    card.program(&[&program, "one", "bounded", "one"])
        .ends(Verdict::Clean, 0);
    card.run_grid_barrier(&ptx(&card), "plain", 1, "")
        .ends(Verdict::Clean, 0);
}

#[needs(nvcc)]
#[test]
fn a_grid_that_would_no_longer_fit_runs_unchecked() {
    let (program, card) = (program(), H100::that_meets_no_budget());
    let ptx = ptx(&card);
    for run in [
        card.program(&[&program, "full"]),
        card.run_grid_barrier(&ptx, "plain", full_grid(&ptx, "plain"), ""),
    ] {
        run.ends(Verdict::Incomplete, 3)
            .misses("blocks all run at once and may wait for each other");
    }
}

#[needs(nvcc)]
#[test]
fn a_cluster_of_sixteen_runs_only_while_its_kernel_opts_in() {
    let steps = ["cluster", "allow", "cluster", "forbid", "cluster"];
    let program = program();
    let command = [&[&*program], &steps[..]].concat();
    for run in [
        check("--backend cpu", &command),
        H100::new().program(&command),
    ] {
        run.ends(Verdict::Incomplete, 3).prints(
            "cluster: cudaErrorInvalidClusterSize\ncluster: cudaSuccess\ncluster: cudaErrorInvalidClusterSize\n",
        );
        assert_eq!(run.report.launches(), 1);
    }
}
