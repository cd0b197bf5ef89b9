//! Seeded kernels whose warps hand data over by flags, fences, locks, named barriers and mbarriers.
//!
//! Each hand-over has its own data and its own flags. It is right unless it is the one that is
//! spoilt, and each way of spoiling it is an error in some schedule.

use std::fmt::Write;

use grace_launch::{Argument, Launch};
use grace_ptx::Shape;

/// The most hand-overs in a kernel.
const MOST: u32 = 3;
/// The bytes of each one's data, and of its flags or mbarriers.
const DATA: u32 = 128;
const FLAGS: u32 = 16;

/// A kernel, and what is wrong with it.
pub struct Generated {
    pub launch: Launch,
    pub flaw: Option<&'static str>,
}

/// Writes one hand-over. `%data`, `%flag` and `%far` hold the addresses of its data, its flags in
/// shared memory and its block's flags in global memory; `%mine` that of the lane's word of the data.
struct Handover<'a> {
    rng: &'a mut fastrand::Rng,
    number: u32,
    warps: u32,
    flaw: Option<&'static str>,
    is_spoilt: bool,
}

const STORE: &str = "st.shared.u32 [%mine], %t;\n";
const LOAD: &str = "ld.shared.u32 %x, [%mine];\nadd.u32 %sum, %sum, %x;\n";

/// A loop that repeats `test` until that sets `%p`.
fn until(test: &str) -> String {
    format!("{{\nagain:\n{test}\n@!%p bra again;\n}}\n")
}

/// `body`, for the threads in which `register` is `value`.
fn only(register: &str, value: u32, body: &str) -> String {
    let label = format!("past_{}", &register[1..]);
    format!("{{\nsetp.ne.u32 %p, {register}, {value};\n@%p bra {label};\n{body}{label}:\n}}\n")
}

/// `body` for each `%round`, with `%parity` its lowest bit.
fn rounds(count: u32, body: &str) -> String {
    format!(
        "{{\nmov.u32 %round, 0;\nnext:\nand.b32 %parity, %round, 1;\n{body}\
         add.u32 %round, %round, 1;\nsetp.lt.u32 %p, %round, {count};\n@%p bra next;\n}}\n"
    )
}

impl Handover<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Chooses one of `flaws`, if this is the hand-over to spoil.
    fn spoil(&mut self, flaws: &[&'static str]) {
        self.flaw = self.is_spoilt.then(|| self.pick(flaws));
    }

    /// `text`, unless leaving it out is the flaw.
    fn unless<'t>(&self, flaw: &str, text: &'t str) -> &'t str {
        if self.flaw == Some(flaw) { "" } else { text }
    }

    /// Gives the two sides to two warps, in either order.
    fn between(&mut self, producer: &str, consumer: &str) -> String {
        let first = self.rng.u32(..self.warps);
        let second = (first + self.rng.u32(1..self.warps)) % self.warps;
        only("%w", first, producer) + &only("%w", second, consumer)
    }

    fn fence(&mut self) -> &'static str {
        self.pick(&["fence.acq_rel.cta;\n", "fence.sc.gpu;\n", "membar.cta;\n"])
    }

    fn flag(&mut self) -> String {
        self.spoil(&["no release", "no acquire", "no warp barrier", "one poll"]);
        let (space, at) = self.pick(&[("shared", "[%flag]"), ("global", "[%far]")]);
        let [(before, release), (after, acquire)] =
            [("no release", "release"), ("no acquire", "acquire")].map(|(flaw, order)| {
                match (self.flaw == Some(flaw), self.rng.bool()) {
                    (true, _) => ("", "relaxed"),
                    (false, true) => ("", order),
                    (false, false) => (self.fence(), "relaxed"),
                }
            });
        let raise = match self.rng.u32(..3) {
            0 => format!("st.{release}.cta.{space}.u32 {at}, 1;\n"),
            1 => format!("red.{release}.cta.{space}.add.u32 {at}, 1;\n"),
            _ => format!("atom.{release}.cta.{space}.exch.b32 %x, {at}, 1;\n"),
        };
        let read = match self.rng.bool() {
            true => format!("ld.{acquire}.cta.{space}.u32 %x, {at};"),
            false => format!("atom.{acquire}.cta.{space}.or.b32 %x, {at}, 0;"),
        };
        let poll = format!("{read}\nsetp.ne.u32 %p, %x, 0;\n");
        let wait = if self.flaw == Some("one poll") {
            poll
        } else {
            until(&poll)
        };
        let meet = self.unless("no warp barrier", "bar.warp.sync -1;\n");
        let raise = only("%l", self.rng.u32(..32), &format!("{before}{raise}"));
        let wait = only("%l", self.rng.u32(..32), &format!("{wait}{after}"));
        self.between(
            &format!("{STORE}{meet}{raise}"),
            &format!("{wait}bar.warp.sync -1;\n{LOAD}"),
        )
    }

    /// One lane of each warp takes it, or two lanes of each.
    fn lock(&mut self) -> String {
        self.spoil(&["one thread does not acquire", "one thread does not release"]);
        let (careless, lanes) = (32 * self.rng.u32(..self.warps), self.rng.u32(1..=2));
        let [acquire, release] = ["one thread does not acquire", "one thread does not release"]
            .map(|flaw| match self.flaw == Some(flaw) {
                true => format!("setp.ne.u32 %p, %t, {careless};\n@%p {}", self.fence()),
                false => self.fence().into(),
            });
        let take =
            until("atom.relaxed.cta.shared.cas.b32 %x, [%flag], 0, 1;\nsetp.eq.u32 %p, %x, 0;");
        let section = format!(
            "{take}{acquire}ld.shared.u32 %x, [%data];\nadd.u32 %x, %x, 1;\nst.shared.u32 [%data], %x;\n\
             {release}st.relaxed.cta.shared.u32 [%flag], 0;\n"
        );
        format!("div.u32 %y, %l, {lanes};\n{}", only("%y", 0, &section))
    }

    fn named_barriers(&mut self) -> String {
        self.spoil(&["stores after it arrives", "loads after it arrives"]);
        let (full, empty, count) = (
            1 + 2 * self.number,
            2 + 2 * self.number,
            self.rng.u32(2..=3),
        );
        let ordered = |flaw, access: &str, id| match self.flaw == Some(flaw) {
            true => format!("barrier.arrive {id}, 64;\n{access}"),
            false => format!("{access}barrier.arrive {id}, 64;\n"),
        };
        let producer = ordered("stores after it arrives", STORE, full)
            + &format!("barrier.sync {empty}, 64;\n");
        let consumer =
            format!("barrier.sync {full}, 64;\n") + &ordered("loads after it arrives", LOAD, empty);
        self.between(&rounds(count, &producer), &rounds(count, &consumer))
    }

    /// A wait for the phase of this round, of the mbarrier at `[%flag + offset]`.
    fn wait(&mut self, offset: u32, tries_once: bool) -> String {
        let name = self.pick(&["try_wait", "test_wait"]);
        let test = format!("mbarrier.{name}.parity.shared.b64 %p, [%flag+{offset}], %parity;\n");
        if tries_once { test } else { until(&test) }
    }

    /// The mbarrier `full` is at offset 0, and `empty` at 8. Each takes a warp's arrivals.
    fn mbarriers(&mut self) -> String {
        self.spoil(&[
            "stores after it arrives",
            "frees before it loads",
            "one try",
        ]);
        let tries_once = self.flaw == Some("one try");
        let count = if tries_once { 1 } else { self.rng.u32(2..=3) };
        let ordered = |flaw, access: &str, offset| {
            let arrive = format!("mbarrier.arrive.shared.b64 _, [%flag+{offset}];\n");
            if self.flaw == Some(flaw) {
                arrive + access
            } else {
                format!("{access}{arrive}")
            }
        };
        let (fill, take) = (
            ordered("stores after it arrives", STORE, 0),
            ordered("frees before it loads", LOAD, 8),
        );
        let (producer, consumer) = (
            fill + &self.wait(8, false),
            self.wait(0, tries_once) + &take,
        );
        self.between(&rounds(count, &producer), &rounds(count, &consumer))
    }

    fn bulk_copy(&mut self) -> String {
        self.spoil(&["one try of a copy"]);
        let copy = format!(
            "mbarrier.expect_tx.shared.b64 [%flag], {DATA};\n\
             cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%data], [%in], {DATA}, [%flag];\n"
        );
        let producer = only("%l", 0, &copy) + "mbarrier.arrive.shared.b64 _, [%flag];\n";
        let consumer = self.wait(0, self.is_spoilt) + LOAD;
        self.between(&producer, &rounds(1, &consumer))
    }
}

/// The kernel for a seed. About half have a flaw.
pub fn generate(seed: u64) -> Generated {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let (blocks, warps, count) = (rng.u32(1..=2), rng.u32(2..=4), rng.u32(1..=MOST));
    let spoilt = rng.u32(..2 * count);
    let (mut setup, mut body, mut flaw) = (String::new(), String::new(), None);
    for number in 0..count {
        let kind = rng.u32(..6);
        let mut handover = Handover {
            rng,
            number,
            warps,
            flaw: None,
            is_spoilt: number == spoilt,
        };
        let text = match kind {
            0 | 1 => handover.flag(),
            2 => handover.lock(),
            3 => handover.named_barriers(),
            4 => handover.mbarriers(),
            _ => handover.bulk_copy(),
        };
        flaw = flaw.or(handover.flaw);
        let (data, flags) = (number * DATA, number * FLAGS);
        for offset in [flags, flags + 8] {
            match kind {
                4.. => writeln!(setup, "mbarrier.init.shared.b64 [flags+{offset}], 32;"),
                _ => writeln!(setup, "st.shared.u32 [flags+{offset}], 0;"),
            }
            .unwrap();
        }
        let barrier = if rng.u32(..4) == 0 {
            "barrier.sync 0;\n"
        } else {
            ""
        };
        write!(
            body,
            "mov.u32 %data, data;\nadd.u32 %data, %data, {data};\nmad.lo.u32 %mine, %l, 4, %data;\n\
             mov.u32 %flag, flags;\nadd.u32 %flag, %flag, {flags};\nadd.u64 %far, %far, 4;\n{text}{barrier}"
        )
        .unwrap();
    }
    let (threads, setup) = (32 * warps, only("%t", 0, &(setup + "fence.proxy.async;\n")));
    let (data, flags) = (MOST * DATA, MOST * FLAGS);
    let ptx = format!(
        ".version 8.3
.target sm_90
.address_size 64
.shared .align 128 .b8 data[{data}];
.shared .align 16 .b8 flags[{flags}];
.visible .entry generated(.param .u64 input, .param .u64 signals, .param .u64 output)
{{
.reg .b32 %t, %w, %l, %b, %x, %y, %sum, %data, %mine, %flag, %round, %parity;
.reg .b64 %in, %far, %out;
.reg .pred %p;
ld.param.u64 %in, [input];
ld.param.u64 %far, [signals];
ld.param.u64 %out, [output];
mov.u32 %t, %tid.x;
mov.u32 %b, %ctaid.x;
shr.u32 %w, %t, 5;
and.b32 %l, %t, 31;
mad.wide.u32 %far, %b, {flags}, %far;
mov.u32 %sum, 0;
{setup}barrier.sync 0;
{body}mad.lo.u32 %x, %b, {threads}, %t;
mad.wide.u32 %out, %x, 4, %out;
st.global.u32 [%out], %sum;
ret;
}}
"
    );
    let shape = Shape {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![
        Argument::buffer(&Vec::from_iter(0..DATA / 4)),
        Argument::buffer(&vec![0_u32; (blocks * flags) as usize]),
        Argument::buffer(&vec![0_u32; (blocks * threads) as usize]),
    ];
    let launch = Launch::new(
        format!("handovers-{seed}.ptx"),
        &ptx,
        "generated",
        shape,
        arguments,
    );
    let launch = launch.unwrap_or_else(|error| panic!("{error:#}\n{ptx}"));
    Generated { launch, flaw }
}
