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
