//! Whether a traced kernel keeps histories, and how each of its records is then laid out.

use grace_analyze::{Moment, TracedInstruction, TracedInstructions};
use grace_ir::{Capture, Event, MbarrierEvent};
use grace_ptx::{Function, Immediate, Module, Operand, Space, Type};

/// How much of a trace can reach the host. Each holds more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail {
    /// Each thread's history, without the values that it stores. That shows every race, but not
    /// whether two writes that race agree.
    Patterns,
    /// The histories, and the values if the host asks for them.
    Values,
    /// Every event, as it happens.
    Events,
}

/// How one capture is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// It is always this, and is left out.
    Constant(u64),
    /// In 32 bits of the record.
    Narrow,
    /// In 64 bits of it.
    Wide,
    /// A pointer into the block's own shared memory, as its offset in 32 bits.
    Offset {
        /// Whether the thread's base is taken off.
        is_relative: bool,
    },
    /// A pointer in 64 bits, less the thread's base. It is 0 if it is not into shared memory.
    Relative,
    /// It only tells whether two writes agree. It goes among the thread's values, in 32 bits or in 64.
    Value {
        /// Whether it takes 64.
        is_wide: bool,
    },
    /// It is such a value, and is not kept.
    Dropped,
}

/// The fields of one traced instruction, one for each capture. A record starts with the
/// instruction's number in 32 bits, and is padded to whole words, as are its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout(pub Vec<Field>);

impl Layout {
    /// One for each of `traced`, unless the host must be sent every event in its order.
    pub(crate) fn of_all(
        module: &Module,
        traced: &TracedInstructions,
        detail: Detail,
    ) -> Option<Vec<Self>> {
        let events = || traced.all.iter().map(|traced| traced.event);
        // Only a trace that is sent as it goes can show that every warp is stuck at a barrier. In a
        // kernel with mbarriers some thread is always polling, so a hang is not told there either way.
        let has_counts = |traced: &TracedInstruction| {
            matches!(traced.event, Event::Barrier { .. }) && !traced.is_for_all()
        };
        let can_tell_hang =
            traced.all.iter().any(has_counts) && !events().any(Event::is_mbarrier_wait);
        let layout = |traced: &TracedInstruction| {
            Self::of(module.function(traced.place.function), traced, detail)
        };
        (detail < Detail::Events && traced.all.iter().all(can_replay) && !can_tell_hang)
            .then(|| traced.all.iter().map(layout).collect())
    }

    fn of(function: &Function, traced: &TracedInstruction, detail: Detail) -> Self {
        let field = |capture: &Capture| match capture {
            Capture::Before(Operand::Immediate(Immediate::Int(n))) => Field::Constant(*n as u64),
            Capture::Before(Operand::Reg(reg)) | Capture::After(Operand::Reg(reg))
                if let ty = function.registers[reg.index()]
                    && (ty == Type::Pred || ty.bytes() <= 4) =>
            {
                Field::Narrow
            }
            Capture::SharedBase | Capture::RowWord { .. } => Field::Narrow,
            Capture::Address(_, Some(Space::Shared)) => Field::Offset { is_relative: false },
            _ => Field::Wide,
        };
        let mut all: Vec<Field> = traced.captures.iter().map(field).collect();
        let fields = all.as_mut_slice();
        let positions = Vec::from_iter(0..fields.len());
        let positions = positions.as_slice();
        let (address, values) = match traced.event {
            Event::Access {
                address, stored, ..
            }
            | Event::Tiles {
                address, stored, ..
            } => (Some(address), positions[stored].to_vec()),
            Event::Copy { to, from, limit } => (Some(to), vec![positions[from], positions[limit]]),
            Event::Rows(rows) => (
                None,
                Vec::from_iter(rows.stored.map(|word| positions[word])),
            ),
            Event::Atomic(atomic) => (Some(atomic.address), Vec::new()),
            // Whatever is not singled out here stays in the record, which is always right.
            _ => (None, Vec::new()),
        };
        if let Some(field) = address.map(|address| &mut fields[positions[address]]) {
            *field = match *field {
                Field::Offset { .. } => Field::Offset { is_relative: true },
                _ => Field::Relative,
            };
        }
        for position in values {
            if let field @ (Field::Narrow | Field::Wide) = fields[position] {
                let is_wide = field == Field::Wide;
                fields[position] = match detail {
                    Detail::Patterns => Field::Dropped,
                    Detail::Values | Detail::Events => Field::Value { is_wide },
                };
            }
        }
        Self(all)
    }

    /// The words of a record.
    pub fn words(&self) -> u32 {
        let halves = self.0.iter().map(|field| match field {
            Field::Constant(_) | Field::Value { .. } | Field::Dropped => 0,
            Field::Narrow | Field::Offset { .. } => 1,
            Field::Wide | Field::Relative => 2,
        });
        (1 + halves.sum::<u32>()).div_ceil(2)
    }

    /// The words of its values.
    pub fn value_words(&self) -> u32 {
        let halves = self.0.iter().map(|field| match *field {
            Field::Value { is_wide } => 1 + u32::from(is_wide),
            _ => 0,
        });
        halves.sum::<u32>().div_ceil(2)
    }
}

/// Whether the threads' own records say what it pairs with. A flag, a phase that is named by a
/// token, an edit of a tensor map and an allocation all depend on when they ran.
fn can_replay(traced: &TracedInstruction) -> bool {
    match traced.moment {
        Moment::Whenever | Moment::Before => !matches!(traced.event, Event::Tcgen05(_)),
        Moment::After => matches!(
            traced.event,
            Event::Mbarrier {
                action: MbarrierEvent::Wait {
                    parity: Some(_),
                    ..
                },
                ..
            }
        ),
        Moment::Together => false,
    }
}
