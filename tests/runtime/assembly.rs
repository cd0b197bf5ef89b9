//! `ptxas` accepts what the instrumenter and the printer write.

use std::collections::BTreeSet;
use std::process::Command;

use grace_cuda::{Card, Usage};
use grace_engine::Options;
use grace_launch::Launch;
use grace_needs::needs;

use crate::{CRAMPED, generator, kernels, tests_folder};

/// Assembles `ptx`, and returns the machine code.
fn assemble(name: &str, ptx: &str, architecture: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    let mut ptxas = Command::new("ptxas");
    let output = ptxas
        .current_dir(&folder)
        .args(["-arch", architecture, "in.ptx", "-o", "out"])
        .output()
        .unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && messages.lines().all(|line| line.starts_with("ptxas info")),
        "{name}, {architecture}: {messages}"
    );
    let code = std::fs::read(folder.path().join("out")).unwrap();
    machine_code(&code)
}

/// The `.text` sections of a cubin, by name.
fn machine_code(cubin: &[u8]) -> String {
    use object::{Object, ObjectSection};
    let file = object::File::parse(cubin).unwrap();
    let mut sections: Vec<_> = file
        .sections()
        .map(|s| (s.name().unwrap(), s.data().unwrap()))
        .collect();
    sections.retain(|(name, _)| name.starts_with(".text"));
    sections.sort();
    assert!(!sections.is_empty());
    format!("{sections:?}")
}

fn assemble_instrumented(name: &str, launch: &Launch, options: &Options) {
    if !grace_engine::analyze(launch).unchecked.is_empty() {
        return;
    }
    let ptx = grace_engine::instrument(launch, options).unwrap();
    if ptx == launch.ptx {
        return;
    }
    // The register budget is for the number of blocks that an sm_90 card holds. `ptxas` 13 makes no
    // code for anything before sm_75.
    let own = launch.module.architecture().unwrap().max(75);
    if own < 90 {
        assemble(name, &ptx, &format!("sm_{own}"));
    }
    let options = Options {
        registers: Some(registers(launch, &launch.ptx)),
        ..options.clone()
    };
    let budgeted = grace_engine::instrument(launch, &options).unwrap();
    assemble(name, &budgeted, hopper(launch));
}

/// What `ptxas -v` counts for the launch's kernel in `ptx`.
fn registers(launch: &Launch, ptx: &str) -> u32 {
    let name = &*launch.kernel().name;
    let counts = grace_ptxas::registers(ptx, &launch.module);
    counts.unwrap_or_else(|error| panic!("{name}: {error}"))[name]
}

fn hopper(launch: &Launch) -> &str {
    grace_ptxas::architecture(&launch.module)
}

fn corpus() -> impl Iterator<Item = (String, Launch)> {
    let cases = grace_corpus::cases(&tests_folder().join("corpus")).unwrap();
    cases.into_iter().map(|case| {
        (
            case.name.clone(),
            Launch::from_file(case.launch_file()).unwrap(),
        )
    })
}

fn unpruned() -> Options {
    Options {
        prune: false,
        ..Options::default()
    }
}

#[needs(ptxas)]
#[test]
fn the_instrumented_corpus_assembles() {
    for (name, launch) in corpus() {
        assemble_instrumented(&name, &launch, &unpruned());
    }
}

#[needs(ptxas)]
#[test]
fn a_grid_that_just_fills_the_card_still_fits_once_it_is_assembled() {
    let card = Card::H100;
    let corpus = corpus().filter(|(name, _)| name.ends_with("_fixed"));
    let launches = crate::traffic::benchmarks(1).into_iter().chain(corpus);
    for (name, mut launch) in launches {
        let (warps, original) = (launch.shape.warps(), registers(&launch, &launch.ptx));
        let layout =
            grace_ptx::SharedLayout::new(&launch.module, launch.entry, launch.shape.shared_bytes);
        let resident = |registers| {
            let usage = Usage {
                registers: Some(registers),
                shared_bytes: layout.size,
            };
            card.occupancy(warps, usage)
        };
        launch.shape.grid = [resident(original) * card.multiprocessors, 1, 1];
        let options = Options {
            registers: Some(original),
            ..unpruned()
        };
        let instrumented = registers(
            &launch,
            &grace_engine::instrument(&launch, &options).unwrap(),
        );
        assert!(
            resident(instrumented) >= resident(original),
            "{name}: {original} registers became {instrumented}"
        );
    }
}

#[needs(ptxas)]
#[test]
fn the_instrumented_benchmarks_and_examples_assemble() {
    for (name, launch) in crate::traffic::benchmarks(2) {
        assemble_instrumented(&name, &launch, &Options::default());
        assemble_instrumented(&name, &launch, &unpruned());
    }
    for example in grace_examples::all() {
        let ptx = grace_rs::EXAMPLES_PTX;
        let case = example.prepare(ptx, grace_examples::Size::Small).unwrap();
        let tour = Options {
            copy_back: grace_engine::CopyBack::EveryEpoch,
            ..unpruned()
        };
        assemble_instrumented(example.name(), &case.launch, &tour);
    }
}

#[needs(ptxas)]
#[test]
fn unusual_kernels_and_modes_assemble() {
    let generated = (0..6).map(|seed| (format!("seed {seed}"), generator::launch(seed, true)));
    for (index, (name, launch)) in kernels::unusual()
        .into_iter()
        .chain(crate::traced::unusual())
        .chain(crate::model::unusual())
        .chain(generated)
        .chain(crate::histories::unusual())
        .enumerate()
    {
        let limits = if index % 2 == 0 {
            CRAMPED
        } else {
            unpruned().limits
        };
        assemble_instrumented(
            &name,
            &launch,
            &Options {
                limits,
                lockstep_warps: index % 3 == 0,
                ..unpruned()
            },
        );
    }
}

#[needs(ptxas)]
#[test]
fn a_printed_module_assembles_to_the_same_code() {
    let optimised = corpus().filter(|(_, launch)| !launch.module.target.contains(&"debug".into()));
    for (name, launch) in optimised.filter(|(name, _)| !name.ends_with("_racy")) {
        let printed = grace_ptx::parse(&launch.ptx).unwrap().to_string();
        // For some sm_100 kernels, `ptxas` makes one of several programs from run to run.
        let (mut ours, mut theirs) = (BTreeSet::new(), BTreeSet::new());
        let agree = (0..16).any(|_| {
            ours.insert(assemble(&name, &printed, hopper(&launch)));
            theirs.insert(assemble(&name, &launch.ptx, hopper(&launch)));
            !ours.is_disjoint(&theirs)
        });
        assert!(agree, "{name}");
    }
}
