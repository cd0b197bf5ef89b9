//! Reads a launch from the command line's flags.

use anyhow::{Context, Result, bail};

use crate::element::Number;
use crate::file;
use crate::request::{BufferSpec, Data, Fill, Located, Request, Spec, parse_extent};

const FORMS: &str = "u32=1024, f32[64], f32[64]=iota, f32[]=@in.bin, @in.npy, \
                     or a launch file's { ... }";

/// The text of the flags that describe a launch. Each overrides the launch file's key of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// `--kernel`
    pub kernel: Option<String>,
    /// `--grid`
    pub grid: Option<String>,
    /// `--block`
    pub block: Option<String>,
    /// `--cluster`
    pub cluster: Option<String>,
    /// `--shared-bytes`
    pub shared_bytes: Option<String>,
    /// `--arch`
    pub arch: Option<String>,
    /// Each `--arg`, in order.
    pub args: Vec<String>,
    /// The architecture of the GPU that will run the launch, as the number in `sm_90`; `None` for
    /// the emulator. A `.cu` file is compiled for it, unless the user names another.
    pub card: Option<u32>,
}

impl Flags {
    pub(crate) fn request(&self) -> Result<Request> {
        let args: Vec<_> = self
            .args
            .iter()
            .map(|text| argument(text))
            .collect::<Result<_>>()?;
        Ok(Request {
            ptx: None,
            arch: flag("--arch", &self.arch, |text| Ok(text.to_owned()))?,
            kernel: flag("--kernel", &self.kernel, |text| Ok(text.to_owned()))?,
            grid: flag("--grid", &self.grid, parse_extent)?,
            block: flag("--block", &self.block, parse_extent)?,
            cluster: flag("--cluster", &self.cluster, parse_extent)?,
            shared_bytes: flag("--shared-bytes", &self.shared_bytes, count)?,
            args: (!args.is_empty()).then(|| Located::new(args, "--arg")),
        })
    }
}

fn flag<T>(
    name: &str,
    text: &Option<String>,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<Located<T>>> {
    let read = |text: &String| {
        let written = Located::new(text, format!("{name} {text}"));
        let value = written.check(|text| parse(text))?;
        Ok(Located::new(value, written.origin))
    };
    text.as_ref().map(read).transpose()
}

fn count<T: TryFrom<i128>>(text: &str) -> Result<T> {
    text.parse::<Number>()?.count()
}

fn argument(text: &str) -> Result<Located<Spec>> {
    let written = Located::new(text.trim(), format!("--arg {text}"));
    if written.value.starts_with('{') {
        return file::parse_argument(written.value, &written.origin);
    }
    let spec = written.check(|text| short_form(text))?;
    Ok(Located::new(spec, written.origin))
}

/// `@FILE`, `TYPE=NUMBERS`, or `TYPE[LEN]` with an optional `=CONTENTS`.
fn short_form(text: &str) -> Result<Spec> {
    if text.starts_with('@') {
        return Ok(Spec::Buffer(BufferSpec {
            element: None,
            len: None,
            data: contents(text, false)?,
        }));
    }
    let (head, value) = match text.split_once(['=', ':']) {
        Some((head, value)) => (head.trim(), Some(value.trim())),
        None => (text, None),
    };
    let Some((element, len)) = head.strip_suffix(']').and_then(|h| h.split_once('[')) else {
        return match (head.parse(), value) {
            (Ok(element), Some(value)) => Ok(Spec::Values(element, numbers(value)?)),
            (Err(cause), Some(_)) => bail!("{cause}\nthe forms are {FORMS}"),
            (_, None) => bail!("expected {FORMS}"),
        };
    };
    let len = Some(len.trim()).filter(|len| !len.is_empty());
    Ok(Spec::Buffer(BufferSpec {
        element: Some(element.parse()?),
        len: len.map(count).transpose()?,
        data: contents(value.unwrap_or("zeros"), len.is_some())?,
    }))
}

/// One number fills a buffer that has a length, and is all of a buffer that has none.
fn contents(text: &str, has_len: bool) -> Result<Data> {
    if let Some(path) = text.strip_prefix('@') {
        return Ok(Data::File(path.into()));
    }
    if text.contains(',') {
        return numbers(text).map(Data::Values);
    }
    Ok(match text.parse() {
        Ok(Fill::Constant(number)) if !has_len => Data::Values(vec![number]),
        Ok(fill) => Data::Fill(fill),
        Err(cause) => bail!("{cause}; a file is written @{text}"),
    })
}

fn numbers(text: &str) -> Result<Vec<Number>> {
    let numbers: Vec<_> = text
        .split_terminator(',')
        .map(str::parse)
        .collect::<Result<_>>()?;
    numbers.first().context("expected a number")?;
    Ok(numbers)
}
