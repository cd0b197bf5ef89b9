//! Compiles the device runtime to PTX.

fn main() -> grace_build::Result<()> {
    grace_build::RUNTIME.embed()
}
