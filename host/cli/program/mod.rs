//! `grace-rs run -- PROGRAM` and `grace-rs run app.cu`: checks every launch of a program.

mod args;
#[cfg(checks_programs)]
mod card;
#[cfg(checks_programs)]
mod check;
#[cfg(checks_programs)]
mod compile;
#[cfg(checks_programs)]
mod fixes;
#[cfg(checks_programs)]
pub mod session;
#[cfg(checks_programs)]
mod sources;

use std::path::Path;

pub use args::ProgramArgs;
#[cfg(checks_programs)]
pub use check::run;
use grace_launch::{Flags, read_text};

/// Says that this system cannot check programs.
#[cfg(not(checks_programs))]
pub fn run(_: &crate::run::RunArgs) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("whole programs can be checked only on Linux for x86-64, with glibc")
}

/// Whether `path` is CUDA C++ with a `main`, and no flag asks for just one kernel of it.
pub fn is_source(path: &Path, flags: &Flags) -> bool {
    let is_cuda = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("cu"));
    let describes_launch = [&flags.kernel, &flags.grid, &flags.block]
        .iter()
        .any(|flag| flag.is_some());
    is_cuda && !describes_launch && read_text(path).is_ok_and(|text| defines_main(&text))
}

fn defines_main(text: &str) -> bool {
    text.match_indices("main").any(|(start, word)| {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        let is_typed = ["int", "auto"]
            .iter()
            .any(|word| before.trim_end().ends_with(word));
        is_typed && before.ends_with(char::is_whitespace) && after.trim_start().starts_with('(')
    })
}

#[cfg(test)]
mod tests {
    use super::defines_main;

    #[test]
    fn main_is_told_from_its_namesakes() {
        assert!(defines_main("int main(){}") && defines_main("auto\nmain (void) -> int {}"));
        assert!(!defines_main(
            "int domain(); // the main (only) kernel\nint main_loop();"
        ));
    }
}
