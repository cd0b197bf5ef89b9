//! The ways in which programs are built: the static runtime, architectures, linked units and CMake.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use grace_needs::needs;
use grace_report::Verdict::{Clean, Incomplete, Race};
use tempfile::TempDir;

use crate::support::{BACKENDS, BINARY, Run, build, check, run, source};

crate::labelled::cases!("as_built", "cu", nvcc: own_cuda_names, rdc_static_kernel, sm_80_only, static_runtime);

const LIBRARY: &str = "-lineinfo -arch=compute_90 -shared -Xcompiler=-fPIC";

/// The path of one of this suite's sources, as `build` and `source` take it.
fn own(name: &str) -> String {
    format!("../../as_built/sources/{name}")
}

/// Runs a line of the shell in `folder`, with `arguments` as `$1` and so on.
fn shell(folder: &TempDir, line: &str, arguments: &[&str]) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", line, "sh"]).args(arguments);
    let output = shell.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

/// Checks a command in `folder`. The programs here race if `RACY` is set.
fn check_in(folder: &Path, backend: &str, is_racy: bool, command: &str) -> Run {
    let mut grace = Command::new(BINARY);
    grace
        .current_dir(folder)
        .envs(is_racy.then_some(("RACY", "1")));
    let command = Vec::from_iter(["--"].into_iter().chain(command.split(' ')));
    run(grace, &format!("--backend {backend} --no-fix"), &command)
}

#[needs(nvcc)]
#[test]
fn a_library_with_the_static_runtime_is_checked_however_it_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"mkdir lib; cp "$1" lib/liba.so; cp "$1" lib/libb.so
        cc "$2" -o opener -ldl -Wl,-rpath,'$ORIGIN/lib'
        cc "$2" -o linked -ldl -Wl,-rpath,'$ORIGIN/lib',--no-as-needed -Llib -la"#;
    let (library, opener) = (build(&own("plugin.cu"), LIBRARY), source(&own("opener.c")));
    shell(&folder, script, &[&library, &opener]);
    for backend in BACKENDS {
        let check = |command| check_in(folder.path(), backend, false, command);
        check("./linked open=liba.so safe")
            .ends(Clean, 0)
            .prints("started 0\nsafe 0\n");
        let opened =
            check("env ./opener open=liba.so safe close open=liba.so safe open=libb.so racy");
        opened
            .ends(Race, 1)
            .prints("started 0\nsafe 0\nstarted 0\nsafe 0\nstarted 0\nracy 0\n");
        assert_eq!(
            (opened.report.launches(), opened.report.unchecked.len()),
            (6, 0)
        );
    }
}

#[needs(nvcc)]
#[test]
fn a_stripped_file_is_named_if_it_is_used_and_has_no_debug_file() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cp "$1" whole.so; strip "$1" -o bare.so; cc "$2" -o opener -ldl
        objcopy --only-keep-debug "$1" split.debug
        objcopy --add-gnu-debuglink=split.debug bare.so split.so"#;
    let library = build(
        &own("plugin.cu"),
        &format!("{LIBRARY} -DLAZY -Xlinker=--build-id"),
    );
    shell(&folder, script, &[&library, &source(&own("opener.c"))]);
    for backend in BACKENDS {
        let check = |command| check_in(folder.path(), backend, false, command);
        check("./opener open=./bare.so open=./whole.so safe open=./split.so safe")
            .ends(Clean, 0)
            .prints("safe 0\nsafe 0\n");
        check("./opener open=./whole.so safe open=./bare.so safe")
            .ends(Incomplete, 3)
            .prints("safe 0\nsafe 64\n")
            .misses("bare.so has the static CUDA runtime and is stripped")
            .misses("-cudart shared");
    }
}

#[needs(nvcc)]
#[test]
fn the_card_suits_the_code_unless_the_user_chooses() {
    let program = |flags| build(&own("properties.cu"), flags);
    let plain = program("-arch=sm_75");
    let several = program(
        "-lineinfo -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_86,code=sm_86 \
         -gencode=arch=compute_100,code=compute_100",
    );
    for (program, option, card) in [
        (
            &plain,
            "",
            "sm_75 runs 75: 1024 threads, 16 blocks, 64 + 0 KiB, clusters 0",
        ),
        (
            &plain,
            "--arch sm_89",
            "sm_89 runs 75: 1536 threads, 24 blocks, 99 + 1 KiB, clusters 0",
        ),
        (
            &plain,
            "--arch sm_90a",
            "sm_90 runs 75: 2048 threads, 32 blocks, 227 + 1 KiB, clusters 1",
        ),
        (
            &several,
            "",
            "sm_100 runs 100: 2048 threads, 32 blocks, 227 + 1 KiB, clusters 1",
        ),
        (
            &several,
            "--arch sm_120",
            "sm_120 runs 100: 1536 threads, 24 blocks, 99 + 1 KiB, clusters 1",
        ),
        (
            &several,
            "--arch sm_86",
            "sm_86 runs 86: 1536 threads, 16 blocks, 99 + 1 KiB, clusters 0",
        ),
        (
            &several,
            "--arch 80",
            "sm_80 runs 80: 2048 threads, 32 blocks, 163 + 1 KiB, clusters 0",
        ),
    ] {
        for backend in BACKENDS {
            let run = check(&format!("--backend {backend} {option}"), &[program]);
            run.ends(Clean, 0).prints(&format!("{card}\n"));
        }
    }
    check("--backend cpu --arch sm_75", &[&several])
        .ends(Incomplete, 3)
        .misses("pass --arch sm_80");

    // As with `-arch=all`, the only PTX is too new. It runs, but is not the card's code.
    let too_new =
        program("-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_120,code=compute_120");
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend}"), &[&too_new]);
        run.ends(Clean, 0)
            .prints("sm_120 runs 120: 1536 threads, 24 blocks, 99 + 1 KiB, clusters 1\n");
        let run = check(&format!("--backend {backend} --arch sm_90"), &[&too_new]);
        run.ends(Incomplete, 3).misses("-lineinfo");
        assert!(run.stdout.starts_with("sm_90 runs 120"), "{}", run.stdout);
    }

    let mut grace = Command::new(BINARY);
    let output = grace
        .args(["run", "--backend=cpu", "--arch=sm_61", "--", "true"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("it has sm_75, sm_80"));
}

#[needs(nvcc)]
#[test]
fn units_are_linked_by_nvcc_or_by_the_driver() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"nvcc -rdc=true -lineinfo -arch=sm_80 --keep "$1" "$2" -o app; cp "$3" linker"#;
    let [main, steps] = ["linked_main.cu", "linked_steps.cu"].map(|name| source(&own(name)));
    let linker = build(&own("linker.cpp"), "-cudart none -lcuda");
    shell(&folder, script, &[&main, &steps, &linker]);
    let ptx = fs::read_to_string(folder.path().join("linked_main.ptx")).unwrap();
    let (_, entry) = ptx.split_once(".entry ").unwrap();
    let (kernel, _) = entry.split_once('(').unwrap();
    let by_driver = format!("./linker {kernel} linked_main.ptx linked_steps");

    let marked = |path: &String| {
        let text = fs::read_to_string(path).unwrap();
        text.lines()
            .position(|line| line.ends_with("// race: exchange"))
            .unwrap() as u32
            + 1
    };
    for command in [
        "./app".into(),
        format!("{by_driver}.ptx"),
        format!("{by_driver}.o"),
    ] {
        for backend in BACKENDS {
            let check = |is_racy| check_in(folder.path(), backend, is_racy, &command);
            check(false).ends(Clean, 0).prints("put\n7\nok\n");
            let racy = check(true);
            let [finding] = racy.ends(Race, 1).report.findings.as_slice() else {
                panic!("{:?}", racy.report.findings);
            };
            let lines = Vec::from_iter(finding.accesses.iter().map(|access| access.at.line));
            assert_eq!(lines, [marked(&steps), marked(&main)]);
            assert!(finding.accesses[0].at.file.ends_with("linked_steps.cu"));
        }
    }
}

#[needs(nvcc, cmake)]
#[test]
fn a_default_cmake_project_is_checked_under_ctest() {
    let folder = tempfile::tempdir().unwrap();
    shell(
        &folder,
        r#"cmake "$1"; cmake --build ."#,
        &[&source(&own("project"))],
    );
    for backend in BACKENDS {
        let fixed = check_in(folder.path(), backend, false, "ctest");
        assert!(fixed.ends(Clean, 0).stdout.contains("100% tests passed"));
        let racy = check_in(folder.path(), backend, true, "ctest");
        let findings = racy.ends(Race, 1).report.findings.iter();
        let kernels = BTreeSet::from_iter(findings.map(|f| grace_demangle::function(&f.kernel)));
        assert_eq!(Vec::from_iter(kernels), ["exchange", "reverse", "rotate"]);
        assert_eq!(racy.report.unchecked, []);
    }
}
