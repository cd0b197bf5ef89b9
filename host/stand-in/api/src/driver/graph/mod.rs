//! Graphs, as programs build them: their nodes, and who owns what.

mod conditional;
mod dot;
mod edges;
mod executable;
mod memory;
mod nodes;
mod objects;

use std::collections::BTreeMap;
use std::sync::Mutex;

use grace_cuda::abi::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};
use grace_process::order;

pub use self::conditional::Conditional;
pub use self::edges::{Edge, read_edges};
pub use self::memory::GraphMemory;
pub use super::step::Step;
use super::table::new_handle;
use crate::embedder::enter;

#[derive(Default)]
struct Graph {
    /// In the order in which they were added, which is that of their handles.
    nodes: Vec<NodeHandle>,
    objects: objects::References,
    conditions: conditional::Conditions,
    /// Whether a node owns it.
    is_nested: bool,
}

#[derive(Clone)]
struct Node {
    graph: GraphHandle,
    step: Step,
    after: Vec<Edge>,
    /// The node that it is a clone of, or null.
    original: NodeHandle,
    /// What has been set on a kernel's node, by `CUlaunchAttributeID`.
    attributes: BTreeMap<c_int, AttributeValue>,
    /// The addresses of a kernel's arguments, as they were last handed out.
    pointers: Vec<usize>,
}

struct Store {
    graphs: BTreeMap<GraphHandle, Graph>,
    nodes: BTreeMap<NodeHandle, Node>,
}

static STORE: Mutex<Store> = Mutex::new(Store {
    graphs: BTreeMap::new(),
    nodes: BTreeMap::new(),
});

impl Store {
    fn graph(&mut self, graph: GraphHandle) -> Status<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or(Error::INVALID_VALUE)
    }

    fn node(&mut self, node: NodeHandle) -> Status<&mut Node> {
        self.nodes.get_mut(&node).ok_or(Error::INVALID_VALUE)
    }

    fn nodes_of(&self, graph: GraphHandle) -> Status<Vec<(NodeHandle, &Node)>> {
        let nodes = &self.graphs.get(&graph).ok_or(Error::INVALID_VALUE)?.nodes;
        Ok(Vec::from_iter(nodes.iter().map(|node| (*node, &self.nodes[node]))))
    }

    /// The nodes in an order in which they can run.
    fn sorted(&self, graph: GraphHandle) -> Status<Vec<(NodeHandle, &Node)>> {
        let nodes = self.nodes_of(graph)?;
        let position = |edge: &Edge| nodes.partition_point(|(node, _)| *node < edge.node);
        let earlier = |(_, node): &(_, &Node)| node.after.iter().map(position).collect();
        let order = order::topological(&Vec::from_iter(nodes.iter().map(earlier)));
        let order = order.ok_or(Error::INVALID_VALUE)?;
        Ok(order.into_iter().map(|index| nodes[index]).collect())
    }

    fn create(&mut self, graph: Graph) -> GraphHandle {
        let handle = new_handle();
        self.graphs.insert(handle, graph);
        handle
    }

    fn check_nodes(&mut self, graph: GraphHandle, edges: &[Edge]) -> Status {
        self.graph(graph)?;
        let mut nodes = edges.iter().map(|edge| self.nodes.get(&edge.node));
        Error::INVALID_VALUE.unless(nodes.all(|node| node.is_some_and(|node| node.graph == graph)))
    }

    fn add(&mut self, graph: GraphHandle, after: &[Edge], step: Step) -> Status<NodeHandle> {
        self.check_nodes(graph, after)?;
        for &inner in step.graphs() {
            self.graph(inner)?.is_nested = true;
        }
        let handle = new_handle();
        self.graph(graph)?.nodes.push(handle);
        let node = Node {
            graph,
            step,
            after: after.into(),
            original: NodeHandle::NULL,
            attributes: BTreeMap::new(),
            pointers: Vec::new(),
        };
        self.nodes.insert(handle, node);
        Ok(handle)
    }

    /// Whether CUDA lets it be cloned: it has no node that allocates, frees or is conditional.
    fn is_plain(&self, graph: GraphHandle) -> Status<bool> {
        let mut nodes = self.nodes_of(graph)?.into_iter();
        nodes.try_fold(true, |is_plain, (_, node)| match node.step {
            Step::Allocate(_) | Step::Free(_) | Step::Conditional(_) => Ok(false),
            Step::Child(child) => Ok(is_plain && self.is_plain(child)?),
            _ => Ok(is_plain),
        })
    }

    fn clone_graph(&mut self, original: GraphHandle) -> Status<GraphHandle> {
        Error::NOT_SUPPORTED.unless(self.is_plain(original)?)?;
        let old = self.graph(original)?;
        let (handles, objects) = (old.nodes.clone(), old.objects.clone());
        let copies = BTreeMap::from_iter(handles.iter().map(|&old| (old, new_handle())));
        let graph = self.create(Graph {
            nodes: copies.values().copied().collect(),
            objects,
            ..Graph::default()
        });
        for (&original, &copy) in &copies {
            let mut node = self.nodes[&original].clone();
            (node.graph, node.original) = (graph, original);
            (node.after.iter_mut()).for_each(|edge| edge.node = copies[&edge.node]);
            if let Step::Child(child) = &mut node.step {
                *child = self.clone_graph(*child)?;
                self.graph(*child)?.is_nested = true;
            }
            self.nodes.insert(copy, node);
        }
        Ok(graph)
    }

    fn destroy(&mut self, graph: GraphHandle) {
        let nodes = self.graphs.remove(&graph).map(|graph| graph.nodes);
        nodes.into_iter().flatten().for_each(|node| self.drop_node(node));
    }

    fn drop_node(&mut self, node: NodeHandle) {
        if let Some(node) = self.nodes.remove(&node) {
            node.step.graphs().iter().for_each(|&inner| self.destroy(inner));
        }
    }
}

fn with_node<T>(node: NodeHandle, work: impl FnOnce(&mut Node) -> Status<T>) -> Status<T> {
    work(lock(&STORE).node(node)?)
}

/// Checks that there is such a graph, and that the edges come from nodes of it.
pub fn check_nodes(graph: GraphHandle, edges: &[Edge]) -> Status {
    lock(&STORE).check_nodes(graph, edges)
}

pub fn add(graph: GraphHandle, after: &[Edge], step: Step) -> Status<NodeHandle> {
    lock(&STORE).add(graph, after, step)
}

/// Frees the memory and the user objects that nothing holds any more. No lock may be held.
fn collect() -> Status {
    memory::collect();
    objects::collect()
}

/// Gives a list, or only its length.
///
/// # Safety
/// Unless `items` is null, `count` must hold how many it has room for.
unsafe fn give_list(
    list: &[NodeHandle],
    items: OutArray<'_, NodeHandle>,
    count: Out<'_, usize>,
) -> Status {
    if items.is_null() {
        return count.set(list.len());
    }
    // SAFETY: the count is set, and there is room for that many. What is left over becomes null.
    unsafe {
        let (mut padded, room) = (list.to_vec(), count.get()?);
        padded.resize(room, NodeHandle::NULL);
        (items.set_all(&padded)).and_then(|()| count.set(list.len().min(room)))
    }
}

export! { "driver", enter;
    fn cuGraphCreate(graph: Out<GraphHandle>, ..) {
        graph.set(lock(&STORE).create(Graph::default()))
    }

    fn cuGraphClone(copy: Out<GraphHandle>, original: GraphHandle) {
        copy.set(lock(&STORE).clone_graph(original)?)
    }

    fn cuGraphNodeFindInClone(result: Out<NodeHandle>, original: NodeHandle, copy: GraphHandle) {
        let store = lock(&STORE);
        let mut nodes = store.nodes_of(copy)?.into_iter().filter(|_| !original.is_null());
        let found = nodes.find(|(_, node)| node.original == original);
        result.set(found.ok_or(Error::INVALID_VALUE)?.0)
    }

    fn cuGraphDestroy(graph: GraphHandle) {
        let mut store = lock(&STORE);
        Error::INVALID_VALUE.unless(!store.graph(graph)?.is_nested)?;
        store.destroy(graph);
        drop(store);
        collect()
    }

    fn cuGraphDestroyNode(node: NodeHandle) {
        let mut store = lock(&STORE);
        let graph = store.node(node)?.graph;
        store.graph(graph)?.nodes.retain(|&other| other != node);
        for other in store.graph(graph)?.nodes.clone() {
            store.node(other)?.after.retain(|edge| edge.node != node);
        }
        store.drop_node(node);
        drop(store);
        collect()
    }

    unsafe fn cuGraphGetNodes(graph: GraphHandle, nodes: OutArray<NodeHandle>, count: Out<usize>) {
        // SAFETY: the program says in `count` how much room it gives.
        unsafe { give_list(&lock(&STORE).graph(graph)?.nodes, nodes, count) }
    }

    unsafe fn cuGraphGetRootNodes(
        graph: GraphHandle, nodes: OutArray<NodeHandle>, count: Out<usize>,
    ) {
        let store = lock(&STORE);
        let roots = store.nodes_of(graph)?.into_iter().filter(|(_, node)| node.after.is_empty());
        // SAFETY: the program says in `count` how much room it gives.
        unsafe { give_list(&Vec::from_iter(roots.map(|(root, _)| root)), nodes, count) }
    }

    fn cuGraphNodeGetType(node: NodeHandle, kind: Out<c_int>) {
        with_node(node, |node| kind.set(node.step.kind()))
    }
}
