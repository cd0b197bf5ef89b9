//! `grace-rs run example`: GRace's scheme in its plain form, on a clean kernel and its racy twin.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::styling::Style;
use grace_engine::{Backend, Checked, CopyBack, Options, Session};
use grace_examples::{Example, Size};
use grace_launch::Launch;
use grace_report::{Stats, Verdict, json};
use serde::Serialize;

use crate::reporter::{Format, Reporter, Stream};
use crate::run::{Outcome, OutcomeJson, RunArgs};
use crate::target::Target;

/// The target that starts the tour.
pub const NAME: &str = "example";

const CLEAN: &str = "reduction";
const RACY: &str = "reduction-racy";
const TIMED_RUNS: usize = 5;

/// One kernel of the tour, checked.
struct Stop {
    example: Example,
    target: Target,
    checked: Checked,
}

/// Medians for one larger launch of the clean kernel, in milliseconds.
#[derive(Serialize)]
struct Times {
    blocks: u64,
    runs: usize,
    uninstrumented_ms: f64,
    tour_ms: f64,
    default_ms: f64,
}

#[derive(Serialize)]
struct TourJson<'a> {
    schema: u32,
    as_expected: bool,
    reports: [OutcomeJson<'a>; 2],
    times: Option<Times>,
}

/// Gives the tour. It succeeds if both verdicts are as expected.
pub fn run(args: &RunArgs) -> Result<ExitCode> {
    args.report.refuse_acceptance("the tour")?;
    let reporter = Reporter::open(&args.report, &[], Stream::Stdout)?;
    let mut session = args.open_session()?;
    let mut options = args.options();
    options.prune = false;
    options.picture = reporter.wants_picture();
    if args.probes.copy_back.is_none() {
        options.copy_back = CopyBack::EveryEpoch;
    }
    let mut stops = [
        Stop::check(CLEAN, &mut session, &options)?,
        Stop::check(RACY, &mut session, &options)?,
    ];
    for Stop {
        target, checked, ..
    } in &mut stops
    {
        args.fix
            .suggest(target.launch(), &options, target, &mut checked.report);
    }
    let as_expected = stops.iter().all(Stop::is_as_expected);
    let times = if as_expected && session.backend() == Backend::Gpu {
        let large = Target::example(stops[0].example, Size::Large)?;
        Some(Times::measure(&mut session, large.launch(), &options)?)
    } else {
        None
    };
    let code = ExitCode::from(u8::from(!as_expected));
    let text = match args.report.format {
        Format::Text => {
            let mut parts = vec![introduction(session.backend(), options.copy_back)];
            parts.extend(
                stops
                    .iter()
                    .map(|stop| stop.to_text(args.report.print_limit())),
            );
            parts.extend(times.as_ref().map(Times::to_text));
            parts.push(conclusion(as_expected).into());
            parts.join("\n")
        }
        Format::Json => json::to_string(&TourJson {
            schema: json::SCHEMA,
            as_expected,
            reports: stops.each_ref().map(|stop| stop.outcome().to_json()),
            times,
        }),
        Format::Sarif | Format::Junit | Format::Html => {
            let [clean, racy] = stops;
            let mut report = clean.checked.report;
            report.merge(racy.checked.report);
            reporter.write_report(&report, &racy.target, None)?;
            return Ok(code);
        }
    };
    reporter.write(&text, None)?;
    Ok(code)
}

fn introduction(backend: Backend, copy_back: CopyBack) -> String {
    if backend == Backend::Cpu {
        return "The emulator logs every shared-memory access, and at each barrier the host checks\n\
                the log for races within and between warps. With --backend gpu-sim, the kernel\n\
                fills GRace's tables itself and sends them back, as it does on a GPU.\n"
            .into();
    }
    let which = match copy_back {
        CopyBack::EveryEpoch => "the tables",
        CopyBack::Suspect => "the suspect tables",
    };
    format!(
        "The kernel logs every shared-memory access into per-warp tables. At each barrier\n\
         {which} go back to the host, which checks them for races within and between warps.\n"
    )
}

fn conclusion(as_expected: bool) -> &'static str {
    if as_expected {
        "Both verdicts are as expected. Next, try `grace-rs list` or `grace-rs run --help`.\n"
    } else {
        "This is NOT as expected: the first kernel should be clean, with the right output,\n\
         and the second should race.\n"
    }
}

fn heading(text: &str) -> String {
    let bold = Style::new().bold();
    format!("{bold}== {text}{bold:#}\n")
}

impl Stop {
    fn check(name: &str, session: &mut Session, options: &Options) -> Result<Self> {
        let example = grace_examples::find(name).context("the tour's example is missing")?;
        let target = Target::example(example, Size::Small)?;
        let checked = session.check(target.launch(), options)?;
        Ok(Self {
            example,
            target,
            checked,
        })
    }

    fn outcome(&self) -> Outcome<'_> {
        Outcome::new(&self.target, &self.checked)
    }

    fn is_as_expected(&self) -> bool {
        match self.checked.report.verdict() {
            Verdict::Clean => !self.example.is_racy() && !self.outcome().is_miscomputed(),
            Verdict::Race => self.example.is_racy(),
            _ => false,
        }
    }

    fn to_text(&self, limit: usize) -> String {
        let Stats {
            sites,
            sites_instrumented,
            bytes_copied_back,
            ..
        } = self.checked.report.stats;
        let copied = match bytes_copied_back {
            0 => String::new(),
            bytes => format!("; {bytes} bytes of tables copied back"),
        };
        format!(
            "{}logged: {sites_instrumented} of {sites} sites{copied}\n{}",
            heading(&format!(
                "{}: {}",
                self.example.name(),
                self.example.summary()
            )),
            self.outcome().to_text(limit)
        )
    }
}

impl Times {
    fn measure(session: &mut Session, launch: &Launch, tour: &Options) -> Result<Self> {
        let default = Options::default();
        Ok(Self {
            blocks: launch.shape.blocks(),
            runs: TIMED_RUNS,
            uninstrumented_ms: median_ms(session.run_plain(launch, TIMED_RUNS)?.times)?,
            tour_ms: median_ms(session.measure(launch, tour, TIMED_RUNS)?.times)?,
            default_ms: median_ms(session.measure(launch, &default, TIMED_RUNS)?.times)?,
        })
    }

    fn to_text(&self) -> String {
        let (blocks, runs) = (self.blocks, self.runs);
        let title = format!("time of {CLEAN} on {blocks} blocks (median of {runs} runs)");
        let row = |(name, ms): (&str, f64)| {
            format!(
                "{name:<28}{ms:>10.3} ms{:>9.1}x\n",
                ms / self.uninstrumented_ms
            )
        };
        let rows = [
            ("uninstrumented", self.uninstrumented_ms),
            ("checked as in this tour", self.tour_ms),
            ("checked with the defaults", self.default_ms),
        ];
        heading(&title) + &rows.map(row).concat()
    }
}

fn median_ms(mut times: Vec<Duration>) -> Result<f64> {
    times.sort();
    let median = times.get(times.len() / 2).context("no run was timed")?;
    Ok(median.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a GPU's times are shown, so the simulated one stands in for it here.
    #[test]
    fn times_stand_beside_the_uninstrumented_one() {
        let mut session = Session::open(Backend::GpuSim).unwrap();
        let options = Options::default();
        let stop = Stop::check(CLEAN, &mut session, &options).unwrap();
        let times = Times::measure(&mut session, stop.target.launch(), &options).unwrap();
        assert!(times.uninstrumented_ms > 0.0 && times.tour_ms > 0.0 && times.default_ms > 0.0);
        let text = times.to_text();
        let baseline = text.lines().nth(1).unwrap();
        assert!(baseline.starts_with("uninstrumented") && baseline.ends_with(" 1.0x"));
    }
}
