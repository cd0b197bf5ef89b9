//! Converts between blocks of the grid and ranks in their clusters.

use grace_ptx::{Shape, WARP_SIZE};

use crate::subject::Subject;

/// How a launch's grid divides into clusters. Without any, each block is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clusters {
    shape: Shape,
    extents: [u32; 3],
}

impl Clusters {
    pub fn of(subject: &Subject) -> Self {
        Self {
            shape: subject.shape,
            extents: subject.code.kernel().cluster(),
        }
    }

    /// Blocks in one.
    pub fn size(&self) -> u32 {
        self.extents.iter().product()
    }

    /// The grid as clusters.
    fn grid(&self) -> Shape {
        Shape {
            grid: std::array::from_fn(|axis| self.shape.grid[axis] / self.extents[axis]),
            ..self.shape
        }
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.grid().blocks()
    }

    /// The number, among the clusters, of the one that has `block`.
    pub fn number_of(&self, block: u64) -> u64 {
        if self.size() == 1 {
            return block;
        }
        self.number_at(self.shape.block_index(block))
    }

    /// The same for the block with this index.
    pub fn number_at(&self, index: [u32; 3]) -> u64 {
        let grid = self.grid().grid;
        (0..3).rev().fold(0, |number, axis| {
            number * u64::from(grid[axis]) + u64::from(index[axis] / self.extents[axis])
        })
    }

    /// The first block of the cluster with this number.
    pub fn first_block(&self, number: u64) -> u64 {
        let index = self.grid().block_index(number);
        self.distance(std::array::from_fn(|axis| index[axis] * self.extents[axis]))
    }

    /// Threads are numbered across a cluster, with this many for each block.
    pub fn threads_per_rank(&self) -> u32 {
        self.shape.warps() * WARP_SIZE
    }

    /// How many blocks further on in the grid than rank 0 this position in a cluster is.
    fn distance(&self, [x, y, z]: [u32; 3]) -> u64 {
        let [width, height, _] = self.shape.grid.map(u64::from);
        (u64::from(z) * height + u64::from(y)) * width + u64::from(x)
    }

    /// The first block of `block`'s cluster, and its rank there.
    pub fn split(&self, block: u64) -> (u64, u32) {
        if self.size() == 1 {
            return (block, 0);
        }
        let (index, [width, height, _]) = (self.shape.block_index(block), self.extents);
        let within: [u32; 3] = std::array::from_fn(|axis| index[axis] % self.extents[axis]);
        (
            block - self.distance(within),
            (within[2] * height + within[1]) * width + within[0],
        )
    }

    /// The block of a thread of the cluster that starts at `first`, and its number in that block.
    pub fn locate(&self, first: u64, thread: u32) -> (u64, u32) {
        let (rank, [width, height, _]) = (thread / self.threads_per_rank(), self.extents);
        let within = [rank % width, rank / width % height, rank / width / height];
        (
            first + self.distance(within),
            thread % self.threads_per_rank(),
        )
    }
}
