//! Order that leaves the cluster and comes back, through threads that it does not see.
//!
//! The check of global memory follows the whole grid. It marks each release that can leave, and
//! says which marks a thread has come to know.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Cluster;
use super::clock::View;

/// How many of a thread's releases are kept. An older one hands on nothing.
const KEPT: usize = 256;

/// What each thread knew at its latest releases, oldest first, with their marks.
#[derive(Clone, Default)]
pub(super) struct Abroad(FxHashMap<u32, VecDeque<(u32, View)>>);

impl Cluster<'_> {
    /// The thread is about to release to the whole device. Its marks must not decrease.
    pub fn send_abroad(&mut self, thread: u32, mark: u32) {
        self.fence_loads(thread);
        let view = self.release(thread);
        let sent = self.abroad.0.entry(thread).or_default();
        if sent.len() == KEPT {
            sent.pop_front();
        }
        sent.push_back((mark, view));
    }

    /// The thread follows each other's releases, up to the mark that `known` gives for that one.
    pub fn take_from_abroad(&mut self, thread: u32, known: &dyn Fn(u32) -> u32) {
        let abroad = std::mem::take(&mut self.abroad);
        for (&other, sent) in &abroad.0 {
            let known = known(other);
            if let Some((_, view)) = sent.iter().rfind(|(mark, _)| *mark <= known) {
                self.view(thread).join(view);
            }
        }
        self.abroad = abroad;
    }
}
