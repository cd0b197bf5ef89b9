//! Checks the kernels of graphs, however they were built.

mod executable;

use std::ffi::{c_char, c_ulonglong};
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;

use self::executable::{Executable, Plan};
use super::launch::FORKED;
use super::{is_active, per_thread};
use crate::abi::*;
use crate::error::{Error, Status};
use crate::export::enter;
use crate::pointer::{In, Opaque, Out, fetch};
use crate::real::{self, call};
use crate::threads::lock;
use crate::{monitor, system};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH`.
const DEVICE_LAUNCH: u64 = 4;

static EXECUTABLES: LazyLock<Mutex<FxHashMap<Handle, Arc<Mutex<Executable>>>>> =
    LazyLock::new(Mutex::default);

fn find(executable: Handle) -> Option<Arc<Mutex<Executable>>> {
    is_active().then(|| lock(&EXECUTABLES).get(&executable).cloned())?
}

/// Drops an executable, but not while it runs: its stations would wait, and the driver does not.
fn retire(executable: Arc<Mutex<Executable>>) {
    const MOST_KEPT: usize = 16;
    static RUNNING: Mutex<Vec<Arc<Mutex<Executable>>>> = Mutex::new(Vec::new());
    let mut running = lock(&RUNNING);
    running.push(executable);
    let mut ended: Vec<_> = running
        .extract_if(.., |kept| !lock(kept).event.is_pending())
        .collect();
    if running.len() > MOST_KEPT {
        ended.push(running.remove(0));
    }
    // The ones that go may wait, and so must not hold the lock.
    drop(running);
    drop(ended);
}

fn instantiate(
    result: Out<'_, Handle>,
    graph: Handle,
    flags: u64,
    make: impl FnOnce() -> Status,
) -> Status {
    if flags & DEVICE_LAUNCH != 0 {
        let reason = "a graph can be launched by kernels, where grace-rs cannot follow it";
        return make().inspect(|()| monitor::get().gap("", reason));
    }
    // One that is not known is reported when it is launched.
    let Some(mut executable) = is_active().then(Executable::new).and_then(Result::ok) else {
        return make();
    };
    let plan = executable.with_twins(graph, None, make)?;
    executable.adopt(None, plan);
    let stale = lock(&EXECUTABLES).insert(result.get()?, Arc::new(Mutex::new(executable)));
    drop(stale);
    Ok(())
}

/// Makes a call that copies `graph` into an executable, or into its node `holder`.
fn update(
    executable: Handle,
    graph: Handle,
    holder: Option<Handle>,
    copy: impl FnOnce() -> Status,
) -> Status {
    let Some(executable) = find(executable) else {
        return copy();
    };
    let mut executable = lock(&executable);
    let mut plan = executable.with_twins(graph, holder, copy)?;
    if holder.is_none() {
        plan.take_nodes_of(&executable.plan);
    }
    executable.adopt(holder, plan);
    Ok(())
}

/// Makes a call that changes one kernel node of an executable. `set` is that call.
fn set_kernel(
    handle: Handle,
    node: Handle,
    params: KernelNode<'_>,
    set: impl FnOnce() -> Status,
) -> Status {
    let Some(executable) = find(handle) else {
        return set();
    };
    let mut executable = lock(&executable);
    let set_twin = |twin: &KernelNode<'_>, _| {
        real::cuGraphExecKernelNodeSetParams_v2(handle, node, twin.into())
    };
    let planned = executable.substitute(node, &params, vec![node], set_twin);
    if planned.station.is_none() {
        set()?;
    }
    executable.adopt(Some(node), Plan::of_kernel(planned));
    Ok(())
}

export! { "hook", enter;
    fn cuGraphInstantiate(
        result: Out<Handle>,
        graph: Handle,
        node: Opaque,
        log: Out<c_char>,
        size: usize,
    ) {
        instantiate(
            result,
            graph,
            0,
            || call!(cuGraphInstantiate(result: Out<Handle>, graph: Handle, node: Opaque, log: Out<c_char>, size: usize)),
        )
    }

    fn cuGraphInstantiate_v2(
        result: Out<Handle>,
        graph: Handle,
        node: Opaque,
        log: Out<c_char>,
        size: usize,
    ) {
        instantiate(
            result,
            graph,
            0,
            || call!(cuGraphInstantiate_v2(result: Out<Handle>, graph: Handle, node: Opaque, log: Out<c_char>, size: usize)),
        )
    }

    fn cuGraphInstantiateWithFlags(result: Out<Handle>, graph: Handle, flags: c_ulonglong) {
        instantiate(
            result,
            graph,
            flags,
            || call!(cuGraphInstantiateWithFlags(result: Out<Handle>, graph: Handle, flags: c_ulonglong)),
        )
    }

    /// The parameters start with the flags.
    fn cuGraphInstantiateWithParams(result: Out<Handle>, graph: Handle, params: Out<u64>) {
        instantiate(
            result,
            graph,
            params.get()?,
            || call!(cuGraphInstantiateWithParams(result: Out<Handle>, graph: Handle, params: Out<u64>)),
        )
    }

    fn cuGraphInstantiateWithParams_ptsz(result: Out<Handle>, graph: Handle, params: Out<u64>) {
        instantiate(
            result,
            graph,
            params.get()?,
            || call!(cuGraphInstantiateWithParams_ptsz(result: Out<Handle>, graph: Handle, params: Out<u64>)),
        )
    }

    fn cuGraphExecUpdate(executable: Handle, graph: Handle, node: Opaque, result: Opaque) {
        update(
            executable,
            graph,
            None,
            || call!(cuGraphExecUpdate(executable: Handle, graph: Handle, node: Opaque, result: Opaque)),
        )
    }

    fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: Out<[u64; 3]>) {
        update(
            executable,
            graph,
            None,
            || call!(cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: Out<[u64; 3]>)),
        )
    }

    fn cuGraphExecChildGraphNodeSetParams(executable: Handle, node: Handle, graph: Handle) {
        update(
            executable,
            graph,
            Some(node),
            || call!(cuGraphExecChildGraphNodeSetParams(executable: Handle, node: Handle, graph: Handle)),
        )
    }

    fn cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, params: In<OldKernelNode>) {
        set_kernel(
            executable,
            node,
            params.get()?.into(),
            || call!(cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, params: In<OldKernelNode>)),
        )
    }

    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, params: In<KernelNode>) {
        set_kernel(executable, node, params.get()?, || {
            real::cuGraphExecKernelNodeSetParams_v2(executable, node, params)
        })
    }

    fn cuGraphExecNodeSetParams(executable: Handle, node: Handle, params: In<AnyNode>) {
        let set = || call!(cuGraphExecNodeSetParams(
            executable: Handle,
            node: Handle,
            params: In<AnyNode>
        ));
        let AnyNode { kind, kernel, .. } = params.get()?;
        match kind {
            node::KERNEL => set_kernel(executable, node, kernel, set),
            node::GRAPH => update(executable, kernel.launch.function, Some(node), set),
            _ => set(),
        }
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let refused = |&error: &Error| monitor::get().refused(None, error);
        let launch = || real::cuGraphLaunch(executable, stream).inspect_err(refused);
        let unchecked = |reason: &str| launch().inspect(|()| monitor::get().gap("", reason));
        if !is_active() {
            return unchecked(FORKED);
        }
        let is_captured = fetch(|status| real::cuStreamIsCapturing(stream, status))
            .is_ok_and(|status| status != 0);
        let settings = &monitor::get().settings;
        if settings.capture.is_some() || settings.filter.skip != 0 || settings.filter.count != 0 {
            let warning = "--capture, --launch-skip and --launch-count do not apply to the kernels of graphs on a GPU";
            monitor::get().warn(warning.into());
        }
        let result = system::launching(|| match find(executable).filter(|_| !is_captured) {
            Some(known) => lock(&known).launch(stream, launch),
            None => unchecked("a graph was launched whose kernels grace-rs could not replace"),
        });
        super::waits::note_fault(result)
    }

    fn cuGraphLaunch_ptsz(executable: Handle, stream: Handle) {
        cuGraphLaunch(executable, per_thread(stream))
    }

    fn cuGraphExecDestroy(executable: Handle) {
        let known = is_active().then(|| lock(&EXECUTABLES).remove(&executable));
        let result = call!(cuGraphExecDestroy(executable: Handle));
        if let Some(known) = known.flatten() { retire(known); }
        result
    }
}
