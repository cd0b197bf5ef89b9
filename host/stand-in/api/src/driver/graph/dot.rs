//! Describes a graph in Graphviz's language.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use grace_cuda::abi::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::{STORE, Step, Store};
use crate::embedder::enter;

fn label(step: &Step) -> String {
    match step {
        Step::Kernel(launch) => {
            let (grid, block) = (launch.shape.grid, launch.shape.block);
            format!("KERNEL\n{}\n{grid:?} x {block:?}", launch.kernel.name())
        }
        Step::Copy(_) => "MEMCPY".into(),
        Step::Fill(_) => "MEMSET".into(),
        Step::Host(..) | Step::Call(_) => "HOST".into(),
        Step::Record(..) => "EVENT_RECORD".into(),
        Step::Await(..) => "EVENT_WAIT".into(),
        Step::Values(_) => "BATCH_MEM_OP".into(),
        Step::Allocate(memory) => format!("MEM_ALLOC\n{} bytes", memory.bytes),
        Step::Free(_) => "MEM_FREE".into(),
        Step::Child(_) => "GRAPH".into(),
        Step::Conditional(conditional) => format!("CONDITIONAL\n{}", conditional.name()),
        Step::Nothing => "EMPTY".into(),
    }
}

/// A cluster for the graph, and then one for each graph that its nodes own.
fn describe(store: &Store, graph: GraphHandle) -> Status<String> {
    let (mut text, mut nested) = (format!("subgraph cluster_{} {{\n", graph.0), String::new());
    for (NodeHandle(to), node) in store.nodes_of(graph)? {
        let mut label = label(&node.step);
        for &inner in node.step.graphs() {
            label += &format!("\ngraph {}", inner.0);
            nested += &describe(store, inner)?;
        }
        text += &format!("node_{to} [shape=box, label={label:?}];\n");
        for edge in &node.after {
            text += &format!("node_{} -> node_{to};\n", edge.node.0);
        }
    }
    Ok(format!("{text}label=\"graph {}\";\n}}\n{nested}", graph.0))
}

export! { "driver", enter;
    fn cuGraphDebugDotPrint(graph: GraphHandle, path: Text, ..) {
        let text = format!("digraph dot {{\n{}}}\n", describe(&lock(&STORE), graph)?);
        let path = OsStr::from_bytes(path.get()?.to_bytes());
        std::fs::write(path, text).or(Err(Error::OPERATING_SYSTEM))
    }
}
