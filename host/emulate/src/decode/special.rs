//! Special registers.

use grace_ptx::{Function, Operand, Type};

use super::{Decoded, Decoder, Refusal};
use crate::execute::Context;
use crate::lanes::{Row, low_bits};
use crate::memory::slot_address;
use crate::registers::Value;
use crate::space::{RESERVED_SHARED, WORKSPACE_SLOT, high_word};

/// The warps that a multiprocessor has room for.
const WARP_SLOTS: u32 = 64;

/// The shared address at which cooperative groups keep the state of tiles of several warps.
const RESERVED: &str = "%reserved_smem_offset_1";

/// Where a special register's value comes from.
enum Source {
    Constant(u32),
    ByLane(fn(u32) -> u32),
    ThreadIndex(usize),
    /// A component of something that depends on the block.
    ByBlock(fn(&Context) -> [u32; 3], usize),
    /// The same in all lanes.
    Uniform(fn(&mut Context) -> u64),
}

pub fn is_clock(name: &str) -> bool {
    name.starts_with("%clock") || name.starts_with("%globaltimer")
}

pub fn names_reserved_shared(function: &Function) -> bool {
    let mut operands = function.instructions().flat_map(|(_, i)| &i.operands);
    operands.any(|operand| matches!(operand, Operand::Special(name) if &**name == RESERVED))
}

fn read_clock(cx: &mut Context) -> u64 {
    cx.cluster.clock += 16;
    cx.cluster.clock
}

/// Where the block sits on the machine. Outside a hostile run its real seat depends on timing.
fn seat(cx: &Context) -> (u64, u64) {
    let config = cx.launch.config;
    let seat = config
        .hostile
        .map_or(cx.block.number, |_| cx.block_seat().into());
    let multiprocessors = u64::from(config.multiprocessors.max(1));
    (seat % multiprocessors, seat / multiprocessors)
}

fn cluster_index(cx: &Context) -> [u32; 3] {
    (cx.launch.program.cluster_shape()).block_index(cx.cluster.number)
}

fn index_in_cluster(cx: &Context) -> [u32; 3] {
    (cx.launch.program.cluster_shape()).thread_index(cx.block.rank)
}

fn warp_slot(cx: &mut Context) -> u64 {
    let first = seat(cx)
        .1
        .wrapping_mul(cx.launch.program.shape.warps().into());
    first.wrapping_add(cx.warp.into()) % u64::from(WARP_SLOTS)
}

impl Decoder<'_, '_> {
    /// A special register as an input.
    pub fn special(&mut self, name: &str) -> Decoded<Value> {
        let d = self.scratch(Type::B64)?;
        self.move_special(d, name)?;
        Ok(d)
    }

    pub fn move_special(&mut self, d: Value, name: &str) -> Decoded {
        self.builder.program.uses_workspace |= name == RESERVED || name.starts_with("%envreg");
        let source = self.source_of(name);
        let row = match source.ok_or_else(|| Refusal::Unsupported(format!("`{name}`")))? {
            Source::Constant(n) => Row::splat(n),
            Source::ByLane(f) => Row::from_fn(|lane| f(lane as u32)),
            Source::ThreadIndex(axis) => {
                let shape = self.builder.program.shape;
                let of_warp = |warp: u32| {
                    Row::from_fn(|lane| shape.thread_index(warp * 32 + lane as u32)[axis])
                };
                let rows: Vec<_> = (0..shape.warps()).map(of_warp).collect();
                let slots: Vec<_> = rows.into_iter().map(|r| self.builder.constant(r)).collect();
                self.fill(d, move |cx| (*cx.regs.row(slots[cx.warp as usize]), 0));
                return Ok(());
            }
            Source::ByBlock(f, axis) => {
                self.fill(d, move |cx| (Row::splat(f(cx)[axis]), 0));
                return Ok(());
            }
            Source::Uniform(f) => {
                self.fill(d, move |cx| {
                    let bits = f(cx);
                    (Row::splat(bits as u32), (bits >> 32) as u32)
                });
                return Ok(());
            }
        };
        let constant = Value::narrow(self.builder.constant(row));
        self.copy(d, constant);
        Ok(())
    }

    /// Writes the low row and the high word that `f` gives.
    pub fn fill(
        &mut self,
        d: Value,
        f: impl Fn(&mut Context) -> (Row, u32) + Send + Sync + 'static,
    ) {
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| {
                let (low, high) = f(cx);
                cx.regs.write(d.low, lanes, &low);
                if d.is_wide() {
                    cx.regs.write(d.high, lanes, &Row::splat(high));
                }
                Ok(())
            },
        );
    }

    fn source_of(&self, name: &str) -> Option<Source> {
        let program = &self.builder.program;
        let shape = &program.shape;
        let (stem, component) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component);
        let clusters = program.cluster_shape();
        Some(match stem {
            _ if component == "w" => Source::Constant(0),
            "%tid" => Source::ThreadIndex(axis?),
            "%ntid" => Source::Constant(shape.block[axis?]),
            "%ctaid" => Source::ByBlock(|cx| cx.block.index, axis?),
            "%nctaid" => Source::Constant(shape.grid[axis?]),
            "%clusterid" => Source::ByBlock(cluster_index, axis?),
            "%nclusterid" => Source::Constant(clusters.grid[axis?]),
            "%cluster_ctaid" => Source::ByBlock(index_in_cluster, axis?),
            "%cluster_nctaid" => Source::Constant(clusters.block[axis?]),
            "%cluster_ctarank" => Source::Uniform(|cx| cx.block.rank.into()),
            "%cluster_nctarank" => Source::Constant(clusters.threads()),
            "%gridid" => Source::Constant(1),
            "%laneid" => Source::ByLane(|lane| lane),
            "%lanemask_eq" => Source::ByLane(|lane| 1 << lane),
            "%lanemask_lt" => Source::ByLane(|lane| low_bits(lane) as u32),
            "%lanemask_le" => Source::ByLane(|lane| low_bits(lane + 1) as u32),
            "%lanemask_ge" => Source::ByLane(|lane| !low_bits(lane) as u32),
            "%lanemask_gt" => Source::ByLane(|lane| !low_bits(lane + 1) as u32),
            "%warpid" => Source::Uniform(warp_slot),
            "%nwarpid" => Source::Constant(WARP_SLOTS),
            "%smid" => Source::Uniform(|cx| seat(cx).0),
            "%nsmid" => Source::Uniform(|cx| cx.launch.config.multiprocessors.max(1).into()),
            "%clock_hi" | "%globaltimer_hi" => Source::Uniform(|cx| read_clock(cx) >> 32),
            _ if is_clock(stem) => Source::Uniform(read_clock),
            "%dynamic_smem_size" => Source::Constant(shape.shared_bytes),
            "%total_smem_size" | "%aggr_smem_size" => Source::Constant(program.shared_bytes),
            RESERVED => Source::Constant(RESERVED_SHARED),
            "%envreg1" => Source::Constant(high_word(slot_address(WORKSPACE_SLOT))),
            "%envreg2" => Source::Constant(slot_address(WORKSPACE_SLOT) as u32),
            "WARP_SZ" => Source::Constant(32),
            _ if stem.starts_with("%pm") => Source::Constant(0),
            _ => return None,
        })
    }
}
