//! A warp's `mma.sp` and a warpgroup's `wgmma.mma_async.sp`, with registers filled as CuTe's layouts have them.

use super::products::pick;
use super::{Kernel, output};

/// The words that each lane loads: four of A, four of B, and the metadata.
const PITCH: usize = 12;

struct Form {
    /// The opcode's types, and what follows the selector.
    types: &'static str,
    scales: &'static str,
    k: usize,
    bits: usize,
    /// The bits of 1 and of 2.
    values: [u32; 2],
    selector: usize,
}

impl Form {
    /// Where a stored element belongs along K, and the four bits of metadata for its group.
    fn place(&self, row: usize, stored: usize) -> (usize, u32) {
        let per_group = match self.bits {
            32 => 1,
            4 => 4,
            _ => 2,
        };
        let (group, within) = (stored / per_group, stored % per_group);
        let choice = pick(5, row, group);
        let [low, high] = match self.bits {
            32 => [[0, 1], [2, 3]][choice % 2],
            _ => [[0, 1], [1, 3], [2, 3]][choice],
        };
        let offset = match self.bits {
            32 => low / 2,
            4 => [low, high][within / 2] * 2 + within % 2,
            _ => [low, high][within],
        };
        (2 * per_group * group + offset, (high << 2 | low) as u32)
    }

    fn image(&self) -> Vec<u32> {
        let (mut words, per_word) = (vec![0; 32 * PITCH], 32 / self.bits);
        let encode = |value: usize, k: usize| {
            [0, self.values[0], self.values[1]][value] << (k % per_word * self.bits)
        };
        for (n, k) in (0..8).flat_map(|n| (0..self.k).map(move |k| (n, k))) {
            let word = k / per_word;
            words[(n * 4 + word % 4) * PITCH + 4 + word / 4] |= encode(pick(2, n, k), k);
        }
        let is_long = usize::from(self.k * self.bits == 512);
        for (row, k) in (0..16).flat_map(|row| (0..self.k / 2).map(move |k| (row, k))) {
            let (word, quad) = (k / per_word, row % 8 * 4);
            words[(quad + word % 4) * PITCH + word / 4 * 2 + row / 8] |= encode(pick(1, row, k), k);
            let group = k * self.bits / self.bits.clamp(8, 16) / 2;
            let (lane, nibble) = match self.bits {
                16.. => (
                    (self.selector << is_long) + group / 4,
                    row / 8 * 4 + group % 4,
                ),
                _ => (2 * (self.selector + group / 8) + row / 8, group % 8),
            };
            words[(quad + lane) * PITCH + 8] |= self.place(row, k).1 << (4 * nibble);
        }
        words
    }

    fn verify(&self) {
        let Self {
            types,
            scales,
            k,
            selector,
            ..
        } = *self;
        let factors = match k * self.bits {
            512 => "{%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}",
            _ => "{%r0, %r1}, {%r4, %r5}",
        };
        let body = format!(
            "mad.wide.u32 %io, %t, {}, %io; ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%io];
            ld.global.v4.u32 {{%r4, %r5, %r6, %r7}}, [%io+16]; ld.global.u32 %r8, [%io+32];
            mov.u32 %r9, 0; mov.u32 %r10, 0x7f7f7f7f;
            mma.sp::ordered_metadata.sync.aligned.m16n8k{k}.row.col.{types} {{%r12, %r13, %r14, %r15}},
                {factors}, {{%r9, %r9, %r9, %r9}}, %r8, {selector}{scales};
            st.global.v4.u32 [%io], {{%r12, %r13, %r14, %r15}};",
            4 * PITCH
        );
        let kernel = Kernel {
            target: "sm_120a",
            ..Kernel::new(32, &body)
        };
        self.assert_product(&output(&kernel.launch(&self.image())));
    }

    /// Each warp takes the same rows. The first puts both factors in shared memory, unswizzled.
    fn verify_warpgroup(&self, a_is_shared: bool) {
        let Self {
            types, k, selector, ..
        } = *self;
        let (a, transposes) = match a_is_shared {
            true => ("%d0", ", 0, 0"),
            false => ("{%r0, %r1, %r2, %r3}", ", 0"),
        };
        let flags = match self.bits {
            8 => String::new(),
            16 => format!(", 1, 1{transposes}"),
            _ => ", 1, 1".to_owned(),
        };
        let body = format!(
            "and.b32 %i, %t, 31;
            mad.wide.u32 %io, %i, {}, %io; ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%io];
            ld.global.v4.u32 {{%r4, %r5, %r6, %r7}}, [%io+16]; ld.global.u32 %r8, [%io+32];
            mad.lo.u32 %own, %i, 4, %s;
            @%first st.shared.u32 [%own], %r4; @%first st.shared.u32 [%own+128], %r5;
            @%first st.shared.u32 [%own+256], %r6; @%first st.shared.u32 [%own+384], %r7;
            mad.lo.u32 %own, %w, 512, %own;
            st.shared.u32 [%own+512], %r0; st.shared.u32 [%own+640], %r2;
            st.shared.u32 [%own+768], %r1; st.shared.u32 [%own+896], %r3;
            fence.proxy.async; bar.sync 0;
            bfe.u32 %base, %s, 4, 14; or.b32 %base, %base, 0x80000; mov.b32 %r9, 16;
            mov.b64 %d1, {{%base, %r9}}; add.u64 %d0, %d1, 32; wgmma.fence.sync.aligned;
            wgmma.mma_async.sp.sync.aligned.m64n8k{k}.{types} {{%r12, %r13, %r14, %r15}},
                {a}, %d1, %r8, {selector}, 0{flags};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
            setp.ge.u32 %first, %t, 96; @%first st.global.v4.u32 [%io], {{%r12, %r13, %r14, %r15}};",
            4 * PITCH
        );
        let kernel = Kernel {
            target: "sm_90a",
            ..Kernel::new(128, &body)
        };
        self.assert_product(&output(&kernel.launch(&self.image())));
    }

    fn assert_product(&self, words: &[u32]) {
        let Self { types, k, .. } = *self;
        for (row, n) in (0..16).flat_map(|row| (0..8).map(move |n| (row, n))) {
            let term = |stored| pick(1, row, stored) * pick(2, n, self.place(row, stored).0);
            let sum: usize = (0..k / 2).map(term).sum();
            let expected = match types.starts_with("s32") {
                true => sum as u32,
                false => (sum as f32).to_bits(),
            };
            let found = words[(row % 8 * 4 + n / 2) * PITCH + row / 8 * 2 + n % 2];
            assert_eq!(found, expected, "({row}, {n}) of {types} with a K of {k}");
        }
    }
}

#[test]
fn every_size_of_element_and_both_depths() {
    let (half, single) = ([0x3c00, 0x4000], [0x3f80_0000, 0x4000_0000]);
    let (scaled, ones) = (
        "kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0",
        ", %r10, {0, 0}, %r10, {0, 0}",
    );
    for (types, scales, k, bits, values, selector) in [
        ("f32.f16.f16.f32", "", 16, 16, half, 3),
        ("f32.f16.f16.f32", "", 32, 16, half, 1),
        ("f32.tf32.tf32.f32", "", 8, 32, single, 2),
        ("f32.tf32.tf32.f32", "", 16, 32, single, 0),
        ("s32.u8.u8.s32", "", 32, 8, [1, 2], 1),
        ("s32.u4.u4.s32", "", 64, 4, [1, 2], 1),
        ("f32.e4m3.e4m3.f32", "", 64, 8, [0x38, 0x40], 0),
        (scaled, ones, 128, 4, [2, 4], 0),
    ] {
        Form {
            types,
            scales,
            k,
            bits,
            values,
            selector,
        }
        .verify();
    }
}

#[test]
fn a_warpgroup_takes_its_sparse_factor_from_registers_or_shared_memory() {
    for (types, k, bits, values, selector) in [
        ("f32.f16.f16", 32, 16, [0x3c00, 0x4000], 1),
        ("f32.tf32.tf32", 16, 32, [0x3f80_0000, 0x4000_0000], 0),
        ("s32.u8.u8", 64, 8, [1, 2], 0),
    ] {
        let form = Form {
            types,
            scales: "",
            k,
            bits,
            values,
            selector,
        };
        form.verify_warpgroup(false);
        form.verify_warpgroup(true);
    }
}
