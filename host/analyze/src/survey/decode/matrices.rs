//! Instructions that read or write matrices in shared memory.

use grace_ptx::{Capture, Operand, Space};

use super::{Decoded, Reach, Reader, before, number};
use crate::{Form, Op, Queue};

impl<'i> Reader<'i> {
    pub(super) fn matrix(&self) -> Option<Decoded<'i>> {
        let matrices = [1, 2, 4]
            .into_iter()
            .find(|count| self.opcode.has(&format!("x{count}")))?;
        let lanes = self.opcode.has("m8n8").then_some(8 * matrices)?;
        let writes = self.opcode.name() == "stmatrix";
        let stored = self
            .operands
            .get(1)
            .filter(|_| writes && self.opcode.has("b16"));
        let stored = stored
            .and_then(registers)
            .filter(|stored| stored.len() == matrices as usize);
        let words = stored.iter().flat_map(|matrices| {
            (0..4).map(|word| Capture::RowWord {
                matrices: matrices.clone(),
                transposes: self.opcode.has("trans"),
                word,
            })
        });
        Reach::new(
            self.first_address()?.1,
            self.opcode.space(),
            Form::Matrix { lanes },
            writes,
            16,
        )
        .step(Op::Matrix { lanes }, words)
    }

    pub(super) fn rows(&self) -> Option<Decoded<'i>> {
        let has = |modifier| self.opcode.has(modifier);
        let [m, n, k] = self.opcode.modifiers().find_map(matrix_shape)?;
        let (height, width) = if has("a") {
            (m, k)
        } else if has("b") {
            (k, n)
        } else {
            (m, n)
        };
        let (rows, elements) = if has("col") {
            (width, height)
        } else {
            (height, width)
        };
        let bits = match () {
            () if has("b1") => 1,
            () if has("s4") || has("u4") => 4,
            () => self.opcode.types().last()?.bytes() * 8,
        };
        let row_bytes = elements
            .checked_mul(bits)
            .filter(|&row| (16..=1 << 10).contains(&row) && rows <= 32)?
            / 8;
        let stride = self
            .operands
            .get(2)
            .map_or(Some(number(elements)), before)?;
        let stored = self
            .operands
            .get(1)
            .filter(|_| has("store"))
            .and_then(registers);
        let size = 1 << (row_bytes / 2).trailing_zeros().min(4);
        let reach = Reach::new(
            self.first_address()?.1,
            self.opcode.space(),
            Form::Event,
            has("store"),
            size,
        );
        Reach {
            may_be_elsewhere: true,
            ..reach
        }
        .step(
            Op::Rows {
                rows,
                elements,
                bits,
            },
            [stride].into_iter().chain(stored.map(Capture::Digest)),
        )
    }

    pub(super) fn product(&self) -> Option<Decoded<'i>> {
        if !self.opcode.has("mma_async") {
            return self.group(Queue::Products);
        }
        let [_, a, b, ..] = self.operands else {
            return None;
        };
        let descriptors: Vec<Capture> = before(a).into_iter().chain([before(b)?]).collect();
        let space = Some(Space::Shared);
        let reach = || Reach {
            address: None,
            space,
            may_be_elsewhere: false,
            form: Form::Event,
            writes: false,
            atomic: false,
            size: 16,
        };
        let reaches = descriptors.iter().map(|_| reach()).collect();
        Some(Decoded {
            op: Op::Product,
            captures: [vec![Capture::SharedBase], descriptors].concat(),
            reaches,
        })
    }
}

/// The elements of a vector, if each is a register or an integer.
fn registers(vector: &Operand) -> Option<Vec<Operand>> {
    let elements = vector.elements();
    elements
        .iter()
        .all(|element| before(element).is_some())
        .then(|| elements.to_vec())
}

/// The numbers of `m16n16k16`.
fn matrix_shape(modifier: &str) -> Option<[u32; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}
