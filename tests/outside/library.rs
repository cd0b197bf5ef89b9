//! `grace-rs` as a library, in a crate that has neither the CUDA toolkit nor the workspace's patch.

use grace_rs::{Backend, Error, Launch, Options, Session, Verdict};

#[test]
fn a_launch_file_is_checked() {
    let launch = Launch::from_file("scan/launch.toml", Backend::Auto).unwrap();
    let mut session = Session::open(Backend::Auto).unwrap();
    let run = session.check(&launch, &Options::default()).unwrap();
    assert_eq!(run.verdict(), Verdict::Race);
    assert!(matches!(Session::open(Backend::Gpu), Err(Error::NoGpu(_))));
}
