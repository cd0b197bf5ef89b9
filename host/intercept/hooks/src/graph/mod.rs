//! Checks the kernels of graphs, however they were built.

mod conditional;
mod executable;

use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::constants::{instantiate_flag, node_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, abi::*};
use rustc_hash::FxHashMap;

use self::executable::{Executable, GraphPlan};
use crate::export::{is_active, per_thread};
use crate::handles::Live;
use crate::launch::FORKED;
use crate::real::DRIVER;
use crate::{monitor, system, waits};

static EXECUTABLES: LazyLock<Mutex<FxHashMap<GraphExecHandle, Arc<Mutex<Executable>>>>> =
    LazyLock::new(Mutex::default);

fn find(executable: GraphExecHandle) -> Option<Arc<Mutex<Executable>>> {
    is_active().then(|| lock(&EXECUTABLES).get(&executable).cloned())?
}

/// # Safety
/// `make` must be the program's call that instantiates `graph` as `result`.
unsafe fn instantiate(
    make: impl FnOnce() -> Status,
    result: Out<'_, GraphExecHandle>,
    graph: GraphHandle,
    flags: u64,
) -> Status {
    if flags & instantiate_flag::DEVICE_LAUNCH != 0 {
        let reason = "a graph can be launched by kernels, where grace-rs cannot follow it";
        return make().inspect(|()| monitor::get().gap("", reason));
    }
    // One that is not known is reported when it is launched.
    let Some(mut executable) = is_active().then(Executable::new).and_then(Result::ok) else {
        return make();
    };
    // SAFETY: the program answers for its graph during its call.
    let plan = executable.with_instrumented(unsafe { Live::new(graph) }, None, make)?;
    executable.adopt(None, plan);
    // SAFETY: the call has succeeded.
    let handle = unsafe { result.get() }?;
    let stale = lock(&EXECUTABLES).insert(handle, Arc::new(Mutex::new(executable)));
    drop(stale);
    Ok(())
}

/// # Safety
/// `copy` must be the program's call that copies `graph` into an executable, or into its node
/// `holder`.
unsafe fn update(
    copy: impl FnOnce() -> Status,
    executable: GraphExecHandle,
    graph: GraphHandle,
    holder: Option<NodeHandle>,
) -> Status {
    let Some(executable) = find(executable) else {
        return copy();
    };
    let mut executable = lock(&executable);
    // SAFETY: the program answers for its graph during its call.
    let mut plan = executable.with_instrumented(unsafe { Live::new(graph) }, holder, copy)?;
    if holder.is_none() {
        plan.take_nodes_of(&executable.plan);
    }
    executable.adopt(holder, plan);
    Ok(())
}

/// # Safety
/// `set` must be the program's call that gives these parameters to this node of an executable.
unsafe fn set_kernel(
    set: impl FnOnce() -> Status,
    handle: GraphExecHandle,
    node: NodeHandle,
    params: KernelNode<'_>,
) -> Status {
    let Some(executable) = find(handle) else {
        return set();
    };
    let mut executable = lock(&executable);
    // SAFETY: the program answers for its handles and its parameters during its call, and
    // `substitute` gives parameters that are whole.
    let planned = unsafe {
        executable.substitute(Live::new(node), &params, vec![node.0], |instrumented, _| {
            DRIVER.cuGraphExecKernelNodeSetParams_v2(handle, node, instrumented.into())
        })
    };
    if planned.buffers.is_none() {
        set()?;
    }
    executable.adopt(Some(node), GraphPlan::of_kernel(planned));
    Ok(())
}

/// `launch` is the program's call that launches `executable` on `stream`.
fn launch(
    launch: impl Fn() -> Status,
    executable: GraphExecHandle,
    stream: Live<StreamHandle>,
) -> Status {
    let monitor = monitor::get();
    let launch = || launch().inspect_err(|&error: &Error| monitor.refused(None, error));
    let unchecked = |reason: &str| launch().inspect(|()| monitor.gap("", reason));
    if !is_active() {
        return unchecked(FORKED);
    }
    let (settings, is_captured) = (&monitor.settings, stream.is_capturing());
    if settings.capture.is_some() || settings.filter.skip != 0 || settings.filter.count != 0 {
        let warning = "--capture, --launch-skip and --launch-count do not apply to the kernels of graphs on a GPU";
        monitor.warn(warning.into());
    }
    crate::origin::note_call();
    let result = system::launching(|| match find(executable).filter(|_| !is_captured) {
        Some(known) => lock(&known).launch(stream, launch),
        None => unchecked("a graph was launched whose kernels grace-rs could not replace"),
    });
    waits::note_fault(result)
}

hooks! {
    cuGraphInstantiate | cuGraphInstantiate_v2(result, graph, ..) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { instantiate(forward, result, graph, 0) }
    };
    cuGraphInstantiateWithFlags(result, graph, flags) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { instantiate(forward, result, graph, flags) }
    };
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(result, graph, params) => |forward| {
        // SAFETY: it is the program's call, and the parameters are an input too.
        unsafe { instantiate(forward, result, graph, params.get()?.flags) }
    };

    cuGraphExecUpdate | cuGraphExecUpdate_v2(executable, graph, ..) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { update(forward, executable, graph, None) }
    };
    cuGraphExecChildGraphNodeSetParams(executable, node, graph) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { update(forward, executable, graph, Some(node)) }
    };
    cuGraphExecKernelNodeSetParams(executable, node, params) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { set_kernel(forward, executable, node, params.get()?.into()) }
    };
    cuGraphExecKernelNodeSetParams_v2(executable, node, params) => |forward| {
        // SAFETY: it is the program's call.
        unsafe { set_kernel(forward, executable, node, params.get()?) }
    };
    cuGraphExecNodeSetParams(executable, node, params) => |forward| {
        let any = params.get()?;
        // SAFETY: it is the program's call, and the kind says what the parameters are.
        unsafe {
            match any.kind {
                node_type::KERNEL => set_kernel(forward, executable, node, any.params()),
                node_type::GRAPH => update(forward, executable, any.params(), Some(node)),
                _ => forward(),
            }
        }
    };
    cuGraphNodeSetEnabled(executable, node, is_enabled) => |forward| {
        let Some(executable) = find(executable) else {
            return forward();
        };
        let disabled = &mut lock(&executable).disabled;
        forward()?;
        match is_enabled {
            0 => disabled.insert(node),
            _ => disabled.remove(&node),
        };
        Ok(())
    };

    cuGraphLaunch(executable, stream) => |forward| {
        // SAFETY: the program answers for its stream during its call.
        launch(forward, executable, unsafe { Live::new(stream) })
    };
    cuGraphLaunch_ptsz(executable, stream) => |_| {
        // SAFETY: it is the program's call, with the null stream spelled out.
        unsafe { cuGraphLaunch(executable, per_thread(stream)) }
    };
    // The driver does not wait for a graph that is running, so its buffers may outlast this.
    cuGraphExecDestroy(executable,) => |forward| {
        let known = is_active().then(|| lock(&EXECUTABLES).remove(&executable));
        let result = forward();
        if let Some(context) = known.flatten().map(|known| lock(&known).context.clone()) {
            context.buffers.free_finished();
        }
        result
    };
}
