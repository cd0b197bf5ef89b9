//! What device code uses: wide tiles, debug builds with groups, the device runtime, and tensor maps
//! that kernels edit.

crate::labelled::cases!("as_built", "cu", nvcc:
    debug_build_groups,
    debug_build_tiles,
    device_runtime,
    launch_from_kernel,
    tensor_box_grown_on_device,
    tensor_map_edited_on_device,
    tile_collectives,
    tile_of_128,
    tile_of_64,
    tile_orders_only_its_own,
);

/// A GPU cannot give a child probes, so one with shared memory is named as not checked.
#[test]
fn only_children_with_no_shared_memory_are_proved_safe() {
    let ptx = ".version 8.0 .target sm_90 .address_size 64
        .entry plain() { bar.sync 0; ret; }
        .entry sharing() { .shared .b32 s; st.shared.b32 [s], 0; ret; }
        .entry never_a_child() { .shared .b32 t; st.shared.b32 [t], 0; ret; }
        .entry parent() { .reg .b64 %d; mov.u64 %d, plain; mov.u64 %d, sharing; ret; }";
    let module = grace_ptx::parse(ptx).unwrap();
    let code = grace_engine::KernelCode {
        path: "children.ptx".into(),
        entry: module.find_function("parent").unwrap(),
        module: module.into(),
    };
    let children = code.unproved_children();
    let names = Vec::from_iter(children.iter().map(|child| &*child.name));
    assert_eq!(names, ["sharing"]);
}
