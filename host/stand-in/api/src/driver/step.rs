//! The kinds of work that a stream or a graph does.

use std::sync::Arc;

use grace_cuda::abi::*;
use grace_cuda::constants::node_type;
use grace_cuda::{Error, Status};

use super::catch_up::Foreseen;
use super::copy::{Fill, Transfer};
use super::event::Event;
use super::graph::{Conditional, GraphMemory};
use super::kernel::QueuedLaunch;
use super::queue::{self, Purpose, Work};
use super::values;
use crate::embedder::embedder;
use crate::order::{Position, Return};

/// Something that a stream or a graph does.
#[derive(Clone)]
pub enum Step {
    Kernel(QueuedLaunch),
    Copy(Box<Transfer>),
    Fill(Fill),
    /// A function of the stand-in's own, on the host.
    Host(Purpose, Arc<dyn Fn() + Send + Sync>),
    /// A host function of the program's. [`Step::host`] makes it.
    Call(HostCall),
    Record(EventHandle, Arc<Event>),
    Await(EventHandle, Arc<Event>),
    Values(Arc<[ValueOperation]>),
    Allocate(Arc<GraphMemory>),
    Free(Arc<GraphMemory>),
    /// A graph that the node owns.
    Child(GraphHandle),
    Conditional(Conditional),
    Nothing,
}

/// A function that is fit to be called with its data.
#[derive(Clone, Copy)]
pub struct HostCall(unsafe extern "C" fn(HostAddress), HostAddress);

impl HostCall {
    /// # Safety
    /// The function must be fit to be called with the data.
    pub unsafe fn new(HostNode { function, data }: HostNode) -> Status<Self> {
        Ok(Self(function.ok_or(Error::INVALID_VALUE)?, data))
    }

    pub fn params(self) -> HostNode {
        HostNode {
            function: Some(self.0),
            data: self.1,
        }
    }

    pub fn work(self, purpose: Purpose) -> Work {
        // SAFETY: whoever made this answers for the call.
        Work::Host(purpose, Arc::new(move || unsafe { self.0(self.1) }))
    }
}

impl Step {
    /// Queues it. A graph inside it is an executable's to start.
    pub fn start(&self, place: Position) -> Status {
        let work = match self {
            Self::Kernel(launch) => Work::Kernel(
                launch.clone(),
                queue::preparing(|| embedder().prepare(launch))?,
            ),
            Self::Copy(copy) => Work::Copy(copy.clone(), Return::AtOnce),
            Self::Fill(fill) => Work::Fill(*fill, Return::AtOnce),
            Self::Host(purpose, function) => Work::Host(purpose.clone(), function.clone()),
            Self::Call(call) => call.work(Purpose::HostFunction),
            Self::Record(_, event) => return event.record(place),
            Self::Await(_, event) => return event.hold_back(place),
            Self::Values(operations) => return values::start(&place, operations),
            Self::Allocate(memory) => memory
                .allocate()
                .map(|()| Work::Allocate(memory.extent()))?,
            Self::Free(memory) => memory.free().map(|()| Work::Free(memory.extent()))?,
            Self::Child(_) | Self::Conditional(_) | Self::Nothing => return Ok(()),
        };
        queue::give(place, work)
    }

    /// Whether it is work of the card's that may read or write memory.
    pub fn uses_memory(&self) -> bool {
        match self {
            Self::Kernel(_) | Self::Copy(_) | Self::Fill(_) => true,
            Self::Host(purpose, _) => matches!(purpose, Purpose::Library(_)),
            Self::Call(_)
            | Self::Values(_)
            | Self::Record(..)
            | Self::Await(..)
            | Self::Allocate(_)
            | Self::Free(_)
            | Self::Child(_)
            | Self::Conditional(_)
            | Self::Nothing => false,
        }
    }

    /// What it will do with managed and pinned memory, if that can be told before it runs.
    pub fn foresee(&self) -> Option<Foreseen> {
        match self {
            Self::Kernel(launch) => (!launch.is_given_host_memory()).then_some(Foreseen::Launch),
            Self::Copy(copy) => copy.foresee(),
            Self::Fill(fill) => fill.foresee(),
            Self::Host(..)
            | Self::Call(_)
            | Self::Values(_)
            | Self::Record(..)
            | Self::Await(..)
            | Self::Allocate(_)
            | Self::Free(_)
            | Self::Child(_)
            | Self::Conditional(_)
            | Self::Nothing => None,
        }
    }

    /// The `CUgraphNodeType` of a node that does it.
    pub fn kind(&self) -> c_int {
        match self {
            Self::Kernel(_) => node_type::KERNEL,
            Self::Copy(_) => node_type::MEMCPY,
            Self::Fill(_) => node_type::MEMSET,
            Self::Host(..) | Self::Call(_) => node_type::HOST,
            Self::Record(..) => node_type::EVENT_RECORD,
            Self::Await(..) => node_type::WAIT_EVENT,
            Self::Values(_) => node_type::BATCH_MEM_OP,
            Self::Allocate(_) => node_type::MEM_ALLOC,
            Self::Free(_) => node_type::MEM_FREE,
            Self::Child(_) => node_type::GRAPH,
            Self::Conditional(_) => node_type::CONDITIONAL,
            Self::Nothing => node_type::EMPTY,
        }
    }

    /// The graphs that a node which does it owns.
    pub fn graphs(&self) -> &[GraphHandle] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    /// # Safety
    /// The function must be fit to be called with the data.
    pub unsafe fn host(params: HostNode) -> Status<Self> {
        // SAFETY: the caller answers for it.
        unsafe { HostCall::new(params) }.map(Self::Call)
    }
}
