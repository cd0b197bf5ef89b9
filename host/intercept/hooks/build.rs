//! How the shared library is linked. Cargo passes the arguments on to `grace-emulated`.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--strip-all");
        // A new thread calls this function, which waits for any `dlopen` to end. A constructor that
        // launches a kernel would then wait for ever. Without it, Rust uses `pthread_key_create`.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl");
    }
}
