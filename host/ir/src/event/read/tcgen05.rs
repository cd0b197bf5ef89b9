//! `tcgen05`.

use grace_ptx::{Base, Operand};

use super::{Reach, Reader, literal};
use crate::{
    AccessShape, Capture, LeftFactor, ProductOperands, Space, Tcgen05, Tcgen05Event, TensorAccess,
    TensorAddress, TensorProduct,
};

/// A matrix in shared memory, which a descriptor stands for.
const DESCRIBED: Reach<'static> = Reach {
    address: None,
    space: Some(Space::Shared),
    writes: false,
    atomic: false,
    size: 16,
};

impl Reader<'_> {
    pub(super) fn tcgen05(&mut self, instruction: Tcgen05) -> Option<Tcgen05Event> {
        let operand = |index: usize| self.operands.get(index);
        let (first, second) = (operand(0), operand(1));
        Some(match instruction {
            Tcgen05::Allocate { group, space } => {
                let at = first?.address()?;
                Tcgen05Event::Allocate {
                    group,
                    result: self.reach(Reach::new(at, space, true, 4))?,
                    columns: self.value(second?)?,
                    address: self.captures.one(Capture::StoredWord(at.clone(), space)),
                }
            }
            Tcgen05::Free(_) => Tcgen05Event::Free {
                address: self.value(first?)?,
                columns: self.value(second?)?,
            },
            Tcgen05::Relinquish => Tcgen05Event::Relinquish,
            Tcgen05::Access(access) => self.tensor_access(access)?,
            Tcgen05::Wait { for_stores } => Tcgen05Event::Wait { for_stores },
            Tcgen05::Copy(copy) => {
                self.reaches.push(DESCRIBED);
                Tcgen05Event::Copy {
                    copy,
                    shared_base: self.captures.one(Capture::SharedBase),
                    to: self.tensor_address(first?)?,
                    from: self.value(second?)?,
                }
            }
            Tcgen05::Shift(group) => Tcgen05Event::Shift(group, self.tensor_address(first?)?),
            Tcgen05::Product(product) => Tcgen05Event::Product(self.tensor_product(product)?),
            Tcgen05::Commit {
                space,
                is_multicast,
            } => {
                // With no space, compilers give it a shared address as well as a generic one, and
                // the hardware takes the low bits of either.
                let space = space.or(Some(Space::SharedCluster));
                let reach = Reach::new(first?.address()?, space, true, 8);
                Tcgen05Event::Commit {
                    mbarrier: self.reach(reach.atomic_if(true))?,
                    blocks: match is_multicast {
                        true => self.value(second?)?,
                        false => self.number(0),
                    },
                }
            }
            Tcgen05::Fence { is_before } => Tcgen05Event::Fence { is_before },
        })
    }

    fn tensor_address(&mut self, operand: &Operand) -> Option<TensorAddress> {
        let address = operand.address()?;
        let base = match address.base {
            Base::Reg(reg) => self.value(&Operand::Reg(reg))?,
            Base::Absolute => self.number(0),
            Base::Symbol(_) => return None,
        };
        let offset = address.offset as u32;
        Some(TensorAddress { base, offset })
    }

    fn tensor_access(&mut self, access: TensorAccess) -> Option<Tcgen05Event> {
        let (position, _) = self.first_address()?;
        Some(Tcgen05Event::Access {
            access,
            address: self.tensor_address(&self.operands[position])?,
            split: match access.shape == AccessShape::Lanes16Bits32Twice {
                true => literal(self.operands.get(position + 1)?)?,
                false => 0,
            },
        })
    }

    fn tensor_product(&mut self, product: TensorProduct) -> Option<ProductOperands> {
        let mut rest = self.operands.iter().peekable();
        let shared_base = self.captures.one(Capture::SharedBase);
        let d = self.tensor_address(rest.next()?)?;
        let a = match rest.next_if(|a| a.address().is_some()) {
            Some(a) => LeftFactor::Tensor(self.tensor_address(a)?),
            None => {
                self.reaches.push(DESCRIBED);
                LeftFactor::Shared(self.value(rest.next()?)?)
            }
        };
        self.reaches.push(DESCRIBED);
        let b = self.value(rest.next()?)?;
        let metadata = match product.is_sparse {
            true => Some(self.tensor_address(rest.next()?)?),
            false => None,
        };
        let descriptor = self.value(rest.next()?)?;
        let scales = match product.scales {
            0 => None,
            _ => Some([
                self.tensor_address(rest.next()?)?,
                self.tensor_address(rest.next()?)?,
            ]),
        };
        let masks = rest.next_if(|masks| matches!(masks, Operand::Vector(_)));
        let masks = masks.map_or(&[][..], Operand::elements).iter();
        let masks: Option<Vec<Capture>> = masks.map(super::before).collect();
        let disabled = (self.captures).many(masks.filter(|masks| masks.len() <= 8)?);
        let condition = rest.next()?;
        let (adds, is_negated) = if let Operand::Not(reg) = *condition {
            (self.value(&Operand::Reg(reg))?, true)
        } else {
            (self.value(condition)?, false)
        };
        let zero_columns = match rest.next().filter(|_| product.is_weight_stationary) {
            Some(mask) => Some(self.value(mask)?),
            None => None,
        };
        Some(ProductOperands {
            product,
            shared_base,
            d,
            a,
            b,
            metadata,
            descriptor,
            scales,
            disabled,
            adds,
            is_negated,
            zero_columns,
        })
    }
}
