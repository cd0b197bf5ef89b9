//! Tensor-core kernels that compilers made, and so laid out as a GPU needs, multiply exactly.

use grace_emulate::{Config, Factor, SharedFactor};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use half::f16;

use crate::support::{Kernel, run_launch, schedules};

/// Turns a small integer into the bytes of an element.
type Encode = fn(i8) -> Vec<u8>;

const HALF: Encode = |n| f16::from(n).to_le_bytes().into();
const SINGLE: Encode = |n| f32::from(n).to_le_bytes().into();
const DOUBLE: Encode = |n| f64::from(n).to_le_bytes().into();

/// A kernel that computes `C += A * B`, with the same distance between the lines of each matrix.
struct Product {
    kernel: &'static str,
    shape: [usize; 3],
    pitch: usize,
    /// For A, B and C.
    by_rows: [bool; 3],
    encode: [Encode; 3],
}

impl Product {
    fn matrix(&self, which: usize, element: impl Fn(usize, usize) -> i8) -> Vec<u8> {
        let at = |index: usize| match (index / self.pitch, index % self.pitch) {
            (row, column) if self.by_rows[which] => element(row, column),
            (column, row) => element(row, column),
        };
        (0..self.pitch * self.pitch)
            .map(at)
            .flat_map(self.encode[which])
            .collect()
    }

    /// `extra` follows the three matrices, and `start` is what C holds at first.
    fn check(&self, ptx: &str, shape: Shape, extra: &[Argument], start: i8, config: &Config) {
        let [m, n, k] = self.shape;
        let a = |row: usize, k: usize| ((row * 7 + k * k + row * k / 3) % 5) as i8 - 2;
        let b = |k: usize, column: usize| {
            ((k * 3 + column * column / 2 + k * column / 5) % 5) as i8 - 2
        };
        let inputs = [
            self.matrix(0, a),
            self.matrix(1, b),
            self.matrix(2, |_, _| start),
        ];
        let arguments = [&inputs.map(Argument::Buffer), extra].concat();
        let launch = Launch::new("kernel.ptx", ptx, self.kernel, shape, arguments).unwrap();
        let (outcome, buffers) = run_launch(&launch, config);
        let expected = self.matrix(2, |row, column| match row < m && column < n {
            true => start + (0..k).map(|k| a(row, k) * b(k, column)).sum::<i8>(),
            false => start,
        });
        assert_eq!(outcome.stop, None);
        assert!(buffers[2] == expected, "{}", self.kernel);
    }
}

fn one_block(threads: u32, shared_bytes: u32) -> Shape {
    Shape {
        grid: [1; 3],
        block: [threads, 1, 1],
        shared_bytes,
    }
}

#[test]
fn wmma_takes_each_shape_type_and_order() {
    let (byte, word): (Encode, Encode) = (|n| vec![n as u8], |n| i32::from(n).to_le_bytes().into());
    for (kernel, shape, by_rows, encode) in [
        ("halves", [32, 8, 16], [false, true, false], [HALF; 3]),
        (
            "bytes",
            [8, 32, 16],
            [true, false, true],
            [byte, byte, word],
        ),
        ("singles", [16, 16, 8], [true; 3], [SINGLE; 3]),
        ("doubles", [8, 8, 4], [false, false, true], [DOUBLE; 3]),
    ] {
        let product = Product {
            kernel,
            shape,
            pitch: 32,
            by_rows,
            encode,
        };
        for config in schedules() {
            product.check(
                include_str!("compiled/wmma.ptx"),
                one_block(32, 0),
                &[],
                3,
                &config,
            );
        }
    }
}

#[test]
fn wgmma_takes_transposed_factors() {
    let product = Product {
        kernel: "transposed",
        shape: [64, 32, 16],
        pitch: 64,
        by_rows: [false, true, true],
        encode: [HALF, HALF, SINGLE],
    };
    let (ptx, scratch) = (
        include_str!("compiled/transposed.ptx"),
        [0_u64; 2].map(Argument::value),
    );
    for config in schedules() {
        product.check(ptx, one_block(128, 16 << 10), &scratch, 0, &config);
    }
}

#[test]
fn wgmma_reads_follow_the_descriptor() {
    let reads = |operands: &str, factor, descriptor| {
        let body =
            format!("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {{%r0, %r1}}, {operands};");
        let module = Kernel::new(1, 128, &body).module;
        let (_, instruction) = module.functions[0].instructions().last().unwrap();
        SharedFactor::of(instruction, factor).map(|f| Vec::from_iter(f.chunks(descriptor, 1)))
    };
    let plain = 0x400 >> 4 | 128 >> 4 << 16 | 256 >> 4 << 32;
    let swizzled = 0x400 >> 4 | 1024 >> 4 << 32 | 1 << 62;
    let (shared, in_registers) = (
        "%d0, %d1, 1, 1, 1, 0, 0",
        "{%r0, %r1, %r2, %r3}, %d1, 1, 1, 1, 1",
    );
    let of_a = reads(shared, Factor::A, plain).unwrap();
    assert_eq!(
        (of_a.len(), &of_a[..3], of_a[16]),
        (32, &[0x600, 0x680, 0x610][..], 0x700)
    );
    assert_eq!(
        reads(shared, Factor::B, swizzled).unwrap()[..4],
        [0x400, 0x410, 0x490, 0x480]
    );
    assert_eq!(reads(in_registers, Factor::A, plain), None);
    assert_eq!(
        reads(in_registers, Factor::B, plain).unwrap()[7..9],
        [0x470, 0x480]
    );
}

#[test]
fn movmatrix_transposes() {
    let body = "mad.lo.u32 %r0, %t, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0; st.u32 [%mine], %r0;";
    Kernel::new(1, 32, body).assert_gives([
        8 << 16,
        24 << 16 | 16,
        40 << 16 | 32,
        56 << 16 | 48,
        9 << 16 | 1,
    ]);
}
