//! The emulated card that `--arch` asks for.

use anyhow::{Context, Result, ensure};
use grace_cuda::Card;
use grace_engine::Backend;
use grace_launch::Architecture;

use crate::run::RunArgs;

/// Its architecture, or `None` if each process is to get the card that suits its code.
pub fn chosen(args: &RunArgs, backend: Backend) -> Result<Option<u32>> {
    let Some(name) = args.launch.flags().arch else {
        return Ok(None);
    };
    let number = Architecture::named(&name).context("--arch")?.number();
    let is_known = Card::emulated(number).is_some();
    // A source file can be compiled for any architecture that nvcc has.
    if args.target.is_none() {
        ensure!(
            backend != Backend::Gpu,
            "--arch cannot change a GPU; add --backend cpu to emulate that card"
        );
        let known = Card::emulated_architectures().map(|number| format!("sm_{number}"));
        ensure!(
            is_known,
            "--arch: the emulator has no sm_{number}; it has {}",
            Vec::from_iter(known).join(", ")
        );
    }
    Ok(is_known.then_some(number))
}
