//! Recovers PTX from what a program gives the CUDA driver: text, a fatbin or a cubin.
//!
//! Any bytes may be given. Nothing here panics, and no buffer grows past [`MAX_PAYLOAD_BYTES`].

mod cubin;
mod fatbin;
mod lines;
#[cfg(test)]
mod tests;

/// The largest image that is read.
pub const MAX_IMAGE_BYTES: usize = 1 << 30;
/// The largest PTX or cubin that is unpacked, and the most PTX that one image gives.
pub const MAX_PAYLOAD_BYTES: usize = 256 << 20;
/// How much of an image [`Format::of`] and [`length`] look at.
pub const HEADER_BYTES: usize = 64;

/// What kind of thing an image is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// What nvcc links into a program: it holds the addresses of fatbins.
    Wrapper,
    /// A container of PTX and cubins for several architectures.
    Fatbin,
    /// Machine code.
    Cubin,
    /// Anything else is taken for PTX.
    Text,
}

impl Format {
    /// Tells an image by its first four bytes.
    pub fn of(image: &[u8]) -> Self {
        match field(image, 0) {
            Ok([0xb1, 0x43, 0x62, 0x46]) => Self::Wrapper,
            Ok([0x50, 0xed, 0x55, 0xba]) => Self::Fatbin,
            Ok([0x7f, b'E', b'L', b'F']) => Self::Cubin,
            _ => Self::Text,
        }
    }
}

/// Which of an image's versions of the code is wanted. Architectures are numbered as in `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The device's architecture.
    pub device: u32,
    /// The virtual architecture of the code that the driver chose, if a driver did; otherwise it is
    /// that of the machine code that the device would run. PTX for
    /// another is not taken, since `__CUDA_ARCH__` may have made it a different kernel.
    pub compiled_for: Option<u32>,
}

/// How an image suits a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// It has no code that the card can run.
    None,
    /// The card can run code of it that was built for an older one.
    Runs,
    /// It has code that was built for this card.
    Named,
}

/// Why an image gives no PTX. Each message is a clause about the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It holds machine code only.
    #[error(
        "it has no PTX for compute_{0}; rebuild it with -lineinfo, or with \
         -gencode arch=compute_{0},code=compute_{0} as well"
    )]
    NoPtx(u32),
    /// It holds machine code such as `sm_90a`, and no PTX with that suffix.
    #[error(
        "it has no PTX for compute_{0}{1}; rebuild it with -lineinfo, or with \
         -gencode arch=compute_{0}{1},code=compute_{0}{1} as well"
    )]
    NoPtxWithFeatures(u32, char),
    /// It breaks its format, or uses a part of it that is not known here.
    #[error("its image is damaged or of an unknown kind ({0}); rebuild it, or load it as PTX")]
    Damaged(&'static str),
    /// It is past a limit.
    #[error("its image is larger than {} MiB, or its PTX than {} MiB; split the module", MAX_IMAGE_BYTES >> 20, MAX_PAYLOAD_BYTES >> 20)]
    TooLarge,
}

impl Error {
    /// Whether the image is sound, and was only built with no PTX.
    pub fn is_lack_of_ptx(&self) -> bool {
        matches!(self, Self::NoPtx(_) | Self::NoPtxWithFeatures(..))
    }
}

/// The length of the fatbin or cubin that starts with `header`. A driver is given no length.
pub fn length(header: &[u8]) -> Result<usize, Error> {
    let length = match Format::of(header) {
        Format::Fatbin => fatbin::length(header)?,
        Format::Cubin => cubin::length(header)?,
        Format::Wrapper | Format::Text => return Err(Error::Damaged("it has no header")),
    };
    bounded(length, MAX_IMAGE_BYTES)
}

/// The PTX in `image`: one text, or one for each unit of a linked cubin.
///
/// PTX from a cubin has the source lines of its shared-memory accesses put back.
pub fn recover(image: &[u8], target: Target) -> Result<Vec<String>, Error> {
    bounded(image.len() as u64, MAX_IMAGE_BYTES)?;
    let units = match Format::of(image) {
        Format::Wrapper => return Err(Error::Damaged("it is a wrapper with no fatbin")),
        Format::Fatbin => fatbin::recover(image, target)?,
        Format::Cubin => cubin::recover(image)?,
        Format::Text => vec![text(image)?],
    };
    if units.is_empty() {
        return Err(Error::NoPtx(target.compiled_for.unwrap_or(target.device)));
    }
    Ok(units)
}

/// The newest PTX of a fatbin that `device` could compile. Where [`recover`] finds none, this lets
/// the emulator run the program, though it may be other code than a GPU would run.
///
/// If the card has machine code and only newer cards have PTX, as with `-arch=all`, it is the oldest.
pub fn substitute(image: &[u8], device: u32) -> Option<String> {
    (Format::of(image) == Format::Fatbin).then(|| fatbin::substitute(image, device))?
}

/// How a fatbin suits each of `devices`, which go from the oldest to the newest. Code for an older
/// card than the first counts as built for that. Gives `None` for a fatbin with no code.
pub fn support(fatbin: &[u8], devices: &[u32]) -> Option<Vec<Support>> {
    (Format::of(fatbin) == Format::Fatbin).then(|| fatbin::support(fatbin, devices))?
}

/// The fatbins in an object file or an archive that nvcc made.
pub fn fatbins_in(file: &[u8]) -> Vec<&[u8]> {
    let (mut found, mut rest) = (Vec::new(), file);
    while let Some((_, after)) = rest.split_first() {
        match fatbin::at_start(rest) {
            Some(fatbin) => {
                found.push(fatbin);
                rest = &rest[fatbin.len()..];
            }
            None => rest = after,
        }
    }
    found
}

/// Whether machine code in the image names a function by which kernels launch others. An image
/// that cannot be read may.
pub fn may_launch(image: &[u8], device: u32) -> bool {
    match Format::of(image) {
        Format::Cubin => cubin::may_launch(image),
        Format::Fatbin => fatbin::may_launch(image, device),
        Format::Wrapper | Format::Text => true,
    }
}

/// PTX, which ends at the first NUL.
fn text(bytes: &[u8]) -> Result<String, Error> {
    let end = bytes.iter().position(|&byte| byte == 0);
    let end = bounded(end.unwrap_or(bytes.len()) as u64, MAX_PAYLOAD_BYTES)?;
    let text = String::from_utf8_lossy(&bytes[..end]);
    if !text.contains(".version") {
        return Err(Error::Damaged("it is not PTX, a fatbin or a cubin"));
    }
    Ok(text.into_owned())
}

fn bounded(size: u64, most: usize) -> Result<usize, Error> {
    let size = usize::try_from(size).ok().filter(|&size| size <= most);
    size.ok_or(Error::TooLarge)
}

/// The `N` bytes at `offset`.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Error> {
    let found = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    found.copied().ok_or(Error::Damaged("a header is cut off"))
}
