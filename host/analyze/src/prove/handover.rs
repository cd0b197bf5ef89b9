//! Finds whether fences and atomics can order two logged accesses that no barrier orders.
//!
//! Epochs see only barriers, so such a kernel must be traced. For one thread to hand an access over
//! to another, the first must go from the access to a release and on to an atomic write. The second
//! must go from an atomic read to an acquire and on to its own access. If the first then passes a
//! block barrier, that orders it before all later epochs anyway. So both paths lie within one epoch,
//! unless the first thread exits: its access then stays in all later epochs, and the second path
//! may cross barriers.
//!
//! A `.volatile` access counts as an atomic here.
//!
//! A last-block reduction has a barrier in one of the paths, or lacks one of them.
//!
//! Every path of the control-flow graph is taken for possible, so a mistake can only cost a trace.

use std::collections::BTreeSet;

use grace_ir::flow::{Graph, Node};
use grace_ir::{Event, Ordering};

use super::program::{End, Outline};
use crate::survey::event_at;
use crate::{Plan, Site, SurveyedKernel, Treatment};

/// Whether some order that epochs do not see may cover two sites that `plan` logs.
pub fn is_possible(kernel: &SurveyedKernel<'_>, plan: &Plan) -> bool {
    if kernel.may_order.is_none() || plan.count(Treatment::Logged) == 0 {
        return false;
    }
    let Some(outline) = Outline::new(kernel) else {
        return true;
    };
    let roles = Roles::new(kernel, plan, &outline);
    let [in_epoch, anywhere] = [false, true].map(|crosses| roles.paths(&outline, crosses));

    let released_by = |writes: &Nodes| {
        let releases = &reach_back(&in_epoch, writes) & &roles.releases;
        roles.sites_among(&reach_back(&in_epoch, &releases))
    };
    let acquired_along = |paths: &Graph| {
        let acquires = &reach(paths, &roles.atomic_reads) & &roles.acquires;
        roles.sites_among(&reach(paths, &acquires))
    };
    let before_exit = &reach_back(&in_epoch, &roles.exits) & &roles.atomic_writes;
    may_conflict(
        &released_by(&roles.atomic_writes),
        &acquired_along(&in_epoch),
    ) || may_conflict(&released_by(&before_exit), &acquired_along(&anywhere))
}

type Nodes = BTreeSet<Node>;

/// The blocks of an outline, by what they do.
#[derive(Default)]
struct Roles<'k> {
    logged: Vec<(Node, &'k Site)>,
    releases: Nodes,
    acquires: Nodes,
    atomic_writes: Nodes,
    atomic_reads: Nodes,
    warp_barriers: Nodes,
    exits: Nodes,
}

impl<'k> Roles<'k> {
    fn new(kernel: &'k SurveyedKernel<'_>, plan: &Plan, outline: &Outline) -> Self {
        let ends = outline.ends.iter().enumerate();
        let exits = ends.filter(|(_, end)| **end == End::Exit);
        let mut roles = Self {
            exits: exits.map(|(block, _)| block as Node).collect(),
            ..Self::default()
        };
        for &(block, place) in &outline.places {
            let node = block as Node;
            let site = kernel.site_at(place);
            let logged = site.filter(|&site| plan.treatment(site) == Treatment::Logged);
            (roles.logged).extend(logged.map(|site| (node, &kernel.sites[site.index()])));
            let Some(event) = event_at(kernel, place) else {
                continue;
            };
            let (reads, writes, ordering) = match event {
                Event::Fence(ordering, _) | Event::RestrictedProxyFence(ordering) => {
                    (false, false, ordering)
                }
                Event::Atomic(atomic) => (atomic.reads, atomic.writes, atomic.ordering),
                Event::Access { writes, .. } if kernel.may_be_flag(place, plan) => {
                    (!writes, writes, Ordering::Relaxed)
                }
                Event::WarpSync { .. } => {
                    roles.warp_barriers.insert(node);
                    continue;
                }
                Event::Access { .. }
                | Event::ProxyFence
                | Event::Collective { .. }
                | Event::Barrier { .. }
                | Event::Copy { .. }
                | Event::Commit(_)
                | Event::Wait { .. }
                | Event::Tiles { .. }
                | Event::Use => continue,
                // A kernel with one of these in shared memory is traced in any case.
                Event::InitFence
                | Event::ClusterArrive(_)
                | Event::ClusterWait
                | Event::Mbarrier { .. }
                | Event::Bulk(_)
                | Event::Rows(_)
                | Event::Fill { .. }
                | Event::Tcgen05(_)
                | Event::EditMap(_)
                | Event::PublishMap { .. }
                | Event::Product { .. } => continue,
            };
            roles.atomic_reads.extend(reads.then_some(node));
            roles.atomic_writes.extend(writes.then_some(node));
            roles.releases.extend(ordering.releases().then_some(node));
            roles.acquires.extend(ordering.acquires().then_some(node));
        }
        roles
    }

    /// A node for each block of the outline, and an edge where order is passed on. Lanes that
    /// synchronise need not be at the same warp barrier, so one more node joins them all.
    fn paths(&self, outline: &Outline, crosses_barriers: bool) -> Graph {
        let hub = outline.ends.len() as Node;
        let successors = |(node, end): (Node, &End)| {
            let goes_on = crosses_barriers || !matches!(end, End::Barrier(_));
            let to_hub = self.warp_barriers.contains(&node).then_some(hub);
            Vec::from_iter(end.successors().filter(|_| goes_on).chain(to_hub))
        };
        let from_hub = self.warp_barriers.iter().copied().collect();
        Graph::from_successors((0..).zip(&outline.ends).map(successors).chain([from_hub]))
    }

    fn sites_among(&self, nodes: &Nodes) -> Vec<&'k Site> {
        let among = self.logged.iter().filter(|(node, _)| nodes.contains(node));
        let mut sites: Vec<&Site> = among.map(|&(_, site)| site).collect();
        // Only these matter to a conflict, and a kernel has few variables.
        let key = |site: &&Site| (site.bounds.start, site.bounds.end, site.writes);
        sites.sort_by_key(key);
        sites.dedup_by_key(|site| key(site));
        sites
    }
}

fn reach(graph: &Graph, starts: &Nodes) -> Nodes {
    graph.search(starts.iter().copied(), |_| true).collect()
}

fn reach_back(graph: &Graph, goals: &Nodes) -> Nodes {
    graph.search_back(goals.iter().copied(), |_| true).collect()
}

fn may_conflict(earlier: &[&Site], later: &[&Site]) -> bool {
    let conflict = |a: &Site, b: &Site| {
        (a.writes || b.writes) && a.bounds.start < b.bounds.end && b.bounds.start < a.bounds.end
    };
    (earlier.iter()).any(|a| later.iter().any(|b| conflict(a, b)))
}
