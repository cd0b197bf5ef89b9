//! A launch as the user wrote it, before it is checked against the kernel.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::element::{Element, Number};
use crate::tensor::MapSpec;

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    /// Such as `launch.toml:7` or `--grid 4`.
    pub origin: String,
}

impl<T> Located<T> {
    pub fn new(value: T, origin: impl Display) -> Self {
        Self {
            value,
            origin: origin.to_string(),
        }
    }

    /// An error about this value.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause:#}", self.origin)
    }

    /// Runs `step` on the value, and says in its error where the value was written.
    pub fn check<'a, U>(&'a self, step: impl FnOnce(&'a T) -> Result<U>) -> Result<U> {
        step(&self.value).map_err(|cause| cause.context(self.origin.clone()))
    }
}

/// What a launch file or the flags say. Paths are already resolved.
#[derive(Debug, Default)]
pub struct Request {
    pub ptx: Option<Located<PathBuf>>,
    pub arch: Option<Located<String>>,
    pub kernel: Option<Located<String>>,
    pub grid: Option<Located<[u32; 3]>>,
    pub block: Option<Located<[u32; 3]>>,
    pub cluster: Option<Located<[u32; 3]>>,
    pub shared_bytes: Option<Located<u32>>,
    pub args: Option<Located<Vec<Located<Spec>>>>,
}

impl Request {
    /// This request, with what it leaves out taken from `base`.
    pub fn or(self, base: Self) -> Self {
        Self {
            ptx: self.ptx.or(base.ptx),
            arch: self.arch.or(base.arch),
            kernel: self.kernel.or(base.kernel),
            grid: self.grid.or(base.grid),
            block: self.block.or(base.block),
            cluster: self.cluster.or(base.cluster),
            shared_bytes: self.shared_bytes.or(base.shared_bytes),
            args: self.args.or(base.args),
        }
    }
}

/// One argument, or one field of a struct.
#[derive(Debug)]
pub enum Spec {
    /// A scalar, or an array that is passed by value.
    Values(Element, Vec<Number>),
    /// A pointer to global memory.
    Buffer(BufferSpec),
    /// A buffer that is passed as a tensor map.
    Tensor(BufferSpec, Box<MapSpec>),
    /// Fields, laid out as in C.
    Struct(Vec<Located<Spec>>),
}

/// A buffer. A file or a list of values may stand in for the length, and a `.npy` file for the type.
#[derive(Debug)]
pub struct BufferSpec {
    pub element: Option<Element>,
    pub len: Option<u64>,
    pub data: Data,
}

/// Where a buffer's contents come from.
#[derive(Debug)]
pub enum Data {
    Fill(Fill),
    Values(Vec<Number>),
    File(PathBuf),
}

/// Contents that are generated.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    Zeros,
    Iota,
    Random,
    Constant(Number),
}

impl std::str::FromStr for Fill {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "zeros" | "zero" => Ok(Self::Zeros),
            "iota" => Ok(Self::Iota),
            "random" => Ok(Self::Random),
            number => number
                .parse()
                .map(Self::Constant)
                .map_err(|_| anyhow!("unknown fill `{text}`; use zeros, iota, random or a number")),
        }
    }
}

/// The x, y and z of a grid or a block, from one to three numbers.
pub fn extent(numbers: &[Number]) -> Result<[u32; 3]> {
    anyhow::ensure!(
        (1..=3).contains(&numbers.len()),
        "expected one to three numbers (x, y, z), found {}",
        numbers.len()
    );
    let mut extent = [1; 3];
    for (slot, number) in extent.iter_mut().zip(numbers) {
        *slot = number.count()?;
    }
    Ok(extent)
}

/// The same from text such as `16,16`, `16x16` or `(16, 16, 1)`.
pub fn parse_extent(text: &str) -> Result<[u32; 3]> {
    let inner = text.trim().trim_matches(['[', ']', '(', ')']);
    // `0x10` is one number, not two.
    let separators: &[char] = if inner.starts_with("0x") || inner.contains(',') {
        &[',']
    } else {
        &['x', 'X']
    };
    let numbers = inner.split_terminator(separators).map(str::parse);
    extent(&numbers.collect::<Result<Vec<_>>>()?)
}
