//! The stand-in with no hooks and no checking, for tests to put in the place of NVIDIA's driver.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_VISIBLE_DEVICES` | When it is empty there is no card. |
//! | `GRACE_CARD` | With `h100` the card has an H100's size. Otherwise it has 2 multiprocessors of 2 blocks. |
//! | `STAND_IN_MAJOR` | The major compute capability; 9 unless set. |
//! | `STAND_IN_LOG` | A file that gets a line for each module compiled and each kernel launched. |
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use std::fs::File;
use std::io::Write;
use std::{env, thread};

use grace_cuda::{Card, Status};
use grace_emulate::{Hostile, Stop};
use grace_stand_in_api::{Embedder, Execution, QueuedLaunch};

#[used]
#[unsafe(link_section = ".init_array")]
static EMBED: extern "C" fn() = embed;

extern "C" fn embed() {
    grace_stand_in_api::embed(&TestCard);
}

struct TestCard;

impl Embedder for TestCard {
    fn card(&self) -> Option<Card> {
        let is_hidden = env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|cards| cards.is_empty());
        let major = env::var("STAND_IN_MAJOR").map_or(9, |major| major.parse().expect("a number"));
        (!is_hidden).then_some(Card {
            name: "Stand-in driver on the emulator (not hardware)",
            memory_bytes: 1 << 30,
            architecture: 10 * major,
            ..Card::SIMULATED
        })
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn hostile(&self) -> Option<Hostile> {
        Some(Hostile {
            seed: 0,
            split_warps: false,
        })
    }

    fn loading(&self) {
        log("compile");
    }

    /// As on a GPU, a kernel that cannot finish runs for ever.
    fn prepare(&self, launch: &QueuedLaunch) -> Status<Execution> {
        log(&format!("launch {}", launch.kernel.name()));
        let run = launch.plain()?;
        Ok(Box::new(|memory| match run(memory) {
            (_, Some(Stop::Hang(_))) => loop {
                thread::park();
            },
            ending => ending,
        }))
    }
}

fn log(event: &str) {
    if let Some(path) = env::var_os("STAND_IN_LOG") {
        let file = File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(format!("{event}\n").as_bytes()))
            .expect("STAND_IN_LOG can be written");
    }
}
