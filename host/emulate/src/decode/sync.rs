//! Barriers, fences and the instructions that a warp's lanes execute together.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use grace_ir::{self as ir, Fence, Ordering, Scope};
use grace_ptx::Type::{self, B32};

use super::instruction::{is_word, malformed};
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::Order;
use crate::execute::system::fence_system;
use crate::execute::{Arrival, Barrier, Collective, Exchange, Fold, Shuffle, Tally, Vote};
use crate::lanes::{self, Row};
use crate::program::Control;
use crate::registers::{Predicate, Slot};

/// The longest that `nanosleep` sleeps, in nanoseconds.
const LONGEST_SLEEP: u32 = 1_000_000;

impl Decoder<'_, '_> {
    pub fn collective(&mut self, kind: ir::Collective) -> Decoded {
        match kind {
            ir::Collective::Shuffle => self.shuffle(),
            ir::Collective::Vote => self.vote(),
            ir::Collective::Match => self.match_values(),
            ir::Collective::Reduce => self.reduce(),
            ir::Collective::Elect => {
                let op = self.with_results(Exchange::Elect)?;
                self.with_members(op)
            }
            ir::Collective::ActiveMask => {
                let ty = self.ty(is_word)?;
                let d = self.destination(ty)?;
                self.step(move |cx, lanes| {
                    cx.regs.write(d.low, lanes, &Row::splat(lanes));
                    Ok(())
                });
                Ok(())
            }
        }
    }

    pub fn sleep(&mut self) -> Decoded {
        let ty = self.ty(is_word)?;
        let time = self.source(ty)?.low;
        self.step(move |cx, lanes| {
            let time = cx.regs.row(time)[lanes::first(lanes)].min(LONGEST_SLEEP);
            cx.cluster.clock += u64::from(time);
            cx.poll();
            Ok(())
        });
        Ok(())
    }

    /// Within a block every access is already in order, and there is one proxy. So no modifier can
    /// ask for more than this does.
    pub fn fence(&mut self, kind: Fence) -> Decoded {
        match kind {
            Fence::Memory(ordering, Scope::System) if ordering != Ordering::Acquire => {
                self.step(|cx, lanes| {
                    fence_system(cx, lanes);
                    Ok(())
                });
            }
            Fence::Memory(_, Scope::Block) => self.step(|_, _| Ok(())),
            Fence::Memory(..)
            | Fence::SharedMemory(_)
            | Fence::MbarrierInit
            | Fence::AsyncProxy(_)
            | Fence::RestrictedProxy(_)
            | Fence::MapRelease
            | Fence::OtherProxy => {
                self.step(|_, _| {
                    fence(SeqCst);
                    Ok(())
                });
            }
        }
        if let Fence::Memory(ordering, scope) = kind {
            self.step(move |cx, lanes| {
                cx.cluster.has_fenced = true;
                cx.show_order(|warp| Order::Fence {
                    warp,
                    lanes,
                    ordering,
                    scope,
                });
                Ok(())
            });
        } else if let Fence::AsyncProxy(None | Some(grace_ptx::Space::Global)) = kind {
            self.step(|cx, lanes| {
                cx.show_order(|warp| Order::ProxyFence { warp, lanes });
                Ok(())
            });
        }
        self.modifiers.clear();
        self.operands = &[];
        Ok(())
    }

    pub fn barrier(&mut self, barrier: ir::Barrier) -> Decoded {
        match barrier {
            ir::Barrier::Warp => return self.with_members(collective(Exchange::Sync)),
            ir::Barrier::Block { arrival, .. } => return self.block_barrier(arrival),
            ir::Barrier::ClusterArrive(ordering) => {
                self.push_control(Control::ClusterArrive(ordering))
            }
            ir::Barrier::ClusterWait => self.push_control(Control::ClusterWait),
        }
        Ok(())
    }

    fn block_barrier(&mut self, arrival: ir::Arrival) -> Decoded {
        let tally = (arrival == ir::Arrival::Reduce)
            .then(|| self.tally())
            .transpose()?;
        let id = self.source(B32)?.low;
        let threads = match self.operands.len() > usize::from(tally.is_some()) {
            true => self.source(B32)?.low,
            false => Slot::ZERO,
        };
        let arrival = match tally {
            Some(tally) => Arrival::Reduce(self.condition()?, tally),
            None if arrival == ir::Arrival::Arrive => Arrival::Arrive,
            None => Arrival::Sync,
        };
        self.push_control(Control::Barrier(Barrier {
            id,
            threads,
            arrival,
        }));
        Ok(())
    }

    /// Holds a warp until the rest of its warpgroup has issued the same products. One thread that
    /// has waited for them may then free their operands for all.
    pub fn wait_for_warpgroup(&mut self) {
        self.push_control(Control::Barrier(Barrier {
            id: Slot::ZERO,
            threads: Slot::ZERO,
            arrival: Arrival::Warpgroup,
        }));
    }

    fn tally(&mut self) -> Decoded<Tally> {
        if self.take("popc") {
            let ty = self.ty(is_word)?;
            return Ok(Tally::Count(self.destination(ty)?.low));
        }
        self.ty(|ty| ty == Type::Pred)?;
        let tally = self.require::<fn(_) -> _>(&[("and", Tally::All), ("or", Tally::Any)])?;
        Ok(tally(self.flag()?))
    }

    /// Takes `d` or `d|p`.
    fn with_results(&mut self, exchange: Exchange) -> Decoded<Collective> {
        let (d, flag) = self.pair()?;
        Ok(Collective {
            result: Some(self.written(d, B32, Fit::Exact)?.low),
            flag,
            ..collective(exchange)
        })
    }

    /// Takes `.sync` and the mask.
    fn with_members(&mut self, mut op: Collective) -> Decoded {
        if self.take("sync") {
            op.members = Some(self.source(B32)?.low);
        } else if !matches!(op.exchange, Exchange::Shuffle(_) | Exchange::Vote(_)) {
            return Err(malformed("needs .sync"));
        }
        self.push_control(Control::Collective(op));
        Ok(())
    }

    fn shuffle(&mut self) -> Decoded {
        let mode = self.require(&[
            ("up", Shuffle::Up),
            ("down", Shuffle::Down),
            ("bfly", Shuffle::Butterfly),
            ("idx", Shuffle::Index),
        ])?;
        self.ty(is_word)?;
        let mut op = self.with_results(Exchange::Shuffle(mode))?;
        for input in &mut op.inputs {
            *input = self.source(B32)?.low;
        }
        self.with_members(op)
    }

    fn vote(&mut self) -> Decoded {
        let vote = self.require(&[
            ("all", Vote::All),
            ("any", Vote::Any),
            ("uni", Vote::Uniform),
            ("ballot", Vote::Ballot),
        ])?;
        let mut op = collective(Exchange::Vote(vote));
        if vote == Vote::Ballot {
            let ty = self.ty(is_word)?;
            op.result = Some(self.destination(ty)?.low);
        } else {
            self.ty(|ty| ty == Type::Pred)?;
            op.flag = self.flag()?;
        }
        op.condition = self.condition()?;
        self.with_members(op)
    }

    fn match_values(&mut self) -> Decoded {
        let exchange = self.require(&[("any", Exchange::MatchAny), ("all", Exchange::MatchAll)])?;
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        let mut op = self.with_results(exchange)?;
        let value = self.source(ty)?;
        op.inputs[..2].copy_from_slice(&[value.low, value.high]);
        self.with_members(op)
    }

    fn reduce(&mut self) -> Decoded {
        let ty = self.ty(|ty| is_word(ty) || ty == Type::F32)?;
        let signed = ty.is_signed();
        let fold = self.require(&[
            ("add", Fold::Add),
            ("and", Fold::And),
            ("or", Fold::Or),
            ("xor", Fold::Xor),
            ("min", Fold::Min { signed }),
            ("max", Fold::Max { signed }),
        ])?;
        let fold = match fold {
            _ if ty != Type::F32 => fold,
            Fold::Min { .. } => Fold::Float(self.float_order(false)),
            Fold::Max { .. } => Fold::Float(self.float_order(true)),
            _ => return Err(malformed("needs .min or .max")),
        };
        let mut op = self.with_results(Exchange::Reduce(fold))?;
        op.inputs[0] = self.source(ty)?.low;
        self.with_members(op)
    }
}

/// A collective with no operands yet.
fn collective(exchange: Exchange) -> Collective {
    Collective {
        exchange,
        members: None,
        inputs: [Slot::ZERO; 3],
        condition: Predicate::FALSE,
        result: None,
        flag: Predicate::SINK,
    }
}
