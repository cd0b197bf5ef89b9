//! The images that a program loads, kept until a kernel of theirs is needed.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use grace_cuda::Text;
use grace_cuda::threads::{lock, with_deep_stack};
use grace_image::{Error, Format, HEADER_BYTES, MAX_IMAGE_BYTES, Support, Target};
use grace_ptx::{FunctionId, Module};

use crate::link;
use crate::loaded::LoadedFile;
use crate::pages::PAGE;

const UNREADABLE: Error = Error::Damaged("it claims memory that the program does not have");
/// The most fatbins that one wrapper may list.
const MAX_UNITS: usize = 1 << 16;

/// The PTX of one translation unit, or of several that are linked.
pub struct Unit {
    /// What reports call it.
    pub name: String,
    /// The PTX as the program gave it. Linked units have [`link::SEPARATOR`] between them.
    pub text: String,
    /// The same, parsed.
    pub module: Arc<Module>,
    /// If this is not the PTX of the code that a GPU would run: why that cannot be had.
    pub mismatch: Option<String>,
}

impl Unit {
    pub(crate) fn new(text: String, module: Module, mismatch: Option<String>) -> Self {
        Self {
            name: format!("module-{:012x}.ptx", digest(&text) >> 16),
            text,
            module: Arc::new(module),
            mismatch,
        }
    }

    /// Its PTX as one module, which a compiler can read.
    pub fn whole_text(&self) -> Cow<'_, str> {
        match self.text.contains(link::SEPARATOR) {
            true => self.module.to_string().into(),
            false => self.text.as_str().into(),
        }
    }
}

/// The units of an image, and why it may have more than those.
#[derive(Clone, Default)]
pub struct Code {
    /// Those whose PTX could be read.
    pub units: Vec<Arc<Unit>>,
    /// Why another could not.
    pub trouble: Option<String>,
    /// Whether some of it could not be read, as against being built with no PTX.
    pub is_unreadable: bool,
}

impl Code {
    /// The kernel of this name, or the reason why it cannot be had.
    pub fn find(&self, kernel: &str) -> Result<(Arc<Unit>, FunctionId), String> {
        let found = self.units.iter().find_map(|unit| {
            let (id, _) = unit.module.entries().find(|(_, f)| &*f.name == kernel)?;
            Some((unit.clone(), id))
        });
        let absent = "it is not in the PTX of its module; rebuild it with PTX or with -lineinfo";
        found.ok_or_else(|| self.trouble.as_deref().unwrap_or(absent).into())
    }
}

/// A copy of an image, in one or more parts: a linked program has one for each unit.
pub struct Image {
    /// The bytes of each part, or why they cannot be had.
    pub parts: Vec<Result<Vec<u8>, Error>>,
    /// The addresses of more parts, which are linked into the program and so will stay. Its
    /// libraries may have gigabytes of them, of which it uses few.
    linked: Vec<usize>,
    /// The address of its fatbin, its cubin or its text, if it came from memory.
    source: Option<usize>,
    parsed: Mutex<Vec<(Target, Code)>>,
}

impl Image {
    /// An image of these parts.
    pub fn new(parts: Vec<Result<Vec<u8>, Error>>) -> Self {
        Self {
            parts,
            linked: Vec::new(),
            source: None,
            parsed: Mutex::default(),
        }
    }

    /// The image at `address`. Its headers are not trusted.
    pub fn at(address: usize) -> Self {
        let (copied, linked): (Vec<_>, Vec<_>) =
            match Reader::new().and_then(|reader| reader.fatbins(address)) {
                Ok(Some(fatbins)) => fatbins.into_iter().partition(|&at| !is_in_loaded_file(at)),
                _ => (vec![address], Vec::new()),
            };
        Self {
            source: linked.last().or(copied.last()).copied(),
            linked,
            ..Self::new(copied.into_iter().map(copy).collect())
        }
    }

    /// The file of the program's that holds it, if one does.
    pub fn holder(&self) -> Option<LoadedFile> {
        LoadedFile::at(self.source?)
    }

    /// The image in a file.
    pub fn from_file(path: Text<'_>) -> io::Result<Self> {
        let path = OsStr::from_bytes(path.get().map_err(io::Error::other)?.to_bytes());
        let mut bytes = Vec::new();
        (File::open(path)?.take(MAX_IMAGE_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
        Ok(Self::new(vec![Ok(bytes)]))
    }

    /// Whether it is PTX text, and no fatbin or cubin.
    pub fn is_text(&self) -> bool {
        matches!(self.parts.as_slice(), [Ok(bytes)] if Format::of(bytes) == Format::Text)
    }

    /// How it suits each of `devices`, which go from the oldest to the newest.
    pub fn support(&self, devices: impl Iterator<Item = u32>) -> Vec<Support> {
        let devices = Vec::from_iter(devices);
        // The linked machine code comes last, and is what runs. With only PTX, a unit speaks for all.
        let parts = self.all_parts();
        let mut telling = parts
            .last()
            .into_iter()
            .chain(parts.first())
            .flat_map(|part| &**part);
        let found = telling.find_map(|part| grace_image::support(part, &devices));
        found.unwrap_or(vec![Support::None; devices.len()])
    }

    /// Whether it has the PTX of the code that `device` would run. That is not parsed.
    pub fn has_ptx(&self, device: u32) -> bool {
        let target = Target {
            device,
            compiled_for: None,
        };
        let parts = self.all_parts();
        let mut readable = parts.iter().flat_map(|part| &**part);
        readable.all(|part| grace_image::recover(part, target).is_ok())
    }

    /// Whether its machine code may launch kernels.
    pub fn may_launch(&self, device: u32) -> bool {
        let parts = self.all_parts();
        let linked = parts.last().and_then(|part| (**part).as_ref().ok());
        linked.is_none_or(|part| grace_image::may_launch(part, device))
    }

    fn all_parts(&self) -> Vec<Cow<'_, Result<Vec<u8>, Error>>> {
        let linked = self.linked.iter().map(|&address| Cow::Owned(copy(address)));
        self.parts.iter().map(Cow::Borrowed).chain(linked).collect()
    }

    /// Its PTX for a card. It is parsed once for each.
    pub fn code(&self, target: Target) -> Code {
        let mut parsed = lock(&self.parsed);
        if let Some((_, code)) = parsed.iter().find(|(known, _)| *known == target) {
            return code.clone();
        }
        let code = with_deep_stack(|| self.parse(target)).unwrap_or_else(|error| Code {
            units: Vec::new(),
            trouble: Some(error.to_string()),
            is_unreadable: true,
        });
        parsed.push((target, code.clone()));
        code
    }

    fn parse(&self, target: Target) -> Code {
        let (mut code, mut units) = (Code::default(), Vec::new());
        for part in self.all_parts() {
            let bytes = (*part).as_ref().map_err(Clone::clone);
            let (texts, mismatch) = match bytes.and_then(|bytes| recover(bytes, target)) {
                Ok(recovered) => recovered,
                Err(error) => {
                    code.is_unreadable |= !error.is_lack_of_ptx();
                    code.trouble.get_or_insert(error.to_string());
                    continue;
                }
            };
            for text in texts.iter().flat_map(|text| text.split(link::SEPARATOR)) {
                match grace_ptx::parse(text) {
                    Ok(module) => units.push(link::Input {
                        text: text.into(),
                        module,
                        mismatch: mismatch.as_ref().map(Error::to_string),
                    }),
                    Err(error) => {
                        let (line, message) = (error.line, error.message);
                        code.is_unreadable = true;
                        code.trouble =
                            Some(format!("line {line} of its PTX cannot be read: {message}"));
                    }
                }
            }
        }
        if let Some(mut unit) = link::link(units) {
            grace_trim::spell_out_printed_strings(&mut unit.module);
            let unit = Unit::new(unit.text, unit.module, unit.mismatch);
            code.units.push(Arc::new(unit));
        }
        code
    }
}

/// The PTX of one part. The emulator, which no driver has chosen code for, takes other PTX where
/// the right one is missing, and then also gets the reason.
fn recover(part: &[u8], target: Target) -> Result<(Vec<String>, Option<Error>), Error> {
    match grace_image::recover(part, target) {
        Err(error) if target.compiled_for.is_none() => {
            let other = grace_image::substitute(part, target.device).ok_or(error.clone())?;
            Ok((vec![other], Some(error)))
        }
        result => result.map(|texts| (texts, None)),
    }
}

/// The same in every process.
pub fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn copy(address: usize) -> Result<Vec<u8>, Error> {
    Reader::new()?.part(address)
}

fn is_in_loaded_file(address: usize) -> bool {
    LoadedFile::at(address).is_some()
}

/// Reads this process's memory through a file, so that a wrong address is an error and no crash.
struct Reader(File);

impl Reader {
    fn new() -> Result<Self, Error> {
        // SAFETY: the name ends in a NUL, and the descriptor is new.
        unsafe {
            let descriptor = libc::memfd_create(c"grace-rs".as_ptr(), libc::MFD_CLOEXEC);
            let file = (descriptor >= 0).then(|| Self(File::from_raw_fd(descriptor)));
            file.ok_or(Error::Damaged(
                "there is no file descriptor to read it with",
            ))
        }
    }

    fn read(&self, address: usize, length: usize) -> Result<Vec<u8>, Error> {
        // SAFETY: the kernel checks the range, and only reads it.
        let copied = unsafe { libc::pwrite(self.0.as_raw_fd(), address as _, length, 0) };
        if usize::try_from(copied) != Ok(length) {
            return Err(UNREADABLE);
        }
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, 0).or(Err(UNREADABLE))?;
        Ok(bytes)
    }

    fn word(&self, address: usize) -> Result<usize, Error> {
        Ok(usize::from_le_bytes(
            self.read(address, 8)?.as_chunks().0[0],
        ))
    }

    /// What a wrapper points to, if this is one. It has its version at 4 and its fatbin at 8, and
    /// version 2 lists its units' fatbins at 16. Those come first, since their PTX is the better.
    fn fatbins(&self, address: usize) -> Result<Option<Vec<usize>>, Error> {
        if Format::of(&self.read(address, 4)?) != Format::Wrapper {
            return Ok(None);
        }
        let mut fatbins = vec![self.word(address + 8)?];
        if self.word(address)? >> 32 == 2 {
            let list = self.word(address + 16)?;
            let units = (0..MAX_UNITS).map_while(|n| self.word(list.wrapping_add(8 * n)).ok());
            fatbins.extend(units.take_while(|&unit| unit != 0));
        }
        fatbins.rotate_left(1);
        Ok(Some(fatbins))
    }

    fn part(&self, address: usize) -> Result<Vec<u8>, Error> {
        let header = match Format::of(&self.read(address, 4)?) {
            Format::Text => return self.text(address),
            Format::Cubin => HEADER_BYTES,
            Format::Fatbin | Format::Wrapper => 16,
        };
        self.read(address, grace_image::length(&self.read(address, header)?)?)
    }

    fn text(&self, start: usize) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        while text.len() <= MAX_IMAGE_BYTES {
            let next = start + text.len();
            let page = self.read(next, PAGE - next % PAGE)?;
            let end = page.iter().position(|&byte| byte == 0);
            text.extend(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(Error::TooLarge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_claims_more_than_there_is_gives_an_error() {
        let header: [u64; 2] = [0x0010_0001_ba55_ed50, 900 << 20];
        let wrapper = [0x0000_0001_4662_43b1, 8_usize];
        for address in [header.as_ptr() as usize, wrapper.as_ptr() as usize, 0] {
            assert_eq!(Image::at(address).parts, [Err(UNREADABLE)]);
        }
        let text = Image::at(c".version 8.0".as_ptr() as usize);
        assert_eq!(text.parts, [Ok(b".version 8.0".to_vec())]);
    }
}
