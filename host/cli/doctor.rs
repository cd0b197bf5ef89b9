//! `grace-rs doctor`: what this machine has, and what to do about the rest.

use std::io::ErrorKind;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use grace_cuda::Card;
use grace_gpu::Installation;
use grace_report::{plural, printable};

use crate::output::{columns, print};

const WITHOUT_GPU: &str = "`run` uses the emulator meanwhile, which is slower and needs no GPU.";

/// One thing that was looked for.
struct Item {
    name: &'static str,
    is_ok: bool,
    found: String,
    /// What to do if it is not ok.
    advice: String,
}

/// Prints what was found. Everything but the emulator is optional, so this always succeeds.
pub fn run() -> Result<ExitCode> {
    let mut items = vec![emulator()];
    items.extend(hardware(grace_gpu::describe()));
    items.push(tool("nvcc", "Only .cu files need it."));
    items.push(tool(
        "compute-sanitizer",
        "Only `bench` needs it, to time racecheck.",
    ));
    let mut rows = Vec::new();
    for item in items {
        let mark = if item.is_ok { "ok" } else { "missing" };
        rows.push([item.name.into(), mark.into(), printable(&item.found)]);
        if !item.is_ok {
            let advice = item.advice.lines();
            rows.extend(advice.map(|line| [String::new(), String::new(), line.into()]));
        }
    }
    print(&columns(&rows))?;
    Ok(ExitCode::SUCCESS)
}

fn emulator() -> Item {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Item {
        name: "emulator",
        is_ok: true,
        found: format!(
            "built in, on {}: --backend cpu and gpu-sim",
            plural(cores, "core")
        ),
        advice: String::new(),
    }
}

fn hardware(driver: Result<Installation>) -> Vec<Item> {
    let cards = driver.as_ref().map_or(&[][..], |driver| &driver.cards);
    let mut items = vec![Item {
        name: "driver",
        is_ok: driver.is_ok(),
        found: match &driver {
            Ok(driver) => format!("supports CUDA {}", driver.version),
            Err(cause) => format!("{cause:#}"),
        },
        advice: "Install NVIDIA's driver; in a container, pass the GPU in (docker run --gpus all)."
            .into(),
    }];
    items.extend(cards.iter().enumerate().map(card));
    if cards.is_empty() {
        items.push(Item {
            name: "GPU",
            is_ok: false,
            found: "none is visible".into(),
            advice: format!("Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.\n{WITHOUT_GPU}"),
        });
    }
    items
}

fn card((index, card): (usize, &Card)) -> Item {
    let choice = if index == 0 {
        ""
    } else {
        "; CUDA_VISIBLE_DEVICES chooses it"
    };
    Item {
        name: "GPU",
        is_ok: card.architecture >= Card::OLDEST_ARCHITECTURE,
        found: format!(
            "{}, sm_{}, {} MiB{choice}",
            card.name,
            card.architecture,
            card.memory_bytes >> 20
        ),
        advice: format!(
            "It is older than sm_{}.\n{WITHOUT_GPU}",
            Card::OLDEST_ARCHITECTURE
        ),
    }
}

/// Asks one of the CUDA toolkit's programs for its version.
fn tool(name: &'static str, purpose: &str) -> Item {
    let output = Command::new(name)
        .arg("--version")
        .stdin(Stdio::null())
        .output();
    let (is_ok, found) = match output {
        Ok(output) if output.status.success() => {
            let text = String::from_utf8_lossy(&output.stdout);
            let version = text
                .lines()
                .find(|line| line.contains("release") || line.starts_with("Version"));
            (true, version.unwrap_or("on PATH").into())
        }
        Ok(output) => (
            false,
            format!("`{name} --version` failed ({})", output.status),
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => (false, "not on PATH".into()),
        Err(error) => (false, format!("cannot be run: {error}")),
    };
    Item {
        name,
        is_ok,
        found,
        advice: format!("{purpose} Install the CUDA toolkit and put its bin folder on PATH."),
    }
}
