//! Addresses, and the values that pass through memory.
//!
//! Shared memory lies where it does on an H100. The other spaces get windows that no buffer's
//! address can reach.

use grace_ir::Pointer;
use grace_ptx::{Space, WARP_SIZE};

use super::{Stop, Turn, doubt};
use crate::prove::domain::{Operation, Origin, ones};
use crate::prove::limits::MAX_GRID;
use crate::prove::pipeline::Guard;
use crate::prove::pipeline::code::{Field, Operator};
use crate::prove::pipeline::numbers::{Function, Interval, Value};
use crate::prove::pipeline::state::{Location, Name, Path, Row, each_lane};
use crate::prove::program::{Constant, Special, Trust};
use crate::{Asked, Input, Look, Query, SurveyedKernel};

/// The shared address of the first byte of the block of rank 0, and the bit from which an address
/// has the rank.
const SHARED_BASE: u32 = 0x400;
const RANK_SHIFT: u32 = 24;
/// Parameters and local variables lie this many bits apart in their spaces, from the first multiple on.
const VARIABLE_SHIFT: u32 = 20;
/// A buffer's address is below this, and the windows lie far above.
const MAX_ADDRESS: i128 = 1 << 62;
pub const SHARED_WINDOW: u64 = 0x7100 << 48;
pub const LOCAL_WINDOW: u64 = 0x7200 << 48;
pub const PARAM_WINDOW: u64 = 0x7300 << 48;
/// The most values of shared memory that are followed.
const MAX_SHARED_VALUES: usize = 512;

/// Where an address leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Shared(Location),
    Local(u32),
    /// A parameter's index, and an offset.
    Param(u16, u32),
    /// Global or constant memory.
    Global,
    Unknown,
}

impl Target {
    /// The word that the checker gets for it.
    pub fn word(self) -> Option<u64> {
        match self {
            Self::Shared((rank, offset)) => Some(Pointer::Shared { rank, offset }.encode()),
            Self::Local(_) | Self::Param(..) | Self::Global => Some(Pointer::Other(0).encode()),
            Self::Unknown => None,
        }
    }
}

pub fn shared_base(rank: u32) -> u32 {
    (rank << RANK_SHIFT) + SHARED_BASE
}

pub fn is_in_local(address: u32, variable: u16) -> bool {
    address >> VARIABLE_SHIFT == u32::from(variable) + 1
}

/// The value of a constant in one warp of the cluster.
pub fn constant(kernel: &SurveyedKernel<'_>, constant: Constant, warp: u32) -> Row {
    let shape = &kernel.shape;
    let (rank, first) = (warp / shape.warps(), warp % shape.warps() * WARP_SIZE);
    let each =
        |of: &dyn Fn(u32) -> u32| Row::new(u32::MAX, |lane| Value::of(of(lane as u32).into()));
    let range = match constant {
        Constant::Lane => return each(&|lane| lane),
        Constant::ThreadIndex(axis) => return each(&|lane| shape.thread_index(first + lane)[axis]),
        Constant::Any(range) if range.is_exact() => range,
        Constant::Any(_) | Constant::BlockIndex(_) | Constant::GridSize(_) => return Row::UNKNOWN,
    };
    let start = match range.origin {
        Origin::Number => 0,
        Origin::Shared { symbol, .. } => {
            shared_base(rank) + kernel.layout.symbols[usize::from(symbol)].bytes.start
        }
        Origin::Local {
            variable: index, ..
        }
        | Origin::Param(index)
            if index < 1 << 11 =>
        {
            (u32::from(index) + 1) << VARIABLE_SHIFT
        }
        Origin::Local { .. } | Origin::Param(_) | Origin::Buffer(_) => return Row::UNKNOWN,
    };
    Row::Same(Value::of(
        range.start.wrapping_add(start.into()) & ones(range.bits),
    ))
}

fn overlap((a, a_bytes): (u32, u32), (b, b_bytes): (u32, u32)) -> bool {
    a < b.saturating_add(b_bytes) && b < a.saturating_add(a_bytes)
}

impl Turn<'_, '_> {
    /// A value that lasts for the whole launch. If it is not known, it is a symbol within `bounds`.
    fn named(&mut self, name: Name, bounds: Interval, bits: u8) -> Value {
        let value = self.state.values.get(&name).copied();
        let value = value.unwrap_or_else(|| self.evaluator((0, 0), true).fresh(64, bounds));
        self.state.values.insert(name, value);
        let sums = &mut self.machine.sums;
        sums.linear(value, 64)
            .map_or(Value::UNKNOWN, |sum| sums.value(&sum, bits))
    }

    pub(super) fn special(&mut self, special: Special) -> Result<Value, Stop> {
        let (kernel, inputs, rank) = (self.machine.kernel, self.machine.inputs, self.rank());
        let extents @ [width, height, _] = kernel.module.function(kernel.entry).cluster();
        let within = [rank % width, rank / width % height, rank / width / height];
        let number = |n: u32| Value::of(n.into());
        Ok(match special {
            Special::Rank => number(rank),
            Special::IndexInCluster(axis) => number(within[axis]),
            Special::Variable(name) => {
                self.named(Name::Variable(name), Interval::new(1, MAX_ADDRESS), 64)
            }
            Special::GridSize(axis) => inputs.blocks(axis).map_or_else(
                || {
                    self.named(
                        Name::GridSize(axis),
                        Interval::new(1, MAX_GRID[axis].into()),
                        32,
                    )
                },
                number,
            ),
            Special::ClusterIndex(axis) => {
                self.machine.record.axes[axis] = true;
                let clusters = inputs
                    .blocks(axis)
                    .unwrap_or(MAX_GRID[axis])
                    .div_ceil(extents[axis]);
                let bounds = Interval::new(0, i128::from(clusters) - 1);
                let index = self.named(Name::ClusterIndex(axis), bounds, 32);
                self.evaluator((0, 0), false).settle(index, 32)
            }
            Special::BlockIndex(axis) => {
                let cluster = self.special(Special::ClusterIndex(axis))?;
                let mut evaluator = self.evaluator((0, 0), false);
                let mut apply =
                    |operation, a, b| evaluator.apply(operation, &[(a, 32), (number(b), 32)]);
                let first = apply(Operation::Multiply, cluster, extents[axis])?;
                apply(Operation::Add, first, within[axis])?
            }
        })
    }

    pub(super) fn map_address(&mut self, path: &Path, op: &Operator) -> Result<Row, Stop> {
        let [addresses, ranks] = [0, 1].map(|index| self.numbers(path, op.step.from[index]));
        let Some((addresses, ranks)) = addresses?.zip(ranks?) else {
            return Ok(Row::UNKNOWN);
        };
        let size = u64::from(self.machine.kernel.cluster_size());
        if ranks.lanes_where(path.lanes, |rank| rank >= size) != 0 {
            return doubt(
                "`mapa` may name a block that the cluster does not have",
                op.step.place,
            );
        }
        let others = !(u64::from(u32::MAX << RANK_SHIFT));
        let mapped = |lane| Value::of(addresses.get(lane) & others | ranks.get(lane) << RANK_SHIFT);
        Ok(Row::new(path.lanes, mapped))
    }

    /// Where each lane's address leads. If that is shared memory, it is asked for until it is known.
    pub(super) fn targets(
        &mut self,
        path: &Path,
        row: &Row,
        space: Option<Space>,
    ) -> Result<Row<Target>, Stop> {
        let (own, size) = (self.rank(), self.machine.kernel.cluster_size());
        // A pointer that memory holds may be to shared memory, wherever a card has its window.
        let is_wary = self.machine.foresees_loads && space.is_none();
        if is_wary && self.are_allocated(row, path.lanes) {
            return Ok(Row::Same(Target::Global));
        }
        let evaluator = self.evaluator(path.at, true);
        let shared = |address: u32, names_rank: bool| {
            let rank = Some(address >> RANK_SHIFT).filter(|&rank| names_rank && rank < size);
            let rank = rank.unwrap_or(own);
            Target::Shared((rank, address.wrapping_sub(shared_base(rank))))
        };
        let param = |address: u32| match (address >> VARIABLE_SHIFT).checked_sub(1) {
            Some(index) => Target::Param(index as u16, address % (1 << VARIABLE_SHIFT)),
            None => Target::Unknown,
        };
        let target = |value: Value| {
            let is_below_windows = || {
                let sum = evaluator.sums.linear(value, 64);
                let ends = sum.and_then(|sum| evaluator.known.facts.bounds(&sum).ends());
                ends.is_some_and(|(low, high)| -MAX_ADDRESS < low && high < SHARED_WINDOW.into())
            };
            if matches!(space, Some(Space::Global | Space::Const))
                || space.is_none() && !is_wary && is_below_windows()
            {
                return Ok(Target::Global);
            }
            let Some(address) = evaluator.number(value, 64)? else {
                return Ok::<_, Stop>(Target::Unknown);
            };
            let (window, low) = (address >> 32 << 32, address as u32);
            Ok(match (space, window) {
                (Some(Space::Shared), _) => shared(low, false),
                (Some(Space::SharedCluster), _) | (None, SHARED_WINDOW) => shared(low, true),
                (Some(Space::Local), _) | (None, LOCAL_WINDOW) => Target::Local(low),
                (Some(Space::Param), _) | (None, PARAM_WINDOW) => param(low),
                _ => Target::Unknown,
            })
        };
        row.try_map(path.lanes, target)
    }

    pub(super) fn load(
        &mut self,
        path: &Path,
        op: &Operator,
        space: Option<Space>,
        is_site: bool,
        trust: Trust,
    ) -> Result<Row, Stop> {
        let (lanes, addresses) = (path.lanes, self.row(path, op.step.from[0]).clone());
        let bits = op.step.to.map_or(64, |to| self.bits(to));
        let targets = self.targets(path, &addresses, space)?;
        let is_alone = lanes.is_power_of_two() && !self.is_uncertain;
        let is_common = targets.common(lanes).is_some() && !self.is_uncertain;
        if targets == Row::Same(Target::Global) {
            if let Some(words) = self.foresee(op, &addresses, lanes)? {
                return Ok(words);
            }
            return Ok(Row::Same(self.load_global(
                path,
                op,
                addresses.common(lanes),
                trust,
            )));
        }
        let lanes = match targets {
            Row::Same(Target::Local(_)) | Row::Each(_) => lanes,
            Row::Same(_) => 1,
        };
        Ok(Row::new(lanes, |lane| match targets.get(lane) {
            Target::Param(index, offset) => self.argument(index, offset, bits),
            Target::Local(address) => {
                (path.locals.get(&(address, bits))).map_or(Value::UNKNOWN, |row| row.get(lane))
            }
            // A load that is not a site is not known to be free of races.
            Target::Shared(_) if !is_site => Value::UNKNOWN,
            Target::Shared(_) if trust == Trust::Atomic && is_alone => self.fresh(bits),
            Target::Shared(at) if trust != Trust::Atomic => {
                let (name, values) = (Name::Shared(at, bits), &self.state.values);
                let has_room = is_common && values.len() < MAX_SHARED_VALUES;
                let known = values.get(&name).copied();
                if let Some(number) = self.shared_number(at, bits).filter(|_| known.is_none()) {
                    return Value::of(number);
                }
                let value = known.or_else(|| has_room.then(|| self.fresh(bits)));
                self.state.values.extend(value.map(|value| (name, value)));
                value.unwrap_or(Value::UNKNOWN)
            }
            Target::Shared(_) | Target::Global | Target::Unknown => Value::UNKNOWN,
        }))
    }

    /// So many bits of shared memory, if each byte is part of a number that has been stored.
    fn shared_number(&self, (rank, offset): Location, bits: u8) -> Option<u64> {
        let byte = |at: u32| {
            let near =
                Name::Shared((rank, at.saturating_sub(7)), 0)..=Name::Shared((rank, at), u8::MAX);
            self.state.values.range(near).find_map(|(&name, value)| {
                let Name::Shared((_, start), width) = name else {
                    return None;
                };
                let shift = Some(8 * (at - start)).filter(|&shift| shift < width.into())?;
                Some(value.number()? >> shift & 0xff)
            })
        };
        (0..u32::from(bits.div_ceil(8))).try_rfold(0, |high, index| {
            Some(high << 8 | byte(offset.checked_add(index)?)?)
        })
    }

    fn argument(&mut self, index: u16, offset: u32, bits: u8) -> Value {
        let subject = Asked::Field(bits);
        let query = Query {
            index,
            offset,
            subject,
        };
        let bounds = match self.machine.inputs.read(Input::Argument(query)) {
            Some(crate::Value::Number(number)) => return Value::of(number & ones(bits)),
            Some(crate::Value::Address) if self.machine.foresees_loads => {
                let address = self.machine.inputs.look(Look::Pointer(index, offset));
                return address.map_or(Value::UNKNOWN, Value::of);
            }
            Some(crate::Value::Address) => Interval::new(1, MAX_ADDRESS),
            None => Interval::of_width(bits),
        };
        self.named(Name::Argument(query), bounds, bits)
    }

    /// `address` is the one that all lanes give, if they agree.
    fn load_global(
        &mut self,
        path: &Path,
        op: &Operator,
        address: Option<Value>,
        trust: Trust,
    ) -> Value {
        let (address, is_alone) = (
            address.filter(|at| at.is_known()),
            path.lanes.is_power_of_two(),
        );
        let lanes_agree =
            address.is_some() && matches!(trust, Trust::ReadOnly | Trust::Unwritten | Trust::Plain);
        if self.is_uncertain || !(is_alone || lanes_agree) {
            return Value::UNKNOWN;
        }
        let bits = op.step.to.map_or(64, |to| self.bits(to));
        self.machine.record.loads.extend(op.guard);
        let bounds = match op
            .guard
            .is_some_and(|guard| self.machine.guarded.contains(&guard))
        {
            true => Interval::new(Guard::RANGE.start.into(), i128::from(Guard::RANGE.end) - 1),
            false => Interval::of_width(bits),
        };
        let lasts = match trust {
            Trust::ReadOnly => Some(true),
            Trust::Unwritten => Some(self.is_apart_from_writes(op)),
            Trust::Plain | Trust::Volatile | Trust::Atomic => None,
        };
        let mut evaluator = self.evaluator(path.at, true);
        match address.zip(lasts) {
            Some((address, lasts)) => evaluator.result_of(
                Function::Load { bits, lasts },
                &[(address, 64)],
                bits,
                bounds,
            ),
            None => evaluator.fresh(bits, bounds),
        }
    }

    /// Whether a load reads other allocations than all that the kernel writes.
    fn is_apart_from_writes(&self, load: &Operator) -> bool {
        let (Some(read), Some(written)) = (&load.pointers, &self.machine.code.writes.through)
        else {
            return false;
        };
        let is_apart = |&(index, offset): &Field, &(other, at): &Field| {
            self.ask(index, offset, Asked::IsApartFrom(other, at)) == Some(1)
        };
        read.iter().all(|a| written.iter().all(|b| is_apart(a, b)))
    }

    pub(super) fn store(
        &mut self,
        path: &mut Path,
        op: &Operator,
        space: Option<Space>,
    ) -> Result<(), Stop> {
        let [addresses, values] = [0, 1].map(|index| self.row(path, op.step.from[index]).clone());
        let (targets, bits) = (
            self.targets(path, &addresses, space)?,
            self.bits(op.step.from[1]),
        );
        let values = if self.is_uncertain {
            Row::UNKNOWN
        } else {
            values.without_peeks(path.lanes)
        };
        let bytes = |bits: u8| u32::from(bits.div_ceil(8));
        let mut rest = path.lanes;
        while let Some(first) = each_lane(rest).next() {
            let target = targets.get(first);
            let lanes = targets.lanes_where(rest, |other| other == target);
            rest &= !lanes;
            match target {
                Target::Local(address) => {
                    let (key, all) = ((address, bits), path.lanes);
                    let old = path.locals.remove(&key).unwrap_or(Row::UNKNOWN);
                    (path.locals).retain(|&(at, other), _| {
                        !overlap((at, bytes(other)), (address, bytes(bits)))
                    });
                    let new = Row::new(all, |lane| {
                        if lanes >> lane & 1 == 1 {
                            &values
                        } else {
                            &old
                        }
                        .get(lane)
                    });
                    path.locals
                        .extend((new != Row::UNKNOWN).then_some((key, new)));
                }
                Target::Shared(at) => {
                    self.overwrite(at, bytes(bits));
                    let has_room = self.state.values.len() < MAX_SHARED_VALUES;
                    let value = values
                        .common(lanes)
                        .filter(|&value| has_room && value != Value::UNKNOWN);
                    self.state
                        .values
                        .extend(value.map(|value| (Name::Shared(at, bits), value)));
                }
                // If it may be shared memory, its event has raised a doubt.
                Target::Unknown if matches!(space, None | Some(Space::Local)) => {
                    path.locals.clear()
                }
                Target::Unknown | Target::Global | Target::Param(..) => {}
            }
        }
        Ok(())
    }

    /// Forgets the values in some bytes of shared memory.
    pub(super) fn overwrite(&mut self, (rank, offset): Location, bytes: u32) {
        let [first, end] = [offset.saturating_sub(7), offset.saturating_add(bytes)];
        let is_hit = |name: &Name, _: &mut Value| matches!(*name, Name::Shared((_, at), bits) | Name::Copied((_, at), bits) if overlap((at, bits.div_ceil(8).into()), (offset, bytes)));
        for name in [Name::Shared, Name::Copied] {
            let range = name((rank, first), 0)..name((rank, end), 0);
            self.state.values.extract_if(range, is_hit).for_each(drop);
        }
    }
}
