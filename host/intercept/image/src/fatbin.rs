//! The fatbin container. All integers are little-endian.
//!
//! ```text
//! fatbin   0: magic u32   6: header size u16   8: bytes of entries u64   then the entries
//! entry    0: kind u16    4: header size u32   8: padded payload size u64   16: packed size u32
//!          28: architecture u32   40: flags u64   56: unpacked size u64     then the payload
//! ```

use std::borrow::Cow;
use std::io::Read;

use crate::{Error, MAX_PAYLOAD_BYTES, Support, Target, bounded, cubin, field, text};

const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// Code such as `sm_90a`, which runs on that architecture alone.
const SPECIFIC: u64 = 0x10_0000;
/// Code such as `sm_100f`, which runs on later architectures of that generation too.
const FAMILY: u64 = 0x20_0000;
/// An entry's header reaches its flags at least.
const MIN_ENTRY_HEADER: usize = 48;

/// The features that code may use. A source can test for them, and so be another kernel with each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Features {
    Portable,
    Family,
    Specific,
}

struct Entry<'a> {
    kind: u16,
    architecture: u32,
    flags: u64,
    header: &'a [u8],
    payload: &'a [u8],
}

fn header_size(fatbin: &[u8]) -> Result<usize, Error> {
    Ok(u16::from_le_bytes(field(fatbin, 6)?).into())
}

pub fn length(header: &[u8]) -> Result<u64, Error> {
    let entries = u64::from_le_bytes(field(header, 8)?);
    Ok(entries.saturating_add(header_size(header)? as u64))
}

fn entries(fatbin: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let body = usize::try_from(length(fatbin)?).ok();
    let start = header_size(fatbin)?;
    let mut rest = (body.and_then(|end| fatbin.get(start..end)))
        .ok_or(Error::Damaged("the fatbin is cut off"))?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        entries.push(Entry::take(&mut rest)?);
    }
    Ok(entries)
}

/// The entry that a driver prefers among those of one kind that `is_usable` accepts.
fn best<'a, 'b>(
    entries: &'b [Entry<'a>],
    kind: u16,
    is_usable: impl Fn(&Entry<'a>) -> bool,
) -> Option<&'b Entry<'a>> {
    let usable = entries.iter().filter(|e| e.kind == kind && is_usable(e));
    usable.rev().max_by_key(|entry| entry.rank())
}

pub fn recover(fatbin: &[u8], target: Target) -> Result<Vec<String>, Error> {
    let entries = entries(fatbin)?;
    let cubin = best(&entries, CUBIN, |cubin| cubin.is_code_for(target));
    // A GPU prefers machine code to PTX, so only the PTX that this code came from is its source.
    let running = cubin.filter(|cubin| cubin.is_of_generation(target.device));
    let compiled_for = target.compiled_for.or_else(|| {
        let running = running?;
        let image = running.unpack().unwrap_or_default();
        Some(cubin::compiled_for(&image).unwrap_or(running.architecture))
    });
    let is_source = |ptx: &Entry<'_>| {
        // The stand-in says which PTX it runs, and that may be a substitute for a newer card.
        let is_substitute = target.compiled_for == Some(ptx.architecture)
            && ptx.architecture > target.device
            && ptx.features() == Features::Portable;
        (ptx.fits(target.device) || is_substitute)
            && compiled_for.is_none_or(|number| number == ptx.architecture)
            && running.is_none_or(|cubin| cubin.features() == ptx.features())
    };
    if let Some(ptx) = best(&entries, PTX, is_source) {
        return Ok(vec![text(&ptx.unpack()?)?]);
    }
    let Some(cubin) = cubin else {
        return Ok(Vec::new());
    };
    match (cubin::recover(&cubin.unpack()?)?, cubin.features()) {
        (units, _) if !units.is_empty() => Ok(units),
        (_, Features::Portable) => Err(Error::NoPtx(compiled_for.unwrap_or(target.device))),
        (_, Features::Family) => Err(Error::NoPtxWithFeatures(cubin.architecture, 'f')),
        (_, Features::Specific) => Err(Error::NoPtxWithFeatures(cubin.architecture, 'a')),
    }
}

pub fn substitute(fatbin: &[u8], device: u32) -> Option<String> {
    let entries = entries(fatbin).ok()?;
    let newer = || {
        best(&entries, CUBIN, |cubin| cubin.runs_on(device))?;
        let is_portable = |e: &&Entry<'_>| e.kind == PTX && e.features() == Features::Portable;
        entries.iter().filter(is_portable).min_by_key(|e| e.rank())
    };
    let ptx = best(&entries, PTX, |ptx| ptx.fits(device)).or_else(newer)?;
    text(&ptx.unpack().ok()?).ok()
}

pub fn support(fatbin: &[u8], devices: &[u32]) -> Option<Vec<Support>> {
    let mut entries = entries(fatbin).ok()?;
    entries.retain(|entry| [PTX, CUBIN].contains(&entry.kind));
    let oldest = *devices.first()?;
    let of_entry = |entry: &Entry<'_>, device| match entry.runs_on(device) {
        true if entry.architecture.max(oldest) == device => Support::Named,
        true => Support::Runs,
        false => Support::None,
    };
    let best = |&device| entries.iter().map(|entry| of_entry(entry, device)).max();
    devices.iter().map(best).collect()
}

/// The fatbin that `bytes` start with, if they do.
pub fn at_start(bytes: &[u8]) -> Option<&[u8]> {
    // The magic number, version 1, and a header of 16 bytes.
    (bytes.starts_with(&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0])).then_some(())?;
    entries(bytes).ok()?;
    bytes.get(..length(bytes).ok()? as usize)
}

pub fn may_launch(fatbin: &[u8], device: u32) -> bool {
    let Ok(entries) = entries(fatbin) else {
        return true;
    };
    let code =
        best(&entries, CUBIN, |cubin| cubin.runs_on(device)).and_then(|cubin| cubin.unpack().ok());
    code.is_none_or(|code| cubin::may_launch(&code))
}

impl<'a> Entry<'a> {
    /// Takes the first entry off `rest`.
    fn take(rest: &mut &'a [u8]) -> Result<Self, Error> {
        let cut_off = Error::Damaged("an entry is cut off");
        let header_size = u32::from_le_bytes(field(rest, 4)?) as usize;
        let (header, after) = (rest.split_at_checked(header_size))
            .filter(|_| header_size >= MIN_ENTRY_HEADER)
            .ok_or(cut_off.clone())?;
        let size = usize::try_from(u64::from_le_bytes(field(header, 8)?)).ok();
        let payload;
        (payload, *rest) = (size.and_then(|size| after.split_at_checked(size))).ok_or(cut_off)?;
        Ok(Self {
            kind: u16::from_le_bytes(field(header, 0)?),
            architecture: u32::from_le_bytes(field(header, 28)?),
            flags: u64::from_le_bytes(field(header, 40)?),
            header,
            payload,
        })
    }

    fn features(&self) -> Features {
        match self.flags & (SPECIFIC | FAMILY) {
            0 => Features::Portable,
            FAMILY => Features::Family,
            _ => Features::Specific,
        }
    }

    fn rank(&self) -> (u32, Features) {
        (self.architecture, self.features())
    }

    fn is_of_generation(&self, device: u32) -> bool {
        self.architecture / 10 == device / 10
    }

    fn fits(&self, device: u32) -> bool {
        match self.features() {
            Features::Portable => self.architecture <= device,
            Features::Family => self.architecture <= device && self.is_of_generation(device),
            Features::Specific => self.architecture == device,
        }
    }

    fn runs_on(&self, device: u32) -> bool {
        self.fits(device) && (self.kind == PTX || self.is_of_generation(device))
    }

    /// A GPU runs machine code of its own generation only. An emulator wants just the PTX in it.
    fn is_code_for(&self, target: Target) -> bool {
        self.fits(target.device)
            && (self.is_of_generation(target.device) || target.compiled_for.is_none())
    }

    fn unpack(&self) -> Result<Cow<'a, [u8]>, Error> {
        if self.flags & (LZ4 | ZSTD) == 0 {
            return Ok(self.payload.into());
        }
        let damaged = Error::Damaged("an entry cannot be decompressed");
        let packed = u32::from_le_bytes(field(self.header, 16)?) as usize;
        let packed = self.payload.get(..packed).ok_or(damaged.clone())?;
        let size = u64::from_le_bytes(field(self.header, 56)?);
        let mut unpacked = vec![0; bounded(size, MAX_PAYLOAD_BYTES)?];
        let is_whole = if self.flags & ZSTD != 0 {
            let decoder = ruzstd::decoding::StreamingDecoder::new(packed);
            decoder.is_ok_and(|mut decoder| decoder.read_exact(&mut unpacked).is_ok())
        } else {
            lz4_flex::block::decompress_into(packed, &mut unpacked).is_ok_and(|n| n as u64 == size)
        };
        is_whole.then(|| unpacked.into()).ok_or(damaged)
    }
}
