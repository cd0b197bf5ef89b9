//! What a kernel does to shared memory: its sites, its barriers and what is not modelled.

use std::ops::Range;

use grace_ir::Event;
use grace_ptx::{FunctionId, Module, Place, Shape, SharedLayout};

/// One shared-memory instruction: an index into [`SurveyedKernel::sites`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    /// The position in [`SurveyedKernel::sites`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a site's instruction reaches shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As an `ld`, `st`, `atom` or `red`.
    Plain,
    /// As an `ldmatrix` or `stmatrix`: each of the first `lanes` lanes gives the address of a row.
    Matrix {
        /// How many lanes give one.
        lanes: u32,
    },
    /// As the destination of a `cp.async`, which is in flight until its thread waits for it.
    Copy,
    /// As part of one of [`SurveyedKernel::events`], in pieces of the site's size.
    Event,
}

/// An instruction that may access shared memory. One that has two addresses there is two sites.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Where the instruction is.
    pub place: Place,
    /// What kind of instruction it is.
    pub form: Form,
    /// Whether it writes. `atom` and `red` do.
    pub writes: bool,
    /// Whether it is `atom`, `red`, or a `.relaxed`, `.acquire` or `.release` access.
    pub atomic: bool,
    /// Bytes accessed: 1, 2, 4, 8 or 16. The address must be a multiple of it.
    pub size: u32,
    /// Whether the address is generic, so that it may lie in another state space.
    pub generic: bool,
    /// The variable that the address derives from, as an index into the layout's symbols.
    pub symbol: Option<usize>,
    /// The bytes that it may touch: its variable's, or all of the block's. Every backend reports
    /// an access that leaves them or is misaligned, and suppresses it unless the kernel is traced.
    pub bounds: Range<u32>,
}

impl Site {
    /// The lowest aligned offset in its bounds.
    pub fn first_position(&self) -> u32 {
        self.bounds.start.next_multiple_of(self.size)
    }

    /// The lowest aligned offset in its bounds, and from there how many aligned offsets have
    /// `span` bytes in bounds.
    pub fn positions(&self, span: u32) -> (u32, u32) {
        let first = self.first_position();
        let room = self.bounds.end.checked_sub(first + span);
        (first, room.map_or(0, |room| room / self.size + 1))
    }
}

/// An instruction whose effect on shared memory or on ordering is not modelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmodelled {
    /// Where it is.
    pub place: Place,
    /// What it is, as a noun phrase.
    pub what: &'static str,
}

/// One kernel of a module, surveyed for one launch shape.
#[derive(Clone, Debug)]
pub struct SurveyedKernel<'m> {
    /// The module.
    pub module: &'m Module,
    /// The kernel.
    pub entry: FunctionId,
    /// The kernel and every function that it may call.
    pub functions: Vec<FunctionId>,
    /// The launch's dimensions.
    pub shape: Shape,
    /// Where its shared variables lie.
    pub layout: SharedLayout,
    /// The sites, in order of place.
    pub sites: Vec<Site>,
    /// In order of place, the generic accesses that are not sites, since no shared address was seen
    /// to flow into theirs. That is no proof: an address can come from the host, or through a branch.
    pub assumed_elsewhere: Vec<Place>,
    /// In order of place, the instructions that synchronise in some other way than as a barrier
    /// for a warp or the whole block, or whose accesses take more than an address to describe.
    pub events: Vec<(Place, Event)>,
    /// Instructions that make a verdict impossible. If there is one, nothing is pruned or checked.
    pub unmodelled: Vec<Unmodelled>,
    /// A fence or a release that, with an atomic, may order accesses which no barrier orders.
    pub may_order: Option<Unmodelled>,
}
