//! The hooks on a library of NVIDIA's, as far as that goes with no GPU.
//!
//! That is the toolkit's stub, which answers no lookup, unless `GRACE_TEST_DRIVER` names a real
//! `libcuda.so.1`, such as the one in conda-forge's `cuda-compat-impl`.
//!
//! The launcher runs in this process and reaps all its children, so the tests here take turns.
#![cfg(checks_programs)]

#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "programs/support.rs"]
mod support;

use std::env;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use grace_journal::{Mode, Settings};
use grace_launcher::Libraries;
use grace_needs::needs;
use grace_report::Report;
use object::{Object, ObjectSymbol};

use support::build;

static LIBRARIES: Libraries = Libraries {
    hooks: grace_embed::shared_library!(grace_hooks),
    emulated: grace_embed::shared_library!(grace_emulated),
    python: &[],
};

/// Held by each test that starts a process.
static CHILDREN: Mutex<()> = Mutex::new(());

/// What only the stand-in has: the names of its exports, a message of its own, and one of the
/// emulator's.
const STAND_IN: [&str; 4] = [
    "grace_driver_cu",
    "grace_runtime_cuda",
    "the emulator does not cover",
    "a call to a function of another type",
];

const LOOKUPS: &str = "\
    cuGetProcAddress 11030 cuGetProcAddress 12000 cuLibraryLoadData 12000 cuLibraryGetKernel 12000 \
    cuModuleLoadDataEx 2010 cuModuleGetFunction 2000 cuLinkAddData 6050 cuLinkAddFile 6050 \
    cuLaunchKernel 7000 cuLaunchKernel 13000 cuLaunchKernelEx 11060 cuLaunchCooperativeKernel 9000 \
    cuGraphInstantiate 10000 cuGraphInstantiate 13000 cuGraphInstantiateWithFlags 11040 \
    cuGraphInstantiateWithParams 12000 cuGraphLaunch 10000 cuGraphExecUpdate 10020 cuGraphExecUpdate 12000 \
    cuGraphExecKernelNodeSetParams 10010 cuGraphExecKernelNodeSetParams 12000 cuGraphExecNodeSetParams 12020 \
    cuCtxSynchronize 2000 cuCtxSynchronize 13000 cuStreamSynchronize 7000 cuMemcpyDtoH 7000 cuMemcpyAsync 7000 \
    cuCtxDestroy 4000 cuDevicePrimaryCtxReset 11000 cuDevicePrimaryCtxRelease 11000 cuTensorMapEncodeTiled 12000";

fn stub() -> Option<PathBuf> {
    let folders = env::split_paths(&env::var_os("PATH")?).collect::<Vec<_>>();
    let nvcc = folders
        .iter()
        .find_map(|folder| folder.join("nvcc").canonicalize().ok())?;
    let stubs = ["lib", "lib64"].map(|name| {
        nvcc.with_file_name("..")
            .join(name)
            .join("stubs/libcuda.so")
    });
    stubs.into_iter().find(|path| path.is_file())
}

/// Opens the driver, which makes it the one that the launcher finds, and gives its path.
fn open_driver() -> PathBuf {
    let real = env::var_os("GRACE_TEST_DRIVER").map(PathBuf::from);
    let driver = real.or_else(stub).expect("the toolkit has a stub");
    let path = CString::new(driver.as_os_str().as_bytes()).unwrap();
    // SAFETY: the path ends in a NUL, and the driver is made to be opened at run time.
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) }.is_null());
    driver
}

/// Runs a command with the hooks on the driver that this process has opened.
fn hooked(command: Command) -> (String, Report) {
    launch(Mode::Gpu, command)
}

fn launch(mode: Mode, mut command: Command) -> (String, Report) {
    let printed = tempfile::NamedTempFile::new().unwrap();
    command.stdout(printed.reopen().unwrap());
    let settings = Settings {
        mode,
        ..Settings::default()
    };
    let report = grace_launcher::run(LIBRARIES, &settings, command)
        .unwrap()
        .report;
    (std::fs::read_to_string(printed).unwrap(), report)
}

fn exports(library: &[u8]) -> Vec<&str> {
    let library = object::File::parse(library).unwrap();
    let exports = library
        .dynamic_symbols()
        .filter(ObjectSymbol::is_definition);
    exports.map(|symbol| symbol.name().unwrap()).collect()
}

#[test]
fn the_library_exports_only_functions_that_a_facade_or_python_calls() {
    let lists = [grace_cuda::DRIVER_NAMES, grace_cuda::RUNTIME_NAMES];
    let libraries = grace_launcher::libraries::LIBRARIES.map(|library| library.names);
    let lists = lists.into_iter().chain(libraries);
    let known: Vec<&str> = lists.flat_map(grace_cuda::names).collect();
    let (hooks, emulated) = (exports(LIBRARIES.hooks), exports(LIBRARIES.emulated));
    let parts = ["grace_hook_", "grace_system_", "grace_session_"];
    let is_hook = |name: &&str| parts.iter().any(|part| name.starts_with(part));
    assert!(hooks.iter().all(is_hook), "a real GPU gets no stand-in");
    assert!(hooks.iter().all(|hook| emulated.contains(hook)));
    for export in emulated {
        let (part, name) = export
            .strip_prefix("grace_")
            .and_then(|rest| rest.split_once('_'))
            .expect(export);
        let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        assert!(
            ["system", "session", "uncovered"].contains(&part) || known.contains(&name),
            "{export}"
        );
    }
}

fn signs_of_stand_in(file: &[u8]) -> Vec<&'static str> {
    let text = String::from_utf8_lossy(file);
    STAND_IN
        .into_iter()
        .filter(|sign| text.contains(sign))
        .collect()
}

#[test]
fn the_hooks_library_contains_no_stand_in() {
    assert_eq!(signs_of_stand_in(LIBRARIES.emulated), STAND_IN);
    assert_eq!(signs_of_stand_in(LIBRARIES.hooks), [""; 0]);
}

#[needs(nvcc)]
#[test]
fn a_process_on_a_gpu_maps_no_stand_in() {
    let _turn = CHILDREN.lock();
    open_driver();
    // The launcher's folder is gone when the run ends, so the shell copies each file that it maps.
    let mapped = |mode| {
        let copies = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        let script = r#"grep -o '/.*' /proc/$$/maps | sort -u | xargs -d '\n' cp -t "$0""#;
        shell.args(["-c", script]).arg(copies.path());
        launch(mode, shell);
        let files = std::fs::read_dir(&copies).unwrap();
        Vec::from_iter(files.map(|file| std::fs::read(file.unwrap().path()).unwrap()))
    };
    let has_stand_in = |file: &Vec<u8>| !signs_of_stand_in(file).is_empty();
    let on_gpu = mapped(Mode::Gpu);
    assert!(on_gpu.iter().any(|file| file == LIBRARIES.hooks));
    assert!(!on_gpu.iter().any(has_stand_in));
    assert!(mapped(Mode::GpuSim).iter().any(has_stand_in));
}

#[needs(nvcc)]
#[test]
fn every_way_to_the_driver_leads_to_the_hooks() {
    let _turn = CHILDREN.lock();
    let program = build("loader.cpp", "-cudart none -lcuda -ldl");
    let real = env::var_os("GRACE_TEST_DRIVER").map(PathBuf::from);
    let driver = open_driver();

    let mut loader = Command::new(program);
    loader
        .arg(&driver)
        .args(LOOKUPS.split(' ').filter(|_| real.is_some()));
    let (printed, report) = hooked(loader);
    assert_eq!(printed, "done\n");
    assert!(
        matches!(&report.unchecked[..], [gap] if gap.reason.contains("no kernel launch")),
        "{report:?}"
    );

    // NVIDIA's own runtime fares the same with the hooks as without.
    if let Some(folder) = real.as_ref().and_then(|driver| driver.parent()) {
        let program = build("steps.cu", "-arch=compute_90");
        let command = || {
            let mut command = Command::new(&program);
            command.arg("sync").env("LD_LIBRARY_PATH", folder);
            command
        };
        let (printed, report) = hooked(command());
        assert_eq!(printed.as_bytes(), command().output().unwrap().stdout);
        assert_eq!(report.unchecked.len(), 1, "{report:?}");
    }
}
