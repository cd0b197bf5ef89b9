//! Finds the box of the tensor map that a copy names: an argument, one that an argument points to,
//! or one that the kernel has made, from nothing or from a copy of an argument.

use grace_ir::MapEdit;
use grace_ptx::{Place, Space};

use super::events::location;
use super::memory::Target;
use super::{Stop, Turn, doubt};
use crate::prove::pipeline::code::{Field, Operator};
use crate::prove::pipeline::numbers::{Linear, Value};
use crate::prove::pipeline::state::{MapDraft, Name, Path, Replacement, Row, each_lane};
use crate::{Asked, Input, Query};

pub const MAP_BYTES: u32 = 128;
/// The most maps of the kernel's own that are remembered.
const MAX_PUBLISHED: usize = 16;

impl Turn<'_, '_> {
    /// The box of the map at each lane's generic address.
    pub(super) fn boxes(
        &mut self,
        path: &Path,
        addresses: &Row,
        at: Option<Place>,
    ) -> Result<Row<u64>, Stop> {
        let targets = self.targets(path, addresses, None)?;
        Row::try_new(path.lanes, |lane| {
            let shape = match targets.get(lane) {
                Target::Param(index, offset) => self.ask(index, offset, Asked::Box),
                Target::Global | Target::Unknown => self.box_in_memory(addresses.get(lane)),
                Target::Shared(_) | Target::Local(_) => None,
            };
            shape.map_or_else(
                || doubt("a tensor map's box is not known before the launch", at),
                Ok,
            )
        })
    }

    pub(super) fn ask(&self, index: u16, offset: u32, subject: Asked) -> Option<u64> {
        match self.machine.inputs.read(Input::Argument(Query {
            index,
            offset,
            subject,
        }))? {
            crate::Value::Number(number) => Some(number),
            crate::Value::Address => None,
        }
    }

    fn box_in_memory(&self, address: Value) -> Option<u64> {
        let writes = &self.machine.code.writes;
        if writes.reach_maps || self.machine.traced.publish_maps() {
            let is_there =
                |map: &&(Value, u64)| !writes.replace_maps && address.beyond(map.0) == Some(0);
            return self.state.published.iter().find(is_there).map(|map| map.1);
        }
        self.state.values.iter().find_map(|(name, &pointer)| {
            let Name::Argument(Query {
                index,
                offset,
                subject: Asked::Field(64),
            }) = *name
            else {
                return None;
            };
            self.ask(index, offset, Asked::BoxBehind(address.beyond(pointer)?))
        })
    }

    /// Notes where some bits of shared memory come from. The last part of a whole map makes a draft.
    pub(super) fn copy_argument(
        &mut self,
        path: &Path,
        op: &Operator,
        space: Option<Space>,
        bits: u8,
    ) -> Result<(), Stop> {
        if self.is_uncertain {
            return Ok(());
        }
        let [to, from] = [0, 1].map(|index| self.row(path, op.step.from[index]).clone());
        let (to, from) = (
            self.targets(path, &to, space)?,
            self.targets(path, &from, Some(Space::Param))?,
        );
        // Lanes that store to one place may differ, and then either could be the last.
        let is_alone = |lane| {
            to.lanes_where(path.lanes, |at| at == to.get(lane))
                .is_power_of_two()
        };
        for lane in each_lane(path.lanes).filter(|&lane| is_alone(lane)) {
            let (Target::Shared(at @ (rank, offset)), Target::Param(index, field)) =
                (to.get(lane), from.get(lane))
            else {
                continue;
            };
            let origin = |field: u32| Value::of(u64::from(index) << 32 | u64::from(field));
            self.state
                .values
                .insert(Name::Copied(at, bits), origin(field));
            let Some(first) = field.checked_sub(offset % MAP_BYTES) else {
                continue;
            };
            let start = offset - offset % MAP_BYTES;
            let is_whole = (0..MAP_BYTES).step_by(bits.div_ceil(8).into()).all(|part| {
                self.state
                    .values
                    .get(&Name::Copied((rank, start + part), bits))
                    == Some(&origin(first + part))
            });
            if is_whole {
                let draft = MapDraft {
                    copied: self.ask(index, first, Asked::Box),
                    replacements: Vec::new(),
                };
                self.state.drafts.insert((rank, start), draft);
                self.overwrite((rank, start), MAP_BYTES);
            }
        }
        Ok(())
    }

    pub(super) fn edit_map(
        &mut self,
        edit: &MapEdit,
        words: &[u64],
        at: Option<Place>,
    ) -> Result<(), Stop> {
        let Some(field) = edit.field else {
            return Ok(());
        };
        let Some(map) = location(words[edit.address]) else {
            return doubt(
                "the kernel changes the box of a tensor map in global memory",
                at,
            );
        };
        let (dimension, value) = (edit.dimension, words[edit.value] as u32);
        let draft = self.state.drafts.entry(map).or_default();
        draft.copied = None;
        draft
            .replacements
            .retain(|earlier| (earlier.field, earlier.dimension) != (field, dimension));
        draft.replacements.push(Replacement {
            field,
            dimension,
            value,
        });
        Ok(())
    }

    /// An address as the one argument that is an address in it, and what is added to that.
    fn based(&self, address: Value) -> Option<(Field, Linear)> {
        let (sums, sum) = (&self.machine.sums, self.machine.sums.linear(address, 64)?);
        let mut bases = self.state.values.iter().filter_map(|(name, &value)| {
            let Name::Argument(query) = *name else {
                return None;
            };
            let base = sums.linear(value, 64)?;
            let is_in_it = matches!(base.terms[..], [(symbol, 1)] if sum.factor(symbol) == 1)
                && self.machine.inputs.read(Input::Argument(query)) == Some(crate::Value::Address);
            Some((
                (query.index, query.offset),
                sum.minus(&base).filter(|_| is_in_it)?,
            ))
        });
        bases.next().filter(|_| bases.next().is_none())
    }

    /// Whether the maps at two addresses are sure not to overlap. Libraries pass several pointers into
    /// one workspace.
    fn are_apart(&self, ours: Value, theirs: Value) -> Option<bool> {
        let (((index, offset), ours), (other @ (other_index, at), theirs)) =
            (self.based(ours)?, self.based(theirs)?);
        let between = match () {
            () if (index, offset) == other => 0,
            () if self
                .ask(index, offset, Asked::IsApartFrom(other_index, at))
                .is_some() =>
            {
                return Some(true);
            }
            () => self.ask(index, offset, Asked::Beyond(other_index, at))? as i64,
        };
        let distance = ours.minus(&theirs)?.plus(between.into())?;
        let (low, high) = self.state.known.facts.bounds(&distance).ends()?;
        // Addresses wrap, so the distance is bounded from above too.
        let apart = i128::from(MAP_BYTES)..i64::MAX.into();
        Some(
            [[low, high], [high, low].map(i128::saturating_neg)]
                .iter()
                .any(|ends| ends.iter().all(|end| apart.contains(end))),
        )
    }

    pub(super) fn publish_map(
        &mut self,
        path: &Path,
        op: &Operator,
        from: &Row<u64>,
    ) -> Result<(), Stop> {
        let to = op
            .step
            .from
            .last()
            .and_then(|&slot| self.row(path, slot).common(path.lanes));
        let draft = from
            .common(path.lanes)
            .and_then(|word| self.state.drafts.get(&location(word)?));
        let shape = draft.and_then(|draft| {
            draft
                .copied
                .or_else(|| (self.machine.box_of)(&draft.replacements))
        });
        let (Some(to), Some(shape)) = (to.filter(|to| to.is_known()), shape) else {
            return doubt(
                "the box or the place of a tensor map that the kernel makes is not known",
                op.step.place,
            );
        };
        // The others have been held against this one before.
        if self.state.published.contains(&(to, shape)) {
            return Ok(());
        }
        // A map that may lie at the same place is lost, unless it has the same box.
        let mut published = std::mem::take(&mut self.state.published);
        published.retain(|&(other, other_shape)| match to.beyond(other) {
            Some(distance) => distance.unsigned_abs() >= MAP_BYTES.into(),
            None => other_shape == shape || self.are_apart(to, other).unwrap_or(false),
        });
        self.state.published = published;
        self.state.published.push((to, shape));
        let excess = self.state.published.len().saturating_sub(MAX_PUBLISHED);
        self.state.published.drain(..excess);
        Ok(())
    }
}
