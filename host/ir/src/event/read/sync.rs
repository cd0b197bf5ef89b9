//! Barriers and mbarriers.

use super::{Reach, Reader};
use crate::{Arrival, Barrier, Event, Mbarrier, MbarrierAction, MbarrierEvent, barrier_operands};

impl Reader<'_> {
    pub(super) fn barrier(&mut self, barrier: Barrier) -> Option<Event> {
        Some(match (barrier, barrier_operands(self.instruction)) {
            (Barrier::ClusterArrive(ordering), _) => Event::ClusterArrive(ordering),
            (Barrier::ClusterWait, _) => Event::ClusterWait,
            (Barrier::Warp, [mask]) => Event::WarpSync {
                mask: self.value(mask)?,
            },
            (Barrier::Block { arrival, aligned }, [id, count @ ..]) if count.len() < 2 => {
                Event::Barrier {
                    id: self.value(id)?,
                    threads: self.value_or(count.first(), 0)?,
                    waits: arrival != Arrival::Arrive,
                    aligned,
                }
            }
            (Barrier::Warp | Barrier::Block { .. }, _) => return None,
        })
    }

    pub(super) fn mbarrier(&mut self, mbarrier: Mbarrier) -> Option<Event> {
        let (action, ordering, scope) = (mbarrier.action, mbarrier.ordering, mbarrier.scope);
        let (position, at) = self.first_address()?;
        let operand = self.operands.get(position + 1);

        let atomic = !matches!(action, MbarrierAction::Init | MbarrierAction::Invalidate);
        let reach = Reach::new(at, mbarrier.space, !action.is_wait(), 8);
        let address = self.reach(reach.atomic_if(atomic))?;
        let update = |arrivals, bytes| MbarrierEvent::Update {
            arrivals,
            bytes,
            drops: matches!(action, MbarrierAction::Arrive { drops: true, .. }),
            completes: action == MbarrierAction::CompleteBytes,
            ordering,
            scope,
        };
        let action = match action {
            MbarrierAction::Init => MbarrierEvent::Init {
                count: self.value(operand?)?,
            },
            MbarrierAction::Invalidate => MbarrierEvent::Invalidate,
            MbarrierAction::Arrive { expects_bytes, .. } => match expects_bytes {
                true => update(self.number(1), self.value(operand?)?),
                false => update(self.value_or(operand, 1)?, self.number(0)),
            },
            MbarrierAction::ExpectBytes | MbarrierAction::CompleteBytes => {
                update(self.number(0), self.value(operand?)?)
            }
            MbarrierAction::Wait { by_parity } => MbarrierEvent::Wait {
                succeeded: self.result()?,
                parity: match by_parity {
                    true => Some(self.value(operand?)?),
                    false => None,
                },
                ordering,
                scope,
            },
            MbarrierAction::PendingCount => return None,
        };
        Some(Event::Mbarrier { address, action })
    }
}
