use std::process::Command;

use super::*;
use grace_needs::needs;

const SM_90: Target = Target {
    device: 90,
    compiled_for: None,
};

const SOURCE: &str = "\
__device__ __forceinline__ void put(int *t, int v) {
  t[threadIdx.x] = v;
}
extern \"C\" __global__ void flip(int *d) {
  __shared__ int t[128];
  put(t, d[threadIdx.x]);
  d[threadIdx.x] = t[127 - threadIdx.x];
}
extern \"C\" __global__ void flop(int *d) {
  __shared__ int t[128];
  t[threadIdx.x] = d[threadIdx.x] * 3;
  __syncthreads();
  d[threadIdx.x] = t[threadIdx.x / 2];
}
";

/// A fatbin with these entries: kind, architecture, flags and contents.
fn fatbin(entries: &[(u16, u32, u64, &str)]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(kind, architecture, flags, contents) in entries {
        let payload = match flags & 0x2000 {
            0 => contents.as_bytes().to_vec(),
            _ => lz4_flex::block::compress(contents.as_bytes()),
        };
        let mut header = [0; 64];
        let mut put = |at: usize, bytes: &[u8]| header[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &kind.to_le_bytes());
        put(4, &64u32.to_le_bytes());
        put(8, &(payload.len() as u64).to_le_bytes());
        put(16, &(payload.len() as u32).to_le_bytes());
        put(28, &architecture.to_le_bytes());
        put(40, &flags.to_le_bytes());
        put(56, &(contents.len() as u64).to_le_bytes());
        body.extend(header.into_iter().chain(payload));
    }
    let start = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
    [&start[..], &(body.len() as u64).to_le_bytes(), &body].concat()
}

fn nvcc(arguments: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.cu"), SOURCE).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(arguments).args(["k.cu", "-o", "image"]);
    assert!(nvcc.current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("image")).unwrap()
}

/// Damages `image` in many ways, none of which may panic.
fn damage(image: &[u8]) {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let mut damaged = image.to_vec();
        for _ in 0..random.usize(1..4) {
            damaged[random.usize(4..image.len())] = random.u8(..);
        }
        let _ = (length(&damaged), recover(&damaged, SM_90));
        assert!(recover(&image[..random.usize(4..image.len() / 2)], SM_90).is_err());
    }
}

#[test]
fn the_ptx_of_the_code_that_runs_is_chosen() {
    let image = fatbin(&[
        (1, 75, 0x2000, ".version 75"),
        (1, 90, 0x10_0000, ".version 90a\0\0"),
        (1, 90, 0, ".version 90"),
        (1, 100, 0, ".version 100"),
    ]);
    assert_eq!(length(&image[..HEADER_BYTES]), Ok(image.len()));
    let chosen = |device, compiled_for| {
        let target = Target {
            device,
            compiled_for,
        };
        recover(&image, target).map(|units| units.concat())
    };
    assert_eq!(chosen(90, None).unwrap(), ".version 90a");
    assert_eq!(chosen(90, Some(75)).unwrap(), ".version 75");
    assert_eq!(chosen(100, Some(90)).unwrap(), ".version 90");
    assert_eq!(chosen(86, Some(86)), Err(Error::NoPtx(86)));
    assert_eq!(chosen(70, None), Err(Error::NoPtx(70)));
    damage(&image);
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let mut image = fatbin(&[(1, 75, 0x2000, ".version 75")]);
    image[16 + 56..][..8].copy_from_slice(&u64::MAX.to_le_bytes());
    assert_eq!(recover(&image, SM_90), Err(Error::TooLarge));
    image[8..16].copy_from_slice(&u64::MAX.to_le_bytes());
    assert_eq!(length(&image), Err(Error::TooLarge));
    assert!(matches!(
        recover(b"\x01\x02", SM_90),
        Err(Error::Damaged(_))
    ));
}

#[needs(nvcc)]
#[test]
fn a_fatbin_of_nvcc_gives_its_ptx() {
    let image = nvcc(&["-fatbin"]);
    let module = grace_ptx::parse(&recover(&image, SM_90).unwrap()[0]).unwrap();
    assert_eq!(module.entries().count(), 2);
    damage(&image);
}

#[needs(nvcc)]
#[test]
fn a_cubin_gives_its_ptx_with_source_lines_and_inlined_calls() {
    // The two architectures have relocations of different kinds.
    for architecture in ["-arch=sm_80", "-arch=sm_90"] {
        let image = nvcc(&["-cubin", "-lineinfo", architecture]);
        assert_eq!(length(&image[..HEADER_BYTES]), Ok(image.len()));
        let module = grace_ptx::parse(&recover(&image, SM_90).unwrap()[0]).unwrap();
        let instructions = module.functions.iter().flat_map(|f| f.instructions());
        let lines: Vec<_> = instructions
            .filter(|(_, instruction)| instruction.opcode.has("shared"))
            .map(|(_, instruction)| {
                let frames = module.frames(instruction.location.unwrap());
                let frames =
                    frames.inspect(|at| assert!(module.files[&at.file].ends_with("/k.cu")));
                Vec::from_iter(frames.map(|at| at.line))
            })
            .collect();
        assert_eq!(lines, [&[2, 6][..], &[7], &[11], &[13]]);
        damage(&image);
    }
}

#[needs(nvcc)]
#[test]
fn machine_code_alone_gives_the_remedy() {
    let image = nvcc(&["-fatbin", "-gencode=arch=compute_90,code=sm_90"]);
    let error = recover(&image, SM_90).unwrap_err();
    assert!(error.to_string().contains("-lineinfo"), "{error}");
}

#[needs(nvcc)]
#[test]
fn ptx_with_other_features_than_the_machine_code_is_not_taken() {
    for (device, suffix) in [(90, 'a'), (100, 'f')] {
        let code = format!("-gencode=arch=compute_{device}{suffix},code=sm_{device}{suffix}");
        let ptx = format!("-gencode=arch=compute_{device},code=compute_{device}");
        let image = nvcc(&["-fatbin", &code, &ptx]);
        for compiled_for in [None, Some(device)] {
            let found = recover(
                &image,
                Target {
                    device,
                    compiled_for,
                },
            );
            assert_eq!(found, Err(Error::NoPtxWithFeatures(device, suffix)));
        }
    }
    let image = fatbin(&[
        (2, 90, 0, ""),
        (1, 90, 0x10_0000, ".version 90a"),
        (1, 90, 0, ".version 90"),
    ]);
    assert_eq!(recover(&image, SM_90).unwrap(), [".version 90"]);
}
