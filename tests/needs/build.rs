//! Has the tests compiled again when the tools that they can find may have changed.

fn main() {
    for variable in [
        "PATH",
        "CI",
        "GRACE_GTEST",
        "GRACE_PYTHON",
        "GRACE_RUST_SRC",
    ] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
}
