//! Asynchronous copies and stores, and their groups.

use grace_ptx::Operand;

use super::{Reach, Reader, literal};
use crate::{
    AsyncCopy, Bulk, BulkCopy, Capture, Completion, CtaGroup, Event, Group, Length, MbarrierEvent,
    Queue, Receivers, Space, TensorMode,
};

impl Reader<'_> {
    pub(super) fn group(&self, queue: Queue, group: Group) -> Option<Event> {
        let pending = match (group, self.operands) {
            (Group::Commit, []) => return Some(Event::Commit(queue)),
            (Group::WaitAll, []) => 0,
            (Group::Wait, [pending]) => literal(pending)?,
            (Group::Commit | Group::WaitAll | Group::Wait, _) => return None,
        };
        Some(Event::Wait {
            queue,
            pending,
            commits: group == Group::WaitAll,
        })
    }

    pub(super) fn copy(&mut self, copy: AsyncCopy) -> Option<Event> {
        Some(match (copy, self.operands) {
            (AsyncCopy::Bulk(bulk), _) => Event::Bulk(self.bulk(bulk)?),
            (AsyncCopy::Arrive { space, counts }, [at]) => Event::Mbarrier {
                address: self.reach(Reach::new(at.address()?, space, true, 8).atomic_if(true))?,
                action: MbarrierEvent::CopyArrive { counts },
            },
            (AsyncCopy::Small { to, has_policy, .. }, [destination, source, size, rest @ ..]) => {
                let size = literal(size).filter(|size| matches!(size, 4 | 8 | 16))?;
                let limit = rest
                    .first()
                    .filter(|_| rest.len() > usize::from(has_policy));
                Event::Copy {
                    to: self.reach(Reach::new(destination.address()?, to, true, size))?,
                    from: self.pointer(source, Some(Space::Global))?,
                    limit: self.value_or(limit, size)?,
                }
            }
            (
                AsyncCopy::Store {
                    space,
                    update,
                    bytes,
                },
                [to, _, mbarrier],
            ) => {
                let reach = Reach::new(to.address()?, space, true, bytes?);
                self.reaches.push(reach.atomic_if(update.is_some()));
                Event::Bulk(Bulk {
                    length: Length::Bytes(self.number(reach.size)),
                    mbarrier: self.pointer(mbarrier, space)?,
                    blocks: self.number(0),
                    receivers: Receivers::Named,
                    addresses: self.captures.many(reach.capture()),
                    completion: Completion::Mbarrier,
                    proxy: false,
                })
            }
            (
                AsyncCopy::Cancel {
                    space,
                    is_multicast,
                },
                [to, mbarrier],
            ) => {
                let reach = Reach::new(to.address()?, space, true, 16);
                self.reaches.push(reach);
                Event::Bulk(Bulk {
                    length: Length::Bytes(self.number(reach.size)),
                    mbarrier: self.pointer(mbarrier, space)?,
                    blocks: self.number(0),
                    receivers: if is_multicast {
                        Receivers::All
                    } else {
                        Receivers::Named
                    },
                    addresses: self.captures.many(reach.capture()),
                    completion: Completion::Mbarrier,
                    proxy: true,
                })
            }
            (
                AsyncCopy::Arrive { .. }
                | AsyncCopy::Small { .. }
                | AsyncCopy::Store { .. }
                | AsyncCopy::Cancel { .. },
                _,
            ) => {
                return None;
            }
        })
    }

    fn bulk(&mut self, copy: BulkCopy) -> Option<Bulk> {
        let [to, from, rest @ ..] = self.operands else {
            return None;
        };
        let mut map = None;
        for (end, space, writes) in [(to, copy.to, true), (from, copy.from, false)] {
            if space != Space::Global {
                let reach = Reach::new(end.address()?, Some(space), writes, 16);
                (self.reaches).push(reach.atomic_if(writes && copy.update.is_some()));
            } else if let Operand::Indexed(parts) = end {
                map = Some(Capture::TensorMap(parts.first()?.clone()));
            } else {
                end.address()?;
            }
        }
        let is_offsets = |operand: &Operand| matches!(operand, Operand::Vector(_));
        let mut rest = rest.iter().filter(|operand| !is_offsets(operand));
        Some(Bulk {
            length: match map {
                Some(map) if copy.mode == TensorMode::FourRows => {
                    Length::FourRows(self.captures.one(map))
                }
                Some(map) => Length::TensorMap(self.captures.one(map)),
                None => Length::Bytes(self.value(rest.next()?)?),
            },
            mbarrier: match copy.completion {
                Completion::Group => self.number(0),
                Completion::Mbarrier if copy.group == CtaGroup::Pair => {
                    self.pointer(rest.next()?, Some(Space::SharedCluster))?
                }
                Completion::Mbarrier => self.pointer(rest.next()?, Some(copy.to))?,
            },
            blocks: match copy.is_multicast {
                true => self.value(rest.next()?)?,
                false => self.number(0),
            },
            receivers: match copy.group {
                CtaGroup::One => Receivers::Named,
                CtaGroup::Pair => Receivers::Pairs,
            },
            addresses: (self.captures).many(self.reaches.iter().filter_map(Reach::capture)),
            completion: copy.completion,
            proxy: true,
        })
    }
}
