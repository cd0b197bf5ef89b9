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
        let mut overwrites = false;
        for group in &mut self.groups {
            let overlap = group.words() & piece.run.words;
            if overlap != 0 && group.form.bytes & piece.form.bytes != 0 {
                visit.compare(group, overlap);
                overwrites |= group.held == Held::InMemory;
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
        visit.values.store(piece, visit.memory);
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
        let mut taken = Vec::new();
        for index in 0..self.groups.len() {
            let group = &mut self.groups[index];
            let (site, form) = (group.site, group.form);
            let overlap = group.words() & visit.piece.run.words;
            if group.held != Held::InMemory || form.bytes & visit.piece.form.bytes == 0 {
                continue;
            }
            let changed = visit.differing(group, overlap);
            if changed == 0 {
                continue;
            }
            group.take(changed, &mut taken);
            let is_stale = |group: &Group| {
                (group.site, group.form) == (site, form) && group.held != Held::InMemory
            };
            // An older store that the visitor follows is also before the one that it overwrites,
            // unless those two are a harmful race already.
            for group in self.groups.iter_mut().filter(|group| is_stale(group)) {
                group.drop_earlier(changed, visit);
            }
            let stale = self
                .groups
                .iter()
                .filter(|group| is_stale(group) && group.words() != 0);
            let old =
                |word: u32| visit.memory[word as usize].load(Relaxed) & Form::bits(form.bytes);
            let value = old(lowest(changed));
            let others =
                stale.filter(|group| matches!(group.held, Held::Was(other) if other != value));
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
