//! Lets lanes go on once all that they wait for have come: in a warp, a warpgroup, a block or the
//! cluster. What that orders is for the checker to say.

use std::ops::Range;

use grace_ptx::WARP_SIZE;

use super::Turn;
use crate::prove::pipeline::state::{Path, Row, Status};

/// Warps in a warpgroup.
const WARPGROUP: usize = 4;

impl Turn<'_, '_> {
    /// The warps of this one's block.
    fn block(&self) -> Range<usize> {
        self.warps_of(self.rank())
    }

    /// Those of the block with this rank.
    pub(super) fn warps_of(&self, rank: u32) -> Range<usize> {
        let warps = self.machine.kernel.shape.warps() as usize;
        let first = rank as usize * warps;
        first..first + warps
    }

    /// Completes whatever this warp's latest arrival or exit completes.
    pub(super) fn release(&mut self) {
        self.release_lanes();
        self.count_warp();
        self.release_block();
        self.release_warpgroup();
        self.complete_cluster_barrier();
    }

    fn lanes_with(&self, test: impl Fn(Status) -> bool) -> u32 {
        let paths = self.state.warps[self.warp].paths.iter();
        paths
            .filter(|path| test(path.status))
            .fold(0, |lanes, path| lanes | path.lanes)
    }

    fn release_lanes(&mut self) {
        for index in 0..self.paths().len() {
            if let status @ Status::InWarp(mask) = self.paths()[index].status
                && mask & self.state.warps[self.warp].live & !self.lanes_with(|s| s == status) == 0
            {
                let waiting = self.paths().iter_mut().filter(|path| path.status == status);
                waiting.for_each(|path| path.status = Status::Free);
            }
        }
    }

    /// Counts the warp at a block's barrier, if all that is left of it has come.
    fn count_warp(&mut self) {
        let first = self.paths().first().map(|path| path.status);
        let Some(Status::AtBarrier { id, count, .. }) = first else {
            return;
        };
        let is_there =
            |s| matches!(s, Status::AtBarrier { id: other, is_counted: false, .. } if other == id);
        if self.lanes_with(is_there) != self.state.warps[self.warp].live {
            return;
        }
        for Path { status, .. } in self.paths() {
            match status {
                Status::AtBarrier {
                    waits: true,
                    is_counted,
                    ..
                } => *is_counted = true,
                _ => *status = Status::Free,
            }
        }
        let key = (self.rank(), id);
        let barrier = self.state.barriers.entry(key).or_default();
        *barrier = (barrier.0 + 1, count);
    }

    /// Only a barrier with no count does without the warps that have exited.
    fn release_block(&mut self) {
        let (rank, block) = (self.rank(), self.block());
        let warps = &self.state.warps[block.clone()];
        let is_complete = |_: &_, &mut (arrived, count): &mut (u32, u32)| match count {
            0 => arrived as usize >= warps.iter().filter(|warp| warp.live != 0).count(),
            _ => arrived * WARP_SIZE >= count,
        };
        let complete = self
            .state
            .barriers
            .extract_if((rank, 0)..(rank + 1, 0), is_complete);
        for ((_, completed), _) in Vec::from_iter(complete) {
            let mut reduced = None;
            for warp in block.clone() {
                for index in 0..self.state.warps[warp].paths.len() {
                    let path = &mut self.state.warps[warp].paths[index];
                    let Status::AtBarrier {
                        id,
                        is_counted: true,
                        result,
                        ..
                    } = path.status
                    else {
                        continue;
                    };
                    if id != completed {
                        continue;
                    }
                    path.status = Status::Free;
                    if let Some(to) = result {
                        // All threads get the same, unless they ask for different reductions.
                        let at = path.at;
                        let value = match reduced {
                            Some((place, value)) if place == at => value,
                            _ => self.fresh(self.bits(to)),
                        };
                        reduced = Some((at, value));
                        self.state.warps[warp].paths[index].registers[to.index()] =
                            Row::Same(value);
                    }
                }
            }
        }
    }

    /// A product is one operation of four warps, so none can see it finish before all have issued it.
    fn release_warpgroup(&mut self) {
        let block = self.block();
        let first = self.warp - (self.warp - block.start) % WARPGROUP;
        let warps = &mut self.state.warps[first..block.end.min(first + WARPGROUP)];
        if (warps.iter().flat_map(|warp| &warp.paths))
            .all(|path| path.status == Status::InWarpgroup)
        {
            (warps.iter_mut().flat_map(|warp| &mut warp.paths))
                .for_each(|path| path.status = Status::Free);
        }
    }

    pub(super) fn complete_cluster_barrier(&mut self) {
        let warps = &mut self.state.warps;
        let is_complete = warps.iter().all(|warp| warp.live & !warp.arrived == 0);
        for (_, warp) in warps
            .iter_mut()
            .enumerate()
            .filter(|&(n, _)| is_complete || n == self.warp)
        {
            warp.arrived *= u32::from(!is_complete);
            for path in warp
                .paths
                .iter_mut()
                .filter(|path| path.status == Status::InCluster)
            {
                if path.lanes & warp.arrived == 0 {
                    path.status = Status::Free;
                }
            }
        }
    }
}
