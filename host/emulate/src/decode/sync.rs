//! Barriers, fences and the instructions that a warp's lanes execute together.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use grace_ptx::Type::{self, B32};

use super::instruction::{is_word, malformed};
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::system::fence_system;
use crate::execute::{Arrival, Barrier, Collective, Exchange, Fold, Shuffle, Tally, Vote};
use crate::lanes::{self, Row};
use crate::program::Control;
use crate::registers::{Predicate, Slot};

/// The longest that `nanosleep` sleeps, in nanoseconds.
const LONGEST_SLEEP: u32 = 1_000_000;

impl Decoder<'_, '_> {
    pub fn synchronization(&mut self, name: &str) -> Decoded {
        match name {
            "bar" if self.take("warp") => self.meet(collective(Exchange::Sync)),
            "bar" | "barrier" => self.barrier(),
            "shfl" => self.shuffle(),
            "vote" => self.vote(),
            "match" => self.match_values(),
            "redux" => self.reduce(),
            "elect" => {
                let op = self.with_results(Exchange::Elect)?;
                self.meet(op)
            }
            "activemask" => {
                let ty = self.ty(is_word)?;
                let d = self.destination(ty)?;
                self.step(move |cx, lanes| {
                    cx.regs.write(d.low, lanes, &Row::splat(lanes));
                    Ok(())
                });
                Ok(())
            }
            "nanosleep" => {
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
            _ => {
                self.fence();
                Ok(())
            }
        }
    }

    /// Within a block every access is already in order, and there is one proxy.
    fn fence(&mut self) {
        let opcode = &self.instruction.opcode;
        let orders_writes = !opcode.has("proxy") && !opcode.has("acquire");
        if opcode.has("sys") && orders_writes {
            self.step(|cx, lanes| {
                fence_system(cx, lanes);
                Ok(())
            });
        } else if opcode.has("cta") {
            self.step(|_, _| Ok(()));
        } else {
            self.step(|_, _| {
                fence(SeqCst);
                Ok(())
            });
        }
        while self.take_with(Some).is_some() {}
        self.operands = &[];
    }

    fn barrier(&mut self) -> Decoded {
        if self.take("cluster") {
            self.ignore(&["aligned", "release", "relaxed", "acquire"]);
            let control = match self.require(&[("arrive", true), ("wait", false)])? {
                true => Control::ClusterArrive,
                false => Control::ClusterWait,
            };
            self.push_control(control);
            return Ok(());
        }
        self.ignore(&["cta", "aligned"]);
        let arrival = self.require(&[
            ("sync", Some(Arrival::Sync)),
            ("arrive", Some(Arrival::Arrive)),
            ("red", None),
        ])?;
        let tally = arrival.is_none().then(|| self.tally()).transpose()?;
        let id = self.source(B32)?.low;
        let threads = match self.operands.len() > usize::from(tally.is_some()) {
            true => self.source(B32)?.low,
            false => Slot::ZERO,
        };
        let arrival = match tally {
            Some(tally) => Arrival::Reduce(self.condition()?, tally),
            None => arrival.unwrap_or(Arrival::Sync),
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
    pub fn meet_warpgroup(&mut self) {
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
    fn meet(&mut self, mut op: Collective) -> Decoded {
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
        self.meet(op)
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
        self.meet(op)
    }

    fn match_values(&mut self) -> Decoded {
        let exchange = self.require(&[("any", Exchange::MatchAny), ("all", Exchange::MatchAll)])?;
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        let mut op = self.with_results(exchange)?;
        let value = self.source(ty)?;
        op.inputs[..2].copy_from_slice(&[value.low, value.high]);
        self.meet(op)
    }

    fn reduce(&mut self) -> Decoded {
        if self.take("f32") {
            return Err(self.unsupported());
        }
        let ty = self.ty(is_word)?;
        let signed = ty.is_signed();
        let fold = self.require(&[
            ("add", Fold::Add),
            ("and", Fold::And),
            ("or", Fold::Or),
            ("xor", Fold::Xor),
            ("min", Fold::Min { signed }),
            ("max", Fold::Max { signed }),
        ])?;
        let mut op = self.with_results(Exchange::Reduce(fold))?;
        op.inputs[0] = self.source(ty)?.low;
        self.meet(op)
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
