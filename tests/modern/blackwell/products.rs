//! Each form of `tcgen05.mma`, against a product of small integers.
//!
//! The matrices are laid out here as CuTe's fragments have them.

use grace_launch::Launch;

use super::{Kernel, assert_assembles, output};

const N: usize = 32;
/// The words of shared memory that a block is given, and its columns of tensor memory.
const SHARED: usize = 4096;
const COLUMNS: usize = 64;
/// Where the matrices are. The result starts at column 0, and A in shared memory at byte 0.
const B_BYTE: usize = 8192;
const A_COLUMN: usize = 32;
const SCALE_COLUMNS: [usize; 2] = [40, 44];
const METADATA_COLUMN: usize = 48;

/// A factor's type: its kind, its field in the descriptor, its size, and the bits of 1 and of 2.
#[derive(Clone, Copy)]
struct Type(&'static str, u32, usize, [u32; 2]);

const F16: Type = Type("f16", 0, 16, [0x3c00, 0x4000]);
const TF32: Type = Type("tf32", 2, 32, [0x3f80_0000, 0x4000_0000]);
const E4M3: Type = Type("f8f6f4", 0, 8, [0x38, 0x40]);
const E3M2: Type = Type("f8f6f4", 4, 6, [0x0c, 0x10]);
const E2M1: Type = Type("f8f6f4", 5, 4, [2, 4]);
const U8: Type = Type("i8", 0, 8, [1, 2]);
const MX8: Type = Type("mxf8f6f4.block_scale", 0, 8, E4M3.3);
const MX4: Type = Type("mxf4nvf4.block_scale.block16", 1, 4, E2M1.3);

#[derive(Clone, Copy)]
struct Form {
    ty: Type,
    m: usize,
    blocks: usize,
    a_in_tensor: bool,
    sparse: bool,
    stationary: bool,
}

fn form(ty: Type, m: usize, blocks: usize) -> Form {
    Form {
        ty,
        m,
        blocks,
        a_in_tensor: false,
        sparse: false,
        stationary: false,
    }
}

/// 0, 1 or 2, with no pattern that a wrong layout would keep.
pub fn pick(seed: usize, line: usize, k: usize) -> usize {
    ((seed + 3 * line + 1009 * k) as u64)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(20) as usize
        % 3
}

fn put(words: &mut [u32], bit: usize, bits: usize, value: u32) {
    for index in (0..bits).filter(|index| value >> index & 1 == 1) {
        words[(bit + index) / 32] |= 1 << ((bit + index) % 32);
    }
}

impl Form {
    fn scales(self) -> usize {
        match self.ty.0 {
            kind if kind == MX8.0 => 1,
            kind if kind == MX4.0 => 4,
            _ => 0,
        }
    }

    /// The bits that an element counts for: a padded one has a byte.
    fn room(self) -> usize {
        if self.ty.0 == E4M3.0 { 8 } else { self.ty.2 }
    }

    /// Where a stored element of a sparse A belongs along K, and the index that says so.
    fn place(self, row: usize, k: usize) -> (usize, u32) {
        let choice = |group| pick(5, row, group);
        let indices = |group| [[0, 1], [1, 3], [2, 3]][choice(group)];
        match (self.sparse, self.room()) {
            (false, _) => (k, 0),
            (true, 32) => (2 * k + choice(k) % 2, [0b0100, 0b1110][choice(k) % 2]),
            (true, 4) => (
                k / 4 * 8 + indices(k / 4)[k / 2 % 2] * 2 + k % 2,
                indices(k / 4)[k / 2 % 2] as u32,
            ),
            (true, _) => (
                k / 2 * 4 + indices(k / 2)[k % 2],
                indices(k / 2)[k % 2] as u32,
            ),
        }
    }

    /// The lane and the column of an element of one block's result.
    fn cell(self, row: usize, n: usize) -> (usize, usize) {
        let rows = self.m / self.blocks;
        match rows {
            128 => (row, n),
            64 if !self.stationary && (self.blocks == 1 || self.sparse) => {
                (row / 16 * 32 + row % 16, n)
            }
            _ => (row + n / (N * rows / 128) * rows, n % (N * rows / 128)),
        }
    }

    fn put_shared(self, shared: &mut [u32], line: usize, k: usize, value: usize) {
        let per_chunk = 128 / self.room();
        let byte = line / 8 * 512 + k / per_chunk * 128 + line % 8 * 16;
        put(
            shared,
            byte * 8 + k % per_chunk * self.ty.2,
            self.ty.2,
            self.bits(value),
        );
    }

    fn bits(self, value: usize) -> u32 {
        [0, self.ty.3[0], self.ty.3[1]][value]
    }

    /// One block's shared and tensor memory.
    fn image(self, block: usize) -> Vec<u32> {
        let mut image = vec![0; SHARED + 128 * COLUMNS];
        let (shared, tensor) = image.split_at_mut(SHARED);
        let (rows, depth, own) = (self.m / self.blocks, 256 / self.room(), N / self.blocks);
        let at = |lane: usize, column: usize| (lane * COLUMNS + column) * 32;
        for (n, k) in
            (0..own).flat_map(|n| (0..depth << usize::from(self.sparse)).map(move |k| (n, k)))
        {
            self.put_shared(&mut shared[B_BYTE / 4..], n, k, pick(2, block * own + n, k));
        }
        for (row, n) in (0..rows).flat_map(|row| (0..N).map(move |n| (row, n))) {
            let ((lane, column), whole) = (self.cell(row, n), block * rows + row);
            tensor[lane * COLUMNS + column] = self.result(n);
            for (k, value) in (0..depth).map(|k| (k, pick(1, whole, k))) {
                self.put_shared(shared, row, k, value);
                let shift = if self.room() == 8 && self.ty.2 == 4 {
                    2
                } else {
                    0
                };
                put(
                    tensor,
                    at(lane, A_COLUMN) + k * self.room() + shift,
                    self.ty.2,
                    self.bits(value),
                );
                let bit = k * self.room() / self.room().clamp(8, 16) * 2;
                let bit = match self.room() {
                    16.. => {
                        at(lane & !8 | (bit / 16 * 8), METADATA_COLUMN)
                            + lane / 8 % 2 * 16
                            + bit % 16
                    }
                    _ => at(lane, METADATA_COLUMN) + bit,
                };
                put(tensor, bit, 4, self.place(whole, k).1);
            }
            for byte in 0..self.scales() {
                let lines = [(row, pick(3, whole, byte)), (column, pick(4, n, byte))];
                for ((line, power), first) in lines.into_iter().zip(SCALE_COLUMNS) {
                    let bit = at(lane / 32 * 32 + line % 32, first + line / 32) + 8 * byte;
                    put(tensor, bit, 8, 127 + power as u32);
                }
            }
        }
        image
    }

    fn result(self, value: usize) -> u32 {
        if self.ty.0 == U8.0 {
            value as u32
        } else {
            (value as f32).to_bits()
        }
    }

    fn expected(self, row: usize, n: usize) -> u32 {
        let (depth, scales) = (256 / self.room(), self.scales());
        let term = |stored: usize| {
            let (k, block) = (self.place(row, stored).0, stored * scales / depth);
            let power = if scales > 0 {
                pick(3, row, block) + pick(4, n, block)
            } else {
                0
            };
            (pick(1, row, stored) * pick(2, n, k)) << power
        };
        self.result(n + (0..depth).map(term).sum::<usize>())
    }

    fn instruction(self) -> String {
        let Type(kind, field, ..) = self.ty;
        let result = match self.scales() {
            0 => 16 << u32::from(kind == U8.0),
            _ => 1 << 23,
        };
        let shape = (N as u32 / 8) << 17 | (self.m as u32 / 16) << 24;
        let descriptor = result | field << 7 | field << 10 | u32::from(self.sparse) << 2 | shape;
        let when = |is, text: String| if is { text } else { String::new() };
        let [a, b] = SCALE_COLUMNS;
        format!(
            "tcgen05.mma{}{}.cta_group::{}.kind::{kind} [%base], {}, %d1, {} {descriptor}, {} %q;",
            when(self.stationary, ".ws".into()),
            when(self.sparse, ".sp".into()),
            self.blocks,
            if self.a_in_tensor {
                format!("[%base+{A_COLUMN}]")
            } else {
                "%d0".into()
            },
            when(self.sparse, format!("[%base+{METADATA_COLUMN}],")),
            when(self.scales() > 0, format!("[%base+{a}], [%base+{b}],")),
        )
    }

    /// Each block takes its image, and puts its tensor memory back after the product.
    fn launch(self) -> Launch {
        let (group, mask, stride) = (
            self.blocks,
            (1 << self.blocks) - 1,
            4 * (SHARED + 128 * COLUMNS),
        );
        let meet = "tcgen05.fence::before_thread_sync; barrier.cluster.arrive; barrier.cluster.wait; tcgen05.fence::after_thread_sync;";
        let each =
            |count: usize, code: &dyn Fn(usize) -> String| String::from_iter((0..count).map(code));
        let values = "{%r0, %r1, %r2, %r3}";
        let body = format!(
            "@%first tcgen05.alloc.cta_group::{group}.sync.aligned.shared::cta.b32 [%s+16384], {COLUMNS};
            @%leader mbarrier.init.shared.b64 [%s+16400], 1; mad.wide.u32 %io, %b, {stride}, %io;
            mad.wide.u32 %d2, %t, 16, %io; mad.lo.u32 %i, %t, 16, %s; {shared} fence.proxy.async; {meet}
            ld.shared.u32 %base, [%s+16384]; and.b32 %own, %t, 96; mad.lo.u32 %own, %own, 65536, %base;
            mad.wide.u32 %d2, %t, {}, %io; {fill} tcgen05.wait::st.sync.aligned; {meet}
            bfe.u32 %i, %s, 4, 14; or.b32 %i, %i, 0x80000; mov.b64 %d0, {{%i, 0x4020}}; add.u64 %d1, %d0, {};
            setp.eq.and.u32 %q, %b, 0, %leader; mov.b16 %h, {mask}; @%q {}
            @%q tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%s+16400], %h;
            again: mbarrier.try_wait.parity.shared.b64 %p, [%s+16400], 0; @!%p bra again;
            tcgen05.fence::after_thread_sync; {drain} {meet}
            @%first tcgen05.dealloc.cta_group::{group}.sync.aligned.b32 %base, {COLUMNS};",
            4 * COLUMNS,
            B_BYTE / 16,
            self.instruction(),
            shared = each(SHARED / 512, &|i| format!("ld.global.v4.u32 {values}, [%d2+{0}]; st.shared.v4.u32 [%i+{0}], {values};", 2048 * i)),
            fill = each(COLUMNS / 4, &|i| format!("ld.global.v4.u32 {values}, [%d2+{}]; tcgen05.st.sync.aligned.32x32b.x4.b32 [%own+{}], {values};", 4 * SHARED + 16 * i, 4 * i)),
            drain = each(N / 4, &|i| format!("tcgen05.ld.sync.aligned.32x32b.x4.b32 {values}, [%own+{}]; tcgen05.wait::ld.sync.aligned; st.global.v4.u32 [%d2+{}], {values};", 4 * i, 4 * SHARED + 16 * i)),
        );
        let images = Vec::from_iter((0..self.blocks).flat_map(|block| self.image(block)));
        Kernel::new(128, &body)
            .in_clusters(group as u32, group as u32)
            .launch(&images)
    }

    #[track_caller]
    fn verify(self) {
        let (words, rows) = (output(&self.launch()), self.m / self.blocks);
        for (row, n) in (0..self.m).flat_map(|row| (0..N).map(move |n| (row, n))) {
            let (lane, column) = self.cell(row % rows, n);
            let found =
                words[row / rows * (SHARED + 128 * COLUMNS) + SHARED + lane * COLUMNS + column];
            assert_eq!(
                found,
                self.expected(row, n),
                "({row}, {n}) of {}",
                self.instruction()
            );
        }
    }
}

#[test]
fn every_kind() {
    for ty in [F16, TF32, E4M3, E3M2, E2M1, U8, MX8, MX4] {
        form(ty, 128, 1).verify();
    }
}

#[test]
fn every_layout_of_the_result() {
    form(F16, 64, 1).verify();
    form(MX4, 128, 2).verify();
    form(MX8, 256, 2).verify();
    for m in [32, 64] {
        Form {
            stationary: true,
            ..form(F16, m, 1)
        }
        .verify();
    }
}

#[test]
fn a_in_tensor_memory() {
    for form in [form(F16, 64, 1), form(E2M1, 128, 1), form(TF32, 128, 2)] {
        Form {
            a_in_tensor: true,
            ..form
        }
        .verify();
    }
}

#[test]
fn sparse_a() {
    for form in [
        form(F16, 128, 1),
        form(TF32, 64, 1),
        form(U8, 128, 2),
        form(MX4, 128, 1),
    ] {
        Form {
            sparse: true,
            ..form
        }
        .verify();
    }
}

#[grace_needs::needs(nvcc)]
#[test]
fn ptxas_takes_the_probes_of_a_pair() {
    assert_assembles(&form(MX4, 256, 2).launch());
}
