//! The dependencies between a graph's nodes. Whatever its data, the queue runs the two nodes in turn.

use grace_cuda::abi::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::{STORE, give_list};
use crate::embedder::enter;

/// An edge, as seen from one end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    /// The other end.
    pub node: NodeHandle,
    pub data: EdgeData,
}

impl From<NodeHandle> for Edge {
    fn from(node: NodeHandle) -> Self {
        let data = EdgeData::default();
        Self { node, data }
    }
}

/// # Safety
/// `count` must be the length of `nodes`, and of `data` unless that is null.
pub unsafe fn read_edges(
    nodes: InArray<'_, NodeHandle>,
    data: InArray<'_, EdgeData>,
    count: usize,
) -> Status<Vec<Edge>> {
    // SAFETY: the caller answers for the count.
    let (nodes, data) = unsafe { (nodes.items(count)?, data.items(count).unwrap_or_default()) };
    let mut edges = Vec::from_iter(nodes.iter().copied().map(Edge::from));
    (edges.iter_mut().zip(data)).for_each(|(edge, &data)| edge.data = data);
    Ok(edges)
}

/// Gives edges, or only their number. Data that is not the default must be asked for.
///
/// # Safety
/// `count` must hold how many each array that is not null has room for.
unsafe fn give_edges(
    edges: &[Edge],
    nodes: OutArray<'_, NodeHandle>,
    data: OutArray<'_, EdgeData>,
    count: Out<'_, usize>,
) -> Status {
    let (ends, all): (Vec<_>, Vec<_>) = edges.iter().map(|edge| (edge.node, edge.data)).unzip();
    let is_plain = all.iter().all(|&data| data == EdgeData::default());
    Error::LOSSY_QUERY.unless(is_plain || nodes.is_null() || !data.is_null())?;
    // SAFETY: the caller answers for the room, and the count is then of what has been given.
    unsafe {
        give_list(&ends, nodes, count)?;
        match nodes.is_null() || data.is_null() {
            true => Ok(()),
            false => data.set_all(&all[..count.get()?]),
        }
    }
}

/// Each edge of a graph, after the node that it leads to.
fn all_edges(graph: GraphHandle) -> Status<Vec<(NodeHandle, Edge)>> {
    let store = lock(&STORE);
    let nodes = store.nodes_of(graph)?.into_iter();
    let edges = nodes.flat_map(|(to, node)| node.after.iter().map(move |&edge| (to, edge)));
    Ok(edges.collect())
}

/// Calls `change` with each edge that a program gives, and the edges that lead to the same node.
///
/// # Safety
/// `count` must be the length of `from`, of `to`, and of `data` unless that is null.
unsafe fn change_edges(
    graph: GraphHandle,
    [from, to]: [InArray<'_, NodeHandle>; 2],
    data: InArray<'_, EdgeData>,
    count: usize,
    change: impl Fn(Edge, &mut Vec<Edge>) -> Status,
) -> Status {
    // SAFETY: the caller answers for the count.
    let (from, to) = unsafe { (read_edges(from, data, count)?, read_edges(to, data, count)?) };
    let mut store = lock(&STORE);
    store.check_nodes(graph, &from)?;
    store.check_nodes(graph, &to)?;
    from.into_iter().zip(to).try_for_each(|(from, to)| {
        Error::INVALID_VALUE.unless(from.node != to.node)?;
        change(from, &mut store.node(to.node)?.after)
    })
}

export! { "driver", enter;
    unsafe fn cuGraphAddDependencies_v2(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>,
        data: InArray<EdgeData>, count: usize,
    ) {
        let add = |edge, after: &mut Vec<Edge>| {
            Error::INVALID_VALUE.unless(!after.contains(&edge)).map(|()| after.push(edge))
        };
        // SAFETY: the count is that of each array.
        unsafe { change_edges(graph, [from, to], data, count, add) }
    }

    unsafe fn cuGraphRemoveDependencies_v2(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>,
        data: InArray<EdgeData>, count: usize,
    ) {
        let remove = |edge, after: &mut Vec<Edge>| {
            Error::INVALID_VALUE.unless(after.contains(&edge))?;
            after.retain(|&other| other != edge);
            Ok(())
        };
        // SAFETY: the count is that of each array.
        unsafe { change_edges(graph, [from, to], data, count, remove) }
    }

    unsafe fn cuGraphGetEdges_v2(
        graph: GraphHandle, from: OutArray<NodeHandle>, to: OutArray<NodeHandle>,
        data: OutArray<EdgeData>, count: Out<usize>,
    ) {
        Error::INVALID_VALUE.unless(from.is_null() == to.is_null())?;
        let (ends, edges): (Vec<_>, Vec<_>) = all_edges(graph)?.into_iter().unzip();
        // SAFETY: the program says in `count` how much room it gives.
        unsafe {
            let mut room = count.get()?;
            give_list(&ends, to, (&mut room).into())?;
            give_edges(&edges, from, data, count)
        }
    }

    unsafe fn cuGraphNodeGetDependencies_v2(
        node: NodeHandle, nodes: OutArray<NodeHandle>, data: OutArray<EdgeData>, count: Out<usize>,
    ) {
        // SAFETY: the program says in `count` how much room it gives.
        unsafe { give_edges(&lock(&STORE).node(node)?.after, nodes, data, count) }
    }

    unsafe fn cuGraphNodeGetDependentNodes_v2(
        node: NodeHandle, nodes: OutArray<NodeHandle>, data: OutArray<EdgeData>, count: Out<usize>,
    ) {
        let graph = lock(&STORE).node(node)?.graph;
        let leaving = all_edges(graph)?.into_iter().filter(|(_, edge)| edge.node == node);
        let edges = Vec::from_iter(leaving.map(|(node, edge)| Edge { node, ..edge }));
        // SAFETY: the program says in `count` how much room it gives.
        unsafe { give_edges(&edges, nodes, data, count) }
    }
}

/// Defines the older form of each function, which lacks the data before its last parameter.
macro_rules! without_data {
    ($($old:ident = $new:ident($($argument:ident: $ty:ty),*; $count:ty);)*) => {
        export! { "driver", enter; $(
            unsafe fn $old($($argument: $ty,)* count: $count) {
                // SAFETY: the two functions have the same contract, and the data may be null.
                unsafe { $new($($argument,)* Default::default(), count) }
            }
        )* }
    };
}

without_data! {
    cuGraphAddDependencies = cuGraphAddDependencies_v2(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>; usize
    );
    cuGraphRemoveDependencies = cuGraphRemoveDependencies_v2(
        graph: GraphHandle, from: InArray<NodeHandle>, to: InArray<NodeHandle>; usize
    );
    cuGraphGetEdges = cuGraphGetEdges_v2(
        graph: GraphHandle, from: OutArray<NodeHandle>, to: OutArray<NodeHandle>; Out<usize>
    );
    cuGraphNodeGetDependencies = cuGraphNodeGetDependencies_v2(
        node: NodeHandle, nodes: OutArray<NodeHandle>; Out<usize>
    );
    cuGraphNodeGetDependentNodes = cuGraphNodeGetDependentNodes_v2(
        node: NodeHandle, nodes: OutArray<NodeHandle>; Out<usize>
    );
}
