//! Asynchronous copies and mbarriers.

use grace_emulate::{Element, Memory, Stop, Swizzle, TensorMap, run};

use crate::support::{Kernel, fair, hostile, schedules};

#[test]
fn a_hostile_copy_lands_only_when_its_group_is_waited_for() {
    let body = "st.v2.u32 [%out + 64], {0x11223344, 5}; st.shared.v4.u32 [tile], {9, 9, 9, 9};
        cp.async.ca.shared.global [tile], [%out + 64], 8, 3; cp.async.commit_group;
        mov.pred %p0, 1; cp.async.ca.shared.global [tile + 8], [0], 4, %p0; cp.async.commit_group;
        cp.async.wait_group 1; ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [tile];
        cp.async.wait_all; ld.shared.u32 %r3, [tile + 8]; st.v4.u32 [%out], {%r0, %r1, %r2, %r3};";
    let kernel = Kernel::new(1, 1, body);
    assert_eq!(kernel.output(&fair())[..4], [0x22_3344, 0, 0, 0]);
    assert_eq!(kernel.output(&hostile(1))[..4], [0x22_3344, 0, 9, 0]);
}

#[test]
fn a_bulk_reduction_reaches_global_memory() {
    let body = "st.shared.v4.u32 [tile], {1, 2, 3, 4};
        cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [tile], 16;
        cp.async.bulk.global.shared::cta.bulk_group [%out + 16], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; st.shared.u32 [tile], 0;";
    Kernel::new(3, 1, body).assert_gives([3, 6, 9, 12, 1, 2, 3, 4]);
}

#[test]
fn a_copy_is_checked_when_it_is_issued() {
    let body = "cp.async.bulk.global.shared::cta.bulk_group [%out], [tile + 16], 256;";
    for config in schedules() {
        let stop = Kernel::new(1, 1, body).stop(&config);
        assert_eq!(
            stop.to_string(),
            "out-of-bounds read of 256 bytes at shared offset 16"
        );
    }
}

#[test]
fn an_mbarrier_counts_arrivals_bytes_and_drops() {
    let test = |phase: &str, word: u32| {
        format!(
            "mbarrier.test_wait{phase}; selp.u32 %r0, 1, 0, %p0; st.u32 [%out + {}], %r0;",
            word * 4
        )
    };
    let (token, odd) = (
        ".shared.b64 %p0, [tile], %d0",
        ".parity.shared.b64 %p0, [tile], 1",
    );
    let body = [
        "mbarrier.init.shared.b64 [tile], 4; mbarrier.arrive.noComplete.shared.b64 %d0, [tile], 2;
        mbarrier.pending_count.b64 %r0, %d0; st.u32 [%out], %r0;",
        &test(odd, 1),
        "mbarrier.expect_tx.shared.b64 [tile], 8; mbarrier.arrive_drop.shared.b64 _, [tile], 2;",
        &test(token, 2),
        "mbarrier.complete_tx.shared.b64 [tile], 8;",
        &test(token, 3),
        "cp.async.mbarrier.arrive.shared.b64 [tile]; mbarrier.arrive.shared.b64 _, [tile];",
        &test(odd, 4),
        "cp.async.mbarrier.arrive.noinc.shared.b64 [tile];",
        &test(odd, 5),
    ];
    Kernel::new(1, 1, &body.concat()).assert_gives([4, 1, 0, 1, 0, 1]);
}

fn map(address: u64) -> TensorMap {
    TensorMap {
        address,
        element: Element::U32,
        dims: vec![10, 6, 2],
        strides: vec![48, 288],
        box_dims: vec![8, 8, 2],
        element_strides: vec![1, 2, 1],
        swizzle: Swizzle::Bytes32,
        fills_nan: false,
        corners: Vec::new(),
    }
}

#[test]
fn a_tensor_copy_swizzles_fills_and_clips() {
    let body = ".shared .align 8 .b64 done; ld.param.u64 %d0, [host]; mbarrier.init.shared.b64 [done], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [done], 256;
        cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d0, {4, -1, 0}], [done];
        wait: mbarrier.try_wait.parity.shared.b64 %p0, [done], 0; @!%p0 bra wait;
        cp.async.bulk.global.shared::cta.bulk_group [%out + 1024], [tile], 256;
        cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%d0, {4, -1, 0}], [tile];";
    let program = Kernel::new(1, 1, body).decode().unwrap();
    for config in schedules() {
        let mut memory = Memory::new();
        let (tensor, encoded) = (
            memory.allocate(1280).unwrap(),
            memory.allocate(128).unwrap(),
        );
        let mut words: Vec<u32> = (0..320).collect();
        memory.write(tensor, bytemuck::cast_slice(&words)).unwrap();
        memory
            .write(encoded, &map(tensor).encode().unwrap())
            .unwrap();
        let params = [tensor, encoded].map(|address| address.to_le_bytes().to_vec());
        assert_eq!(
            run(&program, &memory, &params, &config, || ()).stop,
            None::<Stop>
        );
        memory
            .read(tensor, bytemuck::cast_slice_mut(&mut words))
            .unwrap();
        let (tensor, image) = words.split_at(256);
        assert_eq!(
            image[..16],
            [0, 0, 0, 0, 0, 0, 0, 0, 16, 17, 18, 19, 20, 21, 0, 0]
        );
        assert_eq!(image[56..], [140, 141, 0, 0, 136, 137, 138, 139]);
        assert_eq!(tensor[15..24], [15, 32, 34, 36, 38, 40, 42, 22, 23]);
        assert_eq!(tensor[28], 28);
    }
}

#[test]
fn short_rows_are_padded_to_their_swizzle() {
    let body = ".shared .align 8 .b64 done; .shared .align 256 .b8 image[256];
        ld.param.u64 %d0, [host]; mbarrier.init.shared.b64 [done], 1;
        mov.u32 %r0, image;
        fill: st.shared.u32 [%r0], 7; add.u32 %r0, %r0, 4; mov.u32 %r1, image + 256; setp.lt.u32 %p0, %r0, %r1; @%p0 bra fill;
        mbarrier.arrive.expect_tx.shared.b64 _, [done], 96;
        cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [image], [%d0, {0, 0, 0}], [done];
        wait: mbarrier.try_wait.parity.shared.b64 %p0, [done], 0; @!%p0 bra wait;
        cp.async.bulk.global.shared::cta.bulk_group [%out + 1024], [image], 256;";
    let program = Kernel::new(1, 1, body).decode().unwrap();
    let mut memory = Memory::new();
    let [tensor, encoded] = [1280, 128].map(|bytes| memory.allocate(bytes).unwrap());
    let mut words: Vec<u32> = (100..420).collect();
    memory.write(tensor, bytemuck::cast_slice(&words)).unwrap();
    let short = TensorMap {
        box_dims: vec![4, 6, 1],
        element_strides: vec![1; 3],
        ..map(tensor)
    };
    memory.write(encoded, &short.encode().unwrap()).unwrap();
    let params = [tensor, encoded].map(|address| address.to_le_bytes().to_vec());
    let outcome = run(&program, &memory, &params, &Default::default(), || ());
    assert_eq!(outcome.stop, None::<Stop>);
    (memory.read(tensor, bytemuck::cast_slice_mut(&mut words))).unwrap();
    let firsts: Vec<u32> = words[256..].iter().copied().step_by(4).collect();
    // From byte 128 on, the two chunks of a row trade places.
    assert_eq!(
        firsts,
        [100, 7, 112, 7, 124, 7, 136, 7, 7, 148, 7, 160, 7, 7, 7, 7]
    );
}

#[test]
fn an_im2col_copy_walks_through_rows_and_images() {
    let body = ".shared .align 8 .b64 done; ld.param.u64 %d0, [host]; mbarrier.init.shared.b64 [done], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [done], 160;
        cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [tile], [%d0, {0, 1, 0, 0}], [done], {2, 0};
        wait: mbarrier.try_wait.parity.shared.b64 %p0, [done], 0; @!%p0 bra wait;
        cp.async.bulk.global.shared::cta.bulk_group [%out + 1024], [tile], 160;";
    let program = Kernel::new(1, 1, body).decode().unwrap();
    let mut memory = Memory::new();
    let [tensor, encoded] = [1280, 128].map(|bytes| memory.allocate(bytes).unwrap());
    // Two images of three rows of five pixels, which are numbered from 1. A filter of three by three
    // with a padding of 1 is at the columns -1, 1 and 3 of the rows -1, 0 and 1.
    let mut words: Vec<u32> = (0..320).map(|word| 1 + word / 4).collect();
    memory.write(tensor, bytemuck::cast_slice(&words)).unwrap();
    let map = TensorMap {
        dims: vec![4, 5, 3, 2],
        strides: vec![16, 80, 240],
        box_dims: vec![4, 10],
        element_strides: vec![1, 2, 1, 1],
        swizzle: Swizzle::None,
        corners: vec![[-1, -1]; 2],
        ..map(tensor)
    };
    memory.write(encoded, &map.encode().unwrap()).unwrap();
    let params = [tensor, encoded].map(|address| address.to_le_bytes().to_vec());
    let outcome = run(&program, &memory, &params, &Default::default(), || ());
    assert_eq!(outcome.stop, None::<Stop>);
    (memory.read(tensor, bytemuck::cast_slice_mut(&mut words))).unwrap();
    let pixels = Vec::from_iter(words[256..296].iter().copied().step_by(4));
    assert_eq!(pixels, [4, 0, 7, 9, 0, 0, 0, 0, 17, 19]);
    assert_eq!(TensorMap::decode(&map.encode().unwrap()), Ok(map));
}

#[test]
fn a_tensor_map_keeps_to_the_drivers_rules() {
    assert_eq!(map(256).box_bytes(), 256);
    assert_eq!(TensorMap::decode(&map(256).encode().unwrap()), Ok(map(256)));
    let edits: [fn(&mut TensorMap); 7] = [
        |map| map.address = 8,
        |map| map.dims.clear(),
        |map| map.strides[0] = 40,
        |map| map.box_dims[0] = 2,
        |map| map.box_dims[0] = 16,
        |map| map.element_strides[1] = 0,
        |map| map.fills_nan = true,
    ];
    for edit in edits {
        let mut map = map(256);
        edit(&mut map);
        assert!(map.encode().is_err(), "{map:?}");
    }
}
