//! Each command and option does what its help says.

use grace_needs::needs;
use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::{FIXED, Folder, RACY, Run};

const FLAGS: &str = "--grid 4 --block 256 --arg i32[]=@in0.bin --arg i32[4] --arg u32=2000";

#[test]
fn the_tour_shows_a_clean_kernel_and_both_lines_of_a_race() {
    let folder = Folder::empty();
    let run = folder
        .grace("run example --fix-time 300")
        .exits(0)
        .mentions("using --backend cpu");
    let run = run.prints("verdict: clean").prints("verdict: race");
    let run = run
        .prints("--> examples/reduction/racy.rs:")
        .prints("verified for this launch");
    run.prints(") writes 4 bytes").prints(") reads 4 bytes");

    let tour = folder
        .grace("run example --backend gpu-sim --format json")
        .exits(0)
        .json();
    let [clean, racy] = [0, 1].map(|index| &tour["reports"][index]);
    assert_eq!(
        (&clean["verdict"], &racy["verdict"]),
        (&json!("clean"), &json!("race"))
    );
    assert_eq!(clean["matches_reference"], true);
    assert_eq!(
        clean["stats"]["sites"],
        clean["stats"]["sites_instrumented"]
    );
    assert!(clean["stats"]["bytes_copied_back"].as_u64() > Some(0));

    folder
        .grace("run example --allow read-write")
        .exits(1)
        .prints("NOT as expected");
}

#[test]
fn every_listed_example_runs_by_name() {
    let folder = Folder::empty();
    let list = folder.grace("list").exits(0).stdout;
    assert_eq!(list.lines().count(), grace_examples::all().count());
    for name in list.lines().filter_map(|line| line.split(' ').next()) {
        let run = folder.grace(&format!("run {name} --no-fix"));
        if name.ends_with("-racy") {
            run.exits(1).prints("verdict: race");
        } else {
            run.exits(0).prints("matches the CPU reference");
        }
    }
}

#[test]
fn flags_say_what_a_launch_file_does() {
    let folder = Folder::case(RACY);
    let by_file = folder
        .grace("run launch.toml --format json --no-fix")
        .exits(1);
    let by_flags = folder.grace(&format!("run kernel.ptx {FLAGS} --format json --no-fix"));
    assert_eq!(by_flags.exits(1).json(), by_file.json());
}

#[needs(nvcc)]
#[test]
fn cuda_source_goes_through_nvcc() {
    let folder = Folder::case(RACY);
    let mut without = folder.command(&format!("run kernel.cu {FLAGS}"));
    Run::of(without.env("PATH", "")).refuses("needs nvcc");
    fs::copy(folder.path("kernel.cu"), folder.path("$x.cu")).unwrap();
    folder
        .grace(&format!("run $x.cu {FLAGS}"))
        .refuses("rename it");
    let run = folder.grace(&format!("run kernel.cu {FLAGS} --arch sm_80"));
    run.exits(1).prints("v[t] = sum;");
    folder.edit("launch.toml", |text| {
        text.replace("kernel.ptx", "kernel.cu")
    });
    folder.edit("kernel.cu", |source| source.replace("int sum", "nit sum"));
    folder
        .grace("run launch.toml")
        .refuses("launch.toml:1: nvcc cannot")
        .mentions("kernel.cu(13)");
}

#[test]
fn options_reach_the_engine() {
    let folder = Folder::case(RACY);
    let report = |options: &str, code| {
        let run = folder.grace(&format!("run launch.toml --format json --no-fix {options}"));
        run.exits(code).json()
    };
    assert_eq!(report("--lockstep-warps", 0)["verdict"], "clean");
    assert_eq!(report("--allow read-write", 0)["verdict"], "benign");
    assert_eq!(report("--allow write-write", 1)["verdict"], "race");
    let stats = |options| report(options, 1)["stats"].clone();
    let plain = stats("--backend gpu-sim --no-static --copy-back every-epoch --seed 7");
    let tuned = stats("--backend gpu-sim");
    assert_eq!(plain["sites_instrumented"], plain["sites"]);
    assert!(tuned["bytes_copied_back"].as_u64() < plain["bytes_copied_back"].as_u64());
}

#[test]
fn a_run_that_is_cut_short_never_passes() {
    let run = Folder::case(FIXED).grace("run launch.toml --grid 2000000000 --arg i32[1] --arg i32[1] --arg u32=0 --allow out-of-bounds --timeout 0.2");
    run.exits(3).prints("verdict: incomplete");
    let run = Folder::case("hang_barrier_ids").grace("run launch.toml --allow hang");
    run.exits(3).prints("verdict: incomplete");
}

#[test]
fn results_go_to_the_files_named() {
    let folder = Folder::case(FIXED);
    fs::write(folder.path("r.json"), "x".repeat(10_000)).unwrap();
    let run = folder.grace("run launch.toml --format json -o r.json --dump-args out/args");
    assert_eq!(run.exits(0).mentions("verdict: clean").stdout, "");
    let report: Value = serde_json::from_slice(&folder.read("r.json")).unwrap();
    assert_eq!(report["verdict"], "clean");
    assert_eq!(folder.read("out/args/0.bin"), folder.read("in0.bin"));
    assert_eq!(folder.read("out/args/1.bin"), folder.read("cpu1.bin"));
    assert!(!folder.path("out/args/2.bin").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_report_survives_a_full_disk() {
    let run = Folder::case(RACY).grace("run launch.toml -o /dev/full");
    run.exits(2)
        .mentions("cannot write /dev/full")
        .prints("verdict: race");
}

#[test]
fn a_closed_pipe_keeps_the_exit_code() {
    for (words, code) in [
        ("run launch.toml", 1),
        ("run nothing", 2),
        ("list", 0),
        ("--help", 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let folder = Folder::case(RACY);
        let mut command = folder.command(words);
        command
            .stdout(Stdio::from(writer.try_clone().unwrap()))
            .stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(code), "{words}");
    }
}

#[test]
fn analyze_gives_each_site_a_status_and_the_stats_of_a_run() {
    let folder = Folder::case(RACY);
    let analysis = folder
        .grace("analyze launch.toml --format json")
        .exits(0)
        .json();
    let run = folder.grace("run launch.toml --format json").json();
    for name in ["sites", "sites_instrumented"] {
        assert_eq!(analysis["stats"][name], run["stats"][name]);
    }
    let sites = analysis["sites"].as_array().unwrap();
    assert_eq!(analysis["stats"]["sites"], sites.len());
    let statuses = |line| {
        sites
            .iter()
            .filter(move |site| site["line"] == line)
            .map(|site| &site["status"])
    };
    assert_eq!(statuses(5).collect::<Vec<_>>(), ["proved"]);
    assert!(statuses(16).any(|status| status == "racy"));
    let text = folder
        .grace("analyze launch.toml")
        .exits(0)
        .prints("predicted to race");
    text.prints("4-byte write of `part`")
        .prints(sites[0]["reason"].as_str().unwrap());
}

#[test]
fn instrument_writes_ptx_with_probes() {
    let folder = Folder::case(RACY);
    let printed = folder.grace("instrument launch.toml").exits(0).stdout;
    folder.grace("instrument launch.toml -o out.ptx").exits(0);
    assert_eq!(folder.read("out.ptx"), printed.as_bytes());
    let instructions = |ptx: &str| {
        let module = grace_ptx::parse(ptx).unwrap();
        let kernel = module.function(module.find_function("reduce").unwrap());
        kernel.instructions().count()
    };
    let original = String::from_utf8(folder.read("kernel.ptx")).unwrap();
    assert!(instructions(&printed) > instructions(&original));
}

#[test]
fn the_register_budget_follows_the_count_given() {
    let folder = Folder::case(RACY);
    let blocks_that_fit = |registers: u32| {
        let run = folder.grace(&format!("instrument launch.toml --registers {registers}"));
        let ptx = run.exits(0).stdout;
        let after = ptx.split_once(".minnctapersm").expect("a budget").1;
        after
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(blocks_that_fit(16) > blocks_that_fit(100));
    folder
        .grace("instrument launch.toml --registers 256")
        .refuses("1..=255");
}

#[test]
fn bash_completes_commands_options_and_values() {
    let folder = Folder::empty();
    for shell in ["zsh", "fish", "bash"] {
        let run = folder.grace(&format!("completions {shell}")).exits(0);
        folder.write("script", &run.prints("update-baseline").stdout);
    }
    for (typed, offered) in [
        ("an", "analyze"),
        ("run --lock", "--lockstep-warps"),
        ("run --format s", "sarif"),
    ] {
        let script = format!(
            r#"source ./script; COMP_WORDS=(grace-rs {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            read -r _ function _ < <(complete -p grace-rs | grep -o -- '-F.*')
            $function grace-rs "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let run = Run::of(folder.tool("bash", "-c").arg(script)).exits(0);
        assert_eq!(run.stdout.trim(), offered, "{run:?}");
    }
}

#[test]
fn doctor_says_what_to_do_about_what_is_missing() {
    let run = Run::of(Folder::empty().command("doctor").env("PATH", "")).exits(0);
    let run = run.prints("driver").prints("uses the emulator");
    run.prints("Only .cu files need it")
        .prints("compute-sanitizer");
}

#[test]
fn help_has_examples() {
    for command in ["", "run", "report", "analyze", "instrument", "completions"] {
        let run = Folder::empty().grace(&format!("{command} --help")).exits(0);
        run.prints(&format!("\n  grace-rs {command}"));
    }
}
