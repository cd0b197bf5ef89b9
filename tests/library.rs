//! The library's public API, used as its documentation says.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use grace_rs::report::Fix;
use grace_rs::{Argument, Backend, Error, Launch, Options, Ptx, Run, Session, Shape, Verdict};

const SHAPE: Shape = Shape {
    grid: [1, 1, 1],
    block: [256, 1, 1],
    shared_bytes: 0,
};

fn case(name: &str) -> PathBuf {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    corpus.join(name)
}

/// The error of a launch file with this text, beside a `k.ptx` with that.
fn error_of(launch_file: &str, ptx: &str) -> Error {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("launch.toml"), launch_file).unwrap();
    std::fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    Launch::from_file(folder.path().join("launch.toml"), Backend::Cpu).unwrap_err()
}

#[test]
fn a_launch_file_gives_its_race_with_source_lines_and_a_fix() {
    let launch = Launch::from_file(case("scan_in_place_racy/launch.toml"), Backend::Cpu).unwrap();
    for backend in [Backend::Cpu, Backend::GpuSim] {
        let mut session = Session::open(backend).unwrap();
        let mut run = session.check(&launch, &Options::default()).unwrap();
        assert_eq!(run.verdict(), Verdict::Race);
        assert!(run.report().findings[0].fix.is_none());
        run.suggest_fixes(Run::FIX_TIME * 100);
        let fix = &run.report().findings[0].fix;
        assert!(matches!(fix, Some(Fix::Verified(_))), "{run}");
        assert!(run.to_string().contains("help: add `__syncthreads();`"));
        assert!(run.report().to_html(&launch).contains("run[t - d]"));
    }
}

#[test]
fn a_launch_from_values_gives_its_buffers_back() {
    let ptx = Ptx::load(case("scan_in_place_fixed/kernel.ptx"), Backend::Cpu).unwrap();
    let arguments = [1_u32, 0].map(|value| Argument::buffer(&[value; 256]));
    let launch = Launch::new(&ptx, "scan", SHAPE, arguments.into()).unwrap();
    let mut session = Session::open(Backend::Cpu).unwrap();
    let run = session.check(&launch, &Options::default()).unwrap();
    assert_eq!(run.verdict(), Verdict::Clean);
    assert_eq!(run.buffer::<u32>(1), Vec::from_iter(1..=256));
}

#[test]
fn each_mistake_has_its_own_kind_of_error() {
    let head = ".version 8.0\n.target sm_80\n.address_size 64\n";
    let (ptx, shape) = (format!("{head}.entry k() {{}}"), "grid = 1\nblock = 32");
    let error = error_of(&format!("{shape}\nptx = 'absent.ptx'"), &ptx);
    assert!(
        matches!(error, Error::Read { kind, .. } if kind == ErrorKind::NotFound),
        "{error:?}"
    );
    assert!(error.to_string().contains("launch.toml:3: cannot read"));

    let error = error_of(&format!("{shape}\nptx = 'k.ptx'"), &format!("{head}}}"));
    assert!(matches!(error, Error::Parse { line: 4, .. }), "{error:?}");

    let error = error_of("grid = 1\nblock = 2048\nptx = 'k.ptx'", &ptx);
    assert!(matches!(error, Error::InvalidLaunch(_)), "{error:?}");
    assert!(error.to_string().contains("launch.toml:2"), "{error}");

    // It is the same kind whether nvcc refuses the file, or is not installed.
    let source = tempfile::NamedTempFile::with_suffix(".cu").unwrap();
    std::fs::write(&source, "not C++").unwrap();
    let error = Ptx::load(&source, Backend::Cpu).unwrap_err();
    assert!(matches!(error, Error::Compile(_)), "{error:?}");
}
