//! Counts, on a run, how often threads pass each gap. A barrier there would run as often.

use std::collections::BTreeMap;

use grace_emulate::{Observer, SharedAccess, Watch};
use grace_engine::Options;
use grace_launch::Launch;
use grace_ptx::{FunctionId, Instruction, Operand, Place, Reg, Type};

use crate::places::{Gap, Point};
use crate::{Stop, edit, uniformity};

/// For each gap, its visits by all threads in a run of `launch`, whose module the gaps refer to.
pub fn count(launch: &Launch, gaps: &[Gap], options: &Options) -> Result<Vec<u64>, Stop> {
    let mut numbers: BTreeMap<FunctionId, BTreeMap<Point, u32>> = BTreeMap::new();
    let mut points = 0;
    for (function, point) in gaps.iter().flat_map(|gap| &gap.points) {
        let numbers = numbers.entry(*function).or_default();
        numbers.entry(point.clone()).or_insert_with(|| {
            points += 1;
            points - 1
        });
    }
    // Each point gets an instruction that is traced, and that only puts its number in a new register.
    let (mut module, mut marks) = (launch.module.clone(), BTreeMap::new());
    for (&id, numbers) in &numbers {
        let function = &mut module.functions[id.index()];
        let scratch = Reg(function.registers.len() as u32);
        function.registers.push(Type::B32);
        let mark =
            |number| Instruction::new("mov.b32", [scratch.into(), Operand::int(number)]).into();
        edit::insert(function, numbers, |number| vec![mark(number)]);
        for (statement, instruction) in function.instructions() {
            if let [Operand::Reg(reg), Operand::Immediate(number)] = instruction.operands[..]
                && reg == scratch
            {
                let (function, id) = (id, number.bits(Type::U32) as u32);
                let captures = Vec::new();
                marks.insert(
                    Place {
                        function,
                        statement,
                    },
                    Watch::Trace { id, captures },
                );
            }
        }
    }
    let observer = || Visits(vec![0; points as usize]);
    let observers = uniformity::watch(launch, &module, &marks, options, observer)?.observers;
    let of_point = |(function, point): &(FunctionId, Point)| {
        let number = numbers[function][point] as usize;
        observers.iter().map(|visits| visits.0[number]).sum::<u64>()
    };
    let of_gap = |gap: &Gap| gap.points.iter().map(of_point).sum();
    Ok(gaps.iter().map(of_gap).collect())
}

/// The visits to each point, by its number.
struct Visits(Vec<u64>);

impl Observer for Visits {
    fn trace(&mut self, id: u32, _warp: u32, lanes: u32, _values: &[[u64; 32]]) {
        self.0[id as usize] += u64::from(lanes.count_ones());
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }

    fn begin_block(&mut self, _block: u64) {}

    fn end_block(&mut self) {}

    fn warp_sync(&mut self, _warp: u32, _lanes: u32) {}

    fn block_barrier(&mut self) {}

    fn exit(&mut self, _warp: u32, _lanes: u32) {}
}
