//! Streams whose work is being captured into a graph.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use grace_cuda::abi::*;
use grace_cuda::constants::{capture_mode, capture_status, capture_update};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};

use super::context::ready;
use super::graph::{self, Edge, read_edges};
use super::queue::Lane;
use super::step::Step;
use super::stream::lane;
use super::table::new_handle;
use crate::embedder::enter;

/// A place in a graph that is being captured.
#[derive(Clone)]
pub struct Cursor {
    /// The capture's id, which all its streams share.
    id: u64,
    graph: GraphHandle,
    /// The nodes that the next one must follow, and how. Programs get pointers to these two.
    after: Vec<NodeHandle>,
    data: Vec<EdgeData>,
}

static CAPTURES: Mutex<BTreeMap<Lane, Cursor>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// It is only given back: no call is forbidden while another stream is captured.
    static MODE: Cell<c_int> = const { Cell::new(capture_mode::GLOBAL) };
}

impl Cursor {
    fn new(id: u64, graph: GraphHandle) -> Self {
        let (after, data) = Default::default();
        Self {
            id,
            graph,
            after,
            data,
        }
    }

    fn edges(&self) -> Vec<Edge> {
        let pairs = self.after.iter().zip(&self.data);
        Vec::from_iter(pairs.map(|(&node, &data)| Edge { node, data }))
    }

    fn follow(&mut self, edges: &[Edge]) {
        for edge in edges {
            if !self.after.contains(&edge.node) {
                self.after.push(edge.node);
                self.data.push(edge.data);
            }
        }
    }

    fn follow_only(&mut self, edges: &[Edge]) {
        self.after.clear();
        self.data.clear();
        self.follow(edges);
    }
}

pub fn cursor(lane: Lane) -> Option<Cursor> {
    lock(&CAPTURES).get(&lane).cloned()
}

/// Adds a node for the step if the lane is being captured, and otherwise gives the step back.
pub fn take(lane: Lane, step: Step) -> Status<Option<Step>> {
    let mut captures = lock(&CAPTURES);
    let Some(cursor) = captures.get_mut(&lane) else {
        return Ok(Some(step));
    };
    let node = graph::add(cursor.graph, &cursor.edges(), step)?;
    cursor.follow_only(&[node.into()]);
    Ok(None)
}

/// Makes the lane's next node follow a place, and so brings it into that capture. Returns whether
/// the capture is still going on.
pub fn join(lane: Lane, place: Cursor) -> bool {
    let mut captures = lock(&CAPTURES);
    let is_active = captures.values().any(|cursor| cursor.id == place.id);
    if is_active {
        let own = (captures.entry(lane)).or_insert(Cursor::new(place.id, place.graph));
        own.follow(&place.edges());
    }
    is_active
}

fn begin(
    stream: StreamHandle,
    after: &[Edge],
    graph: impl FnOnce() -> Status<GraphHandle>,
) -> Status {
    ready()?;
    let lane = lane(stream)?;
    Error::ILLEGAL_STATE.unless(cursor(lane).is_none())?;
    let mut cursor = Cursor::new(new_handle::<usize>() as u64, graph()?);
    graph::check_nodes(cursor.graph, after)?;
    cursor.follow(after);
    lock(&CAPTURES).insert(lane, cursor);
    Ok(())
}

/// # Safety
/// The result must be used only while `items` is unchanged.
unsafe fn lend<T>(items: &[T]) -> InArray<'static, T> {
    // SAFETY: the caller answers for how long it is used.
    InArray::new(unsafe { &*std::ptr::from_ref(items) })
}

export! { "driver", enter;
    fn cuStreamBeginCapture | cuStreamBeginCapture_v2(stream: StreamHandle, ..) {
        begin(stream, &[], || fetch(graph::cuGraphCreate))
    }

    unsafe fn cuStreamBeginCaptureToGraph(
        stream: StreamHandle, graph: GraphHandle, after: InArray<NodeHandle>,
        data: InArray<EdgeData>, count: usize, ..
    ) {
        // SAFETY: the count is that of both arrays.
        begin(stream, &unsafe { read_edges(after, data, count) }?, || Ok(graph))
    }

    /// A capture into a graph that the program has need not ask for the graph.
    fn cuStreamEndCapture(stream: StreamHandle, result: Out<GraphHandle>) {
        let Cursor { id, graph, .. } = cursor(lane(stream)?).ok_or(Error::ILLEGAL_STATE)?;
        lock(&CAPTURES).retain(|_, cursor| cursor.id != id);
        result.offer(graph);
        Ok(())
    }

    fn cuStreamIsCapturing(stream: StreamHandle, status: Out<c_int>) {
        cuStreamGetCaptureInfo(stream, status, Out::NULL)
    }

    fn cuStreamGetCaptureInfo(stream: StreamHandle, status: Out<c_int>, id: Out<u64>) {
        cuStreamGetCaptureInfo_v2(stream, status, id, Out::NULL, Out::NULL, Out::NULL)
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: StreamHandle, status: Out<c_int>, id: Out<u64>, graph: Out<GraphHandle>,
        after: Out<InArray<'static, NodeHandle>>, count: Out<usize>,
    ) {
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, after, Out::NULL, count)
    }

    fn cuStreamGetCaptureInfo_v3(
        stream: StreamHandle, status: Out<c_int>, id: Out<u64>, graph: Out<GraphHandle>,
        after: Out<InArray<'static, NodeHandle>>, data: Out<InArray<'static, EdgeData>>,
        count: Out<usize>,
    ) {
        let (lane, captures) = (lane(stream)?, lock(&CAPTURES));
        let Some(cursor) = captures.get(&lane) else {
            return status.set(capture_status::NONE);
        };
        id.offer(cursor.id);
        graph.offer(cursor.graph);
        // SAFETY: CUDA says that these last only until the next call on the stream.
        unsafe {
            after.offer(lend(&cursor.after));
            data.offer(lend(&cursor.data));
        }
        count.offer(cursor.after.len());
        status.set(capture_status::ACTIVE)
    }

    unsafe fn cuStreamUpdateCaptureDependencies(
        stream: StreamHandle, after: InArray<NodeHandle>, count: usize, flags: c_uint,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { cuStreamUpdateCaptureDependencies_v2(stream, after, InArray::NULL, count, flags) }
    }

    unsafe fn cuStreamUpdateCaptureDependencies_v2(
        stream: StreamHandle, after: InArray<NodeHandle>, data: InArray<EdgeData>, count: usize,
        flags: c_uint,
    ) {
        // SAFETY: the count is that of both arrays.
        let edges = unsafe { read_edges(after, data, count) }?;
        let (lane, mut captures) = (lane(stream)?, lock(&CAPTURES));
        let cursor = captures.get_mut(&lane).ok_or(Error::ILLEGAL_STATE)?;
        graph::check_nodes(cursor.graph, &edges)?;
        match flags {
            capture_update::ADD_CAPTURE_DEPENDENCIES => cursor.follow(&edges),
            capture_update::SET_CAPTURE_DEPENDENCIES => cursor.follow_only(&edges),
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Out<c_int>) {
        // SAFETY: it is an input too.
        let new = unsafe { mode.get() }?;
        Error::INVALID_VALUE.unless((capture_mode::GLOBAL..=capture_mode::RELAXED).contains(&new))?;
        mode.set(MODE.replace(new))
    }
}
