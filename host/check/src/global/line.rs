//! The accesses to one line of memory that later ones may race with.
//!
//! Values are not kept, since memory has them. A store is made under its line's lock, and one that
//! changes a word first marks the stores that it overwrites.

use std::sync::atomic::Ordering::Relaxed;

use super::compare::Visit;
use super::group::{Group, Held};
use super::pieces::Form;
use super::run::{Run, Words, elements, lowest};

/// How many overwritten values a line keeps for one site.
const KEPT_VALUES: usize = 2;

#[derive(Default)]
pub(super) struct Line {
    groups: Vec<Group>,
}

impl Line {
    /// Checks a piece of an access, and adds it.
    pub fn access(&mut self, visit: &mut Visit<'_>) {
        let piece = visit.piece;
        visit.compare_lanes();
        let (mut overwrites, mut atomic) = (false, 0);
        for group in &mut self.groups {
            let overlap = group.words() & piece.run.words;
            if overlap != 0 && group.form.bytes & piece.form.bytes != 0 {
                visit.compare(group, overlap);
                overwrites |= group.held == Held::InMemory;
                if visit.shadow.rules.site(group.site).atomic.is_some() {
                    atomic |= overlap;
                }
            }
        }
        if overwrites && visit.site.writes {
            self.overwrite(visit);
        }
        let held = if visit.site.has_values {
            Held::InMemory
        } else {
            Held::Nothing
        };
        self.add((visit.number, piece.form, held), piece.run, visit, true);
        visit.store(atomic);
    }

    /// With `supersedes`, the run is the visitor's own, and stands for those before it.
    #[inline]
    fn add(&mut self, key: (u32, Form, Held), run: Run, visit: &Visit<'_>, supersedes: bool) {
        let mut groups = self.groups.iter_mut();
        match groups.find(|group| (group.site, group.form, group.held) == key) {
            Some(group) => {
                if supersedes {
                    group.drop_earlier(run.words, visit);
                }
                group.add(run, visit.threads);
            }
            None => {
                self.groups.reserve_exact(1);
                self.groups.push(Group::new(key, run));
            }
        }
    }

    /// Marks the stores whose values the visitor is about to replace with others.
    fn overwrite(&mut self, visit: &Visit<'_>) {
        let piece = visit.piece;
        let changed_in = |group: &Group| {
            let is_held = group.held == Held::InMemory && group.form.bytes & piece.form.bytes != 0;
            if is_held {
                visit.differing(group, group.words() & piece.run.words)
            } else {
                0
            }
        };
        let changes = self.groups.iter().map(changed_in).enumerate();
        let changes = Vec::from_iter(changes.filter(|&(_, changed)| changed != 0));
        // The visitor stands for its site's older stores. Whatever differs from one of those, and
        // agrees with the visitor, differs from the store that is being overwritten.
        let all = changes.iter().fold(0, |all, (_, changed)| all | changed);
        for group in &mut self.groups {
            if (group.site, group.form) == (visit.number, piece.form)
                && group.held != Held::InMemory
            {
                group.drop_earlier(all, visit);
            }
        }
        let mut taken = Vec::new();
        for (index, changed) in changes {
            let Group { site, form, .. } = self.groups[index];
            self.groups[index].take(changed, &mut taken);
            let old =
                |word: u32| visit.memory[word as usize].load(Relaxed) & Form::bits(form.bytes);
            let value = old(lowest(changed));
            let others = self.groups.iter().filter(|group| {
                let has_other = matches!(group.held, Held::Was(other) if other != value);
                group.site == site && has_other && group.words() != 0
            });
            let is_uniform = elements(changed, 0).all(|(word, _)| old(word) == value);
            let held = match is_uniform && others.count() < KEPT_VALUES {
                true => Held::Was(value),
                false => Held::Nothing,
            };
            for run in taken.drain(..) {
                self.add((site, form, held), run, visit, false);
            }
        }
        let is_spent = |group: &Group| matches!(group.held, Held::Was(_)) && group.words() == 0;
        self.groups.retain(|group| !is_spent(group));
    }

    pub fn forget(&mut self, words: Words) {
        for group in &mut self.groups {
            group.take(words, &mut Vec::new());
        }
    }

    pub fn bytes(&self) -> usize {
        let own = self.groups.capacity() * size_of::<Group>();
        own + self.groups.iter().map(Group::extra_bytes).sum::<usize>()
    }
}
