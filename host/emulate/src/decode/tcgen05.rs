//! `tcgen05`.

use grace_ir::{AccessShape, Pointer, Tcgen05, TensorAccess, TensorProduct};
use grace_ptx::{Base, Operand, Space, Type};

use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::mbarrier::{Change, Handle};
use crate::execute::tcgen05::{Address, Left, Product, Request, Target, Transfer};
use crate::execute::transfer::Completion;
use crate::float::Extreme;
use crate::lanes::{self, Row};
use crate::registers::Slot;
use crate::step::vectorized;
use crate::tensor_memory;

/// Combines two of the values that a `tcgen05.ld.red` loads.
type Reducer = Box<dyn Fn(u32, u32) -> u32 + Send + Sync>;

impl Decoder<'_, '_> {
    pub fn tcgen05(&mut self, instruction: Tcgen05) -> Decoded {
        self.ignore(&["sync", "aligned", "b32", "b64", "down"]);
        match instruction {
            Tcgen05::Allocate { group, space } => {
                let target = Target::Allocate(self.access(space, 4)?);
                let columns = self.source(Type::B32)?.low;
                let request = Request {
                    group,
                    columns,
                    target,
                };
                self.aligned(Box::new(move |cx, lanes| request.execute(cx, lanes)));
            }
            Tcgen05::Free(group) => {
                let target = Target::Free(self.source(Type::B32)?.low);
                let columns = self.source(Type::B32)?.low;
                let request = Request {
                    group,
                    columns,
                    target,
                };
                self.aligned(Box::new(move |cx, lanes| request.execute(cx, lanes)));
            }
            Tcgen05::Relinquish | Tcgen05::Wait { .. } => self.aligned(Box::new(|_, _| Ok(()))),
            Tcgen05::Fence { .. } => self.step(|_, _| Ok(())),
            Tcgen05::Access(access) => self.tensor_access(access)?,
            Tcgen05::Copy(copy) => {
                let (to, from) = (self.tensor_address()?, self.source(Type::B64)?);
                self.lane_step(move |cx, lane| {
                    cx.copy_to_tensor(lane, copy, to, cx.regs.get(from, lane))
                });
            }
            Tcgen05::Shift(group) => {
                let at = self.tensor_address()?;
                self.lane_step(move |cx, lane| cx.shift_tensor(lane, group, at));
            }
            Tcgen05::Product(product) => self.tensor_product(product)?,
            Tcgen05::Commit {
                space,
                is_multicast,
            } => self.commit(space, is_multicast)?,
        }
        Ok(())
    }

    fn tensor_address(&mut self) -> Decoded<Address> {
        let wrong = || malformed("needs an address in tensor memory");
        let address = self.operand()?.address().ok_or_else(wrong)?;
        let base = match address.base {
            Base::Reg(reg) => self.register(reg, Type::B32, Fit::AtLeast)?[0],
            Base::Absolute => Slot::ZERO,
            Base::Symbol(_) => return Err(wrong()),
        };
        let offset = address.offset as u32;
        Ok(Address { base, offset })
    }

    fn tensor_access(&mut self, access: TensorAccess) -> Decoded {
        let loaded = (!access.writes)
            .then(|| self.words(Type::B32, true))
            .transpose()?;
        let reduction = access
            .reduces
            .then(|| self.reduction_of_load())
            .transpose()?;
        let address = self.tensor_address()?;
        let has_split = access.shape == AccessShape::Lanes16Bits32Twice;
        let transfer = Transfer {
            access,
            address,
            split: if has_split { self.number()? as u32 } else { 0 },
            registers: loaded.map_or_else(|| self.words(Type::B32, false), Ok)?,
        };
        let count = tensor_memory::registers(access);
        if transfer.registers.len() != count as usize {
            return Err(malformed(format!("needs {count} registers")));
        }
        self.aligned(vectorized(
            #[inline(always)]
            move |cx, lanes| {
                if cx.launch.follows_undefined {
                    cx.follow_transfer(
                        &transfer,
                        lanes,
                        reduction.as_ref().map(|(result, _)| *result),
                    );
                }
                transfer.execute(cx, lanes)?;
                if let Some((result, reduce)) = &reduction {
                    let reduced = Row::from_fn(|lane| {
                        let values = transfer
                            .registers
                            .iter()
                            .map(|&slot| cx.regs.row(slot)[lane]);
                        values.reduce(reduce).unwrap_or(0)
                    });
                    cx.regs.write(*result, lanes, &reduced);
                }
                Ok(())
            },
        ));
        Ok(())
    }

    fn reduction_of_load(&mut self) -> Decoded<(Slot, Reducer)> {
        let greatest = self.require(&[("min", false), ("max", true)])?;
        let ty = self.ty(|ty| matches!(ty, Type::F32 | Type::U32 | Type::S32))?;
        let reduce: Reducer = if ty == Type::F32 {
            let extreme = self.float_order(greatest);
            Box::new(move |a, b| extreme.of(a, b))
        } else {
            // Flipping these bits turns the order that is wanted into that of unsigned integers.
            let flip = u32::from(ty.is_signed()) << 31 ^ if greatest { u32::MAX } else { 0 };
            Box::new(move |a, b| (a ^ flip).min(b ^ flip) ^ flip)
        };
        Ok((self.destination(Type::B32)?.low, reduce))
    }

    /// Takes the modifiers of the least or the greatest of some `f32`s.
    pub fn float_order(&mut self, greatest: bool) -> Extreme {
        Extreme {
            greatest,
            of_sizes: self.take("abs"),
            keeps_nan: self.take("NaN"),
        }
    }

    fn tensor_product(&mut self, product: TensorProduct) -> Decoded {
        let mut operands = Product {
            product,
            d: self.tensor_address()?,
            a: match self.operands.first().and_then(Operand::address) {
                Some(_) => Left::Tensor(self.tensor_address()?),
                None => Left::Shared(self.source(Type::B64)?),
            },
            b: self.source(Type::B64)?,
            metadata: product
                .is_sparse
                .then(|| self.tensor_address())
                .transpose()?,
            descriptor: self.source(Type::B32)?.low,
            scales: match product.scales {
                0 => None,
                _ => Some([self.tensor_address()?, self.tensor_address()?]),
            },
            disabled: match self.operands.first() {
                Some(Operand::Vector(_)) => self.words(Type::B32, false)?,
                _ => Vec::new(),
            },
            adds: self.condition()?,
            old_scale: 1.0,
            zero_columns: None,
        };
        if product.is_weight_stationary {
            operands.zero_columns = self.optional(Type::B64)?;
        } else if !self.operands.is_empty() {
            operands.old_scale = 0.5_f64.powi(self.number()?.clamp(0, 15) as i32);
        }
        self.lane_step(move |cx, lane| operands.execute(cx, lane));
        Ok(())
    }

    /// With no space, the low bits of the address are taken as a shared one.
    fn commit(&mut self, space: Option<Space>, is_multicast: bool) -> Decoded {
        let mbarrier = self.access(space.or(Some(Space::SharedCluster)), 8)?;
        let blocks = is_multicast.then(|| self.source(Type::B16)).transpose()?;
        self.lane_step(move |cx, lane| {
            let Pointer::Shared { rank, offset } = mbarrier.pointer(cx, lane) else {
                unreachable!("the address is in the shared space");
            };
            let mask = blocks.map_or(1 << rank, |mask| cx.regs.get(mask, lane) as u16 as u32);
            for rank in lanes::each(mask).map(|rank| rank as u32) {
                cx.check_rank(lane, rank)?;
                let handle = Handle::at(cx, lane, Pointer::Shared { rank, offset })?;
                cx.show_signal(lane, grace_ir::Queue::Products, handle);
                cx.issue(
                    lane,
                    &[],
                    None,
                    Completion::Signal(handle, Change::arrivals(1)),
                );
            }
            Ok(())
        });
        Ok(())
    }
}
