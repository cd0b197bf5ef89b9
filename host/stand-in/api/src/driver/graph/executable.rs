//! Executable graphs: a copy of a graph's steps, in the order in which they are queued.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::{graph_update, instantiate_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::conditional::Condition;
use super::objects::References;
use super::{STORE, Step, Store, collect};
use crate::driver::context::ready;
use crate::driver::event::Event;
use crate::driver::queue::{self, Mark, Work};
use crate::driver::table::Table;
use crate::driver::{catch_up, queries, stream};
use crate::embedder::{Refuser, embedder, enter};
use crate::order::{Branch, Position};

#[derive(Clone)]
struct Plan {
    entries: Vec<Entry>,
    conditions: Vec<Arc<Condition>>,
    /// They must outlive the executable.
    _objects: References,
}

#[derive(Clone)]
struct Entry {
    /// The node that it was first made from. An update does not change that.
    node: NodeHandle,
    step: Step,
    /// The earlier entries that it follows, and whether a kernel may start before each has ended.
    dependencies: Vec<(usize, bool)>,
    /// A plan for each of the step's graphs.
    inner: Vec<Plan>,
    is_enabled: bool,
}

struct Executable {
    /// A launch takes this as it is, so a change need not wait for it.
    plan: Mutex<Arc<Plan>>,
    /// Keeps the steps of two launches from mixing in the queue.
    turn: Mutex<()>,
    /// The end of its latest launch, which the next one follows.
    ended: Arc<Event>,
    flags: u64,
}

static EXECUTABLES: Table<GraphExecHandle, Executable> = Table::new();

impl Plan {
    fn new(store: &Store, graph: GraphHandle) -> Status<Self> {
        let (mut entries, mut positions) = (Vec::new(), BTreeMap::new());
        for (handle, node) in store.sorted(graph)? {
            positions.insert(handle, entries.len());
            // A capture turns a launch's attribute into the kind of its edges.
            let is_dependent = matches!(&node.step, Step::Kernel(launch) if launch.is_dependent);
            let dependencies = node.after.iter().map(|edge| {
                let is_programmatic = is_dependent || edge.data.from_port != 0;
                (positions[&edge.node], is_programmatic)
            });
            let inner = node.step.graphs().iter();
            entries.push(Entry {
                node: handle,
                step: node.step.clone(),
                dependencies: dependencies.collect(),
                inner: (inner.map(|&inner| Self::new(store, inner))).collect::<Status<_>>()?,
                is_enabled: true,
            });
        }
        let graph = &store.graphs[&graph];
        Ok(Self {
            entries,
            conditions: graph.conditions.values().cloned().collect(),
            _objects: graph.objects.clone(),
        })
    }

    fn find(&mut self, node: NodeHandle) -> Option<&mut Entry> {
        (self.entries.iter_mut()).find_map(|entry| match entry.node == node {
            true => Some(entry),
            false => entry.inner.iter_mut().find_map(|inner| inner.find(node)),
        })
    }

    /// Makes this new plan fit to take the place of `old`. The error says why it cannot.
    fn succeed(&mut self, old: &Self) -> Result<(), UpdateResult> {
        let refusal = |result, error_node| UpdateResult {
            result,
            error_node,
            ..UpdateResult::default()
        };
        if self.entries.len() != old.entries.len() {
            return Err(refusal(
                graph_update::ERROR_TOPOLOGY_CHANGED,
                NodeHandle::NULL,
            ));
        }
        for (new, old) in self.entries.iter_mut().zip(&old.entries) {
            if new.step.kind() != old.step.kind() {
                return Err(refusal(graph_update::ERROR_NODE_TYPE_CHANGED, new.node));
            }
            let shape = |entry: &Entry| (entry.dependencies.len(), entry.inner.len());
            if shape(new) != shape(old) {
                return Err(refusal(graph_update::ERROR_TOPOLOGY_CHANGED, new.node));
            }
            (new.inner.iter_mut().zip(&old.inner)).try_for_each(|(new, old)| new.succeed(old))?;
            (new.node, new.is_enabled) = (old.node, old.is_enabled);
        }
        Ok(())
    }

    /// Does what comes before a launch's first step. What the last launch allocated must be free.
    fn begin(&self, place: &Position, frees: bool) -> Status {
        for entry in &self.entries {
            if let Step::Allocate(memory) = &entry.step
                && memory.is_allocated()
            {
                Error::INVALID_VALUE
                    .unless(frees)
                    .and_then(|()| memory.free())?;
            }
            (entry.inner.iter()).try_for_each(|inner| inner.begin(place, frees))?;
        }
        (self.conditions.iter()).try_for_each(|condition| condition.reset(place))
    }

    /// Starts its steps. The card may refuse a launch that it took when its node was made.
    fn replay(&self, place: &Position) -> Status {
        let after = |place: &Position, dependencies| {
            queue::give(place.clone(), Work::After(Mark::default(), dependencies))
        };
        let (start, mut ends) = (Branch::default(), Vec::<Branch>::new());
        queue::give(place.clone(), Work::Record(start.clone(), None))?;
        for entry in &self.entries {
            let (own, edges) = (place.of_node(), entry.dependencies.iter());
            let edges =
                edges.map(|&(entry, is_programmatic)| (ends[entry].clone(), is_programmatic));
            after(&own, edges.chain([(start.clone(), false)]).collect())?;
            ends.extend(own.node.clone());
            match &entry.step {
                _ if !entry.is_enabled => Ok(()),
                Step::Kernel(launch) => Step::Kernel(launch.accepted_again()?).start(own),
                Step::Child(_) => entry.inner[0].replay(&own),
                Step::Conditional(node) => {
                    node.run(own.lane, |body| entry.inner[body].replay(&own))
                }
                step => step.start(own),
            }?;
        }
        after(place, ends.into_iter().map(|end| (end, false)).collect())
    }
}

fn with_entry<T>(
    executable: GraphExecHandle,
    node: NodeHandle,
    work: impl FnOnce(&mut Entry) -> Status<T>,
) -> Status<T> {
    let executable = EXECUTABLES.get(executable)?;
    let mut plan = lock(&executable.plan);
    work(
        Arc::make_mut(&mut plan)
            .find(node)
            .ok_or(Error::INVALID_VALUE)?,
    )
}

/// The step that an executable does for a node.
pub(super) fn step_in(executable: GraphExecHandle, node: NodeHandle) -> Status<Step> {
    with_entry(executable, node, |entry| Ok(entry.step.clone()))
}

/// Gives a node of an executable another step of the same kind.
pub(super) fn set_step(executable: GraphExecHandle, node: NodeHandle, step: Step) -> Status {
    let mut inner = Vec::new();
    for &graph in step.graphs() {
        inner.push(Plan::new(&lock(&STORE), graph)?);
    }
    with_entry(executable, node, |entry| {
        Error::INVALID_VALUE.unless(entry.step.kind() == step.kind())?;
        for (new, old) in inner.iter_mut().zip(&entry.inner) {
            new.succeed(old).or(Err(Error::INVALID_VALUE))?;
        }
        (entry.step, entry.inner) = (step, inner);
        Ok(())
    })
}

/// Only kernels, copies and fills can be switched off.
fn switch(entry: &mut Entry) -> Status<&mut bool> {
    let has_switch = matches!(entry.step, Step::Kernel(_) | Step::Copy(_) | Step::Fill(_));
    Error::INVALID_VALUE.unless(has_switch)?;
    Ok(&mut entry.is_enabled)
}

export! { "driver", enter;
    fn cuGraphInstantiate | cuGraphInstantiate_v2(
        executable: Out<GraphExecHandle>, graph: GraphHandle, ..
    ) {
        cuGraphInstantiateWithFlags(executable, graph, 0)
    }

    fn cuGraphInstantiateWithFlags(result: Out<GraphExecHandle>, graph: GraphHandle, flags: u64) {
        ready()?;
        let plan = Mutex::new(Plan::new(&lock(&STORE), graph)?.into());
        let flags = flags & !instantiate_flag::UPLOAD;
        let (turn, ended) = Default::default();
        result.set(EXECUTABLES.add(Executable { plan, turn, ended, flags }))
    }

    fn cuGraphInstantiateWithParams(
        executable: Out<GraphExecHandle>, graph: GraphHandle, params: Out<InstantiateParams>,
    ) {
        // SAFETY: they are an input too.
        let given = unsafe { params.get() }?;
        let outcome = cuGraphInstantiateWithFlags(executable, graph, given.flags);
        let (result, error_node) = (outcome.is_err().into(), NodeHandle::NULL);
        params.set(InstantiateParams { result, error_node, ..given }).and(outcome)
    }

    fn cuGraphExecGetFlags(executable: GraphExecHandle, flags: Out<u64>) {
        flags.set(EXECUTABLES.get(executable)?.flags)
    }

    fn cuGraphExecUpdate(
        executable: GraphExecHandle, graph: GraphHandle, node: Out<NodeHandle>, result: Out<c_int>,
    ) {
        let mut info = UpdateResult { result: graph_update::ERROR, ..UpdateResult::default() };
        let outcome = cuGraphExecUpdate_v2(executable, graph, (&mut info).into());
        node.offer(info.error_node);
        result.offer(info.result);
        outcome
    }

    fn cuGraphExecUpdate_v2(
        executable: GraphExecHandle, graph: GraphHandle, info: Out<UpdateResult>,
    ) {
        let executable = EXECUTABLES.get(executable)?;
        let mut new = Plan::new(&lock(&STORE), graph)?;
        let mut old = lock(&executable.plan);
        let outcome = new.succeed(&old);
        info.offer(outcome.err().unwrap_or_default());
        outcome.or(Err(Error::GRAPH_EXEC_UPDATE_FAILURE))?;
        *old = new.into();
        drop(old);
        collect()
    }

    fn cuGraphNodeSetEnabled(executable: GraphExecHandle, node: NodeHandle, is_enabled: c_uint) {
        with_entry(executable, node, |entry| switch(entry).map(|own| *own = is_enabled != 0))
    }

    fn cuGraphNodeGetEnabled(executable: GraphExecHandle, node: NodeHandle, result: Out<c_uint>) {
        with_entry(executable, node, |entry| result.set((*switch(entry)?).into()))
    }

    fn cuGraphUpload(executable: GraphExecHandle, ..) {
        EXECUTABLES.get(executable).map(drop)
    }

    fn cuGraphLaunch(executable: GraphExecHandle, stream: StreamHandle) {
        let launch = || {
            ready().and_then(|()| stream::refuse_capture(stream, "cuGraphLaunch"))?;
            let (executable, lane) = (EXECUTABLES.get(executable)?, stream::lane(stream)?);
            let plan = lock(&executable.plan).clone();
            let frees = executable.flags & instantiate_flag::AUTO_FREE_ON_LAUNCH != 0;
            let place = Position::from(lane);
            embedder().launching(&mut || {
                let _turn = lock(&executable.turn);
                executable.ended.hold_back(place.clone())?;
                plan.begin(&place, frees).and_then(|()| plan.replay(&place))?;
                executable.ended.record(place.clone())
            })?;
            catch_up::after_giving(lane, || None);
            queries::note_work(lane);
            Ok(())
        };
        launch().inspect_err(|&error| embedder().refused(None, error, Refuser::Graph))
    }

    fn cuGraphExecDestroy(executable: GraphExecHandle) {
        drop(EXECUTABLES.remove(executable)?);
        collect()
    }
}
