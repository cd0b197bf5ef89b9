//! Conditional nodes. A condition's handle is the address of its value, which kernels set.

use std::collections::BTreeMap;
use std::sync::Arc;

use grace_cuda::abi::*;
use grace_cuda::constants::{condition_flag, condition_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::{Graph, GraphMemory, STORE, Step};
use crate::driver::card::GPU;
use crate::driver::copy::Fill;
use crate::driver::queue::{self, Lane};
use crate::embedder::enter;
use crate::order::Position;

pub(super) type Conditions = BTreeMap<ConditionHandle, Arc<Condition>>;

pub(super) struct Condition {
    memory: Arc<GraphMemory>,
    /// What it is set to at each launch.
    default: Option<u32>,
}

impl Condition {
    /// Queues what a launch does to it first.
    pub fn reset(&self, place: &Position) -> Status {
        self.default.map_or(Ok(()), |value| {
            Step::Fill(Fill::new(self.memory.address, 0, value, 4, 1, 1)?).start(place.clone())
        })
    }

    /// Its value, once the lane has done its work.
    fn read(&self, lane: Lane) -> Status<u32> {
        queue::wait_for(queue::mark(lane))?;
        let mut bytes = [0; 4];
        let read = GPU.memory().read(self.memory.address.0, &mut bytes);
        read.or(Err(Error::ILLEGAL_ADDRESS))?;
        Ok(u32::from_le_bytes(bytes))
    }
}

#[derive(Clone)]
pub struct Conditional {
    condition: Arc<Condition>,
    kind: c_int,
    /// The program gets a pointer to these.
    pub bodies: Arc<[GraphHandle]>,
}

impl Conditional {
    /// One with empty bodies, for a node of `graph`.
    pub(super) fn new(graph: GraphHandle, params: &ConditionalNode<'_>) -> Status<Self> {
        Error::INVALID_VALUE.unless(match params.kind {
            condition_type::IF => matches!(params.count, 1 | 2),
            condition_type::WHILE => params.count == 1,
            kind => kind == condition_type::SWITCH && params.count > 0,
        })?;
        let mut store = lock(&STORE);
        store.graph(graph)?;
        // A node in a body may use a condition that was made for an outer graph.
        let mut all = store.graphs.values().map(|graph| &graph.conditions);
        let condition = all.find_map(|conditions| conditions.get(&params.condition).cloned());
        Ok(Self {
            condition: condition.ok_or(Error::INVALID_VALUE)?,
            kind: params.kind,
            bodies: (0..params.count)
                .map(|_| store.create(Graph::default()))
                .collect(),
        })
    }

    /// Calls `start` with the index of each body that is to run. This waits for the lane, since a
    /// kernel must be readied by the thread that launches it.
    pub(super) fn run(&self, lane: Lane, start: impl Fn(usize) -> Status) -> Status {
        if self.kind == condition_type::WHILE {
            while self.condition.read(lane)? != 0 {
                start(0)?;
            }
            return Ok(());
        }
        let index = match self.condition.read(lane)? {
            value if self.kind == condition_type::IF => usize::from(value == 0),
            value => value as usize,
        };
        self.bodies.get(index).map_or(Ok(()), |_| start(index))
    }

    pub(super) fn name(&self) -> &'static str {
        match self.kind {
            condition_type::IF => "if",
            condition_type::WHILE => "while",
            _ => "switch",
        }
    }
}

export! { "driver", enter;
    fn cuGraphConditionalHandleCreate(
        result: Out<ConditionHandle>, graph: GraphHandle, _context: ContextHandle, value: c_uint,
        flags: c_uint,
    ) {
        Error::INVALID_VALUE.unless(flags <= condition_flag::ASSIGN_DEFAULT)?;
        let memory = GraphMemory::new(size_of::<u32>())?;
        // CUDA leaves it undefined until it is set. Garbage would make a loop run on for ever.
        GPU.memory().zero(memory.address.0, size_of::<u32>()).or(Err(Error::UNKNOWN))?;
        let handle = ConditionHandle(memory.address.0);
        let default = (flags == condition_flag::ASSIGN_DEFAULT).then_some(value);
        lock(&STORE).graph(graph)?.conditions.insert(handle, Arc::new(Condition { memory, default }));
        result.set(handle)
    }
}
