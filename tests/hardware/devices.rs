//! The contract of `Device`, on the CUDA device and the simulated one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{env, fs, thread};

use grace_emulate::{Element, Monitor, Swizzle, TensorMap};
use grace_gpu::{Cuda, Device, Ending, ExclusiveDevice, KernelId, SimConfig, Simulated};
use grace_ptx::Shape;

use crate::{GRACE, Machine, STAND_IN_NAME, assert_contains, expect};

const PTX: &str = "
.version 7.8
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 dynamic[];

// Adds one to a word, by way of an offset in shared memory.
.entry increment(.param .u64 word, .param .u32 offset) {
    .reg .b32 %r<3>;
    .reg .b64 %rd;
    ld.param.u64 %rd, [word];
    ld.param.u32 %r0, [offset];
    mov.u32 %r1, dynamic;
    add.u32 %r0, %r0, %r1;
    ld.global.u32 %r2, [%rd];
    st.shared.u32 [%r0], %r2;
    ld.shared.u32 %r1, [%r0];
    add.u32 %r1, %r1, 1;
    st.global.u32 [%rd], %r1;
    ret;
}

// Sets the first of two words, then waits for the host to set the second.
.entry handshake(.param .u64 words) {
    .reg .pred %p;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [words];
    st.volatile.global.u64 [%rd0], 1;
    fence.sc.sys;
WAIT:
    ld.volatile.global.u64 %rd1, [%rd0+8];
    setp.eq.u64 %p, %rd1, 0;
    @%p bra WAIT;
    ret;
}
";

const LONG: Option<Duration> = Some(Duration::from_secs(60));

/// A process loads its driver once, and a fault is for ever. So this runs the calling test again
/// in a process that has the stand-in, and returns the driver's log.
pub fn on_stand_in(test: fn(Cuda)) -> Option<String> {
    if env::var_os("STAND_IN_LOG").is_some() {
        test(Cuda::open().unwrap());
        return None;
    }
    let machine = Machine::new();
    fs::write(machine.path("driver.log"), "").unwrap();
    let mut command = machine.command("timeout");
    command.arg("60").arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    assert_contains(&expect(&mut command, 0), "1 passed");
    Some(machine.read("driver.log"))
}

fn shape(shared_bytes: u32) -> Shape {
    Shape {
        grid: [1; 3],
        block: [1; 3],
        shared_bytes,
    }
}

fn params(address: u64, offset: u32) -> [Vec<u8>; 2] {
    [address.to_le_bytes().into(), offset.to_le_bytes().into()]
}

#[track_caller]
fn finish(
    device: &mut impl ExclusiveDevice,
    kernel: KernelId,
    params: &[Vec<u8>],
    limit: Option<Duration>,
) {
    let ending = device.launch(kernel, params, limit).unwrap().ending;
    assert!(matches!(ending, Ending::Finished), "{ending:?}");
}

#[track_caller]
fn assert_refused<T>(result: anyhow::Result<T>, cause: &str) {
    assert_contains(&format!("{:#}", result.err().unwrap()), cause);
}

fn computes(device: &mut impl ExclusiveDevice) {
    let most = device.card().shared_per_block;
    let large = device.load(PTX, "increment", &shape(most)).unwrap();
    let small = device.load(PTX, "increment", &shape(4)).unwrap();
    assert!(device.load(PTX, "increment", &shape(most + 1)).is_err());
    assert_refused(device.load(PTX, "other", &shape(0)), "no kernel `other`");

    let address = device.allocate(8).unwrap();
    assert_eq!(address % 256, 0);
    device.write(address, &[40, 0, 0, 0, 9, 9, 9, 9]).unwrap();
    device.write(address + 4, &[0; 3]).unwrap();
    finish(device, large, &params(address, most - 4), None);
    finish(device, small, &params(address, 0), LONG);
    let mut bytes = [0; 8];
    device.read(address, &mut bytes).unwrap();
    assert_eq!(bytes, [42, 0, 0, 0, 0, 0, 0, 9]);

    let too_few = &params(address, 0)[..1];
    assert_refused(device.launch(small, too_few, None), "[8, 4] bytes");
    let empty = device.allocate(0).unwrap();
    device.write(empty, &[]).unwrap();
    device.read(empty, &mut []).unwrap();
    device.release();
    assert_refused(device.registers(small), "released");
}

fn talks_to_the_host_while_running(mut device: impl ExclusiveDevice) {
    let kernel = device.load(PTX, "handshake", &shape(0)).unwrap();
    let mapped = device.map(24).unwrap();
    let words = (*mapped.words).as_ref();
    thread::scope(|scope| {
        scope.spawn(|| {
            while words[0].load(Acquire) != 1 {
                thread::yield_now();
            }
            words[1].store(2, Release);
        });
        finish(&mut device, kernel, &params(mapped.address, 0)[..1], LONG);
    });
    device.release();
    drop(device);
    let values: Vec<_> = words.iter().map(|word| word.load(Acquire)).collect();
    assert_eq!(values, [1, 2, 0], "mapped memory outlives its device");
}

fn is_lost_after_a_timeout(mut device: impl ExclusiveDevice) {
    let kernel = device.load(PTX, "handshake", &shape(0)).unwrap();
    let address = device.allocate(8).unwrap();
    let unanswered = &params(device.map(16).unwrap().address, 0)[..1];
    let completion = device.launch(kernel, unanswered, Some(Duration::from_millis(150)));
    assert!(matches!(completion.unwrap().ending, Ending::TimedOut));
    assert_refused(device.read(address, &mut [0; 8]), "ran out of time");
    assert_refused(device.launch(kernel, unanswered, None), "ran out of time");
    device.release();
}

fn ends_when_interrupted(mut device: impl ExclusiveDevice) {
    let kernel = device.load(PTX, "handshake", &shape(0)).unwrap();
    let mapped = device.map(16).unwrap();
    let monitor = Arc::new(Monitor::default());
    device.monitor(Some(monitor.clone()));
    thread::scope(|scope| {
        scope.spawn(|| {
            while (*mapped.words).as_ref()[0].load(Acquire) != 1 {
                thread::yield_now();
            }
            monitor.interrupted.store(true, Release);
        });
        let completion = device.launch(kernel, &params(mapped.address, 0)[..1], None);
        assert!(matches!(completion.unwrap().ending, Ending::TimedOut));
    });
}

#[test]
fn cuda_stops_waiting_when_interrupted() {
    on_stand_in(|mut device| {
        computes(&mut device);
        ends_when_interrupted(device);
    });
}

#[test]
fn the_simulated_device_keeps_the_contract() {
    let device = || Simulated::new(SimConfig::default());
    computes(&mut device());
    talks_to_the_host_while_running(device());
    is_lost_after_a_timeout(device());
    ends_when_interrupted(device());
}

#[test]
fn cuda_keeps_the_contract_and_compiles_a_text_once() {
    let log = on_stand_in(|mut device| {
        assert_eq!(device.card().name, STAND_IN_NAME);
        let kernel = device.load(PTX, "handshake", &shape(0)).unwrap();
        assert_eq!(device.registers(kernel).unwrap(), Some(32));
        computes(&mut device);
        // A second handle shares the context, and must not take it away when it goes.
        drop(Cuda::open().unwrap());
        computes(&mut device);
        talks_to_the_host_while_running(device);
    });
    assert!(log.is_none_or(|log| log.matches("compile").count() == 1));
}

#[test]
fn cuda_loads_a_module_with_variables_afresh() {
    let log = on_stand_in(|mut device| {
        let ptx = format!("{PTX}.global .u32 calls;");
        device.load(&ptx, "increment", &shape(0)).unwrap();
        device.load(&ptx, "increment", &shape(0)).unwrap();
    });
    assert!(log.is_none_or(|log| log.matches("compile").count() == 2));
}

#[test]
fn cuda_gives_the_compilers_log() {
    on_stand_in(|mut device| {
        let result = device.load(&format!("{PTX}}}"), "increment", &shape(0));
        assert_refused(result, "(CUDA_ERROR_INVALID_PTX)\nstand-in compiler:");
        computes(&mut device);
    });
}

#[test]
fn cuda_never_waits_for_a_kernel_that_timed_out() {
    on_stand_in(|device| {
        is_lost_after_a_timeout(device);
        assert_refused(Cuda::open(), "ran out of time");
    });
}

#[test]
fn cuda_names_a_fault() {
    on_stand_in(|mut device| {
        let kernel = device.load(PTX, "increment", &shape(4)).unwrap();
        let ending = device.launch(kernel, &params(0, 0), LONG).unwrap().ending;
        assert_contains(&format!("{ending:?}"), "Faulted");
        assert_contains(&format!("{ending:?}"), "CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_refused(device.allocate(1), "CUDA_ERROR_ILLEGAL_ADDRESS");
    });
}

#[test]
fn a_gpu_that_cannot_be_used_is_explained() {
    let machine = Machine::new();
    let refusal = |variable, value| {
        let mut command = machine.command(GRACE);
        command.args(["run", "reduction", "--backend", "gpu"]);
        expect(command.env(variable, value), 2)
    };
    assert_contains(&refusal("CUDA_VISIBLE_DEVICES", ""), "finds no GPU");
    assert_contains(&refusal("STAND_IN_MAJOR", "6"), "is sm_60, and sm_70");
    fs::remove_file(machine.path("libcuda.so.1")).unwrap();
    fs::write(machine.path("libcuda.so.1"), "").unwrap();
    let message = refusal("STAND_IN_MAJOR", "9");
    assert_contains(&message, "no NVIDIA driver was found");
    assert_contains(&message, "libcuda.so.1");
}

#[test]
fn cuda_passes_every_field_of_a_tensor_map() {
    use Element::*;
    on_stand_in(|mut device| {
        computes(&mut device);
        let floats = [F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz].map(|element| (element, true));
        let integers = [U8, U16, U32, S32, U64, S64].map(|element| (element, false));
        let swizzles = [
            Swizzle::None,
            Swizzle::Bytes32,
            Swizzle::Bytes64,
            Swizzle::Bytes128,
        ];
        for (index, (element, fills_nan)) in floats.into_iter().chain(integers).enumerate() {
            let rank = 1 + index % 5;
            let map = TensorMap {
                address: 1 << 40,
                element,
                dims: [70, 5, 6, 7, 8][..rank].into(),
                strides: [1 << 10, 1 << 14, 1 << 18, 1 << 33][..rank - 1].into(),
                box_dims: [32 / element.bytes(), 2, 3, 4, 5][..rank].into(),
                element_strides: [1, 2, 3, 1, 2][..rank].into(),
                swizzle: swizzles[index % 4],
                fills_nan,
                corners: Vec::new(),
            };
            let encoded = device.encode_tensor_map(&map).unwrap();
            assert_eq!(TensorMap::decode(&encoded), Ok(map));
        }
    });
}

#[test]
fn cuda_asks_for_a_cluster_of_more_than_eight_blocks() {
    on_stand_in(|mut device| {
        let ptx = ".version 8.0\n.target sm_90\n.address_size 64\n\
                   .entry k() .reqnctapercluster 16 { ret; }";
        let grid = [16, 1, 1];
        let kernel = device.load(ptx, "k", &Shape { grid, ..shape(0) }).unwrap();
        finish(&mut device, kernel, &[], LONG);
        // This error is newer than `cust`, and must still come through by its name.
        let kernel = device.load(ptx, "k", &shape(0)).unwrap();
        assert_refused(device.launch(kernel, &[], LONG), "INVALID_CLUSTER_SIZE");
    });
}
