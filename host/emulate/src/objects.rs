//! Variables, stack arrays, blocks of `malloc` and parts of a mapping, each of which has bounds of
//! its own.
//!
//! Variables, blocks and parts lie apart in their allocation, and an access must be within one of them.
//! Stack arrays lie side by side, so the address of one carries a tag in its upper bits, which goes
//! wherever the pointer does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use grace_ptx::{Name, Space};

use crate::execute::Context;
use crate::lanes::{self, Row, mask_where};
use crate::registers::Slot;
use crate::space::CONST_WINDOW;
use crate::{Fault, FaultKind};

/// A local address has its tag from this bit up. Half of what lies below is for an overrun either way.
const TAG_SHIFT: u32 = 21;
/// Local addresses below this one have no tag.
pub const FIRST_TAGGED: u32 = 1 << (TAG_SHIFT - 1);
/// So many tags leave the highest bit clear.
pub const MAX_TAGS: usize = (1 << (31 - TAG_SHIFT)) - 1;

/// The parts of a mapping start at multiples of this.
const PAGE: u64 = 4096;

/// What an access that is out of bounds was meant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// What it is.
    pub kind: ObjectKind,
    /// Its size.
    pub bytes: u64,
    /// The distance of the access from its start.
    pub offset: i64,
}

/// What an [`Object`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// The `.global`, `.const` or `.local` variable of this name.
    Variable(Name),
    /// One of the objects that a compiler has put together in one `.local` variable.
    StackArray {
        /// The function that has it.
        function: Name,
        /// Where in that variable it starts.
        start: u32,
    },
    /// A block from `malloc`.
    Block,
    /// One that has been freed.
    FreedBlock,
    /// An allocation of the host's.
    Allocation,
    /// One that has been freed.
    FreedAllocation,
}

/// The parts of an allocation: their ends and kinds, by their offsets.
#[derive(Debug, Default)]
pub struct Objects {
    all: RwLock<BTreeMap<u64, (u64, ObjectKind)>>,
    /// For a mapping, how many bytes at the start of each page are in use. It spares accesses the lock.
    pages: Option<Arc<Box<[AtomicU16]>>>,
}

impl Clone for Objects {
    fn clone(&self) -> Self {
        Self {
            all: RwLock::new(self.read().clone()),
            pages: self.pages.clone(),
        }
    }
}

impl Objects {
    /// For a mapping of so many bytes.
    pub fn of_mapping(bytes: usize) -> Option<Self> {
        let pages = bytemuck::allocation::try_zeroed_slice_box(bytes.div_ceil(PAGE as usize));
        Some(Self {
            all: RwLock::default(),
            pages: Some(Arc::new(pages.ok()?)),
        })
    }

    pub fn is_of_mapping(&self) -> bool {
        self.pages.is_some()
    }

    /// Notes in the table of pages, if there is one, whether these bytes are in use.
    fn set_pages(&self, bytes: Range<u64>, are_used: bool) {
        let Some(pages) = &self.pages else { return };
        for start in bytes.clone().step_by(PAGE as usize) {
            let used = (bytes.end - start).min(PAGE) as u16 * u16::from(are_used);
            pages[(start / PAGE) as usize].store(used, Relaxed);
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, BTreeMap<u64, (u64, ObjectKind)>> {
        self.all.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<u64, (u64, ObjectKind)>> {
        self.all.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, offset: u64, bytes: u64, kind: ObjectKind) {
        let end = offset.saturating_add(bytes);
        self.write().insert(offset, (end, kind));
        self.set_pages(offset..end, true);
    }

    /// Forgets those that start among these bytes.
    pub fn forget(&self, bytes: Range<u64>) {
        self.write().extract_if(bytes, |_, _| true).for_each(drop);
    }

    /// Says that the one at `offset` has been freed, and gives it this kind.
    pub fn free(&self, offset: u64, freed: ObjectKind) {
        if let Some((end, kind)) = self.write().get_mut(&offset) {
            *kind = freed;
            self.set_pages(offset..*end, false);
        }
    }

    /// The bytes of the one in use that starts last at or before `offset`.
    fn bytes_at(all: &BTreeMap<u64, (u64, ObjectKind)>, offset: u64) -> Range<u64> {
        match all.range(..=offset).next_back() {
            None | Some((_, (_, ObjectKind::FreedBlock | ObjectKind::FreedAllocation))) => 0..0,
            Some((&start, &(end, _))) => start..end,
        }
    }

    /// Whether one of them holds `size` bytes at `offset`.
    pub fn hold(&self, offset: u64, size: u64) -> bool {
        offset.saturating_add(size) <= Self::bytes_at(&self.read(), offset).end
    }

    /// The first of `lanes` whose `size` bytes, at `start` plus its offset, none of them holds.
    #[inline(never)]
    pub fn first_outside(
        &self,
        start: u64,
        offsets: &Row,
        mut lanes: u32,
        size: u32,
    ) -> Option<usize> {
        if let Some(pages) = &self.pages {
            // An access is aligned, and so lies within one page.
            return lanes::each(lanes).find(|&lane| {
                let offset = start + u64::from(offsets[lane]);
                let used = pages[(offset / PAGE) as usize].load(Relaxed);
                offset % PAGE + u64::from(size) > used.into()
            });
        }
        let all = self.read();
        while lanes != 0 {
            let lane = lanes::first(lanes);
            let offset = start + u64::from(offsets[lane]);
            let bytes = Self::bytes_at(&all, offset);
            if offset + u64::from(size) > bytes.end {
                return Some(lane);
            }
            let near = |offset: u64| offset.saturating_sub(start).min(u32::MAX.into()) as u32;
            let (first, last) = (near(bytes.start), near(bytes.end - u64::from(size)));
            lanes &= mask_where(|lane| offsets[lane].wrapping_sub(first) > last - first);
        }
        None
    }

    /// The one that is nearest to `offset`, which may be before the allocation's start.
    fn nearest(&self, offset: i64) -> Option<Object> {
        let (all, inside) = (self.read(), offset.max(0) as u64);
        let (before, after) = (all.range(..=inside).next_back(), all.range(inside..).next());
        let distance = |&(&start, &(end, _)): &(&u64, &(u64, ObjectKind))| match inside < start {
            // An index is more often too high than too low.
            true => (start - inside).saturating_mul(8),
            false => inside.saturating_sub(end),
        };
        let (&start, (end, kind)) = before.into_iter().chain(after).min_by_key(distance)?;
        Some(Object {
            kind: kind.clone(),
            bytes: end - start,
            offset: offset.wrapping_sub(start as i64),
        })
    }
}

/// An object in the frame of a function.
pub struct StackArray {
    /// The row that has the frame's address, which is that of the function's latest call.
    pub frame: Slot,
    /// If so, an address before that frame may be of an earlier call's object, and is let through.
    pub is_recursive: bool,
    /// Its bytes in the frame.
    pub bytes: Range<u32>,
    pub kind: ObjectKind,
}

/// What is added to the address of the stack array with this index.
pub fn tag(index: usize) -> u32 {
    (index as u32 + 1) << TAG_SHIFT
}

/// The tag of a local address, which is 0 if it has none.
#[inline(always)]
fn tag_of(address: u32) -> u32 {
    address.wrapping_add(FIRST_TAGGED) >> TAG_SHIFT << TAG_SHIFT
}

impl<'a> Context<'a> {
    fn stack_array(&self, tag: u32) -> Option<&'a StackArray> {
        let index = (tag >> TAG_SHIFT).checked_sub(1)?;
        self.launch.program.stack_arrays.get(index as usize)
    }

    /// Takes the tag off each of `lanes`' local addresses whose `size` bytes are in its array. The
    /// others keep theirs, and so lie beyond any stack.
    #[inline(never)]
    pub(crate) fn remove_tags(&self, addresses: &mut Row, lanes: u32, size: u32) {
        crate::step::run_vectorized(
            #[inline(always)]
            || {
                for (tag, lanes) in Row::from_fn(|lane| tag_of(addresses[lane])).groups(lanes) {
                    let Some(StackArray {
                        frame,
                        bytes,
                        is_recursive,
                        ..
                    }) = self.stack_array(tag)
                    else {
                        continue;
                    };
                    let plain = Row::from_fn(|lane| addresses[lane].wrapping_sub(tag));
                    let (frame, starts) = (
                        self.regs.row(*frame),
                        (bytes.len() as u32 + 1).saturating_sub(size),
                    );
                    let index = |lane: usize| {
                        plain[lane]
                            .wrapping_sub(frame[lane])
                            .wrapping_sub(bytes.start)
                    };
                    // A hostile run is of rewritten code, and stands for a GPU, which would not notice.
                    let fitting = match self.launch.config.hostile {
                        Some(_) => lanes,
                        None => {
                            lanes
                                & mask_where(|lane| {
                                    index(lane) < starts
                                        || *is_recursive && plain[lane] < frame[lane]
                                })
                        }
                    };
                    addresses.assign(fitting, &plain);
                }
            },
        );
    }

    /// Says which object a faulty access of the running warp was meant for.
    #[cold]
    pub(crate) fn name_object(&self, fault: &mut Fault) {
        let tag = tag_of(fault.address as u32);
        let generic = match fault.space {
            Space::Local if let Some(array) = self.stack_array(tag) => {
                let frame = self.regs.row(array.frame)[fault.thread as usize % 32];
                fault.address = fault.address.wrapping_sub(tag.into());
                fault.object = Some(Object {
                    kind: array.kind.clone(),
                    bytes: array.bytes.len() as u64,
                    offset: fault.address as i64 - i64::from(frame + array.bytes.start),
                });
                return;
            }
            _ if fault.kind == FaultKind::ReadOnly => return,
            Space::Const => CONST_WINDOW.wrapping_add(fault.address),
            Space::Global => fault.address,
            _ => return,
        };
        fault.object = self.launch.allocation(generic).and_then(|allocation| {
            (allocation.objects?).nearest(generic.wrapping_sub(allocation.address) as i64)
        });
        fault.object = (fault.object.take()).or_else(|| self.launch.memory.freed_around(generic));
    }
}
