//! The `labelled` part of `tests/hardware/run`.
//!
//! NVIDIA's runtime cannot run on the stand-in driver, so here something else answers for the GPU.

use grace_needs::needs;
use std::fs;

use crate::script::script;
use crate::{Machine, assert_contains, expect};

const NO_CORPUS: &str = r#""evidence list"*) echo reduction ;;"#;

fn run(machine: &Machine, cases: &str, code: i32) -> String {
    let options = ["--labelled", "cases", "labelled"];
    let mut command = script(machine, &format!("{NO_CORPUS} {cases}"), &options);
    expect(&mut command, code)
}

fn write_case(machine: &Machine, name: &str, text: &str) {
    fs::create_dir_all(machine.path("cases")).unwrap();
    fs::write(machine.path("cases").join(name), text).unwrap();
}

/// The outcome that `steps.tsv` has for a form, if it has the form.
fn outcome(machine: &Machine, form: &str) -> Option<String> {
    let steps = machine.read("out/steps.tsv");
    let start = format!("labelled\t{form}\t");
    let rest = steps.lines().find_map(|line| line.strip_prefix(&start))?;
    Some(rest.split('\t').next()?.into())
}

#[test]
fn only_safe_forms_are_launched_and_only_a_difference_from_the_emulator_fails() {
    let machine = Machine::new();
    // The name, the label, the emulator's verdict, the GPU's if it may be asked, and the outcome.
    let cases = [
        ("right", "race", "race", Some("race"), Some("ok")),
        ("missed", "race", "clean", Some("clean"), Some("noted")),
        ("lost", "race", "race", Some("clean"), Some("disagrees")),
        ("found", "race", "clean", Some("race"), Some("disagrees")),
        ("card", "race", "incomplete", Some("race"), Some("ok")),
        (
            "unseen",
            "race",
            "incomplete",
            Some("clean"),
            Some("disagrees"),
        ),
        ("stuck", "race", "hang", None, Some("noted")),
        ("risky", "race|hang", "race", None, None),
        ("faulty", "fault", "race", None, None),
        ("global", "race\n# backends: cpu", "race", None, None),
        (
            "newer",
            "race\n# flags: -arch=sm_100",
            "race",
            None,
            Some("skipped"),
        ),
    ];
    for (name, label, emulated, real, _) in cases {
        let real = real.unwrap_or("race");
        let text =
            format!("# fixed: hang\n# racy: {label}\n# gpu-sim: {emulated}\n# gpu: {real}\n");
        write_case(&machine, &format!("{name}.py"), &text);
    }
    let verdicts = "# gpu-sim: clean\n# gpu: clean\n";
    write_case(&machine, "silent.py", verdicts);
    write_case(&machine, "needy.py", "import no_such_package\n");
    let answer_from_comments = r##""run --backend"*)
        echo "$3 ${10##*/}" >>launched
        sed -n "s/^# $3: \(.*\)/{\"verdict\": \"\1\", \"findings\": [], \"unchecked\": []}/p" "${10}" >"$7" ;;"##;
    let text = run(&machine, answer_from_comments, 1);
    assert_contains(&text, "FAILED: 4 of the steps");
    assert_contains(
        &text,
        "silent.py fixed: disagrees: the program did not print",
    );
    assert_contains(&text, "needy.py fixed: no_such_package is not installed");
    assert_contains(&text, "the emulator shares: it is clean, and labelled race");

    let launched = machine.read("launched");
    for (name, _, _, real, expected) in cases {
        let found = outcome(&machine, &format!("{name}.py racy"));
        assert_eq!(found.as_deref(), expected, "{name}: {text}");
        let was_launched = launched.contains(&format!("gpu {name}.py"));
        assert_eq!(was_launched, real.is_some(), "{name}");
        assert_eq!(outcome(&machine, &format!("{name}.py fixed")), None);
    }
}

#[needs(nvcc)]
#[test]
fn a_cuda_program_is_built_in_both_forms_and_its_lines_are_compared() {
    let machine = Machine::new();
    let source = r#"// flags: -arch=compute_90
// racy: race
#include <cstdio>
__global__ void reverse(int *data) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x; // A
#ifndef RACY
  __syncthreads();
#endif
  data[threadIdx.x] = tile[63 - threadIdx.x]; // B
}
int main() {
  int *data;
  cudaMallocManaged(&data, 64 * sizeof(int)); // A2
  reverse<<<1, 64>>>(data);
  cudaDeviceSynchronize();
  puts(data[0] == 63 ? "ok" : "wrong");
}
"#;
    write_case(&machine, "reverse.cu", source);
    let cpu_for_gpu = r#""run --backend gpu "*) exec "$GRACE" run --backend cpu "${@:4}" ;;"#;
    let text = run(&machine, cpu_for_gpu, 0);
    assert_eq!(outcome(&machine, "reverse.cu fixed").unwrap(), "ok");
    // The race's two lines are found. The mark in `main` is not.
    assert_contains(
        &text,
        "racy: a miss that the emulator shares: no error names the lines [[14]]",
    );
}
