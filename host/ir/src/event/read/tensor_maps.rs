//! A kernel's changes to tensor maps.

use super::{Reach, Reader, literal};
use crate::{Capture, Event, MapEdit, MapField, Space, TensorMapEdit};

impl Reader<'_> {
    pub(super) fn tensor_map(&mut self, edit: TensorMapEdit) -> Option<Event> {
        match edit {
            TensorMapEdit::Replace(space) => self.replace_field(space).map(Event::EditMap),
            TensorMapEdit::Publish => {
                let from = self.operands.get(1)?.address()?;
                let address = self.reach(Reach::new(from, Some(Space::Shared), false, 16))?;
                Some(Event::PublishMap { address })
            }
        }
    }

    fn replace_field(&mut self, space: Option<Space>) -> Option<MapEdit> {
        let (map, dimension, value) = match self.operands {
            [map, value] => (map.address()?, 0, value),
            [map, dimension, value] => (map.address()?, literal(dimension)?, value),
            _ => return None,
        };
        let field = (self.instruction.opcode.modifiers()).find_map(MapField::from_name);
        let digest = |is_after| Capture::EditedMap {
            address: map.clone(),
            space,
            is_after,
        };
        Some(MapEdit {
            address: self.reach(Reach::new(map, space, true, 16))?,
            field,
            dimension,
            value: self.value_or(field.and(Some(value)), 0)?,
            before: self.captures.one(digest(false)),
            after: self.captures.one(digest(true)),
        })
    }
}
