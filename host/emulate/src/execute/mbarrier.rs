//! `mbarrier` objects. The whole state of one is in its eight bytes of shared memory.

use grace_ir::Pointer;

use super::access::Access;
use super::resolve::{Resolved, Use};
use super::{Context, Halt, transfer};
use crate::Order;
use crate::lanes::{self, low_bits, sign_extend};
use crate::registers::{Predicate, Value};
use crate::step::Flow;

const COUNT_BITS: u32 = 20;

/// An mbarrier's state. Counts wrap, as they would be undefined.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mbarrier {
    /// The parity of the phase that is not yet complete.
    pub parity: bool,
    /// Arrivals that this phase still needs.
    pub pending: u32,
    /// Arrivals that each later phase needs.
    pub expected: u32,
    /// Bytes that this phase still needs.
    pub bytes: i32,
}

impl Mbarrier {
    pub fn from_bits(bits: u64) -> Self {
        let count = |index: u32| (bits >> (1 + index * COUNT_BITS) & low_bits(COUNT_BITS)) as u32;
        Self {
            parity: bits & 1 != 0,
            pending: count(0),
            expected: count(1),
            bytes: sign_extend(bits >> (1 + 2 * COUNT_BITS), 23) as i32,
        }
    }

    fn to_bits(self) -> u64 {
        let count = |n: u32| u64::from(n) & low_bits(COUNT_BITS);
        let counts = ((self.bytes as u64) << COUNT_BITS | count(self.expected)) << COUNT_BITS;
        (counts | count(self.pending)) << 1 | u64::from(self.parity)
    }
}

/// What an operation does to an mbarrier. A negative number takes back.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub arrivals: i32,
    /// Arrivals that later phases are to do without.
    pub dropped: i32,
    /// Bytes that the phase is to wait for.
    pub bytes: i32,
}

impl Change {
    pub fn arrivals(arrivals: i32) -> Self {
        Self {
            arrivals,
            ..Self::default()
        }
    }

    pub fn bytes(bytes: i32) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }
}

/// An mbarrier, by the index of its first word among the cluster's shared words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(pub usize);

impl Handle {
    pub fn at(cx: &Context, lane: usize, pointer: Pointer) -> Flow<Self> {
        match cx.resolve(lane, pointer, (8, 8), Use::Write)? {
            Resolved::Shared(index) => Ok(Self(index / 4)),
            Resolved::Global(_) => Err(Halt::trap(lane, "an mbarrier must be in shared memory")),
        }
    }

    pub fn get(self, shared: &[u32]) -> Mbarrier {
        Mbarrier::from_bits(u64::from(shared[self.0 + 1]) << 32 | u64::from(shared[self.0]))
    }

    fn set(self, shared: &mut [u32], state: Mbarrier) {
        let bits = state.to_bits();
        (shared[self.0], shared[self.0 + 1]) = (bits as u32, (bits >> 32) as u32);
    }

    /// Returns the state before.
    pub fn apply(self, shared: &mut [u32], change: Change) -> Mbarrier {
        let before = self.get(shared);
        let mut state = Mbarrier {
            pending: before.pending.wrapping_sub(change.arrivals as u32),
            expected: before.expected.wrapping_sub(change.dropped as u32),
            bytes: before.bytes.wrapping_add(change.bytes),
            ..before
        };
        if state.pending == 0 && state.bytes == 0 {
            (state.parity, state.pending) = (!state.parity, state.expected);
        }
        self.set(shared, state);
        before
    }
}

/// An `mbarrier` instruction that has an address.
#[derive(Clone, Copy)]
pub enum Operation {
    Init {
        count: Value,
    },
    Invalidate,
    /// `expect_tx`, or `complete_tx` with a sign of -1.
    Expect {
        bytes: Value,
        sign: i32,
    },
    Arrive {
        token: Value,
        count: Value,
        bytes: Value,
        drops: bool,
    },
    /// A token and a parity both have the phase in their lowest bit.
    Test {
        done: Predicate,
        phase: Value,
    },
}

impl Operation {
    /// Lanes take their turns in order.
    pub fn execute(self, cx: &mut Context, access: &Access, lanes: u32) -> Flow {
        if let Self::Test { done, phase } = self {
            return test(cx, access, lanes, done, phase);
        }
        // Lanes that arrive in one phase are shown together.
        let mut arrived: Option<((u32, bool), u32)> = None;
        for lane in lanes::each(lanes) {
            let handle = Handle::at(cx, lane, access.pointer(cx, lane))?;
            let shared = &mut cx.cluster.shared;
            let get = |value: Value| cx.regs.row(value.low)[lane] as i32;
            match self {
                Self::Init { count } => {
                    let state = Mbarrier {
                        pending: get(count) as u32,
                        expected: get(count) as u32,
                        ..Mbarrier::default()
                    };
                    handle.set(shared, state);
                    cx.show_order(|_| Order::MbarrierInit {
                        mbarrier: handle.0 as u32,
                    });
                }
                Self::Expect { bytes, sign } => {
                    handle.apply(shared, Change::bytes(get(bytes).wrapping_mul(sign)));
                }
                Self::Arrive {
                    token,
                    count,
                    bytes,
                    drops,
                } => {
                    let change = Change {
                        arrivals: get(count),
                        dropped: if drops { get(count) } else { 0 },
                        bytes: get(bytes),
                    };
                    let before = handle.apply(shared, change);
                    cx.regs.set(token, lane, before.to_bits());
                    let phase = (handle.0 as u32, before.parity);
                    if let Some((earlier, lanes)) =
                        arrived.take_if(|(earlier, _)| *earlier != phase)
                    {
                        show_arrivals(cx, access, earlier, lanes);
                    }
                    arrived.get_or_insert((phase, 0)).1 |= 1 << lane;
                }
                Self::Invalidate | Self::Test { .. } => {}
            }
        }
        if let Some((phase, lanes)) = arrived {
            show_arrivals(cx, access, phase, lanes);
        }
        Ok(())
    }
}

fn show_arrivals(cx: &mut Context, access: &Access, (mbarrier, parity): (u32, bool), lanes: u32) {
    if let Some(site) = access.instruction {
        cx.show_order(|warp| Order::MbarrierArrive {
            site,
            warp,
            lanes,
            mbarrier,
            parity,
        });
    }
}

/// Lanes that find the phase incomplete give up most of their time slice.
fn test(cx: &mut Context, access: &Access, lanes: u32, done: Predicate, phase: Value) -> Flow {
    let mut complete = 0;
    for (_, lanes) in cx.regs.row(access.base.low).groups(lanes) {
        let lane = lanes::first(lanes);
        let handle = Handle::at(cx, lane, access.pointer(cx, lane))?;
        transfer::land_signals(cx.cluster, cx.launch, handle);
        let parity = handle.get(&cx.cluster.shared).parity;
        let phases = cx.regs.row(phase.low);
        let lanes = lanes & lanes::mask_where(|lane| (phases[lane] & 1 != 0) != parity);
        complete |= lanes;
        if let (Some(site), 1..) = (access.instruction, lanes) {
            let (mbarrier, parity) = (handle.0 as u32, !parity);
            cx.show_order(|warp| Order::MbarrierPass {
                site,
                warp,
                lanes,
                mbarrier,
                parity,
            });
        }
    }
    cx.regs.write_predicate(done, lanes, complete);
    if complete != lanes {
        (0..8).for_each(|_| cx.poll());
    }
    Ok(())
}
