//! Descriptions and events as text, for snapshots and for debugging.

use std::fmt::{self, Display, Formatter};

use grace_ptx::Operand;

use crate::{Capture, Description, Observation, Space};

fn space_name(space: Option<Space>) -> &'static str {
    space.map_or("generic", Space::name)
}

/// The family with its fields, then a line for each footprint and one of the predicates that hold.
impl Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")?;
        for footprint in self.footprints() {
            let verb = match (footprint.reads, footprint.writes) {
                (true, true) => "reads and writes",
                (true, false) => "reads",
                (false, _) => "writes",
            };
            write!(f, "\n{verb} {}", space_name(footprint.space))?;
        }
        let predicates = [
            (self.is_pure(), "is pure"),
            (self.ends_run(), "ends a run"),
            (self.may_affect_races(), "may affect races"),
            (self.may_synchronise(), "may synchronise"),
            (self.may_wait(), "may wait"),
            (self.may_reach_further(), "may reach further"),
            (self.may_read_destination(), "may read its destination"),
        ];
        let holding = predicates.iter().filter(|(holds, _)| *holds);
        for (index, (_, name)) in holding.enumerate() {
            write!(f, "{}{name}", if index == 0 { "\n" } else { ", " })?;
        }
        Ok(())
    }
}

/// The event with its fields, then a line for each word and for each reach.
impl Display for Observation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.event)?;
        let list = |operands: &[Operand]| Operand::Vector(operands.to_vec());
        for (word, capture) in self.captures.iter().enumerate() {
            write!(f, "\n#{word} = ")?;
            match capture {
                Capture::Address(address, space) => {
                    let operand = Operand::Address(address.clone());
                    write!(f, "{} {operand}", space_name(*space))
                }
                Capture::Before(operand) => write!(f, "{operand}"),
                Capture::After(operand) => write!(f, "{operand} afterwards"),
                Capture::StoredWord(address, _) => {
                    write!(
                        f,
                        "the word at {} afterwards",
                        Operand::Address(address.clone())
                    )
                }
                Capture::SharedBase => write!(f, "the start of shared memory"),
                Capture::TensorMap(operand) => write!(f, "digest of the map at {operand}"),
                Capture::EditedMap { is_after, .. } => {
                    let when = if *is_after { " afterwards" } else { "" };
                    write!(f, "digest of the edited map{when}")
                }
                Capture::Digest(operands) => write!(f, "digest of {}", list(operands)),
                Capture::RowWord {
                    matrices,
                    transposes,
                    word,
                } => {
                    let line = if *transposes { "column" } else { "row" };
                    write!(f, "word {word} of a {line} of {}", list(matrices))
                }
            }?;
        }
        for reach in &self.reaches {
            let atomically = if reach.atomic { "atomically " } else { "" };
            let verb = if reach.writes { "writes" } else { "reads" };
            let (size, space) = (reach.size, space_name(reach.space));
            write!(f, "\n{atomically}{verb} {space} in pieces of {size} bytes")?;
        }
        Ok(())
    }
}
