//! A build with `nvcc -G` has the inlined calls that one with `-lineinfo` has.

use grace_needs::needs;
use serde_json::{Value, json};

use crate::{Folder, Run};

const SOURCE: &str = r#"__device__ __forceinline__ void put(int *p, int v) {
  p[0] = v;
}
__device__ __forceinline__ void halves(int *p, int t) {
  put(p + t / 2, t);
}
extern "C" __global__ void k(int *o) {
  extern __shared__ int sm[];
  int t = threadIdx.x;
  halves(sm, t);
#ifdef NEW
  halves(sm + 64, t);
#endif
  __syncthreads();
  o[t] = sm[t] + sm[t + 64];
}"#;

const RUN: &str = "run k.ptx --grid 1 --block 64 --shared-bytes 512 --arg i32[64] --no-fix";

fn compile(folder: &Folder, flags: &str) {
    folder.write("k.cu", SOURCE);
    Run::of(&mut folder.tool("nvcc", &format!("-ptx k.cu {flags}"))).exits(0);
}

/// The lines of each finding's first access, outermost first.
fn paths(report: &Value) -> Vec<Value> {
    let path = |finding: &Value| {
        let access = &finding["accesses"][0];
        let frames =
            std::iter::once(access).chain(access["stack"].as_array().unwrap().iter().rev());
        frames.map(|frame| frame["line"].clone()).collect()
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(path)
        .collect()
}

#[needs(nvcc)]
#[test]
fn a_new_call_does_not_hide_behind_an_accepted_one() {
    let folder = Folder::empty();
    compile(&folder, "-G");
    folder
        .grace(&format!("{RUN} --baseline new.json --update-baseline"))
        .exits(0);
    // Earlier releases knew only the innermost line.
    let entry = json!({"kernel": "k", "kind": "write-write", "variable": "sm",
        "lines": [{"file": "k.cu", "line": 2, "code": "p[0] = v;"}]});
    folder.write(
        "old.json",
        &json!({"baseline_version": 1, "findings": [entry]}).to_string(),
    );
    folder.write(
        "old.toml",
        "version = 1\n[[suppress]]\nfile = 'k.cu'\nlines = [2]\nreason = 'known'",
    );
    for file in ["--baseline old.json", "--suppressions old.toml"] {
        folder
            .grace(&format!("{RUN} {file}"))
            .exits(0)
            .prints("verdict: benign (1 suppressed");
    }

    compile(&folder, "-G -DNEW");
    let run = folder.grace(&format!("{RUN} --baseline new.json")).exits(1);
    run.prints("k.cu:12").prints("(1 error, 1 suppressed");
    let run = folder.grace(&format!("{RUN} --baseline old.json")).exits(1);
    run.prints("(1 error, 1 warning, 1 suppressed");
    for backend in ["cpu", "gpu-sim"] {
        let run = folder.grace(&format!("{RUN} --format json --backend {backend}"));
        assert_eq!(
            paths(&run.exits(1).json()),
            [json!([10, 5, 2]), json!([12, 5, 2])]
        );
    }
}
