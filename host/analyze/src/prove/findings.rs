//! What an exploration has found out about each site, and the decision that follows from it.

use std::collections::BTreeSet;

use grace_ptx::Place;

use crate::{Decision, Form, SiteId, SurveyedKernel, Treatment};

/// Why two accesses are not ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    NoBarrier,
    /// A barrier lies between them, which one thread may miss by exiting.
    Exit,
    /// One is a copy, and its own thread makes the other before it has waited.
    OwnCopy,
}

/// A site that another may race with.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub site: SiteId,
    /// Whether both addresses were known, and what lies between the two.
    pub is_exact: bool,
    pub gap: Gap,
}

/// What is known of one site. The default is that of a site which never runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteFindings {
    pub is_reached: bool,
    /// Whether it may be out of bounds or misaligned.
    pub may_overrun: bool,
    /// Whether some thread's address was not known.
    pub is_inexact: bool,
    /// Whether an unknown value decides if it runs.
    pub is_conditional: bool,
    /// Whether it took a comparison of threads' addresses to judge it.
    pub has_neighbours: bool,
    pub needs_warp_barrier: bool,
    /// Whether it is a copy that may be in flight when its thread exits.
    pub may_outlive: bool,
    pub conflict: Option<Conflict>,
}

impl SiteFindings {
    /// Keeps the more telling conflict.
    fn note(&mut self, conflict: Conflict) {
        let improves = |old: Conflict| conflict.is_exact && !old.is_exact;
        if self.conflict.is_none_or(improves) {
            self.conflict = Some(conflict);
        }
    }

    /// How much checking is left: 0 for none.
    fn cost(&self) -> u8 {
        match self.conflict {
            Some(_) => 2,
            None if self.may_outlive => 2,
            None => self.may_overrun.into(),
        }
    }

    /// Whether knowing addresses better might spare it a check.
    pub fn is_in_doubt(&self) -> bool {
        match self.conflict {
            Some(conflict) => !conflict.is_exact || self.is_conditional,
            None => self.may_overrun || self.may_outlive,
        }
    }
}

/// The findings for all sites.
#[derive(Clone, Debug)]
pub struct Findings {
    pub sites: Vec<SiteFindings>,
    /// Whether a loop was summarised that more turns might have finished.
    pub was_cut_short: bool,
    /// Whether threads may meet at different barrier instructions.
    pub barriers_may_differ: bool,
    /// The warp barriers whose mask may lack the calling lane.
    pub doubtful_masks: BTreeSet<Place>,
}

impl Findings {
    pub fn new(sites: usize) -> Self {
        Self {
            sites: vec![SiteFindings::default(); sites],
            was_cut_short: false,
            barriers_may_differ: false,
            doubtful_masks: BTreeSet::new(),
        }
    }

    /// Notes that two sites may race.
    pub fn note_pair(&mut self, [one, other]: [SiteId; 2], is_exact: bool, gap: Gap) {
        for (own, site) in [(one, other), (other, one)] {
            self.sites[own.index()].note(Conflict {
                site,
                is_exact,
                gap,
            });
        }
    }

    pub fn has_doubts(&self) -> bool {
        self.barriers_may_differ
            || !self.doubtful_masks.is_empty()
            || self.sites.iter().any(SiteFindings::is_in_doubt)
    }

    /// Whether something that `other` is in doubt about needs less checking than it says.
    pub fn is_anywhere_better_than(&self, other: &Self) -> bool {
        (other.barriers_may_differ && !self.barriers_may_differ)
            || !other.doubtful_masks.is_subset(&self.doubtful_masks)
            || (self.sites.iter().zip(&other.sites))
                .any(|(own, other)| other.is_in_doubt() && own.cost() < other.cost())
    }

    /// Takes the better of two explorations of the same blocks. Each is a proof on its own.
    pub fn improve(&mut self, other: Self) {
        self.barriers_may_differ &= other.barriers_may_differ;
        self.doubtful_masks = &self.doubtful_masks & &other.doubtful_masks;
        for (own, other) in self.sites.iter_mut().zip(other.sites) {
            if other.cost() <= own.cost() {
                *own = other;
            }
        }
    }

    /// Adds the exploration of other blocks.
    pub fn include(&mut self, other: Self) {
        self.barriers_may_differ |= other.barriers_may_differ;
        self.doubtful_masks.extend(other.doubtful_masks);
        for (own, other) in self.sites.iter_mut().zip(other.sites) {
            own.is_reached |= other.is_reached;
            own.may_overrun |= other.may_overrun;
            own.may_outlive |= other.may_outlive;
            own.is_inexact |= other.is_inexact;
            own.is_conditional |= other.is_conditional;
            own.has_neighbours |= other.has_neighbours;
            own.needs_warp_barrier |= other.needs_warp_barrier;
            if let Some(conflict) = other.conflict {
                own.note(conflict);
            }
        }
    }

    /// The decision for one site.
    pub fn decide(&self, kernel: &SurveyedKernel<'_>, id: SiteId) -> Decision {
        let own = &self.sites[id.index()];
        let is_certain = |conflict: &Conflict| {
            conflict.is_exact
                && !own.is_conditional
                && !self.sites[conflict.site.index()].is_conditional
        };
        let (treatment, reason) = match own.conflict {
            Some(conflict) => (
                Treatment::Logged,
                self.danger(kernel, id, conflict, is_certain(&conflict)),
            ),
            None if own.may_outlive => (
                Treatment::Logged,
                "a thread may exit while its copy is still in flight".into(),
            ),
            None if own.may_overrun => {
                let doubt = match own.is_inexact {
                    true => "its address is not proved to be in bounds and aligned",
                    false => "some thread's address may be out of bounds or misaligned",
                };
                (
                    Treatment::BoundsOnly,
                    format!("{}, but {doubt}", safety(kernel, id, own)),
                )
            }
            None => (Treatment::Pruned, safety(kernel, id, own).into()),
        };
        Decision {
            treatment,
            predicted_race: own.conflict.filter(is_certain).map(|c| c.site),
            invariant: false,
            reason,
        }
    }

    fn danger(
        &self,
        kernel: &SurveyedKernel<'_>,
        id: SiteId,
        conflict: Conflict,
        is_certain: bool,
    ) -> String {
        let other = match conflict.site == id {
            true => "this same access".into(),
            false => describe(kernel, conflict.site),
        };
        if conflict.gap == Gap::OwnCopy {
            return format!(
                "a thread may reach it and {other} on the same bytes, with its own copy still in flight"
            );
        }
        let overlap = match (conflict.is_exact, is_certain) {
            (true, true) => format!("another thread touches the same bytes in {other}"),
            (true, false) => format!(
                "depending on the path taken, another thread touches the same bytes in {other}"
            ),
            _ if self.sites[id.index()].is_inexact => {
                format!(
                    "its address is known only at run time and may meet another thread's in {other}"
                )
            }
            _ if self.sites[conflict.site.index()].is_inexact => format!(
                "it may meet another thread in {other}, whose address is known only at run time"
            ),
            _ => {
                return format!(
                    "another lane touches the same bytes in {other}, and the warp barriers are not proved to order them"
                );
            }
        };
        let has_copy = [id, conflict.site]
            .iter()
            .any(|site| kernel.sites[site.index()].form == Form::Copy);
        let gap = match conflict.gap {
            Gap::Exit => "and one of the two may exit before the barrier between them",
            _ if has_copy => "while the copy may be in flight or not yet behind a barrier",
            _ => "with no barrier between them",
        };
        format!("{overlap}, {gap}")
    }
}

/// Why a site cannot race.
fn safety(kernel: &SurveyedKernel<'_>, id: SiteId, own: &SiteFindings) -> &'static str {
    let site = &kernel.sites[id.index()];
    match own {
        _ if !own.is_reached => "no thread of this launch reaches it",
        _ if own.needs_warp_barrier => "warp barriers order the lanes that share its bytes",
        _ if site.form == Form::Copy => {
            "nothing else touches its bytes until it is waited for and ordered"
        }
        _ if site.atomic => "between two barriers it meets no access that an atomic can race with",
        _ if site.writes => "between two barriers no other thread touches its bytes",
        _ if own.has_neighbours => "between two barriers no other thread writes its bytes",
        _ => "nothing writes its bytes between the barriers around it",
    }
}

fn describe(kernel: &SurveyedKernel<'_>, id: SiteId) -> String {
    let site = &kernel.sites[id.index()];
    let kind = match (site.atomic, site.writes) {
        _ if site.form == Form::Copy => "copy",
        (true, _) => "atomic",
        (false, true) => "write",
        (false, false) => "read",
    };
    let line = kernel.module.instruction(site.place).map_or(0, |i| i.line);
    format!("the {kind} at PTX line {line}")
}
