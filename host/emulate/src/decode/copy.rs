//! Asynchronous copies, and tensor maps that a kernel edits.

use std::sync::Arc;

use grace_ir::{
    self as ir, AsyncCopy, Completion, Group, Queue, TensorMapEdit, TensorMode, Update as Operation,
};
use grace_ptx::{Operand, Space, Type};

use super::atomic::update;
use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::Halt;
use crate::execute::access::{Access, Target};
use crate::execute::copy::{BulkCopy, Payload, SmallCopy, Tile};
use crate::execute::mbarrier::{Change, Handle};
use crate::execute::resolve::Use;
use crate::execute::transfer::{self, Family, Piece, Reduction, Source};
use crate::registers::Predicate;
use crate::tensor_map::{Element, Field};
use crate::{Effect, Order, lanes};

fn reduction(operation: Operation, ty: Type) -> Option<Arc<Reduction>> {
    let size = ty.bytes();
    let update = update(operation, ty, size, false)?;
    Some(Arc::new(Reduction { size, update }))
}

impl Decoder<'_, '_> {
    pub fn group(&mut self, queue: Queue, group: Group) -> Decoded {
        let family = match queue {
            Queue::Copies => Family::Plain,
            Queue::Bulk => Family::Bulk,
            Queue::Products => return self.product_group(group),
        };
        let only_reads = self.take("read");
        let (commits, spared) = match group {
            Group::Commit => (true, None),
            Group::Wait => (false, Some(self.number()? as usize)),
            Group::WaitAll => (true, Some(0)),
        };
        self.step(move |cx, lanes| {
            if commits {
                cx.commit_group(lanes, family);
                cx.show_order(|warp| Order::Commit { warp, lanes, queue });
            }
            if let Some(spared) = spared {
                cx.wait_group(lanes, family, spared);
                let spared = spared as u32;
                cx.show_order(|warp| Order::Wait {
                    warp,
                    lanes,
                    queue,
                    spared,
                    only_reads,
                });
            }
            Ok(())
        });
        Ok(())
    }

    pub fn copy_async(&mut self, copy: AsyncCopy) -> Decoded {
        match copy {
            AsyncCopy::Small {
                to,
                from,
                has_policy,
            } => self.small_copy([to, from], has_policy),
            AsyncCopy::Arrive { space, counts } => self.arrive_after_copies(space, !counts),
            AsyncCopy::Bulk(bulk) => self.bulk_copy(bulk),
            AsyncCopy::Store { space, update, .. } => self.store_async(space, update),
            AsyncCopy::Cancel {
                space,
                is_multicast,
            } => self.try_cancel(space, is_multicast),
        }
    }

    fn small_copy(&mut self, [to, from]: [Option<Space>; 2], has_policy: bool) -> Decoded {
        let (mut to, from) = (self.access(to, 1)?, self.access(from, 1)?);
        let size @ (4 | 8 | 16) = self.number()? else {
            return Err(malformed("copies 4, 8 or 16 bytes"));
        };
        to.size = size as u32;
        let mut copy = SmallCopy {
            to,
            from,
            read: self.constant(size as u64).low,
            ignores_source: Predicate::FALSE,
        };
        if self.operands.len() > usize::from(has_policy) {
            match self.operands[0] {
                Operand::Reg(reg) | Operand::Not(reg) if self.register_type(reg) == Type::Pred => {
                    copy.ignores_source = self.condition()?;
                }
                _ => copy.read = self.source(Type::U32)?.low,
            }
        }
        self.cache_policy()?;
        self.step(move |cx, lanes| copy.execute(cx, lanes));
        Ok(())
    }

    fn arrive_after_copies(&mut self, space: Option<Space>, adds_arrival: bool) -> Decoded {
        self.ignore(&["b64"]);
        let access = self.access(space, 1)?;
        self.lane_step(move |cx, lane| {
            let handle = Handle::at(cx, lane, access.pointer(cx, lane))?;
            if adds_arrival {
                handle.apply(&mut cx.cluster.shared, Change::arrivals(-1));
            }
            cx.arrive_after_copies(lane, handle);
            Ok(())
        });
        Ok(())
    }

    fn bulk_copy(&mut self, bulk: ir::BulkCopy) -> Decoded {
        self.ignore(&["noftz"]);
        let mbarrier = (bulk.completion == Completion::Mbarrier).then_some(Some(bulk.to));
        if bulk.is_tensor {
            let tile = Payload::Tensor(self.tile(bulk)?);
            return self.finish_bulk(tile, None, mbarrier, Some(bulk));
        }
        let reduction = match bulk.update {
            Some(operation) => {
                let ty = self.ty(|_| true)?;
                Some(reduction(operation, ty).ok_or_else(|| malformed("cannot have this type"))?)
            }
            None => None,
        };
        let payload = Payload::Bytes {
            to: self.access(Some(bulk.to), 1)?,
            from: self.access(Some(bulk.from), 1)?,
            size: self.source(Type::U32)?.low,
        };
        self.finish_bulk(payload, reduction, mbarrier, Some(bulk))
    }

    fn tile(&mut self, bulk: ir::BulkCopy) -> Decoded<Tile> {
        self.ignore(&["1d", "2d", "3d", "4d", "5d", "tile"]);
        let is_load = bulk.from == Space::Global;
        let destination = is_load.then(|| self.access(Some(bulk.to), 1)).transpose()?;
        let tensor = match self.operand()? {
            Operand::Indexed(parts) => &parts[..],
            _ => &[],
        };
        let [map, coordinates] = tensor else {
            return Err(malformed("needs a tensor map and coordinates"));
        };
        if bulk.mode == TensorMode::FourRows && coordinates.elements().len() != 5 {
            return Err(malformed("needs a column and four rows"));
        }
        let map = self.read(map, Type::B64, Fit::Exact)?;
        let for_each_element = |operation| {
            Element::ALL
                .map(|element| reduction(operation, element.ty()))
                .into()
        };
        Ok(Tile {
            map: Access::plain(Target::Generic, map, 0, 128),
            coordinates: self.gather(coordinates.elements(), Type::S32, Fit::Exact)?,
            shared: destination.map_or_else(|| self.access(Some(bulk.from), 1), Ok)?,
            is_load,
            mode: bulk.mode,
            offsets: Vec::new(),
            reductions: bulk.update.map(for_each_element),
        })
    }

    /// `st.async` and `red.async`
    fn store_async(&mut self, space: Option<Space>, operation: Option<Operation>) -> Decoded {
        let (ty, count) = self.element_type()?;
        let to = self.access(space, ty.bytes() * count as u32)?;
        let elements = self.elements(count)?;
        let words = self.gather(elements, ty, Fit::Exact)?;
        let reduction = operation.map(|operation| reduction(operation, ty));
        if !(4..=16).contains(&to.size) || matches!(reduction, Some(None)) {
            return Err(malformed("cannot have this type"));
        }
        let words = Payload::Words { to, words };
        self.finish_bulk(words, reduction.flatten(), Some(space), None)
    }

    /// Takes the mbarrier, if a space is given for it, the multicast mask and the cache policy.
    fn finish_bulk(
        &mut self,
        payload: Payload,
        reduction: Option<Arc<Reduction>>,
        mbarrier: Option<Option<Space>>,
        bulk: Option<ir::BulkCopy>,
    ) -> Decoded {
        let mut copy = BulkCopy {
            payload,
            instruction: self.memory_instruction(),
            reduction,
            mbarrier: None,
            multicast: None,
            signals_pairs: bulk.is_some_and(|bulk| bulk.group == ir::CtaGroup::Pair),
        };
        if let Some(space) = mbarrier {
            let space = space.map(|_| Space::SharedCluster);
            let address = self.operand()?.address();
            let address = address.ok_or_else(|| malformed("needs the address of an mbarrier"))?;
            copy.mbarrier = Some(self.place_of(address, space, 8)?);
        }
        if let Payload::Tensor(tile) = &mut copy.payload
            && tile.mode == TensorMode::Im2col
            && tile.is_load
        {
            tile.offsets = self.words(Type::B16, false)?;
        }
        if bulk.is_some_and(|bulk| bulk.is_multicast) {
            copy.multicast = Some(self.source(Type::B16)?);
        }
        self.cache_policy()?;
        self.step(move |cx, lanes| copy.execute(cx, lanes));
        Ok(())
    }

    /// `st.bulk`
    pub fn bulk_store(&mut self, space: Option<Space>) -> Decoded {
        let (to, size) = (self.access(space, 1)?, self.address_operand()?);
        if self.number()? != 0 {
            return Err(malformed("can store only zero"));
        }
        self.lane_step(move |cx, lane| {
            let (at, len) = (to.pointer(cx, lane), cx.regs.row(size.low)[lane]);
            if !len.is_multiple_of(8) || !matches!(at, ir::Pointer::Shared { .. }) {
                return Err(Halt::trap(
                    lane,
                    "`st.bulk` needs a multiple of 8 bytes of shared memory",
                ));
            }
            let (to, from) = (
                cx.resolve(lane, at, (len, 8), Use::Write)?,
                Source::Pattern(0),
            );
            transfer::land(cx.cluster, cx.launch, &[Piece { to, from, len }], None);
            Ok(())
        });
        Ok(())
    }

    pub fn edit_tensor_map(&mut self, edit: TensorMapEdit) -> Decoded {
        self.ignore(&["tile", "b1024", "tensormap::generic", "sync", "aligned"]);
        match edit {
            TensorMapEdit::Replace(space) => self.replace_field(space),
            TensorMapEdit::Publish => self.publish_tensor_map(),
        }
    }

    fn publish_tensor_map(&mut self) -> Decoded {
        let to = self.access(Some(Space::Global), 1)?;
        let from = self.access(Some(Space::Shared), 1)?;
        self.number()?;
        self.aligned(Box::new(move |cx, lanes| {
            let lane = lanes::first(lanes);
            let bytes: [u8; 128] = cx.fetch(lane, from.pointer(cx, lane), 16)?;
            let by = (to.instruction, lane);
            let to = cx.resolve(lane, to.pointer(cx, lane), (128, 16), Use::Write)?;
            cx.show_range(by, Effect::Write, (to, 128), &bytes);
            to.write(cx.cluster, cx.launch, &bytes);
            Ok(())
        }));
        Ok(())
    }

    fn replace_field(&mut self, space: Option<Space>) -> Decoded {
        let field = self.choose(&[
            ("global_address", Field::ADDRESS),
            ("rank", Field::RANK),
            ("box_dim", Field::BOX),
            ("global_dim", Field::DIMS),
            ("global_stride", Field::STRIDES),
            ("element_stride", Field::ELEMENT_STRIDES),
            ("elemtype", Field::ELEMENT),
            ("interleave_layout", Field::INTERLEAVE),
            ("swizzle_mode", Field::SWIZZLE),
            ("swizzle_atomicity", Field::ATOMICITY),
            ("fill_mode", Field::FILL),
        ]);
        let field = field.ok_or_else(|| self.unsupported())?;
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() as usize == field.size)?;
        let mut access = self.access(space, ty.bytes())?;
        let entry = match field.entries {
            ..=1 => 0,
            _ => self.number()? as usize,
        };
        if entry >= field.entries {
            return Err(malformed("names a dimension that no tensor has"));
        }
        let offset = field.offset + entry * field.size;
        access.offset = access.offset.wrapping_add(offset as u64);
        access.site = None;
        let operand = self.operand()?;
        let words = self.read_rows(operand, ty, Fit::Exact)?;
        self.store_words(access, words);
        Ok(())
    }
}
