//! Saves a launch as a launch file, with its PTX and with what its memory holds.

use std::fmt::Write;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use grace_cuda::threads::lock;
use grace_cuda::{DeviceAddress, Error, Status, StreamHandle, fetch};
use grace_instrument::alias;
use grace_ir::{AsyncCopy, Description, describe};
use grace_journal::{Mode, saved_launches};
use grace_ptx::{Function, Immediate, Initial, Module, Shape, Type, Variable};

use super::Analysed;
use crate::handles::Live;
use crate::real::DRIVER;

/// The most launches that one process saves.
const MAX_LAUNCHES: usize = 64;
/// The largest variable that is written out as an initialiser.
const MAX_VARIABLE_BYTES: u64 = 16 << 20;

/// The most that is read from a GPU for a fix: before any race, and once the kernel has raced.
const MAX_BYTES_FOR_FIX: [usize; 2] = [1 << 20, 128 << 20];

/// The kernel and the shape of each launch that was saved.
static SAVED: Mutex<Vec<(String, Shape)>> = Mutex::new(Vec::new());

/// A launch that is about to be made.
pub struct PendingLaunch<'a> {
    /// Its class.
    pub analysed: &'a Analysed,
    /// The bytes of each argument.
    pub arguments: &'a [&'a [u8]],
    /// The stream whose earlier work gives it its inputs.
    pub stream: Live<StreamHandle>,
    /// Finds a variable of the kernel's module.
    pub variable: &'a dyn Fn(&str) -> Status<u64>,
}

impl PendingLaunch<'_> {
    /// Saves it, if the user wants it: each launch that `--launch-count` chooses, or else the first
    /// of each kernel and shape.
    pub fn offer(&self) {
        let monitor = super::get();
        let Some(folder) = &monitor.settings.capture else {
            return;
        };
        let subject = &self.analysed.subject;
        let key = (subject.name(), subject.shape);
        let mut saved = lock(&SAVED);
        if monitor.settings.filter.count == 0 && saved.contains(&key) {
            return;
        }
        if saved.len() == MAX_LAUNCHES {
            return monitor.warn(format!(
                "only the first {MAX_LAUNCHES} launches were captured; choose others with --kernel-name or --launch-skip"
            ));
        }
        saved.push(key.clone());
        // Saving waits for the stream.
        drop(saved);
        if let Err(error) = self.save(Path::new(folder), &key.0) {
            monitor.warn(format!(
                "a launch of `{}` was not captured: {error:#}",
                key.0
            ));
        }
    }

    /// On a GPU, saves the launch with this number in case it races: a class's first if it is
    /// small, as its kernel has just been compiled, and its first after a race. It never waits for
    /// other work, so a launch on a busy stream is passed over.
    pub(crate) fn offer_for_fix(&self, number: u64) {
        /// How many launches were tried before a race, and after one.
        static TRIED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        let (settings, analysed) = (&super::get().settings, self.analysed);
        let stage = usize::from(analysed.has_raced.load(Relaxed));
        let is_wanted = settings.mode == Mode::Gpu
            && settings.saves_races
            && !analysed.is_saved[stage].load(Relaxed)
            && analysed.subject.needs_watching();
        let is_idle = is_wanted && self.stream.query().is_ok();
        if !is_idle && (!is_wanted || stage == 1) {
            return;
        }
        analysed.is_saved[stage].store(true, Relaxed);
        if is_idle && TRIED[stage].fetch_add(1, Relaxed) < MAX_LAUNCHES {
            let folder = saved_launches(super::folder(), std::process::id());
            let folder = folder.join(number.to_string());
            let mut memory = Snapshot::new(self.stream, MAX_BYTES_FOR_FIX[stage]);
            // With a copy for each, pointers into one allocation would not be the same launch.
            if let Ok((text, ptx)) = self.describe(&analysed.subject.name(), &mut memory)
                && !memory.overlaps
            {
                // The report then lacks a fix, and says so.
                let _ = fs::create_dir_all(&folder).and_then(|()| memory.write(&folder, text, ptx));
            }
        }
    }

    /// The texts of the launch file and of the PTX.
    fn describe(&self, name: &str, memory: &mut Snapshot) -> Result<(String, String)> {
        let subject = &self.analysed.subject;
        let mut text = format!("ptx = \"kernel.ptx\"\nkernel = \"{name}\"\n");
        let Shape {
            grid,
            block,
            shared_bytes,
        } = subject.shape;
        writeln!(
            text,
            "grid = {grid:?}\nblock = {block:?}\nshared_bytes = {shared_bytes}\nargs = ["
        )?;
        for (param, bytes) in subject.code.kernel().params.iter().zip(self.arguments) {
            writeln!(text, "  {},", memory.argument(param, bytes)?)?;
        }
        text += "]\n";
        Ok((text, self.module(memory)?.to_string()))
    }

    fn save(&self, parent: &Path, name: &str) -> Result<()> {
        self.stream.synchronize()?;
        let mut memory = Snapshot::new(self.stream, usize::MAX);
        let (text, ptx) = self.describe(name, &mut memory)?;
        let folder = new_folder(parent, name)?;
        if memory.overlaps {
            super::get().warn(format!(
                "some arguments of `{name}` point into one allocation, and its capture gives each a copy"
            ));
        }
        memory.write(&folder, text, ptx).with_context(|| {
            // Half a launch is of no use.
            let _ = fs::remove_dir_all(&folder);
            format!("cannot write in {}", folder.display())
        })
    }

    /// The kernel's module, whose variables start with the values that they have now.
    fn module(&self, memory: &mut Snapshot) -> Result<Module> {
        let code = &self.analysed.subject.code;
        let mut module = Module::clone(&self.analysed.unit.module);
        module.functions[code.entry.index()].directives = code.kernel().directives.clone();
        let functions = module.reachable(code.entry);
        let functions: Vec<&Function> = functions.iter().map(|&id| module.function(id)).collect();
        ensure!(
            !functions.iter().copied().any(uses_tensor_map),
            "it uses a tensor map, which is opaque"
        );
        ensure!(
            !functions.iter().copied().any(uses_texture),
            "it uses a texture or a surface, which a launch file cannot describe"
        );
        let used: Vec<_> = alias::used(&module, &functions)
            .iter()
            .map(|v| v.name.clone())
            .collect();
        for variable in module
            .variables
            .iter_mut()
            .filter(|v| used.contains(&v.name))
        {
            let holds_addresses = variable
                .init
                .iter()
                .any(|i| matches!(i, Initial::Address { .. }));
            if let (false, Ok(address)) = (holds_addresses, (self.variable)(&variable.name)) {
                let (name, size) = (&variable.name, variable.size());
                ensure!(
                    size <= MAX_VARIABLE_BYTES,
                    "the variable `{name}` has over {} MiB",
                    MAX_VARIABLE_BYTES >> 20
                );
                let contents = memory.read(address, size as usize)?;
                (variable.align, variable.ty) = (Some(variable.alignment()), Type::B8);
                (variable.vector, variable.dims) = (1, vec![size]);
                variable.init = (contents
                    .iter()
                    .map(|&byte| Initial::Number(Immediate::Int(byte.into()))))
                .collect();
                variable.linkage.take_if(|linkage| linkage == "extern");
            }
        }
        Ok(module)
    }
}

fn uses_tensor_map(function: &Function) -> bool {
    function.instructions().any(|(_, instruction)| {
        matches!(describe(instruction), Description::Copy(AsyncCopy::Bulk(copy)) if copy.is_tensor)
    })
}

fn uses_texture(function: &Function) -> bool {
    (function.instructions())
        .any(|(_, instruction)| matches!(describe(instruction), Description::Texture(_)))
}

/// Makes `NNN-name`, with a number that no process has taken.
fn new_folder(parent: &Path, kernel: &str) -> Result<PathBuf> {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
    let name: String = kernel.chars().filter(is_plain).take(80).collect();
    let failed = || format!("cannot write in {}", parent.display());
    for number in fs::read_dir(parent).with_context(failed)?.count() + 1.. {
        let folder = parent.join(format!("{number:03}-{name}"));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| folder).with_context(failed),
        }
    }
    bail!(failed())
}

/// The allocations that a launch's arguments point into.
struct Snapshot {
    stream: Live<StreamHandle>,
    /// For each pointer, the start of its allocation, and what is in that from the pointer on.
    buffers: Vec<(u64, Vec<u8>)>,
    overlaps: bool,
    /// How many more bytes may be read.
    room: usize,
}

/// The start and the size of the allocation that holds `address`.
pub(crate) fn allocation(address: u64) -> Option<(u64, usize)> {
    let mut size = 0;
    // SAFETY: the driver checks the address, and only writes the two results.
    let start = fetch(|start| unsafe {
        DRIVER.cuMemGetAddressRange_v2(start, (&mut size).into(), DeviceAddress(address))
    });
    start.ok().map(|start| (start.0, size))
}

impl Snapshot {
    fn new(stream: Live<StreamHandle>, room: usize) -> Self {
        Self {
            stream,
            buffers: Vec::new(),
            overlaps: false,
            room,
        }
    }

    /// Writes the buffers, with the launch file's `text` and the PTX.
    fn write(&self, folder: &Path, text: String, ptx: String) -> std::io::Result<()> {
        for (index, (_, contents)) in self.buffers.iter().enumerate() {
            fs::write(folder.join(format!("{index}.bin")), contents)?;
        }
        fs::write(folder.join("kernel.ptx"), ptx)?;
        // The launch file appears last and in one step, so a capture that has one is whole.
        fs::write(folder.join("launch.draft"), text)?;
        fs::rename(folder.join("launch.draft"), folder.join("launch.toml"))
    }

    /// Reads memory that can be replayed at another address.
    fn read(&mut self, address: u64, size: usize) -> Result<Vec<u8>> {
        self.room = self.room.checked_sub(size).context("it is too large")?;
        let mut contents = Vec::new();
        contents
            .try_reserve_exact(size)
            .or(Err(Error::OUT_OF_MEMORY))?;
        contents.resize(size, 0);
        self.stream.read(address, &mut contents)?;
        // Asking the driver about every word would take too long, so those that look like
        // addresses are sampled.
        let words = contents
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_le_bytes(word));
        let near = words.filter(|&word| (1 << 36..1 << 48).contains(&word));
        let has_pointers = near.take(4096).any(|word| allocation(word).is_some());
        ensure!(
            !has_pointers,
            "its memory holds pointers, which a launch file cannot describe"
        );
        Ok(contents)
    }

    /// A pointer as a launch file writes it, if these bytes are one.
    fn pointer(&mut self, bytes: &[u8]) -> Result<Option<String>> {
        let address = bytes.try_into().map_or(0, u64::from_le_bytes);
        let Some((start, size)) = Some(address).filter(|&a| a >> 32 != 0).and_then(allocation)
        else {
            return Ok(None);
        };
        // A launch file gives each pointer a buffer of its own, which starts where it points.
        self.overlaps |= self.buffers.iter().any(|&(known, _)| known == start);
        let contents = self.read(address, size - (address - start) as usize)?;
        self.buffers.push((start, contents));
        Ok(Some(format!(
            "{{ buffer = \"u8\", file = \"{}.bin\" }}",
            self.buffers.len() - 1
        )))
    }

    fn argument(&mut self, param: &Variable, bytes: &[u8]) -> Result<String> {
        if let Some(pointer) = self.pointer(bytes)? {
            return Ok(pointer);
        }
        if param.dims.is_empty()
            && let Some(scalar) = scalar(param.ty, bytes)
        {
            return Ok(scalar);
        }
        let mut fields = Vec::new();
        for word in bytes.chunks(size_of::<u64>()) {
            fields.push(
                self.pointer(word)?
                    .unwrap_or_else(|| format!("{{ u8 = {word:?} }}")),
            );
        }
        Ok(format!("{{ struct = [{}] }}", fields.join(", ")))
    }
}

/// A number that reads back as these bytes. TOML's integers are signed.
fn scalar(ty: Type, bytes: &[u8]) -> Option<String> {
    let float = |name, value: f64, text: String| {
        value.is_finite().then(|| format!("{{ {name} = {text} }}"))
    };
    match (ty, bytes) {
        (Type::F32, _) => {
            let value = f64::from(f32::from_le_bytes(bytes.try_into().ok()?));
            float("f32", value, format!("{value:?}"))
        }
        (Type::F64, _) => {
            let value = f64::from_le_bytes(bytes.try_into().ok()?);
            float("f64", value, format!("{value:?}"))
        }
        (_, [.., top]) if ty.is_integer() && bytes.len() <= 8 => {
            let mut wide = [if *top >= 0x80 { 0xff } else { 0 }; 8];
            wide[..bytes.len()].copy_from_slice(bytes);
            Some(format!(
                "{{ i{} = {} }}",
                bytes.len() * 8,
                i64::from_le_bytes(wide)
            ))
        }
        _ => None,
    }
}
