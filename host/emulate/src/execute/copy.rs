//! Issues `cp.async`, the bulk and tensor copies, `st.async` and `red.async`.

use std::sync::Arc;

use grace_ir::{Pointer, TensorMode};

use super::access::{Access, Target};
use super::atomic::gather;
use super::mbarrier::{Change, Handle};
use super::resolve::{Resolved, Use};
use super::transfer::{Completion, Family, Piece, Reduction, Source};
use super::{Context, Halt};
use crate::lanes;
use crate::registers::{Predicate, Slot, Value};
use crate::space::SHARED_BASE;
use crate::step::Flow;
use crate::tensor_map::{Element, Swizzle};
use crate::{Effect, Shown, TensorMap, TensorMapError};

/// A `cp.async`.
pub struct SmallCopy {
    pub to: Access,
    pub from: Access,
    /// How many bytes are read. The rest are zero.
    pub read: Slot,
    pub ignores_source: Predicate,
}

impl SmallCopy {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let (size, ignoring) = (self.to.size, cx.regs.test(self.ignores_source));
        for lane in lanes::each(lanes) {
            let to = self.to.resolve(cx, lane, Use::Write)?;
            let read = match ignoring >> lane & 1 {
                0 => cx.regs.row(self.read)[lane].min(size),
                _ => 0,
            };
            let from = match read {
                0 => Source::Pattern(0),
                _ => {
                    let from = self.from.pointer(cx, lane);
                    Source::Memory(cx.resolve(lane, from, (read, size), Use::Read)?)
                }
            };
            let zeros = (to.plus(read as usize), Source::Pattern(0), size - read);
            let pieces = [(to, from, read), zeros].map(|(to, from, len)| Piece { to, from, len });
            show_pieces(cx, (self.from.instruction, lane), &pieces, Effect::Write);
            cx.issue(lane, &pieces, None, Completion::Group(Family::Plain));
        }
        Ok(())
    }
}

/// Shows the global memory that a copy reads, and that which it has `effect` on.
fn show_pieces(cx: &mut Context, by: (Option<u32>, usize), pieces: &[Piece], effect: Effect) {
    if cx.launch.shown < Shown::Accesses {
        return;
    }
    let read = pieces.iter().filter_map(|piece| match piece.from {
        Source::Memory(from) => Some((from, piece.len)),
        Source::Pattern(_) => None,
    });
    show_joined(cx, by, Effect::Read, read);
    show_joined(
        cx,
        by,
        effect,
        pieces.iter().map(|piece| (piece.to, piece.len)),
    );
}

/// Shows ranges that follow each other as one.
fn show_joined(
    cx: &mut Context,
    by: (Option<u32>, usize),
    effect: Effect,
    ranges: impl Iterator<Item = (Resolved, u32)>,
) {
    let mut ranges = (ranges.filter(|(at, _)| matches!(at, Resolved::Global(_)))).peekable();
    while let Some((at, mut len)) = ranges.next() {
        while let Some((_, more)) = ranges.next_if(|(next, _)| *next == at.plus(len as usize)) {
            len += more;
        }
        cx.show_range(by, effect, (at, len), &[]);
    }
}

/// What a [`BulkCopy`] moves.
pub enum Payload {
    Bytes {
        to: Access,
        from: Access,
        size: Slot,
    },
    /// Registers, as by `st.async`.
    Words {
        to: Access,
        words: Vec<Slot>,
    },
    Tensor(Tile),
}

/// A box of a tensor, and its image in shared memory.
pub struct Tile {
    pub shared: Access,
    /// The generic address of the tensor map.
    pub map: Access,
    pub coordinates: Vec<Slot>,
    pub is_load: bool,
    pub mode: TensorMode,
    /// What an im2col load adds to each pixel's spatial coordinates.
    pub offsets: Vec<Slot>,
    /// The reduction for each type of element, by its number.
    pub reductions: Option<Vec<Option<Arc<Reduction>>>>,
}

/// A copy that completes on an mbarrier or, without one, in a bulk group.
pub struct BulkCopy {
    pub payload: Payload,
    /// See [`Access::instruction`].
    pub instruction: Option<u32>,
    pub reduction: Option<Arc<Reduction>>,
    pub mbarrier: Option<Access>,
    /// The blocks that each get the bytes and the signal, one bit each.
    pub multicast: Option<Value>,
    /// Whether each signal goes to the block of its pair that has the parity of the mbarrier's.
    pub signals_pairs: bool,
}

impl BulkCopy {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let mut previous = Vec::new();
        for lane in lanes::each(lanes) {
            let Some(mask) = self.multicast else {
                self.issue(cx, lane, None, &mut previous)?;
                continue;
            };
            for rank in lanes::each(cx.regs.get(mask, lane) as u16 as u32) {
                cx.check_rank(lane, rank as u32)?;
                self.issue(cx, lane, Some(rank as u32), &mut previous)?;
            }
        }
        Ok(())
    }

    /// `previous` has the pieces that this execution issued last.
    fn issue(
        &self,
        cx: &mut Context,
        lane: usize,
        receiver: Option<u32>,
        previous: &mut Vec<Piece>,
    ) -> Flow {
        // The bits of the address's own rank that are in `kept` stay.
        let moved =
            |cx: &Context, access: &Access, kept: u32| match (access.pointer(cx, lane), receiver) {
                (Pointer::Shared { rank, offset }, Some(receiver)) => {
                    let rank = receiver & !kept | rank & kept;
                    Pointer::Shared { rank, offset }
                }
                (pointer, _) => pointer,
            };
        let redirected = |cx: &Context, access: &Access| moved(cx, access, 0);
        let mut counted = None;
        let mut reduction = self.reduction.clone();
        let pieces = match &self.payload {
            Payload::Bytes { to, from, size } => {
                let len = cx.regs.row(*size)[lane];
                if !len.is_multiple_of(16) {
                    let cause = format!("a bulk copy of {len} bytes, not a multiple of 16");
                    return Err(Halt::trap(lane, cause));
                }
                let to = cx.resolve(lane, redirected(cx, to), (len, 16), Use::Write)?;
                let from = cx.resolve(lane, from.pointer(cx, lane), (len, 16), Use::Read)?;
                let from = Source::Memory(from);
                vec![Piece { to, from, len }]
            }
            Payload::Words { to, words } => vec![Piece {
                to: to.resolve(cx, lane, Use::Write)?,
                from: Source::Pattern(gather(&cx.regs, words, lane)),
                len: to.size,
            }],
            Payload::Tensor(tile) => {
                let map = tile.read_map(cx, lane)?;
                reduction = tile.reduction(map.element, lane)?;
                let (mut pieces, origins) = (Vec::new(), tile.origins(cx, lane));
                for (index, origin) in (0..).zip(&origins) {
                    let image = (redirected(cx, &tile.shared), index);
                    tile.add_pieces((cx, lane), &map, origin, image, &mut pieces)?;
                }
                counted = Some(map.box_bytes() as u32 * origins.len() as u32);
                pieces
            }
        };
        let completion = match &self.mbarrier {
            None => Completion::Group(Family::Bulk),
            Some(mbarrier) => {
                let bytes = counted.unwrap_or_else(|| pieces.iter().map(|piece| piece.len).sum());
                let handle = Handle::at(cx, lane, moved(cx, mbarrier, self.signals_pairs.into()))?;
                Completion::Signal(handle, Change::bytes((bytes as i32).wrapping_neg()))
            }
        };
        if reduction.is_some() && self.mbarrier.is_none() {
            cx.launch.grid.wait_until_oldest(cx.cluster);
        }
        let effect = reduction.as_ref().map_or(Effect::Write, |_| Effect::Update);
        // CUTLASS has a whole warp issue one store. Its lanes write the same bytes, and count as one.
        if pieces != *previous || self.mbarrier.is_some() {
            show_pieces(cx, (self.instruction, lane), &pieces, effect);
        }
        cx.issue(lane, &pieces, reduction.as_ref(), completion);
        *previous = pieces;
        Ok(())
    }
}

impl Tile {
    fn read_map(&self, cx: &mut Context, lane: usize) -> Flow<TensorMap> {
        let bytes = cx.fetch(lane, self.map.pointer(cx, lane), 16)?;
        let invalid = |cause| Halt::trap(lane, format!("the tensor map is not valid: {cause}"));
        let map = TensorMap::decode(&bytes).map_err(|error| match error {
            TensorMapError::UNMODELLED => Box::new(Halt::Unsupported(error.to_string())),
            _ => invalid(error.to_string()),
        })?;
        let [bits, in_image] = map.element.bits();
        let has_four_rows = self.mode == TensorMode::FourRows;
        let rank = if has_four_rows {
            2
        } else {
            self.coordinates.len()
        };
        if map.is_im2col() != (self.mode == TensorMode::Im2col) {
            return Err(invalid("it is for another mode than the copy's".into()));
        } else if map.dims.len() != rank {
            return Err(invalid(format!("it has {} dimensions", map.dims.len())));
        } else if has_four_rows && map.box_dims[1] != 1 {
            return Err(invalid("its box must be one row".into()));
        } else if bits != in_image && !self.is_load {
            return Err(Box::new(Halt::Unsupported(
                "a tensor store of padded elements".into(),
            )));
        }
        Ok(map)
    }

    /// The coordinates of each box's first element, and then any offsets.
    fn origins(&self, cx: &Context, lane: usize) -> Vec<Vec<i32>> {
        let all = Vec::from_iter(
            (self.coordinates.iter().chain(&self.offsets))
                .map(|&slot| cx.regs.row(slot)[lane] as i32),
        );
        match all.split_first() {
            Some((&column, rows)) if self.mode == TensorMode::FourRows => {
                rows.iter().map(|&row| vec![column, row]).collect()
            }
            _ => vec![all],
        }
    }

    fn reduction(&self, element: Element, lane: usize) -> Flow<Option<Arc<Reduction>>> {
        let Some(reductions) = &self.reductions else {
            return Ok(None);
        };
        match &reductions[element as usize] {
            None => Err(Halt::trap(
                lane,
                "the tensor's elements cannot be reduced in this way",
            )),
            found => Ok(found.clone()),
        }
    }

    /// A load fills what lies outside the tensor, and a store skips it. The box follows `before`
    /// others at `image`.
    fn add_pieces(
        &self,
        (cx, lane): (&Context, usize),
        map: &TensorMap,
        origin: &[i32],
        (image, before): (Pointer, u32),
        pieces: &mut Vec<Piece>,
    ) -> Flow {
        let (of_image, of_tensor) = match self.is_load {
            true => (Use::Write, Use::Read),
            false => (Use::Read, Use::Write),
        };
        let Pointer::Shared { offset: start, .. } = image else {
            return Err(Halt::trap(lane, "a tensor's box must be in shared memory"));
        };
        let bytes = u32::try_from(map.image_bytes()).unwrap_or(u32::MAX);
        let image = cx.resolve(
            lane,
            image,
            (bytes.saturating_mul(before + 1), 128),
            of_image,
        )?;
        let (start, unpadded) = (SHARED_BASE + start, |bytes: u32| {
            map.unpadded(bytes.into()) as u32
        });
        let is_padded = unpadded(16) < 16;
        pieces.reserve(bytes as usize / 16);
        for run in map.runs(origin) {
            let global = run.address.map(|at| cx.pointer(Target::Global, at));
            let global = global.map(|at| cx.resolve(lane, at, (unpadded(run.len), 1), of_tensor));
            let (global, mut done) = (global.transpose()?, 0);
            while done < run.len && (global.is_some() || self.is_load) {
                let address = start + before * bytes + run.offset + done;
                // A swizzle moves each chunk of 16 bytes within its row.
                let len = match map.swizzle {
                    Swizzle::None if !is_padded => run.len,
                    _ => (run.len - done).min(16 - address % 16),
                };
                let shared = image.plus((map.swizzle.apply(address) - start) as usize);
                let (to, from) = match global.map(|global| global.plus(unpadded(done) as usize)) {
                    Some(global) if self.is_load => (shared, Source::Memory(global)),
                    Some(global) => (global, Source::Memory(shared)),
                    None => (shared, Source::Pattern(map.filler())),
                };
                let moved = unpadded(len);
                pieces.push(Piece {
                    to,
                    from,
                    len: moved,
                });
                if is_padded {
                    let (to, from) = (to.plus(moved as usize), Source::Pattern(0));
                    pieces.push(Piece {
                        to,
                        from,
                        len: len - moved,
                    });
                }
                done += len;
            }
        }
        Ok(())
    }
}
