//! A vector clock over a whole grid.
//!
//! Behind a lock, each block knows of all the blocks before it, so flat clocks would take time and
//! memory by the square of the grid. This is a persistent trie of the clusters' [`Clock`]s. Versions
//! share what they agree on, and a join visits only where they differ.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::Clock;

const FAN_BITS: u32 = 3;
const FAN: usize = 1 << FAN_BITS;
/// How many nodes a node remembers to have covered.
const REMEMBERED: usize = 3;

/// See the module. All that are joined must have one height.
#[derive(Clone, Debug, Default)]
pub(super) struct GridClock(Option<Arc<Node>>);

#[derive(Debug)]
struct Node {
    /// Tells it from every other node there has been.
    id: u64,
    /// The ids of nodes that it is known to cover, the latest first. After a grid barrier all blocks
    /// join the same new trie with the same few old ones, and only the first has to compare them.
    covered: [AtomicU64; REMEMBERED],
    below: Below,
}

#[derive(Debug)]
enum Below {
    Clock(Clock),
    Nodes([GridClock; FAN]),
}

impl GridClock {
    /// How many levels lie above the clocks in a grid of so many clusters.
    pub fn height(clusters: u64) -> u32 {
        (u64::BITS - clusters.saturating_sub(1).leading_zeros()).div_ceil(FAN_BITS)
    }

    fn new(below: Below, covered: &Self) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        Self(Some(Arc::new(Node {
            id: IDS.fetch_add(1, Relaxed),
            covered: [covered.id(); REMEMBERED].map(AtomicU64::new),
            below,
        })))
    }

    fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |node| node.id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two share their storage.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    pub fn get(&self, height: u32, cluster: u64) -> Option<&Clock> {
        match &self.0.as_ref()?.below {
            Below::Clock(clock) => Some(clock),
            Below::Nodes(nodes) => nodes[branch(height, cluster)].get(height - 1, cluster),
        }
    }

    /// This, joined with one cluster's clock.
    pub fn with(&self, height: u32, cluster: u64, clock: &Clock) -> Self {
        let known = self.get(height, cluster);
        let mut joined = known.cloned().unwrap_or_default();
        if joined.covers(clock) {
            return self.clone();
        }
        joined.join(clock);
        self.replaced(height, cluster, joined)
    }

    fn replaced(&self, height: u32, cluster: u64, clock: Clock) -> Self {
        if height == 0 {
            return Self::new(Below::Clock(clock), self);
        }
        let mut nodes = match self.0.as_ref().map(|node| &node.below) {
            Some(Below::Nodes(nodes)) => nodes.clone(),
            Some(Below::Clock(_)) | None => Default::default(),
        };
        let node = &mut nodes[branch(height, cluster)];
        *node = node.replaced(height - 1, cluster, clock);
        Self::new(Below::Nodes(nodes), self)
    }

    pub fn covers(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.0, &other.0) else {
            return other.is_empty();
        };
        if ours.id == theirs.id || ours.has_covered(theirs) {
            return true;
        }
        let covers = match (&ours.below, &theirs.below) {
            (Below::Clock(a), Below::Clock(b)) => a.covers(b),
            (Below::Nodes(a), Below::Nodes(b)) => a.iter().zip(b).all(|(a, b)| a.covers(b)),
            _ => unreachable!("the tries have one height"),
        };
        if covers {
            ours.remember(theirs);
        }
        covers
    }

    pub fn join(&mut self, other: &Self) {
        // Of two that are equal, everyone takes the older, and so they come to share it.
        let (older, newer) = match self.id() <= other.id() {
            true => (&*self, other),
            false => (other, &*self),
        };
        let joined = match (&older.0, &newer.0) {
            _ if self.is_same(other) => return,
            (Some(a), Some(b)) if !b.has_covered(a) => {
                if older.covers(newer) {
                    older.clone()
                } else if newer.covers(older) {
                    newer.clone()
                } else {
                    Self::new(a.below.joined(&b.below), newer)
                }
            }
            _ => newer.clone(),
        };
        *self = joined;
    }
}

impl Node {
    fn has_covered(&self, other: &Self) -> bool {
        self.covered.iter().any(|id| id.load(Relaxed) == other.id)
    }

    fn remember(&self, covered: &Self) {
        let mut id = covered.id;
        for slot in &self.covered {
            id = slot.swap(id, Relaxed);
        }
    }
}

impl Below {
    fn joined(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Clock(a), Self::Clock(b)) => {
                let mut clock = a.clone();
                clock.join(b);
                Self::Clock(clock)
            }
            (Self::Nodes(a), Self::Nodes(b)) => {
                let mut nodes = a.clone();
                nodes.iter_mut().zip(b).for_each(|(a, b)| a.join(b));
                Self::Nodes(nodes)
            }
            _ => unreachable!("the tries have one height"),
        }
    }
}

fn branch(height: u32, cluster: u64) -> usize {
    (cluster >> ((height - 1) * FAN_BITS)) as usize % FAN
}
