//! Compiles the example kernels to PTX, and says whether this system can check whole programs.

use std::env;

const CHECKS_PROGRAMS: [(&str, &str); 3] = [("OS", "linux"), ("ARCH", "x86_64"), ("ENV", "gnu")];

fn main() -> grace_build::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(checks_programs)");
    let holds =
        |(key, value)| env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|v| v == value);
    if CHECKS_PROGRAMS.into_iter().all(holds) {
        println!("cargo::rustc-cfg=checks_programs");
    }
    grace_build::EXAMPLES.embed()
}
