//! The modifiers of one opcode, which are taken as they are understood.

use grace_ptx::{Space, Type};

use crate::{Ordering, Scope, Unknown, Update};

/// More than any instruction has.
const CAPACITY: usize = 16;

pub(super) type Read<T> = Result<T, Unknown>;

/// Those that have not been taken, in order.
pub(super) struct Modifiers<'a> {
    parts: [&'a str; CAPACITY],
    count: usize,
}

impl<'a> Modifiers<'a> {
    pub fn new(modifiers: impl Iterator<Item = &'a str>) -> Read<Self> {
        let (mut parts, mut count) = ([""; CAPACITY], 0);
        for modifier in modifiers {
            *parts.get_mut(count).ok_or(Unknown::FORM)? = modifier;
            count += 1;
        }
        Ok(Self { parts, count })
    }

    pub fn rest(&self) -> &[&'a str] {
        &self.parts[..self.count]
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.rest().contains(&modifier)
    }

    /// Takes the first that `parse` knows.
    pub fn take_with<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut parts = self.rest().iter().enumerate();
        let (index, found) = parts.find_map(|(index, part)| Some((index, parse(part)?)))?;
        self.parts.copy_within(index + 1..self.count, index);
        self.count -= 1;
        Some(found)
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.choose(&[(modifier, ())]).is_some()
    }

    /// Takes one of several, and gives what it stands for.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|part| Some(choices.iter().find(|(name, _)| *name == part)?.1))
    }

    /// Like [`Modifiers::take_with`], where the instruction is malformed without one.
    pub fn require<T>(&mut self, parse: fn(&str) -> Option<T>, cause: &'static str) -> Read<T> {
        self.take_with(parse).ok_or(Unknown::Malformed(cause))
    }

    /// Like [`Modifiers::choose`], where the instruction is malformed without one.
    pub fn one_of<T: Copy>(&mut self, choices: &[(&str, T)], cause: &'static str) -> Read<T> {
        self.choose(choices).ok_or(Unknown::Malformed(cause))
    }

    pub fn space(&mut self) -> Option<Space> {
        self.take_with(Space::from_name)
    }

    pub fn ordering(&mut self) -> Option<Ordering> {
        self.choose(&[
            ("relaxed", Ordering::Relaxed),
            ("acquire", Ordering::Acquire),
            ("release", Ordering::Release),
            ("acq_rel", Ordering::AcqRel),
        ])
    }

    pub fn scope(&mut self) -> Option<Scope> {
        self.choose(&[
            ("cta", Scope::Block),
            ("cluster", Scope::Cluster),
            ("gpu", Scope::Device),
            ("sys", Scope::System),
        ])
    }

    pub fn update(&mut self) -> Read<Update> {
        let cause = "needs one of .and, .or, .xor, .add, .min, .max, .inc, .dec, .exch, .cas";
        self.require(Update::from_name, cause)
    }

    /// The types are left for those who compute with them.
    pub fn types(&self) -> impl DoubleEndedIterator<Item = Type> {
        self.rest().iter().filter_map(|part| Type::from_name(part))
    }
}
