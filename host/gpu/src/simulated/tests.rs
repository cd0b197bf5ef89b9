//! What the simulated GPU refuses. `tests/hardware` runs kernels on both devices.

use super::*;

fn shape(block: [u32; 3], shared_bytes: u32) -> Shape {
    Shape {
        grid: [1; 3],
        block,
        shared_bytes,
    }
}

fn load(device: &mut Simulated, kernel: &str, shape: Shape) -> Result<KernelId> {
    let ptx = format!(".version 7.8\n.target sm_80\n.address_size 64\n.entry k{kernel}");
    device.load(&ptx, "k", &shape)
}

#[test]
fn refuses_what_a_driver_would() {
    let empty = "() { ret; }";
    let large = "() { .shared .b8 s[49153]; st.shared.u8 [s], 0; ret; }";
    let warp = shape([32, 1, 1], 0);
    let grid = [1, 65_536, 1];
    for (kernel, shape, cause) in [
        (empty, shape([33, 32, 1], 0), "a block of [33, 32, 1]"),
        (empty, shape([1, 1, 65], 0), "a block of [1, 1, 65]"),
        (empty, shape([0, 1, 1], 0), "a block of [0, 1, 1]"),
        (empty, Shape { grid, ..warp }, "a grid of [1, 65536, 1]"),
        (empty, shape([1; 3], 232_449), "the most is 232448"),
        (large, warp, "the most is 49152"),
        ("() .reqntid 64 { ret; }", warp, "requires a block of [64]"),
        ("() .maxntid 4, 4 { ret; }", warp, "at most 16 threads"),
        ("() .maxntid 32 .reqntid 32 { ret; }", warp, "both"),
        ("(.param .b8 p[4353]) { ret; }", warp, "than 4352 bytes"),
        (
            "() .reqnctapercluster 17 { ret; }",
            warp,
            "a cluster of [17",
        ),
        ("2() { ret; }", warp, "no kernel `k`"),
    ] {
        let mut device = Simulated::new(SimConfig::default());
        let error = load(&mut device, kernel, shape).unwrap_err().to_string();
        assert!(error.contains(cause), "{kernel}: {error}");
    }
}

#[test]
fn occupancy_is_bounded_by_blocks_threads_and_shared_memory() {
    let mut device = Simulated::new(SimConfig {
        blocks_per_multiprocessor: 32,
        ..SimConfig::default()
    });
    for (threads, shared, blocks) in [(32, 0, 32), (257, 0, 7), (32, 57 << 10, 3), (32, 45_600, 4)]
    {
        let kernel = load(&mut device, "() { ret; }", shape([threads, 1, 1], shared)).unwrap();
        assert_eq!(device.kernel(kernel).unwrap().launch.occupancy, blocks);
    }
}

#[test]
fn fresh_device_memory_is_not_zero() {
    let mut device = Simulated::new(SimConfig::default());
    let address = device.allocate(64).unwrap();
    let mut bytes = [0; 64];
    device.read(address, &mut bytes).unwrap();
    assert!(bytes.chunks(4).all(|word| word != [0; 4]));
}
