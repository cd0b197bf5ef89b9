//! An observer gets the values of traced instructions, in the order of their effects.

use grace_emulate::{Config, Memory, Observer, Program, SharedAccess, Watch, run};
use grace_ir::{Capture, Pointer};
use grace_ptx::Instruction;

use crate::support::{Kernel, fair, schedules};

/// For each lane of each call: the thread's number in its cluster, and its values.
#[derive(Default)]
struct Log(Vec<(u32, Vec<u64>)>);

impl Observer for Log {
    fn trace(&mut self, _: u32, warp: u32, lanes: u32, values: &[[u64; 32]]) {
        for lane in (0..32).filter(|lane| lanes >> lane & 1 != 0) {
            let values = values.iter().map(|row| row[lane as usize]).collect();
            self.0.push((warp * 32 + lane, values));
        }
    }

    fn block_barrier(&mut self) {
        self.0.push((u32::MAX, Vec::new()));
    }

    fn begin_block(&mut self, _: u64) {}
    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }
    fn warp_sync(&mut self, _: u32, _: u32) {}
    fn exit(&mut self, _: u32, _: u32) {}
    fn end_block(&mut self) {}
}

fn trace(
    kernel: &Kernel,
    name: &str,
    captures: fn(&Instruction) -> Vec<Capture>,
    config: &Config,
) -> Log {
    let watched = |place| {
        let instruction = kernel
            .module
            .instruction(place)
            .filter(|i| i.opcode.name() == name)?;
        Some(Watch::Trace {
            id: 0,
            captures: captures(instruction),
        })
    };
    let entry = kernel.module.find_function("test").unwrap();
    let program = Program::decode(&kernel.module, entry, &kernel.shape, watched).unwrap();
    let mut outcome = run(&program, &Memory::new(), &[], config, Log::default);
    assert_eq!((outcome.stop, outcome.observers.len()), (None, 1));
    outcome.observers.remove(0)
}

fn address(instruction: &Instruction) -> Capture {
    Capture::Address(
        instruction.address().unwrap().clone(),
        instruction.opcode.space(),
    )
}

#[test]
fn atomics_are_traced_in_their_order_across_a_cluster() {
    let body = "st.shared.u32 [tile + 8], 0; barrier.cluster.arrive; barrier.cluster.wait;
        cvta.shared.u64 %d0, tile; mapa.u64 %d0, %d0, 1; mov.u32 %r0, 1; atom.add.u32 %r0, [%d0 + 8], %r0;";
    let captures = |atom: &Instruction| {
        let reg = || atom.operands[0].clone();
        vec![
            Capture::After(reg()),
            address(atom),
            Capture::Before(reg()),
            Capture::SharedBase,
        ]
    };
    for config in schedules() {
        let log = trace(
            &Kernel::new(2, 64, body).in_clusters(2),
            "atom",
            captures,
            &config,
        );
        assert_eq!(log.0.len(), 128);
        for (order, (thread, values)) in (0..).zip(log.0) {
            let target = Pointer::Shared { rank: 1, offset: 8 }.encode();
            assert_eq!(
                values,
                [order, target, 1, u64::from(thread / 64) << 24 | 0x400]
            );
        }
    }
}

#[test]
fn a_barrier_is_traced_before_it_completes() {
    let id = |bar: &Instruction| vec![Capture::Before(bar.operands[0].clone())];
    for config in schedules() {
        let log = trace(&Kernel::new(1, 64, "bar.sync 3;"), "bar", id, &config);
        assert!(log.0[..64].iter().all(|(_, values)| values == &[3]));
        assert_eq!(log.0[64..], [(u32::MAX, Vec::new())]);
    }
}

#[test]
fn a_warp_wide_instruction_is_traced_for_every_lane() {
    let body = "mov.u32 %r0, tile; mad.lo.u32 %r0, %t, 16, %r0; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r0];";
    let log = trace(
        &Kernel::new(1, 32, body),
        "ldmatrix",
        |i| vec![address(i)],
        &fair(),
    );
    let row = |lane| {
        (
            lane,
            vec![
                Pointer::Shared {
                    rank: 0,
                    offset: 16 * lane,
                }
                .encode(),
            ],
        )
    };
    assert_eq!(log.0, Vec::from_iter((0..32).map(row)));
}
