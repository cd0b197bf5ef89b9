//! Compiles a device crate with cargo and rustc's NVPTX back end.

use std::env;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

const TARGET: &str = "nvptx64-nvidia-cuda";

/// The cargo profile `grace`, which is given on the command line so that a crate needs none.
const PROFILE: [&str; 7] = [
    "inherits='release'",
    "opt-level=3",
    "lto='fat'",
    "codegen-units=1",
    "panic='abort'",
    "debug='line-directives-only'",
    "strip='none'",
];

/// A crate's PTX.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The file that holds it: `grace/NAME.ptx` in the crate's target folder.
    pub path: PathBuf,
    /// The text.
    pub ptx: String,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
}

#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

/// Compiles the library of the crate in `folder`, for `arch` (`sm_80` or `80`) or else for sm_75.
/// If it does not compile, the error holds the compiler's messages.
pub fn compile(folder: &Path, arch: Option<&str>) -> Result<Compiled> {
    let flags = serde_json::to_string(&rustflags(arch.unwrap_or("sm_75"))?)?;
    let manifest = folder.join("Cargo.toml");
    let real = manifest
        .canonicalize()
        .with_context(|| format!("cannot read {}", manifest.display()))?;
    let failed = || format!("cannot build {}", manifest.display());
    let (name, target_dir) = locate(folder, &real).with_context(failed)?;
    // Tests run side by side, and crates of one name may share a target folder.
    let _turn = lock(&target_dir).with_context(failed)?;
    let mut cargo = tool("cargo", folder);
    cargo
        .args(["rustc", "--quiet", "--lib", "--crate-type=staticlib"])
        .args(["--profile=grace", "--target", TARGET, "--target-dir"])
        .arg(&target_dir)
        .args(PROFILE.map(|setting| format!("--config=profile.grace.{setting}")))
        .arg(format!("--config=target.{TARGET}.rustflags={flags}"))
        .env("RUSTC_BOOTSTRAP", "1")
        // These are meant for the host, and would replace the flags above.
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    provide_core(&mut cargo, folder)?;
    cargo.args([
        "--message-format=json-render-diagnostics",
        "--",
        "--emit=asm",
    ]);
    let messages = output(&mut cargo).with_context(failed)?;
    let assembly = find_assembly(&messages).with_context(failed)?;
    publish(&target_dir.join(format!("{name}.ptx")), &assembly)
}

fn rustflags(arch: &str) -> Result<Vec<String>> {
    let name = arch.trim().to_ascii_lowercase();
    let name = name
        .trim_start_matches("sm_")
        .trim_start_matches("compute_");
    let Ok(number) = name.trim_end_matches(['a', 'f']).parse::<u16>() else {
        bail!("`{arch}` is not an architecture such as sm_80");
    };
    let mut flags = vec![
        format!("-Ctarget-cpu=sm_{name}"),
        // This pass knows nothing of convergence, and copies a barrier into both arms of a branch.
        "-Zmir-enable-passes=-JumpThreading".into(),
        // Two kernels with the same body must stay two kernels.
        "-Zmerge-functions=disabled".into(),
    ];
    // From sm_90 on, the compiler's own choice is at least this.
    flags.extend((number < 90).then(|| "-Ctarget-feature=+ptx78".into()));
    Ok(flags)
}

/// The package's name, and the folder to build it in.
fn locate(folder: &Path, manifest: &Path) -> Result<(String, PathBuf)> {
    let json = output(tool("cargo", folder).args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Metadata = serde_json::from_str(&json)?;
    let is_it = |package: &Package| {
        let path = package.manifest_path.canonicalize();
        path.is_ok_and(|path| path == manifest)
    };
    let package = metadata.packages.into_iter().find(is_it);
    let package = package.context("it is a workspace; name the folder of the kernels' crate")?;
    Ok((package.name, metadata.target_directory.join("grace")))
}

/// Lets `cargo` find `core` for the GPU: as rustup installs it, or else built from source.
fn provide_core(cargo: &mut Command, folder: &Path) -> Result<()> {
    let sysroot = output(tool("rustc", folder).arg("--print=sysroot"))?;
    let rustlib = Path::new(sysroot.trim()).join("lib/rustlib");
    let library = match env::var_os("GRACE_RUST_SRC") {
        Some(library) => std::path::absolute(library).context("GRACE_RUST_SRC")?,
        None if rustlib.join(TARGET).join("lib").is_dir() => return Ok(()),
        None => rustlib.join("src/rust/library"),
    };
    ensure!(
        library.join("core/Cargo.toml").is_file(),
        "Rust kernels need `core` for the GPU, which is not installed. Do one of these:\n  \
         rustup target add {TARGET}\n  \
         rustup component add rust-src\n  \
         set GRACE_RUST_SRC to the `library` folder of this compiler's rust-src"
    );
    cargo
        .arg("-Zbuild-std=core")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(())
}

/// Runs in the crate's folder, so that its toolchain file and cargo settings apply.
fn tool(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(name);
    command.current_dir(folder).stdin(Stdio::null());
    // A relative path here means the caller's folder.
    if let Some(Ok(target)) = env::var_os("CARGO_TARGET_DIR").map(std::path::absolute) {
        command.env("CARGO_TARGET_DIR", target);
    }
    command
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        Ok(output) => bail!(
            "{name} failed:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("`{name}` is not on PATH; Rust kernels need Rust 1.95 or newer")
        }
        Err(error) => Err(error).with_context(|| format!("cannot run {name}")),
    }
}

fn lock(target_dir: &Path) -> Result<File> {
    fs::create_dir_all(target_dir)?;
    let file = File::create(target_dir.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// The PTX of the library that cargo's `messages` end with. Cargo keeps one build for each set of
/// flags, and does not say which it took: it is the one that the library is a copy of.
fn find_assembly(messages: &str) -> Result<String> {
    let mut artifacts = messages.lines().rev().map(serde_json::from_str::<Artifact>);
    let library = artifacts.find_map(|artifact| artifact.ok()?.filenames.pop());
    let library = library.context("cargo built no library")?;
    let bytes = fs::read(&library)?;
    for entry in fs::read_dir(library.with_file_name("deps"))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(stem) = name
            .strip_prefix("lib")
            .and_then(|name| name.strip_suffix(".a"))
            && fs::metadata(&path)?.len() == bytes.len() as u64
            && fs::read(&path)? == bytes
        {
            return Ok(fs::read_to_string(
                path.with_file_name(format!("{stem}.s")),
            )?);
        }
    }
    bail!("cargo left no PTX beside {}", library.display())
}

/// Writes the PTX, with its sources named from the working directory if they lie under it.
fn publish(path: &Path, assembly: &str) -> Result<Compiled> {
    let here = env::current_dir()?;
    let prefix = format!("\"{}/", here.display());
    let relative = |line: &str| match line.trim_start().starts_with(".file") {
        true => line.replacen(&prefix, "\"", 1) + "\n",
        false => format!("{line}\n"),
    };
    let ptx: String = assembly.lines().map(relative).collect();
    // Another run may be reading an equal file.
    if !fs::read_to_string(path).is_ok_and(|old| old == ptx) {
        let draft = path.with_extension(format!("{}.draft", std::process::id()));
        let replaced = fs::write(&draft, &ptx).and_then(|()| fs::rename(&draft, path));
        replaced.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let path = path.strip_prefix(&here).unwrap_or(path).to_owned();
    Ok(Compiled { path, ptx })
}
