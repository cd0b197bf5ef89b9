//! How much the device sends to the host.

use grace_engine::{Backend, CopyBack, Options};
use grace_launch::{Argument, Launch};
use grace_report::Verdict;

use crate::{check, tests_folder};

/// The benchmark kernels, with at most `blocks` blocks and inputs to match.
pub fn benchmarks(blocks: u32) -> Vec<(String, Launch)> {
    let folder = tests_folder().join("bench");
    let ptx = std::fs::read_to_string(folder.join("kernels.ptx")).unwrap();
    let module = grace_ptx::parse(&ptx).unwrap();
    let words: Vec<u32> = (1..=1 << 16)
        .map(|n: u32| n.wrapping_mul(0x9e37_79b9).rotate_left(n) >> 2)
        .collect();
    let launches = module.entries().map(|(_, kernel)| {
        let block = match &*kernel.name {
            "gemm_tiled" | "stencil" => [16, 16, 1],
            "transpose" => [32, 8, 1],
            _ => [256, 1, 1],
        };
        let arguments = kernel
            .params
            .iter()
            .map(|parameter| match parameter.size() {
                8 => Argument::buffer(&words),
                _ => Argument::value(128_u32),
            });
        let shape = grace_ptx::Shape {
            grid: [blocks, 1, 1],
            block,
            shared_bytes: 0,
        };
        let launch = Launch::new(
            "kernels.ptx",
            &ptx,
            &kernel.name,
            shape,
            arguments.collect(),
        );
        (kernel.name.to_string(), launch.unwrap())
    });
    launches.collect()
}

#[test]
fn the_screen_alone_keeps_clean_epochs_on_the_device() {
    for (name, launch) in benchmarks(2) {
        let [screened, all] = [CopyBack::Suspect, CopyBack::EveryEpoch].map(|copy_back| {
            let report = check(
                Backend::GpuSim,
                &launch,
                &Options {
                    copy_back,
                    prune: false,
                    ..Options::default()
                },
            )
            .report;
            assert_eq!(report.verdict(), Verdict::Clean, "{name}");
            report.stats.bytes_copied_back
        });
        assert!(screened * 100 < all, "{name}: {screened} bytes of {all}");
    }
}

#[test]
fn loads_with_no_write_beside_them_get_no_code_to_follow_their_values() {
    for (name, launch) in benchmarks(1) {
        let written = grace_ptx::parse(&launch.ptx).unwrap();
        let length = |module: &grace_ptx::Module| module.function(launch.entry).body.len();
        assert_eq!(length(&launch.module), length(&written), "{name}");
    }
}
