//! One execution of a site by some threads, and the bytes that it may touch.

use std::collections::BTreeSet;
use std::ops::Range as Bytes;

use rustc_hash::FxHashMap;

use super::domain::{Operation, Origin, Range, Steps, Threads, ValueId, Values, sign_extend};
use super::program::LANE_GROUPS;
use crate::{Site, SiteId, SurveyedKernel};

/// How many warp barriers each thread has passed, for each of [`LANE_GROUPS`].
pub type Clocks = [ValueId; LANE_GROUPS.len()];

/// An index into [`Accesses`].
pub type AccessId = u32;

/// A site as some threads may run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub site: SiteId,
    pub address: ValueId,
    pub offset: i64,
    pub threads: Threads,
    pub clocks: Option<Clocks>,
    /// Whether a path leads from it to the thread's exit with no block barrier.
    pub reaches_exit: bool,
    /// Whether such a path has no barrier of the whole warp either.
    pub slips_away: bool,
    /// Whether it is from an earlier epoch, in which its threads may have exited.
    pub is_left_behind: bool,
}

/// Threads that may exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit {
    pub threads: Threads,
    pub clocks: Option<Clocks>,
}

/// An access that threads may make while their own copy is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Overtaking {
    pub copy: AccessId,
    pub access: AccessId,
    pub threads: Threads,
}

/// All that may happen in one epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    pub accesses: Vec<AccessId>,
    pub exits: Vec<Exit>,
    pub overtakings: Vec<Overtaking>,
}

/// The offsets in the block's shared memory at which one thread's access may start, given that it
/// is suppressed if it is out of bounds or misaligned.
#[derive(Clone, Copy, Debug)]
pub struct Starts {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

impl Starts {
    pub fn count(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }
}

/// Where one thread's access may go.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub starts: Option<Starts>,
    /// Whether it is never suppressed.
    pub is_safe: bool,
}

impl Reach {
    /// The reach of `site` at `address + offset`.
    #[inline]
    pub fn new(kernel: &SurveyedKernel<'_>, site: &Site, address: Range, offset: i64) -> Self {
        if let Origin::Shared {
            symbol, generic, ..
        } = address.origin
            && address.is_exact()
            && generic == site.generic
        {
            let variable = &kernel.layout.symbols[usize::from(symbol)].bytes;
            let within = sign_extend(address.start.wrapping_add(offset as u64), address.bits);
            let start = within.saturating_add(variable.start.into());
            let end = i64::from(variable.end.min(site.bounds.end)) - i64::from(site.size);
            let first = start as u32;
            if (variable.start.max(site.bounds.start).into()..=end).contains(&start)
                && first & (site.size - 1) == 0
            {
                let (last, step) = (first, site.size);
                return Self {
                    starts: Some(Starts { first, last, step }),
                    is_safe: true,
                };
            }
        }
        let offset = Range::exact(offset as u64, address.bits);
        let address = Operation::Add.apply([address, offset, offset]);
        Self::of_range(kernel, site, address)
    }

    fn of_range(kernel: &SurveyedKernel<'_>, site: &Site, address: Range) -> Self {
        let anywhere = Self {
            starts: starts_in_bounds(site, Steps::between(0, site.bounds.end.into())),
            is_safe: false,
        };
        if address.origin.is_generic() != site.generic {
            return anywhere;
        }
        let Origin::Shared { symbol, .. } = address.origin else {
            let is_elsewhere = site.generic && address.is_near_origin();
            let nowhere = Self {
                starts: None,
                is_safe: true,
            };
            return if is_elsewhere { nowhere } else { anywhere };
        };
        let variable = &kernel.layout.symbols[usize::from(symbol)].bytes;
        let size = i128::from(site.size);
        let fits = |steps: Steps, bytes: &Bytes<u32>| {
            i128::from(bytes.start) <= steps.low && steps.high + size <= bytes.end.into()
        };
        let whole = address.view(true).shifted(variable.start.into());
        let is_inside = fits(whole, variable);
        // What lies beside a variable is the hardware's choice.
        if !is_inside && site.bounds != *variable {
            return anywhere;
        }
        let is_aligned = (whole.low as u128 | whole.stride).is_multiple_of(size as u128);
        // Only the low 32 bits of a shared address count.
        let low_bits = Range::wrap(address.residues(), 32).view(true);
        Self {
            starts: starts_in_bounds(site, low_bits.shifted(variable.start.into())),
            is_safe: is_inside && is_aligned && fits(whole, &site.bounds),
        }
    }
}

/// Aligned offsets that hold all the aligned ones of `steps` that are in bounds.
fn starts_in_bounds(site: &Site, steps: Steps) -> Option<Starts> {
    let size = u128::from(site.size);
    let last = i128::from(site.bounds.end) - size as i128;
    let mut steps = steps.clip(site.bounds.start.into(), last)?;
    if !(steps.low as u128 | steps.stride).is_multiple_of(size) {
        let aligned = Steps {
            low: 0,
            high: (steps.high as u128).next_multiple_of(size) as i128,
            stride: size,
        };
        steps = aligned.clip(steps.low, steps.high)?;
    }
    Some(Starts {
        first: steps.low as u32,
        last: steps.high as u32,
        step: steps.stride.clamp(size, 1 << 31) as u32,
    })
}

pub fn overlap(a: &Bytes<u32>, b: &Bytes<u32>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Sorts ranges of bytes, and merges those that touch.
pub fn runs(mut ranges: Vec<Bytes<u32>>) -> Vec<Bytes<u32>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}

/// The reach of all threads of an access together.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// The least range that holds every byte.
    pub bytes: Bytes<u32>,
    /// How many starts there are, summed over the threads.
    pub starts: u64,
    pub is_safe: bool,
    /// Whether each thread's address is known.
    pub is_exact: bool,
}

impl Footprint {
    fn new(access: &Access, kernel: &SurveyedKernel<'_>, values: &Values) -> Self {
        let site = &kernel.sites[access.site.index()];
        let value = &values[access.address];
        let (sampled, weight) = match value.common() {
            Some(_) => (1, access.threads.len() as u64),
            None => (usize::MAX, 1),
        };
        let (mut first, mut end, mut count) = (u32::MAX, 0, 0);
        let (mut is_safe, mut is_exact) = (true, true);
        for thread in access.threads.iter().take(sampled) {
            let address = value.of(thread);
            let reach = Reach::new(kernel, site, address, access.offset);
            is_safe &= reach.is_safe;
            is_exact &= address.is_exact() && address.origin != Origin::Number;
            if let Some(starts) = reach.starts {
                first = first.min(starts.first);
                end = end.max(starts.last + site.size);
                count += if starts.first == starts.last {
                    1
                } else {
                    starts.count().into()
                };
            }
        }
        Self {
            bytes: first.min(end)..end,
            starts: count * weight,
            is_safe,
            is_exact,
        }
    }
}

/// Every access that has come up, each once.
#[derive(Default)]
pub struct Accesses {
    all: Vec<(Access, Footprint)>,
    ids: FxHashMap<Access, AccessId>,
}

impl Accesses {
    pub fn get(&self, id: AccessId) -> &(Access, Footprint) {
        &self.all[id as usize]
    }

    pub fn intern(
        &mut self,
        access: Access,
        kernel: &SurveyedKernel<'_>,
        values: &mut Values,
    ) -> AccessId {
        values.work += 16;
        *self.ids.entry(access).or_insert_with(|| {
            let footprint = Footprint::new(&access, kernel, values);
            let cost = if footprint.is_exact { 1 } else { 8 };
            values.work += 64 + cost * access.threads.len() as u64;
            self.all.push((access, footprint));
            self.all.len() as AccessId - 1
        })
    }

    /// Whether some thread's access may touch the bytes of its own copy.
    pub fn may_collide(
        &self,
        overtaking: &Overtaking,
        kernel: &SurveyedKernel<'_>,
        values: &Values,
    ) -> bool {
        let bytes = |id: AccessId, thread| {
            let (access, _) = self.get(id);
            let site = &kernel.sites[access.site.index()];
            let address = values[access.address].of(thread);
            let starts = Reach::new(kernel, site, address, access.offset).starts;
            starts.map_or(0..0, |at| at.first..at.last + site.size)
        };
        let mut threads = overtaking.threads.iter();
        threads.any(|t| overlap(&bytes(overtaking.copy, t), &bytes(overtaking.access, t)))
    }

    /// The accesses of an epoch that its closing barrier may not order, since their threads may
    /// exit and not arrive.
    pub fn left_behind(
        &mut self,
        log: &Log,
        kernel: &SurveyedKernel<'_>,
        values: &mut Values,
    ) -> BTreeSet<AccessId> {
        let exiting = (log.exits.iter()).fold(Threads::default(), |all, exit| all | exit.threads);
        let mut left = BTreeSet::new();
        for &id in &log.accesses {
            let (access, _) = self.get(id);
            if access.is_left_behind {
                left.insert(id);
            } else if access.reaches_exit && !(access.threads & exiting).is_empty() {
                let access = Access {
                    threads: access.threads & exiting,
                    clocks: None,
                    is_left_behind: true,
                    ..*access
                };
                left.insert(self.intern(access, kernel, values));
            }
        }
        left
    }
}
