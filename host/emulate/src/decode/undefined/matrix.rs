//! The rules of matrix instructions.

use grace_ir::{Dataflow, Matrix, Role, matrix_shape};
use grace_ptx::{Operand, Space};

use crate::decode::Decoder;
use crate::execute::access::Access;
use crate::execute::resolve::Use;
use crate::undefined::Sink;
use crate::undefined::marks::Cell;
use crate::undefined::matrix::{Factor, Fragment, MatrixRule};
use crate::undefined::rule::{Effect, Input, Register};
use crate::undefined::tiles::TileRule;
use crate::wgmma::{self, ROWS_PER_WARP, SharedFactor};

impl Decoder<'_, '_> {
    pub(super) fn matrix_rule(&mut self, matrix: Matrix) -> (Vec<(Register, Sink)>, Effect) {
        let rule = self.matrix_effect(matrix);
        // Not every lane's address of a row counts, so the rule looks at those itself.
        let is_used = |operand: &&Operand| {
            !matches!(operand, Operand::Vector(_))
                && matches!(matrix, Matrix::Fragment(_) | Matrix::Product { .. })
        };
        let mut sources = Vec::from_iter(self.instruction.sources().iter().filter(is_used));
        // Undefined metadata only spoils its rows.
        if let Matrix::Product {
            is_sparse: true, ..
        } = matrix
        {
            let metadata = self.instruction.operands.get(3);
            sources.retain(|&source| !metadata.is_some_and(|it| std::ptr::eq(it, source)));
        }
        let effect = rule.map_or(Effect::None, |rule| Effect::Matrix(Box::new(rule)));
        (self.uses(sources, Sink::Address), effect)
    }

    fn matrix_effect(&mut self, matrix: Matrix) -> Option<MatrixRule> {
        let instruction = self.instruction;
        let operands = &instruction.operands;
        Some(match matrix {
            Matrix::Tiles(tiles) => {
                let (rows, words, usage) = self.memory_and_words(tiles.writes, tiles.space)?;
                MatrixRule::Tiles(TileRule {
                    rows,
                    address: self
                        .registers([&operands[usize::from(!tiles.writes)]])
                        .pop(),
                    tiles: words,
                    transposes: tiles.transposes,
                    element: tiles.element,
                    usage,
                })
            }
            Matrix::Fragment(described) => {
                let (memory, words, usage) =
                    self.memory_and_words(described.writes, described.space)?;
                let ([m, n, k], role) = (described.shape, described.role);
                let [rows, columns] = match role {
                    Role::A => [m, k],
                    Role::B => [n, k],
                    Role::Accumulator => [m, n],
                };
                let packed = Input::Literal(described.extents_in_memory()[1].into());
                MatrixRule::Fragment {
                    memory,
                    stride: (operands.get(2)).map_or(packed, |stride| self.input(stride, 32)),
                    fragment: Fragment {
                        role,
                        rows,
                        columns,
                        width: described.bits,
                        words,
                    },
                    by_rows: described.by_rows != (role == Role::B),
                    usage,
                }
            }
            Matrix::Transpose => MatrixRule::Transpose {
                to: self.cells(&operands[0])[0]?,
                from: self.cells(&operands[1])[0],
            },
            Matrix::Multiply | Matrix::MultiplyFragments => {
                let [m, n, _] = instruction.opcode.modifiers().find_map(matrix_shape)?;
                MatrixRule::Product {
                    factors: [
                        self.factor(Role::A, m, &operands[1]),
                        self.factor(Role::B, n, &operands[2]),
                    ],
                    c: self.accumulator([m, n], &operands[3]),
                    adds_c: Input::Literal(1),
                    d: self.accumulator([m, n], &operands[0]),
                }
            }
            Matrix::Product {
                shape: [_, n, _],
                is_sparse,
                ..
            } => {
                let described = |factor, operand| {
                    Some(Factor::Shared {
                        layout: SharedFactor::of(instruction, factor)?,
                        descriptor: self.input(operand, 64),
                        is_shared_out: factor == wgmma::Factor::A,
                    })
                };
                let a = match &operands[1] {
                    words @ Operand::Vector(_) => self.factor(Role::A, ROWS_PER_WARP, words),
                    descriptor => described(wgmma::Factor::A, descriptor)?,
                };
                MatrixRule::Product {
                    factors: [a, described(wgmma::Factor::B, &operands[2])?],
                    c: self.accumulator([ROWS_PER_WARP, n], &operands[0]),
                    adds_c: self.input(&operands[if is_sparse { 5 } else { 3 }], 1),
                    d: self.accumulator([ROWS_PER_WARP, n], &operands[0]),
                }
            }
            Matrix::ProductFence => return None,
        })
    }

    /// The first two operands of a load or a store.
    fn memory_and_words(
        &mut self,
        writes: bool,
        space: Option<Space>,
    ) -> Option<(Access, Vec<Option<Cell>>, Use)> {
        let operands = &self.instruction.operands;
        let (address, words, usage) = match writes {
            true => (&operands[0], &operands[1], Use::Write),
            false => (&operands[1], &operands[0], Use::Read),
        };
        let memory = self.place_of(address.address()?, space, 16).ok()?;
        Some((memory, self.cells(words), usage))
    }

    /// The words of a vector.
    fn cells(&self, vector: &Operand) -> Vec<Option<Cell>> {
        let count = self.register_width(vector) / 32;
        let words = |element| {
            let first = self.input(element, 64).register().map(|r| r.first);
            (0..count).map(move |word| first.map(|first| first.bank.cell(first.index + word)))
        };
        vector.elements().iter().flat_map(words).collect()
    }

    /// The bits in each element of a vector.
    fn register_width(&self, vector: &Operand) -> u32 {
        let first = self.registers([vector]).first().map(|r| r.width);
        first.map_or(
            if self.instruction.opcode.has("f64") {
                64
            } else {
                32
            },
            |width| width.max(32),
        )
    }

    /// Only the line of each register counts, so a register stands for one element, whatever the type.
    fn factor(&self, role: Role, rows: u32, vector: &Operand) -> Factor {
        let across = (vector.elements().len() as u32 / (rows / 8)).clamp(1, 2);
        Factor::Registers(Fragment {
            role,
            rows,
            columns: 4 * across,
            width: self.register_width(vector),
            words: self.cells(vector),
        })
    }

    fn accumulator(&self, [rows, columns]: [u32; 2], vector: &Operand) -> Fragment {
        let words = self.cells(vector);
        Fragment {
            role: Role::Accumulator,
            rows,
            columns,
            width: words.len() as u32 * 32 * 32 / (rows * columns),
            words,
        }
    }
}
