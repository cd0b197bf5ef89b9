//! Makes the instrumented twin of a kernel.

use std::ffi::{CStr, CString, c_int};
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context as _, Result, bail, ensure};
use grace_engine::Options;
use grace_engine::parts::{Config, Fit, Instrumented, Subject};
use grace_instrument::alias::{self, Addresses};
use grace_ptx::{Call, Function, Module, Operand, Space, Variable};
use rustc_hash::FxHashMap;

use super::place::Place;
use super::registry::{Kernel, Loaded};
use crate::abi::{Handle, PORTABLE_CLUSTER, function};
use crate::error::Error;
use crate::image::digest;
use crate::monitor::prepared::Prepared;
use crate::pointer::{In, Out, fetch};
use crate::recent::Recent;
use crate::threads::with_deep_stack;
use crate::{monitor, order, real};

/// Each station pins a ring, so they are smaller than a launch file's: 2 MiB.
const RING_ROWS: u32 = 1 << 13;
/// How the names of the tables and strings that compilers make begin. Nothing writes to those.
const COMPILERS_CONSTANTS: [&str; 6] = [
    "$str",
    "_$_",
    "__unnamed",
    "__cudart_",
    "__const_$_",
    "anon_$_",
];

/// A twin's module, in one context. Launches of several shapes may share it.
pub struct Compiled {
    place: Arc<Place>,
    module: Handle,
    pub function: Handle,
}

impl Drop for Compiled {
    fn drop(&mut self) {
        // Nothing can be done about a module that stays.
        let _ = self.place.with(|| real::cuModuleUnload(self.module));
    }
}

/// What the driver has made of twins in one context, by the digest of their PTX.
#[derive(Default)]
pub struct Twins {
    loaded: FxHashMap<u64, Weak<Compiled>>,
    /// Why others do not compile.
    refused: Recent<u64, String>,
}

pub struct Twin {
    pub instrumented: Instrumented,
    pub compiled: Arc<Compiled>,
    /// The `CUfunction` that it stands for.
    pub original: Handle,
}

/// What a twin is made from. The context is current.
pub struct Order<'a> {
    pub place: &'a Arc<Place>,
    pub kernel: &'a Kernel,
    /// The original, as a `CUfunction`.
    pub function: Handle,
    pub loaded: &'a Loaded,
    pub prepared: &'a Prepared,
}

impl Order<'_> {
    /// Whether the driver would launch the original. A twin must not succeed where that fails.
    pub fn is_launchable(&self) -> bool {
        let limit = |which| setting(self.place, self.kernel, self.function, which);
        let shape = self.prepared.subject().launch.shape;
        limit(function::MAX_THREADS).is_none_or(|most| shape.threads() <= most)
            && limit(function::MAX_DYNAMIC_SHARED).is_none_or(|most| shape.shared_bytes <= most)
    }

    /// Gives `None` if the original code can run.
    pub fn make(&self, twins: &mut Twins) -> Result<Option<Twin>> {
        let subject = self.prepared.subject();
        if !subject.needs_watching() {
            return Ok(None);
        }
        let module = &subject.launch.module;
        let functions: Vec<_> = subject
            .kernel
            .functions
            .iter()
            .map(|&id| module.function(id))
            .collect();
        refuse_function_pointers(module, &functions)?;
        let addresses = self.addresses(module, &functions)?;
        let mut options = Options::clone(&monitor::get().options);
        options.limits.ring_rows = RING_ROWS;
        let fit = Fit::new(
            subject,
            &options,
            self.place.machine,
            count(self.function, function::REGISTERS),
            count(self.function, function::SHARED_BYTES),
        );
        let twin = fit.search(|config| {
            let grid = fit.rounded_grid();
            let rewritten = with_deep_stack(|| rewrite(subject, grid, &config, &addresses))??;
            let Some((instrumented, ptx)) = rewritten else {
                return Ok(None);
            };
            let compiled = self.find_or_compile(&ptx, twins)?;
            let registers = count(compiled.function, function::REGISTERS);
            fit.check(&instrumented.geometry, registers)?;
            Ok(Some(Twin {
                instrumented,
                compiled,
                original: self.function,
            }))
        })?;
        let Some(twin) = twin else {
            return Ok(None);
        };
        if is_recursive(&functions) {
            let deepened = self.place.deepen_stack();
            deepened
                .context("it is recursive, and its twin cannot have the stack that it needs")?;
        }
        self.configure(
            twin.compiled.function,
            twin.instrumented.geometry.shared_bytes,
        )?;
        Ok(Some(twin))
    }

    fn find_or_compile(&self, ptx: &CStr, twins: &mut Twins) -> Result<Arc<Compiled>> {
        let key = digest(&ptx);
        if let Some(compiled) = twins.loaded.get(&key).and_then(Weak::upgrade) {
            return Ok(compiled);
        }
        if let Some(reason) = twins.refused.get(&key) {
            bail!(reason);
        }
        keep(key, ptx);
        let remember = |error: &anyhow::Error| twins.refused.insert(key, format!("{error:#}"));
        let compiled = Arc::new(self.compile(ptx).inspect_err(remember)?);
        twins.loaded.retain(|_, twin| twin.strong_count() > 0);
        twins.loaded.insert(key, Arc::downgrade(&compiled));
        Ok(compiled)
    }

    /// Where the original has the variables that the kernel uses.
    fn addresses(&self, module: &Module, functions: &[&Function]) -> Result<Addresses> {
        let mut addresses = Addresses::default();
        for variable in alias::used(module, functions) {
            let name = &variable.name;
            let is_private = !module
                .variables
                .iter()
                .any(|outer| std::ptr::eq(outer, variable));
            match Error::NOT_FOUND
                .unless(!is_private)
                .and_then(|()| self.loaded.variable(name))
            {
                Ok(address) => drop(addresses.insert(name.clone(), address)),
                Err(_) if is_compilers_constant(variable) => {}
                // A constant that the host cannot find still has its first value.
                Err(Error::NOT_FOUND)
                    if variable.space == Space::Const && !variable.init.is_empty() => {}
                Err(error) => {
                    bail!("the driver does not say where its variable `{name}` is: {error}")
                }
            }
        }
        Ok(addresses)
    }

    fn compile(&self, ptx: &CStr) -> Result<Compiled> {
        // `CU_JIT_ERROR_LOG_BUFFER` and its size. A number is passed as the pointer itself.
        let mut log = [0_u8; 1024];
        let (options, mut values) = ([5, 6], [log.as_mut_ptr() as usize, log.len() - 1]);
        let image = ptx.as_ptr() as usize;
        let module = fetch(|module| {
            real::cuModuleLoadDataEx(
                module,
                image,
                2,
                In::array(&options),
                Out::array(&mut values),
            )
        });
        let module = module.with_context(|| {
            let log = CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy();
            format!(
                "the driver cannot compile its instrumented PTX ({})",
                log.lines().next().unwrap_or("no log")
            )
        })?;
        let mut compiled = Compiled {
            place: self.place.clone(),
            module,
            function: 0,
        };
        let name = CString::new(self.kernel.named.name.as_str())?;
        compiled.function =
            fetch(|function| real::cuModuleGetFunction(function, module, name.as_c_str().into()))
                .context("the driver cannot load its instrumented PTX")?;
        Ok(compiled)
    }

    fn configure(&self, twin: Handle, shared_bytes: u32) -> Result<()> {
        // The limit is never lowered, since other shapes may use the same twin.
        let (limit, wanted) = (function::MAX_DYNAMIC_SHARED, shared_bytes.cast_signed());
        if wanted > fetch(|value| real::cuFuncGetAttribute(value, limit, twin))? {
            real::cuFuncSetAttribute(twin, limit, wanted)
                .context("its twin cannot have the shared memory that it needs")?;
        }
        // Each launch has checked that the original may have such a cluster.
        if self.prepared.subject().kernel.cluster_size() > PORTABLE_CLUSTER {
            real::cuFuncSetAttribute(twin, function::NON_PORTABLE_CLUSTER, 1)
                .context("its twin cannot have a cluster of that size")?;
        }
        Ok(())
    }
}

/// An attribute of a function that is a count, if the driver knows it.
fn count(function: Handle, which: c_int) -> Option<u32> {
    let value = fetch(|value| real::cuFuncGetAttribute(value, which, function));
    value.ok().map(c_int::cast_unsigned)
}

/// An attribute that the program may have raised on the `CUfunction` or on its `CUkernel`.
pub fn setting(place: &Place, kernel: &Kernel, function: Handle, which: c_int) -> Option<u32> {
    let ask = |value: Out<'_, c_int>| {
        real::cuKernelGetAttribute(value, which, kernel.handle, place.device)
    };
    let of_kernel = kernel.is_generic.then(|| fetch(ask).ok()).flatten();
    count(function, which).max(of_kernel.map(c_int::cast_unsigned))
}

/// Whether a twin may have its own copy of a variable that the driver does not find.
fn is_compilers_constant(variable: &Variable) -> bool {
    let name = &variable.name;
    let is_hash = |text: &str| text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit());
    let is_rustcs = name.strip_prefix("alloc_").is_some_and(is_hash);
    !variable.init.is_empty()
        && (is_rustcs || COMPILERS_CONSTANTS.iter().any(|s| name.starts_with(s)))
}

/// Saves a twin's PTX in the folder that `GRACE_TWINS` names, for those who work on grace-rs.
fn keep(digest: u64, ptx: &CStr) {
    if let Some(folder) = std::env::var_os("GRACE_TWINS") {
        let path = Path::new(&folder).join(format!("{digest:016x}.ptx"));
        if let Err(error) = std::fs::write(&path, ptx.to_bytes()) {
            monitor::get().warn(format!("cannot write {}: {error}", path.display()));
        }
    }
}

/// A function's address is an offset in its own module's code, so it means nothing in another.
fn refuse_function_pointers(module: &Module, functions: &[&Function]) -> Result<()> {
    for (_, instruction) in functions
        .iter()
        .flat_map(|function| function.instructions())
    {
        let mut takes_address = false;
        if instruction.call().is_none() {
            instruction
                .visit_symbols(&mut |name| takes_address |= module.find_function(name).is_some());
        }
        ensure!(
            !takes_address && !instruction.is_indirect_call(),
            "it uses function pointers or virtual calls, which an instrumented copy cannot share with the program"
        );
    }
    Ok(())
}

fn is_recursive(functions: &[&Function]) -> bool {
    let callees = |function: &&Function| {
        let calls = function.instructions().filter_map(|(_, i)| i.call());
        let position = |call: Call<'_>| match call.callee {
            Operand::Symbol(name, _) => functions.iter().position(|f| f.name == *name),
            _ => None,
        };
        calls.filter_map(position).collect()
    };
    order::topological(&functions.iter().map(callees).collect::<Vec<_>>()).len() < functions.len()
}

/// The twin, and its PTX.
fn rewrite(
    subject: &Subject<'_>,
    grid: [u32; 3],
    config: &Config,
    addresses: &Addresses,
) -> Result<Option<(Instrumented, CString)>> {
    let Some(mut twin) = subject.rewrite(grid, config)? else {
        return Ok(None);
    };
    alias::share(&mut twin.module, addresses)?;
    let ptx = CString::new(std::mem::take(&mut twin.module).to_string())?;
    Ok(Some((twin, ptx)))
}
