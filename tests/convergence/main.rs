//! No warp leaves the runtime split where `ptxas` assumes that it is whole.
//!
//! The emulator runs PTX, in which a barrier or a shuffle waits for its lanes. In machine code it
//! waits only if `ptxas` has put a guard before it, so these tests read the machine code.

mod flow;
mod kernels;
mod listings;
mod sass;
mod state;

use std::path::Path;

use grace_engine::Options;
use grace_launch::Launch;
use grace_needs::needs;

use sass::Listing;

fn corpus() -> impl Iterator<Item = (String, Launch)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let cases = grace_corpus::cases(&folder).unwrap();
    cases.into_iter().map(|case| {
        let launch = Launch::from_file(case.launch_file()).unwrap();
        (case.name, launch)
    })
}

/// The kernel's own architecture, or the oldest that `ptxas` 13 knows.
fn own(launch: &Launch) -> String {
    match launch.module.architecture() {
        Some(75..) => launch.module.target[0].to_string(),
        _ => "sm_75".into(),
    }
}

fn hopper(launch: &Launch) -> String {
    grace_ptxas::architecture(&launch.module).into()
}

/// The kernel with its probes, if it can be checked and needs any.
fn instrumented(launch: &Launch, prune: bool) -> Option<String> {
    if !grace_engine::analyze(launch).unchecked.is_empty() {
        return None;
    }
    let options = Options {
        prune,
        ..Options::default()
    };
    Some(grace_engine::instrument(launch, &options).unwrap()).filter(|ptx| *ptx != launch.ptx)
}

/// Fails with every hazard of the modules, each of which is a name, its PTX and an architecture.
#[track_caller]
fn assert_converged(modules: impl Iterator<Item = (String, String, String)>) {
    let (mut hazards, mut count) = (Vec::new(), 0);
    for (name, ptx, architecture) in modules {
        let found = flow::hazards(&Listing::assemble(&ptx, &architecture));
        hazards.extend(found.iter().map(|h| format!("{name}, {architecture}: {h}")));
        count += 1;
    }
    assert!(count > 0, "there was no kernel to check");
    assert!(hazards.is_empty(), "{}", hazards.join("\n"));
}

#[needs(ptxas, nvdisasm)]
#[test]
fn the_instrumented_corpus_is_converged_on_hopper() {
    assert_converged(
        corpus().filter_map(|(name, launch)| {
            Some((name, instrumented(&launch, false)?, hopper(&launch)))
        }),
    );
}

/// Before sm_90 `ptxas` writes guards of another form. With fewer probes, more of the code around
/// them is also straight.
#[needs(ptxas, nvdisasm)]
#[test]
fn the_pruned_corpus_is_converged_on_its_own_architectures() {
    assert_converged(
        corpus()
            .filter_map(|(name, launch)| Some((name, instrumented(&launch, true)?, own(&launch)))),
    );
}

/// They have tensor copies, `wgmma` and clusters, in larger kernels than the corpus's.
#[needs(ptxas, nvdisasm)]
#[test]
fn the_instrumented_hopper_benchmarks_are_converged() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bench/modern");
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|e| e == "toml"));
    assert_converged(files.map(|file| {
        let launch = Launch::from_file(&file).unwrap();
        let ptx = instrumented(&launch, false).unwrap();
        (file.display().to_string(), ptx, own(&launch))
    }));
}

#[needs(ptxas, nvdisasm)]
#[test]
fn warp_wide_instructions_straight_after_the_runtime_are_guarded() {
    assert_converged(kernels::all().flat_map(|(name, launch)| {
        let ptx = instrumented(&launch, false).unwrap();
        ["sm_75", "sm_80", "sm_90"].map(|sm| (name.clone(), ptx.clone(), sm.into()))
    }));
}

/// A hazard here would be a mistake in the rules of [`flow`].
#[needs(ptxas, nvdisasm)]
#[test]
fn kernels_with_no_probes_raise_no_alarm() {
    let waits = |ptx: &str| {
        ["atom.", "mbarrier.", ".volatile"]
            .iter()
            .any(|w| ptx.contains(w))
    };
    let kernels = corpus().filter(|(name, launch)| name.ends_with("_fixed") && waits(&launch.ptx));
    assert_converged(kernels.map(|(name, launch)| (name, launch.ptx.to_string(), own(&launch))));
}
