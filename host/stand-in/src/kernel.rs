//! A kernel's attributes, and the launches that a card takes of it.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::constants::function_attribute::*;
use grace_cuda::{Card, Error, Grouping, Status, Usage, parameter_ranges};
use grace_ptx::{FunctionId, Module, Shape, SharedLayout, WARP_SIZE};

use crate::{Refusal, require};

/// What a kernel is said to use unless `ptxas` is asked. So few never limit the resident blocks.
const REGISTERS: u32 = 32;
const CLUSTER: [c_int; 3] = [
    REQUIRED_CLUSTER_WIDTH,
    REQUIRED_CLUSTER_HEIGHT,
    REQUIRED_CLUSTER_DEPTH,
];

/// What a driver knows of a kernel once it has compiled it for a card.
pub struct CompiledKernel {
    card: Card,
    /// Its `.reqntid`.
    required_block: Option<Vec<u32>>,
    /// The most threads that its `.reqntid` or `.maxntid` allows.
    declared_threads: u32,
    /// By `CUfunction_attribute`.
    attributes: [AtomicU32; MAX as usize],
}

/// How a card runs a launch that it has accepted.
#[derive(Clone, Copy, Debug)]
pub struct AcceptedLaunch {
    /// What the launch asked for, with the kernel's own cluster if it gave none.
    pub grouping: Grouping,
    /// The most blocks that are resident on one multiprocessor.
    pub occupancy: u32,
}

impl CompiledKernel {
    /// Refuses a kernel that would not compile. `registers` is what `ptxas` counted, if it was asked.
    pub fn new(
        card: &Card,
        module: &Module,
        entry: FunctionId,
        registers: Option<u32>,
    ) -> Result<Self, Refusal> {
        let kernel = module.function(entry);
        let (required, most) = (kernel.directive("reqntid"), kernel.directive("maxntid"));
        require!(
            required.is_none() || most.is_none(),
            INVALID_PTX,
            "the kernel has both .reqntid and .maxntid"
        );
        let room = if module.version >= (8, 1) {
            32_764
        } else {
            4352
        };
        require!(
            parameter_ranges(kernel).all(|range| range.end <= room),
            INVALID_PTX,
            "the kernel's parameters take more than {room} bytes"
        );
        let layout = SharedLayout::new(module, entry, 0);
        let fixed = layout.symbols.iter().filter(|symbol| !symbol.is_dynamic);
        let fixed = fixed.map(|symbol| symbol.bytes.end).max().unwrap_or(0);
        // Code for one architecture alone, such as sm_90a, may declare all that a block can have.
        let is_specific = |word: &str| word.starts_with("sm_") && word.ends_with(['a', 'f']);
        let room = match module.target.iter().any(|word| is_specific(word)) {
            true => card.shared_per_block,
            false => Card::DEFAULT_SHARED,
        };
        require!(
            fixed <= room,
            INVALID_PTX,
            "the kernel declares {fixed} bytes of shared memory, and the most is {room}"
        );

        let declared_threads = required.or(most).map_or(Card::MAX_THREADS, product);
        let registers = registers.unwrap_or(REGISTERS);
        // A block cannot have more warps than one multiprocessor has registers for.
        let fits = |&warps: &u32| {
            let usage = Usage {
                registers: Some(registers),
                shared_bytes: 0,
            };
            card.occupancy(warps, usage) > 0
        };
        let warps = (1..=Card::MAX_THREADS / WARP_SIZE).rfind(fits).unwrap_or(0);
        let mut attributes = [0; MAX as usize];
        let mut set = |which: c_int, value| attributes[which as usize] = value;
        set(
            MAX_THREADS_PER_BLOCK,
            declared_threads.min(warps * WARP_SIZE),
        );
        set(SHARED_SIZE_BYTES, layout.size);
        set(NUM_REGS, registers);
        set(PTX_VERSION, module.architecture().unwrap_or(0));
        set(BINARY_VERSION, card.architecture);
        set(
            MAX_DYNAMIC_SHARED_SIZE_BYTES,
            Card::DEFAULT_SHARED.saturating_sub(layout.size),
        );
        set(PREFERRED_SHARED_MEMORY_CARVEOUT, u32::MAX);
        if kernel.directive("reqnctapercluster").is_some() {
            std::iter::zip(CLUSTER, kernel.cluster())
                .for_each(|(which, extent)| set(which, extent));
        }
        Ok(Self {
            card: *card,
            required_block: required.map(Vec::from),
            declared_threads,
            attributes: attributes.map(AtomicU32::new),
        })
    }

    /// The value of a `CUfunction_attribute`.
    pub fn attribute(&self, which: c_int) -> Status<u32> {
        Error::INVALID_VALUE.unless((0..MAX).contains(&which))?;
        Ok(self.get(which))
    }

    fn get(&self, which: c_int) -> u32 {
        self.attributes[which as usize].load(Relaxed)
    }

    /// Sets one of the attributes that a program may.
    pub fn set_attribute(&self, which: c_int, value: u32) -> Result<(), Refusal> {
        require!(
            (MAX_DYNAMIC_SHARED_SIZE_BYTES..MAX).contains(&which)
                && (which != NON_PORTABLE_CLUSTER_SIZE_ALLOWED || value <= 1),
            INVALID_VALUE,
            "attribute {which} of a kernel cannot be set to {value}"
        );
        if which == MAX_DYNAMIC_SHARED_SIZE_BYTES {
            let needed = self.get(SHARED_SIZE_BYTES).saturating_add(value);
            let most = self.card.shared_per_block;
            require!(
                needed <= most,
                INVALID_VALUE,
                "a block needs {needed} bytes of shared memory, and the most is {most}"
            );
        }
        self.attributes[which as usize].store(value, Relaxed);
        Ok(())
    }

    /// How many such blocks one multiprocessor holds.
    pub fn occupancy(&self, threads: u32, dynamic_shared: u32) -> u32 {
        let is_allowed = (1..=self.get(MAX_THREADS_PER_BLOCK)).contains(&threads)
            && dynamic_shared <= self.get(MAX_DYNAMIC_SHARED_SIZE_BYTES);
        if !is_allowed {
            return 0;
        }
        let usage = Usage {
            registers: Some(self.get(NUM_REGS)),
            shared_bytes: self.get(SHARED_SIZE_BYTES).saturating_add(dynamic_shared),
        };
        self.card.occupancy(threads.div_ceil(WARP_SIZE), usage)
    }

    /// Refuses a launch that a driver would.
    pub fn accept(&self, shape: &Shape, grouping: Grouping) -> Result<AcceptedLaunch, Refusal> {
        let Shape {
            grid,
            block,
            shared_bytes,
        } = *shape;
        require!(
            Card::takes_grid(grid),
            INVALID_VALUE,
            "no GPU takes a grid of {grid:?}"
        );
        self.check_block(block)?;
        let occupancy = self.occupancy(shape.threads(), shared_bytes);
        require!(
            occupancy > 0,
            INVALID_VALUE,
            "the kernel has not asked for {shared_bytes} bytes of dynamic shared memory"
        );
        let resident = u64::from(occupancy * self.card.multiprocessors);
        require!(
            !grouping.is_cooperative || shape.blocks() <= resident,
            COOPERATIVE_LAUNCH_TOO_LARGE,
            "the card holds only {resident} of the blocks at once"
        );
        let cluster = self.cluster(grid, grouping.cluster)?;
        Ok(AcceptedLaunch {
            grouping: Grouping {
                cluster,
                ..grouping
            },
            occupancy,
        })
    }

    fn check_block(&self, block: [u32; 3]) -> Result<(), Refusal> {
        require!(
            Card::takes_block(block),
            INVALID_VALUE,
            "no GPU takes a block of {block:?}"
        );
        if let Some(required) = &self.required_block {
            require!(
                (0..3).all(|i| block[i] == required.get(i).copied().unwrap_or(1)),
                INVALID_VALUE,
                "the kernel requires a block of {required:?}, not {block:?}"
            );
        }
        let (threads, most) = (product(&block), self.declared_threads);
        require!(
            threads <= most,
            INVALID_VALUE,
            "the kernel takes at most {most} threads in a block, not {block:?}"
        );
        require!(
            threads <= self.get(MAX_THREADS_PER_BLOCK),
            LAUNCH_OUT_OF_RESOURCES,
            "a block of {block:?} needs more registers than there are"
        );
        Ok(())
    }

    /// The cluster that a launch runs in: the one that it asks for, or else the kernel's own.
    fn cluster(
        &self,
        grid: [u32; 3],
        asked: Option<[u32; 3]>,
    ) -> Result<Option<[u32; 3]>, Refusal> {
        let own = (self.get(CLUSTER[0]) != 0).then(|| CLUSTER.map(|which| self.get(which).max(1)));
        let Some(cluster) = asked.or(own) else {
            return Ok(None);
        };
        require!(
            self.card.architecture >= 90 || product(&cluster) == 1,
            INVALID_CLUSTER_SIZE,
            "an sm_{} card has no clusters",
            self.card.architecture
        );
        let most = match self.get(NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
            0 => Card::PORTABLE_CLUSTER,
            _ => Card::MAX_CLUSTER,
        };
        require!(
            product(&cluster) <= most && own.is_none_or(|own| own == cluster),
            INVALID_CLUSTER_SIZE,
            "no GPU takes a cluster of {cluster:?} for this kernel"
        );
        require!(
            (0..3).all(|i| grid[i].checked_rem(cluster[i]) == Some(0)),
            INVALID_CLUSTER_SIZE,
            "the grid is not a whole number of clusters"
        );
        Ok(Some(cluster))
    }
}

fn product(extents: &[u32]) -> u32 {
    extents.iter().copied().fold(1, u32::saturating_mul)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(target: &str, kernel: &str, registers: u32) -> Result<CompiledKernel, Refusal> {
        let ptx = format!(".version 8.0\n.target {target}\n.address_size 64\n.entry k(){kernel}");
        let module = grace_ptx::parse(&ptx).unwrap();
        CompiledKernel::new(&Card::H100, &module, FunctionId(0), Some(registers))
    }

    #[test]
    fn each_refusal_has_the_drivers_code() {
        let kernel = compile("sm_90", "{ ret; }", 128).unwrap();
        let error = |blocks, threads, shared_bytes, grouping| {
            let shape = Shape {
                grid: [blocks, 1, 1],
                block: [threads, 1, 1],
                shared_bytes,
            };
            kernel.accept(&shape, grouping).err().map(Error::from)
        };
        let (plain, together) = (Grouping::default(), Grouping::COOPERATIVE);
        let sixteen = Grouping {
            cluster: Some([16, 1, 1]),
            ..plain
        };
        assert_eq!(error(132, 512, 0, together), None);
        assert_eq!(
            error(133, 512, 0, together),
            Some(Error::COOPERATIVE_LAUNCH_TOO_LARGE)
        );
        assert_eq!(
            error(1, 513, 0, plain),
            Some(Error::LAUNCH_OUT_OF_RESOURCES)
        );
        assert_eq!(error(1, 32, 50_000, plain), Some(Error::INVALID_VALUE));
        assert_eq!(error(16, 32, 0, sixteen), Some(Error::INVALID_CLUSTER_SIZE));

        kernel
            .set_attribute(MAX_DYNAMIC_SHARED_SIZE_BYTES, 50_000)
            .unwrap();
        kernel
            .set_attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
            .unwrap();
        assert!(kernel.set_attribute(NUM_REGS, 32).is_err());
        assert_eq!(error(16, 32, 50_000, sixteen), None);
        assert_eq!(error(17, 32, 0, sixteen), Some(Error::INVALID_CLUSTER_SIZE));
    }

    #[test]
    fn only_code_for_one_architecture_declares_more_than_48_kib() {
        let large = "{ .shared .b8 s[100000]; st.shared.u8 [s], 0; ret; }";
        assert!(compile("sm_90", large, 32).is_err());
        assert_eq!(compile("sm_90a", large, 32).unwrap().occupancy(32, 0), 2);
    }
}
