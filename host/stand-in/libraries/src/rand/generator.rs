//! Generators, their options, and the calls that generate.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use grace_cuda::threads::lock;
use grace_cuda::{Out, StreamHandle};
use grace_stand_in_api::library::{self, CardMemory};

use super::distribution::{Distribution, Normal, Poisson};
use super::sobol::{self, Directions, MOST_DIMENSIONS};
use super::source::{Algorithm, Source};
use crate::arguments::Parameter;
use crate::constants::*;
use crate::error::{Error, Result};
use crate::handles::{Handle, Handles};
use crate::matrix::View;
use crate::number::Kind;
use crate::work;

/// The largest mean of Poisson's distribution that cuRAND takes.
const LARGEST_MEAN: f64 = 400_000.0;

#[derive(Clone, Copy)]
enum Sequence {
    Pseudo(Algorithm),
    Sobol { is_wide: bool, is_scrambled: bool },
}

/// How far a generator has come. It is made by the first work that needs it, and moves in stream
/// order, so each launch of a graph gets new numbers.
#[derive(Default)]
struct Progress {
    source: Option<Source>,
    directions: Vec<Directions>,
    /// How many of Sobol's points have been given.
    points: u64,
}

#[derive(Clone)]
struct Generator {
    sequence: Sequence,
    is_on_host: bool,
    stream: StreamHandle,
    seed: u64,
    offset: u64,
    /// What the calls since the last restart add to the offset at the next one.
    moved: u64,
    is_legacy: bool,
    dimensions: usize,
    progress: Arc<Mutex<Progress>>,
}

static GENERATORS: Handles<Generator> = Handles::new();

impl Generator {
    fn restart(&mut self, offset: u64) {
        (self.offset, self.moved, self.progress) = (offset, 0, Arc::default());
    }

    /// What a call for `count` elements adds to the offset.
    fn distance(&self, distribution: &Distribution, count: usize) -> usize {
        match (self.sequence, distribution) {
            (Sequence::Sobol { .. }, _) => count / self.dimensions,
            (Sequence::Pseudo(Algorithm::Mt19937 | Algorithm::Mtgp32), _) => 0,
            (Sequence::Pseudo(Algorithm::Philox), _) => count / 4,
            (Sequence::Pseudo(_), Distribution::Normal(_)) => count / 2,
            (Sequence::Pseudo(_), _) => count,
        }
    }

    /// The bytes of the next `count` elements.
    fn next(&self, distribution: &Distribution, kind: Kind, count: usize) -> Result<Vec<u8>> {
        let (mut progress, mut bytes) = (lock(&self.progress), Vec::new());
        bytes
            .try_reserve_exact(count.saturating_mul(kind.bytes()))
            .or(Err(Error::OutOfMemory))?;
        match self.sequence {
            Sequence::Pseudo(algorithm) => {
                let start = || Source::new(algorithm, self.seed, self.offset, self.is_legacy);
                distribution.draw(
                    progress.source.get_or_insert_with(start),
                    kind,
                    count,
                    &mut bytes,
                );
            }
            // The output has all the points' first coordinates, then their second ones, and so on.
            Sequence::Sobol {
                is_wide,
                is_scrambled,
            } => {
                if progress.directions.is_empty() {
                    progress
                        .directions
                        .extend(sobol::dimensions().take(self.dimensions));
                }
                let (first, points) = (
                    self.offset.wrapping_add(progress.points),
                    count / self.dimensions,
                );
                for (directions, scramble) in progress.directions.iter().zip(sobol::scrambles()) {
                    let scramble = if is_scrambled { scramble } else { 0 };
                    for coordinate in sobol::coordinates(directions, first, is_wide).take(points) {
                        distribution.map(coordinate ^ scramble, is_wide, kind, &mut bytes);
                    }
                }
                progress.points += points as u64;
            }
        }
        Ok(bytes)
    }
}

fn add(result: Out<'_, Handle>, kind: c_int, is_on_host: bool) -> Result {
    let sobol = |is_wide, is_scrambled| Sequence::Sobol {
        is_wide,
        is_scrambled,
    };
    let sequence = match kind {
        CURAND_RNG_PSEUDO_DEFAULT | CURAND_RNG_PSEUDO_XORWOW => Sequence::Pseudo(Algorithm::Xorwow),
        CURAND_RNG_PSEUDO_MRG32K3A => Sequence::Pseudo(Algorithm::Mrg),
        CURAND_RNG_PSEUDO_PHILOX4_32_10 => Sequence::Pseudo(Algorithm::Philox),
        CURAND_RNG_PSEUDO_MT19937 => Sequence::Pseudo(Algorithm::Mt19937),
        CURAND_RNG_PSEUDO_MTGP32 => Sequence::Pseudo(Algorithm::Mtgp32),
        CURAND_RNG_QUASI_DEFAULT | CURAND_RNG_QUASI_SOBOL32 => sobol(false, false),
        CURAND_RNG_QUASI_SCRAMBLED_SOBOL32 => sobol(false, true),
        CURAND_RNG_QUASI_SOBOL64 => sobol(true, false),
        CURAND_RNG_QUASI_SCRAMBLED_SOBOL64 => sobol(true, true),
        _ => return Err(Error::WrongGenerator),
    };
    Error::Invalid.unless(!result.is_null())?;
    Ok(result.set(GENERATORS.add(Generator {
        sequence,
        is_on_host,
        stream: StreamHandle::NULL,
        seed: 0,
        offset: 0,
        moved: 0,
        is_legacy: false,
        dimensions: 1,
        progress: Arc::default(),
    }))?)
}

pub fn create(result: Out<'_, Handle>, kind: c_int) -> Result {
    library::start()?;
    add(result, kind, false)
}

pub fn create_on_host(result: Out<'_, Handle>, kind: c_int) -> Result {
    add(result, kind, true)
}

pub fn destroy(handle: Handle) -> Result {
    GENERATORS.remove(handle)
}

pub fn set_stream(handle: Handle, stream: StreamHandle) -> Result {
    GENERATORS.with(handle, |generator| {
        generator.stream = stream;
        Ok(())
    })
}

/// Changes an option. As in cuRAND, the offset stays where the calls so far have taken it, and
/// setting what is set already does nothing. Work that is queued keeps the old sequence.
fn change(handle: Handle, set: impl FnOnce(&mut Generator) -> Result) -> Result {
    GENERATORS.with(handle, |generator| {
        let options =
            |generator: &Generator| (generator.seed, generator.is_legacy, generator.dimensions);
        let before = options(generator);
        set(generator)?;
        if options(generator) != before {
            generator.restart(generator.offset.wrapping_add(generator.moved));
        }
        Ok(())
    })
}

/// The first work that needs a generator's state makes it.
pub fn prepare(handle: Handle) -> Result {
    GENERATORS.with(handle, |_| Ok(()))
}

pub fn set_seed(handle: Handle, seed: u64) -> Result {
    change(handle, |generator| {
        let is_pseudo = matches!(generator.sequence, Sequence::Pseudo(_));
        Error::WrongGenerator
            .unless(is_pseudo)
            .map(|()| generator.seed = seed)
    })
}

pub fn set_offset(handle: Handle, offset: u64) -> Result {
    GENERATORS.with(handle, |generator| {
        let is_twister = matches!(
            generator.sequence,
            Sequence::Pseudo(Algorithm::Mt19937 | Algorithm::Mtgp32)
        );
        Error::WrongGenerator
            .unless(!is_twister)
            .map(|()| generator.restart(offset))
    })
}

pub fn set_ordering(handle: Handle, ordering: c_int) -> Result {
    change(handle, |generator| {
        let is_allowed = match (generator.sequence, ordering) {
            (Sequence::Sobol { .. }, _) => ordering == CURAND_ORDERING_QUASI_DEFAULT,
            (_, CURAND_ORDERING_PSEUDO_DEFAULT | CURAND_ORDERING_PSEUDO_LEGACY) => true,
            (Sequence::Pseudo(algorithm), CURAND_ORDERING_PSEUDO_BEST) => {
                algorithm != Algorithm::Mt19937 || !generator.is_on_host
            }
            (Sequence::Pseudo(algorithm), CURAND_ORDERING_PSEUDO_SEEDED) => {
                algorithm == Algorithm::Xorwow
            }
            (Sequence::Pseudo(algorithm), CURAND_ORDERING_PSEUDO_DYNAMIC) => {
                algorithm != Algorithm::Mt19937 && !generator.is_on_host
            }
            _ => false,
        };
        let is_legacy = ordering == CURAND_ORDERING_PSEUDO_LEGACY;
        Error::Invalid
            .unless(is_allowed)
            .map(|()| generator.is_legacy = is_legacy)
    })
}

pub fn set_dimensions(handle: Handle, dimensions: u32) -> Result {
    change(handle, |generator| {
        Error::WrongGenerator.unless(matches!(generator.sequence, Sequence::Sobol { .. }))?;
        let dimensions = dimensions as usize;
        Error::Invalid
            .unless((1..=MOST_DIMENSIONS).contains(&dimensions))
            .map(|()| generator.dimensions = dimensions)
    })
}

fn generate(handle: Handle, output: Parameter, count: usize, distribution: Distribution) -> Result {
    let (generator, kind) = (
        GENERATORS.with(handle, |generator| Ok(generator.clone()))?,
        output.kind(),
    );
    let is_wide = matches!(generator.sequence, Sequence::Sobol { is_wide: true, .. });
    let multiple = match (&distribution, generator.sequence) {
        (Distribution::Bits, _) if is_wide != (kind == Kind::U64) => {
            return Err(Error::WrongGenerator);
        }
        (Distribution::Normal(_), Sequence::Pseudo(Algorithm::Xorwow | Algorithm::Mrg)) => 2,
        _ => generator.dimensions,
    };
    Error::NotMultiple.unless(count.is_multiple_of(multiple))?;
    if count == 0 {
        return Ok(());
    }
    GENERATORS.with(handle, |generator| {
        let distance = generator.distance(&distribution, count) as u64;
        generator.moved = generator.moved.wrapping_add(distance);
        Ok(())
    })?;
    if generator.is_on_host {
        output.on_host()?;
        // SAFETY: these are the bytes of the `count` elements that the program asked for.
        return unsafe { output.write(&generator.next(&distribution, kind, count)?) };
    }
    let view = View::vector(
        output.on_card()?,
        count.try_into().or(Err(Error::Invalid))?,
        1,
    )?;
    let stream = generator.stream;
    let work = move |memory: &CardMemory| {
        view.store_bytes(memory, &generator.next(&distribution, kind, count)?)
    };
    work::give(stream, vec![view], Box::new(work))
}

pub fn bits(handle: Handle, output: Parameter, count: usize) -> Result {
    generate(handle, output, count, Distribution::Bits)
}

pub fn uniform(handle: Handle, output: Parameter, count: usize) -> Result {
    generate(handle, output, count, Distribution::Uniform)
}

pub fn normal(
    handle: Handle,
    output: Parameter,
    count: usize,
    mean: f64,
    deviation: f64,
) -> Result {
    generate(
        handle,
        output,
        count,
        Distribution::Normal(Normal {
            mean,
            deviation,
            is_log: false,
        }),
    )
}

pub fn log_normal(
    handle: Handle,
    output: Parameter,
    count: usize,
    mean: f64,
    deviation: f64,
) -> Result {
    generate(
        handle,
        output,
        count,
        Distribution::Normal(Normal {
            mean,
            deviation,
            is_log: true,
        }),
    )
}

pub fn poisson(handle: Handle, output: Parameter, count: usize, mean: f64) -> Result {
    Error::Invalid.unless(mean > 0.0 && mean <= LARGEST_MEAN)?;
    generate(
        handle,
        output,
        count,
        Distribution::Poisson(Poisson::new(mean)),
    )
}
