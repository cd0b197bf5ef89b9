//! Chooses the architecture that nvcc compiles a `.cu` file for.
//!
//! nvcc's own default is its oldest. A source may be another kernel there, by `__CUDA_ARCH__`.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use grace_cuda::Card;

/// The variables from which nvcc takes more options.
const OPTION_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

/// What follows `sm_` or `compute_`, such as `90` or `90a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture(String);

impl Architecture {
    /// The one that the user wrote as `sm_90`, `compute_90` or `90`.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        let number = name
            .trim_start_matches("sm_")
            .trim_start_matches("compute_");
        let is_valid = number.trim_end_matches(['a', 'f']).parse::<u16>().is_ok();
        ensure!(is_valid, "expected an architecture such as sm_80");
        Ok(Self(number.into()))
    }

    /// That of a GPU or, with none, of the emulator; if nvcc is older than the card, the newest
    /// that it has. Gives `None` if the environment already tells nvcc what to compile for.
    pub fn of_card(card: Option<u32>) -> Option<Self> {
        let mut given = OPTION_VARIABLES.into_iter().flat_map(std::env::var);
        if given.any(|options| names_architecture(&options)) {
            return None;
        }
        let mut nvcc = Command::new("nvcc");
        let listed = nvcc.arg("--list-gpu-arch").stdin(Stdio::null()).output();
        let listed = listed.map(|output| output.stdout).unwrap_or_default();
        let card = card.unwrap_or(Card::EMULATED.architecture);
        let newest = newest_up_to(card, &String::from_utf8_lossy(&listed));
        Some(Self(newest.unwrap_or(card).to_string()))
    }

    /// Its number, with no suffix.
    pub fn number(&self) -> u32 {
        let digits = self.0.trim_end_matches(char::is_alphabetic);
        digits.parse().unwrap_or_default()
    }

    /// The option that makes nvcc produce only PTX.
    pub fn ptx_option(&self) -> String {
        format!("-arch=compute_{}", self.0)
    }

    /// The option that makes nvcc produce machine code and PTX.
    pub fn machine_code_option(&self) -> String {
        format!("-arch=sm_{}", self.0)
    }
}

fn names_architecture(options: &str) -> bool {
    let mut names = options.split_whitespace().flat_map(|o| o.split('=').next());
    names.any(|name| {
        matches!(
            name,
            "-arch" | "--gpu-architecture" | "-gencode" | "--generate-code"
        )
    })
}

fn newest_up_to(card: u32, listed: &str) -> Option<u32> {
    let number = |name: &str| name.strip_prefix("compute_")?.parse().ok();
    let numbers = listed.split_whitespace().filter_map(number);
    numbers.filter(|&number| number <= card).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_nvcc_does_not_know_gets_the_newest_that_it_does() {
        let listed = "compute_75\ncompute_90\ncompute_80\n";
        let chosen = [70, 80, 86, 120].map(|card| newest_up_to(card, listed));
        assert_eq!(chosen, [None, Some(80), Some(80), Some(90)]);
    }

    #[test]
    fn the_users_own_architecture_is_recognised() {
        assert!(names_architecture("-DX -arch=sm_80") && names_architecture("-arch sm_80"));
        assert!(names_architecture("-gencode arch=compute_80,code=sm_80"));
        assert!(!names_architecture("-DARCH=1 -Xcompiler -march=native"));
    }
}
