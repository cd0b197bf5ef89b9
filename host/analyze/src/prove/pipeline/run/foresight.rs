//! Gives loads the words that global memory holds before the launch.
//!
//! Those are only guesses. A run checks each such load against them, and until one differs it does
//! just what the proof has followed.

use super::memory::SHARED_WINDOW;
use super::{Stop, Turn, doubt};
use crate::Look;
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::state::{Row, each_lane};

/// The most words that one proof rests on, and the most generic addresses. Each launch reads them all.
const MAX_LOOKS: usize = 4096;

impl Turn<'_, '_> {
    /// What each lane loads from global memory, if that is to be foreseen.
    pub(super) fn foresee(
        &mut self,
        op: &Operator,
        addresses: &Row,
        lanes: u32,
    ) -> Result<Option<Row>, Stop> {
        let machine = &mut *self.machine;
        let Some(guard) = op.foreseeable.filter(|_| machine.foresees_loads) else {
            return Ok(None);
        };
        let Ok(addresses) = addresses.try_map(lanes, |address| address.number().ok_or(())) else {
            return Ok(None);
        };
        machine.record.foreseen.insert(guard);
        let words = &mut machine.record.words;
        let mut word = |address: u64| {
            if !address.is_multiple_of((guard.bits / 8).into()) || words.len() > MAX_LOOKS {
                return None;
            }
            let word = machine.inputs.look(Look::Word(address, guard.bits))?;
            words.insert(guard.key(address), word);
            Some(Value::of(word))
        };
        match addresses.try_map(lanes, |address| word(address).ok_or(())) {
            Ok(row) => Ok(Some(row)),
            Err(()) => doubt("a load cannot be foreseen", op.step.place),
        }
    }

    /// Whether each lane's generic address is a number that lies in an allocation.
    pub(super) fn are_allocated(&mut self, addresses: &Row, lanes: u32) -> bool {
        let machine = &mut *self.machine;
        each_lane(lanes).all(|lane| {
            // The windows of the other spaces lie above every allocation.
            let address = addresses.get(lane).number();
            address
                .filter(|&address| address < SHARED_WINDOW)
                .is_some_and(|address| {
                    machine.allocated.contains(&address)
                        || machine.allocated.len() < MAX_LOOKS
                            && machine.inputs.look(Look::IsAllocated(address)).is_some()
                            && machine.allocated.insert(address)
                })
        })
    }
}
