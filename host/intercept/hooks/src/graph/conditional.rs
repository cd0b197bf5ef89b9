//! Remembers the bodies of conditional nodes, which the driver names only when a node is added.

use std::sync::{LazyLock, Mutex};

use grace_cuda::constants::node_type;
use grace_cuda::threads::lock;
use grace_cuda::{Status, abi::*};
use rustc_hash::FxHashMap;

use crate::export::is_active;
use crate::handles::Live;

/// An entry outlasts its node, and is replaced if another conditional node gets the same handle.
static BODIES: LazyLock<Mutex<FxHashMap<NodeHandle, Vec<GraphHandle>>>> =
    LazyLock::new(Mutex::default);

/// The graphs that a node may run, if it is a conditional one that was seen being added.
pub fn bodies(node: Live<NodeHandle>) -> Option<Vec<Live<GraphHandle>>> {
    node.kind().ok().filter(|&kind| kind == node_type::CONDITIONAL)?;
    let bodies = lock(&BODIES).get(&node.handle())?.clone();
    // SAFETY: the node is live, and owns its bodies.
    let live = |body| unsafe { Live::new(body) };
    Some(bodies.into_iter().map(live).collect())
}

/// # Safety
/// The driver must just have added `node` with these parameters.
unsafe fn note(node: Out<'_, NodeHandle>, params: Out<'_, AnyNode>) -> Status {
    // SAFETY: the call has set both, and gives as many bodies as a conditional node asked for.
    unsafe {
        let (node, any) = (node.get()?, params.get()?);
        if any.kind == node_type::CONDITIONAL && is_active() {
            let ConditionalNode { count, bodies, .. } = any.params();
            lock(&BODIES).insert(node, bodies.items(count as usize)?.into());
        }
    }
    Ok(())
}

hooks! {
    cuGraphAddNode | cuGraphAddNode_v2(node, .., params) => |forward| {
        // SAFETY: it is called only after success.
        forward().and_then(|()| unsafe { note(node, params) })
    };
}
