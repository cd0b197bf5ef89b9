//! What a search may say, on kernels written to tempt it.

use std::fs;
use std::time::Duration;

use grace_engine::Options;
use grace_launch::{Flags, Launch};
use grace_needs::needs;
use grace_report::{Fix, Verdict};

use crate::{Files, apply, beside, check, insertions, summary, with_fixes};

/// The body begins on line 4.
fn source(body: &str) -> String {
    format!(
        "extern \"C\" __global__ void k(int* out) {{\n__shared__ int s[128];\n\
         int t = threadIdx.x, x = 0;\n{body}\nout[t] = x;\n}}\n"
    )
}

/// The fixes for four blocks of 64 threads. Verified ones must make the source clean.
fn fixes_of(body: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.cu");
    let flags = Flags {
        grid: Some("4".into()),
        block: Some("64".into()),
        args: vec!["i32[64]=iota".into()],
        ..Flags::default()
    };
    let compile = |text: String| {
        fs::write(&path, text).unwrap();
        Launch::load(&path, &flags).unwrap()
    };
    let report = with_fixes(&compile(source(body)), &beside(folder.path()));
    if !insertions(&report).is_empty() {
        let fixed = compile(apply(&source(body), &insertions(&report)));
        assert_eq!(check(&fixed).verdict(), Verdict::Clean, "{body}");
    }
    summary(&report)
}

fn assert_fixes(cases: &[(&str, &str)]) {
    let found: Vec<String> = cases.iter().map(|(body, _)| fixes_of(body)).collect();
    let expected: Vec<&str> = cases.iter().map(|&(_, fixes)| fixes).collect();
    assert_eq!(found, expected);
}

#[needs(nvcc)]
#[test]
fn the_weakest_barrier_is_taken() {
    assert_fixes(&[
        ("s[t] = t;\nx = s[t ^ 1];", "5: __syncwarp();"),
        ("s[t] = t;\nx = s[t ^ 32];", "5: __syncthreads();"),
    ]);
}

#[needs(nvcc)]
#[test]
fn no_barrier_goes_in_divergent_code() {
    assert_fixes(&[
        // A barrier here would open, since the other threads exit.
        ("if (t < 48) {\ns[t] = t;\nx = s[47 - t];\n}", "no barrier"),
        (
            "if (t >= 48) return;\ns[t] = t;\nx = s[47 - t];",
            "no barrier",
        ),
        // Every thread would come to it once, but not in the same turn of the loop.
        (
            "#pragma unroll 1\nfor (int i = 0; i < 2; ++i) {\nif (i == t % 2) {\ns[t] = t;\nx = s[t ^ 2];\n}\n}",
            "no barrier",
        ),
        // Whole warps, and whole blocks, may skip one.
        (
            "if (t < 32) {\ns[t] = t;\nx = s[31 - t];\n}",
            "6: __syncwarp();",
        ),
        (
            "if (blockIdx.x == 2) {\ns[t] = t;\nx = s[63 - t];\n}",
            "6: __syncthreads();",
        ),
    ]);
}

#[needs(nvcc)]
#[test]
fn a_condition_that_the_compiler_merged_still_counts() {
    let inner = "if (t < 40) {\nx = s[t + 1];\n}";
    for body in [
        format!("if (t < 48) {{\ns[t] = t;\n{inner}\n}}"),
        format!("s[t] = t;\nif (t < 48) {{\n{inner}\n}}"),
        format!("s[t] = t;\nif (t >= 48) return;\n{inner}"),
    ] {
        let is_inside = body.starts_with("if");
        assert_fixes(&[(
            &body,
            if is_inside {
                "no barrier"
            } else {
                "5: __syncthreads();"
            },
        )]);
    }
}

#[needs(nvcc)]
#[test]
fn the_fix_holds_for_every_block() {
    assert_fixes(&[
        (
            "s[t] = t;\nx = s[t ^ (blockIdx.x == 3 ? 32 : 1)];",
            "5: __syncthreads();",
        ),
        (
            "if (blockIdx.x * 64 + t < 250) {\ns[t] = t;\nx = s[t ^ 1];\n}",
            "no barrier",
        ),
    ]);
}

#[needs(nvcc)]
#[test]
fn a_barrier_goes_in_every_unrolled_copy() {
    let start = "s[t] = out[t];\n__syncthreads();\n";
    let step = |n| format!("if (t < {n}) s[t] += s[t + {n}];\n");
    assert_fixes(&[
        (
            &format!("{start}for (int n = 16; n > 0; n /= 2) {{\n{}}}", step("n")),
            "7: __syncwarp();",
        ),
        (
            &format!("{start}{}{}{}", step("16"), step("8"), step("4")),
            "7: __syncwarp(); 8: __syncwarp();",
        ),
    ]);
}

#[needs(nvcc)]
#[test]
fn a_load_that_the_compiler_moved_into_an_if_is_moved_back() {
    let sort = "s[t] = out[t];\ns[t + 64] = -t;\n__syncthreads();\nfor (int size = 2; size <= 8; size *= 2)\n\
                for (int d = size / 2; d > 0; d /= 2) {\n\
                int i = 2 * t - (t & (d - 1)), lo = s[i], hi = s[i + d];\n\
                if ((lo > hi) == ((i & size) == 0)) {\ns[i] = hi;\ns[i + d] = lo;\n}\n}";
    assert_fixes(&[
        (
            "if (t == 0) {\ns[0] = out[1];\n}\nx = s[0];",
            "7: __syncthreads();",
        ),
        (sort, "9: __syncwarp();"),
    ]);
}

#[needs(nvcc)]
#[test]
fn no_barrier_is_put_inside_a_line() {
    assert_fixes(&[("s[t] = t; x = s[t ^ 32];", "no barrier")]);
}

/// Each thread stores on line 9, and on line 11 loads its neighbour's word.
fn bare_ptx(tail: &str, blocks: u32) -> Launch {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {{\n\
         .shared .u32 s[64]; .reg .u32 %a, %s, %n; .reg .pred %p;\n\
         mov.u32 %a, %tid.x;\nmov.u32 %s, s;\nmad.lo.u32 %a, %a, 4, %s;\nst.shared.u32 [%a], %a;\n\
         xor.b32 %a, %a, 4;\nld.shared.u32 %a, [%a];\n{tail}\n}}\n"
    );
    let shape = grace_ptx::Shape {
        grid: [blocks, 1, 1],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    Launch::new("k.ptx", &ptx, "k", shape, Vec::new()).unwrap()
}

#[test]
fn with_no_line_information_the_fix_is_ptx() {
    let launch = bare_ptx("", 2);
    let report = with_fixes(&launch, &Files(|_: &str| None));
    assert_eq!(summary(&report), "10: bar.warp.sync 0xffffffff;");
    let fixed = apply(&launch.ptx, &insertions(&report));
    let fixed = Launch::new("k.ptx", &fixed, "k", launch.shape, Vec::new()).unwrap();
    assert_eq!(check(&fixed).verdict(), Verdict::Clean);
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let reason = |launch: &Launch, mut report, time| {
        let sources = Files(|_: &str| None);
        grace_fix::suggest(launch, &Options::default(), &sources, time, &mut report);
        match &crate::fixes(&report).collect::<Vec<_>>()[..] {
            [Fix::NotFound(reason)] => reason.clone(),
            other => panic!("{other:?}"),
        }
    };
    let small = bare_ptx("", 2);
    assert!(reason(&small, check(&small), Duration::ZERO).contains("ran out of time"));
    // As if a GPU had checked it: the emulator must not even start on all of this grid.
    let spin = "mov.u32 %n, 0;\nL: add.u32 %n, %n, 1; setp.lt.u32 %p, %n, 1000; @%p bra L;";
    let huge = bare_ptx(spin, i32::MAX as u32);
    assert!(reason(&huge, check(&small), crate::TIME).contains("too large"));
    let traps = bare_ptx("bar.sync 0; trap;", 1);
    assert!(reason(&traps, check(&traps), crate::TIME).contains("a launch that ends"));
}

#[needs(nvcc)]
#[test]
fn of_equal_barriers_the_one_that_runs_least_often_is_taken() {
    let tiles =
        "#pragma unroll 1\nfor (int i = 0; i < 2; ++i) {\ns[t] = t + i;\n__syncthreads();\n";
    let inner = "for (int j = 0; j < 8; ++j) {\nx += s[(t + 32 + j) % 64];\n}\n}";
    assert_fixes(&[
        (
            &format!("{tiles}#pragma unroll\n{inner}"),
            "6: __syncthreads();",
        ),
        (
            &format!("{tiles}#pragma unroll 1\n{inner}"),
            "6: __syncthreads();",
        ),
        (
            "s[t] = t;\n#pragma unroll 1\nfor (int j = 0; j < 8; ++j) {\nx += s[(t + 32 + j) % 64];\n}",
            "5: __syncthreads();",
        ),
    ]);
}

#[needs(nvcc)]
#[test]
fn a_hoisted_load_gets_its_barrier() {
    let body = "if (t == 0) s[0] = out[3];\nx = out[t];\nif (t == 33) x *= s[0];";
    assert_fixes(&[(body, "5: __syncthreads();")]);
}

#[needs(nvcc)]
#[test]
fn no_barrier_goes_where_the_preprocessor_would_drop_it() {
    let body = "s[t] = t;\n#if 0\nx++;\n#endif\nif (t < 40) {\nx = s[t ^ 32];\n}";
    assert_fixes(&[(body, "5: __syncthreads();")]);
}
