//! Asynchronous copies, and tensor maps that a kernel edits.

use std::sync::Arc;

use grace_ptx::{Operand, Space, Type};

use super::atomic::{OPERATIONS, Operation, update};
use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::access::{Access, Target};
use crate::execute::copy::{BulkCopy, Payload, SmallCopy, Tile};
use crate::execute::mbarrier::{Change, Handle};
use crate::execute::resolve::Use;
use crate::execute::transfer::{Family, Reduction};
use crate::lanes;
use crate::registers::Predicate;
use crate::tensor_map::{Element, Field};

const COMPLETES_BYTES: &str = "mbarrier::complete_tx::bytes";

fn reduction(operation: Operation, ty: Type) -> Option<Arc<Reduction>> {
    let size = ty.bytes();
    let update = update(operation, ty, size, false)?;
    Some(Arc::new(Reduction { size, update }))
}

impl Decoder<'_, '_> {
    /// `cp`
    pub fn copy_async(&mut self) -> Decoded {
        self.ignore(&["async", "read"]);
        let family = if self.take("bulk") {
            Family::Bulk
        } else {
            Family::Plain
        };
        if self.take("commit_group") {
            self.step(move |cx, lanes| {
                cx.commit_group(lanes, family);
                Ok(())
            });
        } else if let Some(commits) = self.choose(&[("wait_group", false), ("wait_all", true)]) {
            let spared = if commits { 0 } else { self.number()? as usize };
            self.step(move |cx, lanes| {
                if commits {
                    cx.commit_group(lanes, family);
                }
                cx.wait_group(lanes, family, spared);
                Ok(())
            });
        } else if self.take("prefetch") {
            return self.hint(false);
        } else if self.take("mbarrier") {
            return self.arrive_after_copies();
        } else if family == Family::Bulk {
            return self.bulk_copy();
        } else {
            return self.small_copy();
        }
        Ok(())
    }

    /// Takes a state space and a memory operand.
    fn spaced_operand(&mut self) -> Decoded<Access> {
        self.access(Type::B8, 1)
    }

    fn small_copy(&mut self) -> Decoded {
        let (to, from) = (self.spaced_operand()?, self.spaced_operand()?);
        let size @ (4 | 8 | 16) = self.number()? else {
            return Err(malformed("copies 4, 8 or 16 bytes"));
        };
        let mut copy = SmallCopy {
            to: Access {
                size: size as u32,
                ..to
            },
            from,
            read: self.constant(size as u64).low,
            ignores_source: Predicate::FALSE,
        };
        if self.operands.len() > usize::from(self.instruction.opcode.has("L2::cache_hint")) {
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

    fn arrive_after_copies(&mut self) -> Decoded {
        self.ignore(&["arrive", "b64"]);
        let (adds_arrival, access) = (!self.take("noinc"), self.spaced_operand()?);
        self.step(move |cx, lanes| {
            for lane in lanes::each(lanes) {
                let handle = Handle::at(cx, lane, access.pointer(cx, lane))?;
                if adds_arrival {
                    handle.apply(
                        &mut cx.cluster.shared,
                        Change {
                            arrivals: -1,
                            ..Change::default()
                        },
                    );
                }
                cx.arrive_after_copies(lane, handle);
            }
            Ok(())
        });
        Ok(())
    }

    fn bulk_copy(&mut self) -> Decoded {
        self.ignore(&["bulk_group", "noftz", "cta_group::1"]);
        let operation = self
            .take("reduce")
            .then(|| self.require(&OPERATIONS))
            .transpose()?;
        if self.take("tensor") {
            let tile = self.tile(operation)?;
            return self.finish_bulk(Payload::Tensor(tile), None);
        }
        let reduction = match operation {
            Some(operation) => {
                let ty = self.ty(|_| true)?;
                Some(reduction(operation, ty).ok_or_else(|| malformed("cannot have this type"))?)
            }
            None => None,
        };
        let payload = Payload::Bytes {
            to: self.spaced_operand()?,
            from: self.spaced_operand()?,
            size: self.source(Type::U32)?.low,
        };
        self.finish_bulk(payload, reduction)
    }

    fn tile(&mut self, operation: Option<Operation>) -> Decoded<Tile> {
        if self
            .take_with(|m| (m.starts_with("im2col") || m.starts_with("tile::")).then_some(()))
            .is_some()
        {
            return Err(self.unsupported());
        }
        self.ignore(&["1d", "2d", "3d", "4d", "5d", "tile", "global"]);
        let is_load = matches!(self.operands.first(), Some(Operand::Address(_)));
        let destination = is_load.then(|| self.spaced_operand()).transpose()?;
        let tensor = match self.operand()? {
            Operand::Indexed(parts) => &parts[..],
            _ => &[],
        };
        let [map, coordinates] = tensor else {
            return Err(malformed("needs a tensor map and coordinates"));
        };
        let map = self.read(map, Type::B64, Fit::Exact)?;
        let for_each_element = |operation| {
            Element::ALL
                .map(|element| reduction(operation, element.ty()))
                .into()
        };
        Ok(Tile {
            map: Access::plain(Target::Generic, map, 0, 128),
            coordinates: self.gather(coordinates.elements(), Type::S32, Fit::Exact)?,
            shared: destination.map_or_else(|| self.spaced_operand(), Ok)?,
            is_load,
            reductions: operation.map(for_each_element),
        })
    }

    /// `st.async` and `red.async`
    pub fn store_async(&mut self, reduces: bool) -> Decoded {
        if !self.take("async") || !self.instruction.opcode.has(COMPLETES_BYTES) {
            return Err(self.unsupported());
        }
        let operation = reduces.then(|| self.require(&OPERATIONS)).transpose()?;
        let (ty, count) = self.element_type()?;
        let to = self.access(ty, count)?;
        let elements = self.elements(count)?;
        let words = self.gather(elements, ty, Fit::Exact)?;
        let reduction = operation.map(|operation| reduction(operation, ty));
        if !(4..=16).contains(&to.size) || matches!(reduction, Some(None)) {
            return Err(malformed("cannot have this type"));
        }
        self.finish_bulk(Payload::Words { to, words }, reduction.flatten())
    }

    /// Takes the mbarrier, the multicast mask and the cache policy.
    fn finish_bulk(&mut self, payload: Payload, reduction: Option<Arc<Reduction>>) -> Decoded {
        if self.take("cp_mask") {
            return Err(self.unsupported());
        }
        let mut copy = BulkCopy {
            payload,
            reduction,
            mbarrier: None,
            multicast: None,
        };
        if self.take(COMPLETES_BYTES) {
            let space = self
                .instruction
                .opcode
                .space()
                .map(|_| Space::SharedCluster);
            let Operand::Address(address) = self.operand()? else {
                return Err(malformed("needs the address of an mbarrier"));
            };
            copy.mbarrier = Some(self.place_of(address, space, 8)?);
        }
        if self.take("multicast::cluster") {
            copy.multicast = Some(self.source(Type::B16)?);
        }
        self.cache_policy()?;
        self.step(move |cx, lanes| copy.execute(cx, lanes));
        Ok(())
    }

    /// `tensormap`
    pub fn edit_tensor_map(&mut self) -> Decoded {
        self.ignore(&["tile", "b1024", "tensormap::generic", "sync", "aligned"]);
        if self.take("cp_fenceproxy") {
            let (to, from) = (self.spaced_operand()?, self.spaced_operand()?);
            self.number()?;
            self.aligned(Box::new(move |cx, lanes| {
                let lane = lanes::first(lanes);
                let bytes: [u8; 128] = cx.fetch(lane, from.pointer(cx, lane), 16)?;
                let to = cx.resolve(lane, to.pointer(cx, lane), (128, 16), Use::Write)?;
                to.write(cx.cluster, cx.launch, &bytes);
                Ok(())
            }));
            return Ok(());
        }
        self.ignore(&["replace"]);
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
            ("fill_mode", Field::FILL),
        ]);
        let field = field.ok_or_else(|| self.unsupported())?;
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() as usize == field.size)?;
        let mut access = self.access(ty, 1)?;
        let entry = if field.entries > 1 {
            self.number()? as usize
        } else {
            0
        };
        if entry >= field.entries {
            return Err(malformed("names a dimension that no tensor has"));
        }
        access.offset = access
            .offset
            .wrapping_add((field.offset + entry * field.size) as u64);
        let operand = self.operand()?;
        let words = self.read_rows(operand, ty, Fit::Exact)?;
        self.store_words(
            Access {
                site: None,
                ..access
            },
            words,
        );
        Ok(())
    }
}
