//! Keeps the shared library small, and its dependencies' symbols out of a program's sight.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // grace-gpu defines some driver functions for cust, which a program must not bind to.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL,--strip-all");
    }
}
