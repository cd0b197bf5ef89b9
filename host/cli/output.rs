//! Writes to the standard streams and to files. Colour reaches only a terminal that wants it.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anstream::adapter::StripBytes;
use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use grace_report::printable_lines;

pub use crate::output_file::OutputFile;

/// Writes some text, which may have colours, each time that it is called.
pub type Render<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Writes to standard output. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    print_with(&|out| out.write_all(text.as_bytes()))
}

fn print_with(render: Render<'_>) -> Result<()> {
    unless_closed(show(io::stdout().lock(), render)).context("cannot write to standard output")
}

/// Writes text of any length that is already safe to print to standard error.
pub fn status_with(render: Render<'_>) {
    // There is nowhere left to report a failure.
    let _ = show(io::stderr().lock(), render);
}

fn show(stream: impl RawStream, render: Render<'_>) -> io::Result<()> {
    let is_plain = AutoStream::choice(&stream) == ColorChoice::Never;
    let mut out = BufWriter::new(stream);
    match is_plain {
        true => render(&mut Plain(&mut out, StripBytes::new()))?,
        false => render(&mut out)?,
    }
    out.flush()
}

/// Takes the colours out of what is written.
struct Plain<'w>(&'w mut dyn Write, StripBytes);

impl Write for Plain<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in self.1.strip_next(bytes) {
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Writes a line that is already safe to print to standard error.
pub fn status(line: &str) {
    // There is nowhere left to report a failure.
    let _ = writeln!(anstream::stderr().lock(), "{}", line.trim_end());
}

/// Shows what a kernel printed, on standard error, so that standard output is only the report.
pub fn kernel(printed: &[u8]) {
    if !printed.is_empty() {
        status(&printable_lines(&String::from_utf8_lossy(printed)));
    }
}

/// Tells the user something, on standard error.
pub fn note(message: &str) {
    labelled("note", AnsiColor::BrightGreen.on_default(), message);
}

/// Warns the user, on standard error.
pub fn warning(message: &str) {
    labelled("warning", AnsiColor::BrightYellow.on_default(), message);
}

/// Reports a failure, on standard error.
pub fn error(message: &str) {
    labelled("error", AnsiColor::BrightRed.on_default(), message);
}

fn labelled(label: &str, style: Style, message: &str) {
    let style = style.bold();
    status(&format!(
        "{style}{label}{style:#}: {}",
        printable_lines(message)
    ));
}

/// Forgives a write whose reader has gone.
pub fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Rows of text, aligned in columns.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        let cells: String = std::iter::zip(row, widths).map(pad).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Standard output or a file. It is opened before the work, so that no result is lost to a bad path.
pub struct Output(Option<OutputFile>);

impl Output {
    /// Opens `path`, which must not be one of `inputs`. With no path, or `-`, it is standard output.
    pub fn open(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Self> {
        let path = path.filter(|&path| path != Path::new("-"));
        let file = path.map(|path| OutputFile::open(path, inputs));
        Ok(Self(file.transpose()?))
    }

    /// The file's path; none for standard output.
    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref().map(OutputFile::path)
    }

    /// Writes `text`. If the file fails after all, as on a full disk, it goes to standard output.
    pub fn write(self, text: &str) -> Result<()> {
        self.write_with(&|out| out.write_all(text.as_bytes()))
    }

    /// The same for text that is written as it is made.
    pub fn write_with(self, render: Render<'_>) -> Result<()> {
        let Some(file) = self.0 else {
            return print_with(render);
        };
        let written = file.write_with(|out| render(&mut Plain(out, StripBytes::new())));
        if written.is_err() {
            print_with(render)?;
        }
        written
    }
}
