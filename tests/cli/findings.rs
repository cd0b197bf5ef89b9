//! No finding hides behind another, and each says what a reader needs to believe it.

use grace_needs::needs;
use serde_json::{Value, json};

use crate::{FIXED, Folder};

const BACKENDS: [&str; 2] = ["cpu", "gpu-sim"];

/// A module whose kernel has `body`, with the thread in `%t`, the block in `%b` and two variables.
fn kernel(body: &str) -> Folder {
    let folder = Folder::empty();
    let head = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n\
                .reg .b32 %t, %b, %a, %x;\n.reg .pred %p, %q;\n\
                .shared .align 4 .b8 one[256];\n.shared .align 4 .b8 two[256];\n\
                mov.u32 %t, %tid.x;\nmov.u32 %b, %ctaid.x;";
    folder.write("k.ptx", &format!("{head}\n{body}\nret;\n}}"));
    folder
}

fn findings(folder: &Folder, arguments: &str) -> Vec<Value> {
    let run = folder.grace(&format!(
        "run k.ptx --block 64 --no-fix --format json {arguments}"
    ));
    run.exits(1).json()["findings"].as_array().unwrap().clone()
}

#[test]
fn one_site_races_on_each_variable_that_it_reaches() {
    // Only the last block takes the second variable, when the device has long known the first race.
    let folder = kernel(
        "setp.eq.u32 %p, %b, 199; mov.u32 %a, one; mov.u32 %x, two; selp.u32 %a, %x, %a, %p;
         st.shared.u32 [%a], %t;",
    );
    for backend in BACKENDS {
        for pruning in ["", "--no-static"] {
            let found = findings(
                &folder,
                &format!("--grid 200 --backend {backend} {pruning}"),
            );
            let variables: Vec<_> = found.iter().map(|f| &f["accesses"][0]["symbol"]).collect();
            assert_eq!(variables, ["one", "two"], "{backend} {pruning}");
        }
    }
}

#[test]
fn a_known_race_does_not_end_the_check_before_another_variable() {
    // The last block's last warp takes the second variable, after its others have repeated the race.
    let folder = kernel(
        "setp.eq.u32 %p, %b, 19; setp.ge.and.u32 %p, %t, 64, %p;
         mov.u32 %a, one; mov.u32 %x, two; selp.u32 %a, %x, %a, %p; st.shared.u32 [%a], %t;",
    );
    for backend in BACKENDS {
        let run = format!("run k.ptx --grid 20 --block 96 --no-fix --backend {backend}");
        folder
            .grace(&run)
            .exits(1)
            .prints("race on `one`")
            .prints("race on `two`");
    }
}

#[test]
fn mismatched_barriers_are_named_with_two_warps_of_one_block() {
    // The first warp's barrier is met from a second one in block 0, and from a third in block 1.
    let folder = kernel(
        "setp.lt.u32 %p, %t, 32; setp.eq.u32 %q, %b, 0; @%p bra FIRST; @%q bra SECOND;
         bar.sync 0; ret;
         SECOND: bar.sync 0; ret;
         FIRST: bar.sync 0;",
    );
    for backend in BACKENDS {
        let found = findings(&folder, &format!("--grid 2 --backend {backend}"));
        let witness = |finding: &Value| {
            let side = |a: &Value| {
                json!([
                    a["line"],
                    a["block"][0],
                    a["thread"][0].as_u64().unwrap() / 32
                ])
            };
            Value::from_iter(finding["accesses"].as_array().unwrap().iter().map(side))
        };
        let expected = [
            json!([[13, 0, 1], [14, 0, 0]]),
            json!([[12, 1, 1], [14, 1, 0]]),
        ];
        assert_eq!(
            Vec::from_iter(found.iter().map(witness)),
            expected,
            "{backend}"
        );
        let allowed =
            format!("run k.ptx --grid 2 --block 64 --backend {backend} --allow mismatched-barrier");
        folder
            .grace(&allowed)
            .exits(3)
            .prints("warps 0 and 1")
            .prints("did not run as written");
    }
}

#[test]
fn a_race_across_a_barrier_says_that_its_thread_exited() {
    let body = |before: &str, barrier: &str| {
        kernel(&format!(
            "mov.u32 %a, one; mad.lo.u32 %a, %t, 4, %a; {before}
             st.shared.u32 [%a], %t; setp.ge.u32 %p, %t, 32; @%p ret;
             {barrier}
             ld.shared.u32 %x, [%a+128]; st.shared.u32 [%a], %x;"
        ))
    };
    // A barrier with a count has the kernel traced.
    for before in ["", "bar.sync 1, 32;"] {
        for backend in BACKENDS {
            let run = format!("run k.ptx --grid 1 --block 64 --no-fix --backend {backend}");
            let before = before.replace("bar", "setp.lt.u32 %q, %t, 32; @%q bar");
            body(&before, "bar.sync 0;")
                .grace(&run)
                .exits(1)
                .prints("exited before the barrier");
            let bare = body(&before, "").grace(&run).exits(1);
            assert!(!bare.stdout.contains("exited"), "{}", bare.stdout);
        }
    }
}

#[test]
fn every_format_names_the_checks() {
    let folder = Folder::case(FIXED);
    for (format, part) in [
        ("text", "checked: shared memory only"),
        ("html", "checked: shared memory only"),
        ("json", "\"checked\": [\n    \"shared\""),
        ("sarif", "\"checked\": [\n          \"shared\""),
        ("junit", "name=\"checked\" value=\"shared\""),
    ] {
        let run = folder.grace(&format!("run launch.toml --check shared --format {format}"));
        run.exits(0).prints(part);
    }
    folder
        .grace("run launch.toml --backend gpu-sim --check shared,global")
        .refuses("--check global: the gpu-sim backend does not check global memory");
    folder
        .grace("run launch.toml --backend gpu-sim")
        .prints("checked: shared memory only");
    folder
        .grace("run launch.toml --backend cpu")
        .prints("checked: shared memory, global memory, streams and undefined values)");
    folder
        .grace("run launch.toml --check streams")
        .refuses("this is one launch");
    folder
        .grace("run --backend gpu-sim --tool initcheck -- true")
        .refuses("use --backend cpu");
    folder
        .grace("run launch.toml --check all")
        .refuses("possible values: shared, global, streams, undefined");
}

#[test]
fn a_list_without_shared_hides_its_races_but_not_a_hang() {
    let run = "run launch.toml --backend cpu --check global,undefined";
    let racy = Folder::case(crate::RACY).grace(run).exits(0);
    racy.prints("checked: global memory and undefined values only");
    let hung = Folder::case("hang_barrier_ids").grace(run).exits(1);
    hung.prints("verdict: hang");
}

#[needs(nvcc)]
#[test]
fn relocatable_code_keeps_its_frames_and_its_names() {
    let folder = Folder::empty();
    folder.write(
        "k.cu",
        "static __shared__ int tile[64];
         __device__ __forceinline__ void put(int value) { tile[threadIdx.x] = value; }
         __device__ __forceinline__ int get() { return tile[63 - threadIdx.x]; }
         __device__ __forceinline__ void flip(int *data) { put(data[threadIdx.x]);
           data[threadIdx.x] = get(); }
         static __global__ void reverse(int *data) { flip(data); }
         int main() { int *data; cudaMalloc(&data, 256); cudaMemset(data, 0, 256);
           reverse<<<1, 64>>>(data); cudaDeviceSynchronize(); }",
    );
    folder.write(
        "other.cu",
        "__global__ void other(int *data) { *data = 1; }",
    );
    let mut nvcc = folder.tool(
        "nvcc",
        "-arch=sm_90 -rdc=true -lineinfo -cudart=shared other.cu k.cu -o app",
    );
    assert!(nvcc.status().unwrap().success());
    let report = folder
        .grace("run --format json -o - -- ./app")
        .exits(1)
        .json();
    assert_eq!(report["kernel"], "reverse");
    let side = |access: &Value| {
        let stack = access["stack"]
            .as_array()
            .unwrap()
            .iter()
            .map(|frame| frame["line"].clone());
        json!([access["symbol"], access["line"], Value::from_iter(stack)])
    };
    let sides: Value = report["findings"][0]["accesses"]
        .as_array()
        .unwrap()
        .iter()
        .map(side)
        .collect();
    assert_eq!(sides, json!([["tile", 6, [2, 4]], ["tile", 6, [3, 5]]]));
}
