//! The Rust examples and the authors' API, from the embedded PTX to the report.

use std::collections::BTreeSet;

use grace_engine::{Backend, Checked, Options, Session};
use grace_examples::{Example, Size};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::Kind::{ReadWrite, WriteWrite};
use grace_report::Scope::{InterWarp, IntraWarp};
use grace_report::{Access, Finding, Kind, Scope, Verdict};

const PTX: &str = grace_rs::EXAMPLES_PTX;
const BACKENDS: [Backend; 2] = [Backend::Cpu, Backend::GpuSim];

/// A race by its kind, its array, the text of its two lines (the write first), and its scopes.
type Race = (Kind, String, [&'static str; 2], Vec<Scope>);

fn expected_races(twin: &str) -> BTreeSet<Race> {
    let race = |kind, array: &str, write, other, scopes: &[Scope]| {
        (kind, array.to_owned(), [write, other], scopes.to_vec())
    };
    let both = &[IntraWarp, InterWarp];
    match twin {
        "reduction-racy" => [race(
            ReadWrite,
            "partial",
            "*partial.add(t) += other;",
            "let other = *partial.add(t + stride);",
            &[IntraWarp],
        )]
        .into(),
        "scan-racy" => [race(
            ReadWrite,
            "dynamic_shared",
            "*sums.add(t) = sum;",
            "sum += *sums.add(t - offset);",
            both,
        )]
        .into(),
        "transpose-racy" => [race(
            ReadWrite,
            "tile",
            "*tile.add(y * PITCH + x) = *input.add((top + y) * columns + left + x);",
            "*output.add((left + y) * rows + top + x) = *tile.add(x * PITCH + y);",
            &[InterWarp],
        )]
        .into(),
        "matmul-racy" => [
            race(
                ReadWrite,
                "a_tile",
                "*a_tile.add(y * TILE + x) = *a.add(row * n + step * TILE + x);",
                "let left = *a_tile.add(y * TILE + k);",
                &[IntraWarp],
            ),
            race(
                ReadWrite,
                "b_tile",
                "*b_tile.add(y * TILE + x) = *b.add((step * TILE + y) * n + column);",
                "let right = *b_tile.add(k * TILE + x);",
                both,
            ),
        ]
        .into(),
        "histogram-racy" => {
            let count = "*bins.add(bin) += 1;";
            [ReadWrite, WriteWrite]
                .map(|kind| race(kind, "bins", count, count, both))
                .into()
        }
        "co-clustering-racy" => {
            let store = "*best = t as u32;";
            [race(WriteWrite, "best", store, store, &[IntraWarp])].into()
        }
        "em-clustering-racy" => [race(
            ReadWrite,
            "log_scales",
            "*log_scales.add(t) = log_scale;",
            "*density = *log_scales.add(k);",
            both,
        )]
        .into(),
        other => panic!("no races are listed for {other}"),
    }
}

fn source_line(access: &Access) -> &'static str {
    let source = grace_examples::source(&access.at.file).expect("an example's file");
    source
        .lines()
        .nth(access.at.line as usize - 1)
        .unwrap()
        .trim()
}

fn describe(finding: &Finding) -> Race {
    let [write, other] = &finding.accesses[..] else {
        panic!("not a race: {finding:?}");
    };
    let array = grace_demangle::variable(write.symbol.as_deref().unwrap()).to_string();
    (
        finding.kind,
        array,
        [write, other].map(source_line),
        finding.scopes.clone(),
    )
}

fn check(backend: Backend, launch: &Launch) -> Checked {
    Session::open(backend)
        .unwrap()
        .check(launch, &Options::default())
        .unwrap()
}

#[test]
fn clean_kernels_are_clean_and_match_their_references() {
    for example in grace_examples::all().filter(|example| !example.is_racy()) {
        let case = example.prepare(PTX, Size::Small).unwrap();
        let name = example.name();
        for backend in BACKENDS {
            let Checked {
                report, buffers, ..
            } = check(backend, &case.launch);
            assert_eq!(report.verdict(), Verdict::Clean, "{name}: {report:#?}");
            case.verify(&buffers)
                .unwrap_or_else(|error| panic!("{name} on {backend:?}: {error:#}"));
        }
    }
}

#[test]
fn twins_race_at_the_lines_of_their_bugs() {
    for example in grace_examples::all().filter(Example::is_racy) {
        let case = example.prepare(PTX, Size::Small).unwrap();
        let name = example.name();
        for backend in BACKENDS {
            let report = check(backend, &case.launch).report;
            assert_eq!(report.verdict(), Verdict::Race, "{name}: {report:#?}");
            assert_eq!(report.unchecked, [], "{name} on {backend:?}");
            let found: BTreeSet<Race> = report.findings.iter().map(describe).collect();
            assert_eq!(found, expected_races(name), "{name} on {backend:?}");
        }
    }
}

#[test]
fn references_reject_buffers_that_no_kernel_wrote() {
    for example in grace_examples::all() {
        let case = example.prepare(PTX, Size::Small).unwrap();
        let contents = |argument: &Argument| match argument {
            Argument::Buffer(bytes) => Some(bytes.clone()),
            _ => None,
        };
        let untouched: Vec<_> = case.launch.arguments.iter().map(contents).collect();
        assert!(case.verify(&untouched).is_err(), "{}", example.name());
    }
}

#[test]
fn every_shared_access_has_a_line_of_its_own_kernel() {
    for example in grace_examples::all() {
        let case = example.prepare(PTX, Size::Small).unwrap();
        let sites = grace_engine::analyze(&case.launch).sites;
        assert!(!sites.is_empty(), "{}", example.name());
        for site in sites {
            assert_eq!(site.at.file, example.path());
            assert_ne!(site.at.line, 0, "PTX line {}", site.ptx_line);
        }
    }
}

/// rustc can copy a barrier into both arms of a branch, where the block's threads would wait apart. No
/// example has a block's barrier in a loop that is unrolled, but for the three steps of `reduction`.
#[test]
fn the_compiler_copied_no_barrier() {
    for example in grace_examples::all() {
        let launch = example.prepare(PTX, Size::Small).unwrap().launch;
        let instructions = launch.kernel().instructions();
        let compiled = instructions
            .filter(|(_, instruction)| instruction.opcode.as_str() == "bar.sync")
            .count();
        let source = grace_examples::source(example.path()).unwrap();
        let unrolled = if example.name().starts_with("reduction") {
            2
        } else {
            0
        };
        assert_eq!(
            compiled,
            source.matches("sync_threads()").count() + unrolled,
            "{}",
            example.name()
        );
    }
}

#[test]
fn the_authors_api_computes_what_it_says() {
    let shape = Shape {
        grid: [1; 3],
        block: [32, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![
        Argument::buffer(&[0_u32; 32 * 14]),
        Argument::buffer(&[0_u64]),
        Argument::buffer(&[0_f64]),
    ];
    let launch = Launch::new("kernels.ptx", PTX, "api_test", shape, arguments).unwrap();
    let mut rows = Vec::new();
    for lane in 0..32 {
        let below = if lane >= 3 { lane - 3 } else { lane };
        let above = if lane < 29 { lane + 3 } else { lane };
        rows.extend([70, below, above, 0b1111, 1, 0, lane]);
        rows.extend(if lane == 31 {
            [5, -2, 6, 2, 10, 11, 12]
        } else {
            [0_i32; 7]
        });
    }
    let expected = [
        bytemuck::cast_slice(&rows),
        &(32_u64 << 32).to_le_bytes()[..],
        &16_f64.to_le_bytes(),
    ];
    for backend in BACKENDS {
        let Checked {
            report, buffers, ..
        } = check(backend, &launch);
        assert_eq!(report.verdict(), Verdict::Clean, "{report:#?}");
        assert_eq!(
            buffers,
            expected.map(|bytes| Some(bytes.to_vec())),
            "{backend:?}"
        );
    }
}
