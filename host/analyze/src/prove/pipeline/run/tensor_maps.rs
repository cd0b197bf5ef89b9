//! Finds the box of the tensor map that a copy names: an argument, one that an argument points to,
//! or one that the kernel has made.

use grace_ir::{Event, MapEdit};
use grace_ptx::Place;

use super::events::location;
use super::memory::Target;
use super::{Stop, Turn, doubt};
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::state::{Name, Path, Replacement, Row};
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
        let mut events = self.machine.traced.all.iter().map(|traced| traced.event);
        let publishes = |event| matches!(event, Event::PublishMap { .. });
        if self.machine.code.writes.reach_maps || events.any(publishes) {
            let is_there = |map: &&(Value, u64)| address.beyond(map.0) == Some(0);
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
        draft.retain(|earlier| (earlier.field, earlier.dimension) != (field, dimension));
        draft.push(Replacement {
            field,
            dimension,
            value,
        });
        Ok(())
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
        let shape = draft.and_then(|draft| (self.machine.box_of)(draft));
        let (Some(to), Some(shape)) = (to.filter(|to| to.is_known()), shape) else {
            return doubt(
                "the box or the place of a tensor map that the kernel makes is not known",
                op.step.place,
            );
        };
        // A map that may lie at the same place is lost, unless it has the same box.
        self.state
            .published
            .retain(|&(other, other_shape)| match to.beyond(other) {
                Some(distance) => distance.unsigned_abs() >= MAP_BYTES.into(),
                None => other_shape == shape,
            });
        self.state.published.push((to, shape));
        let excess = self.state.published.len().saturating_sub(MAX_PUBLISHED);
        self.state.published.drain(..excess);
        Ok(())
    }
}
