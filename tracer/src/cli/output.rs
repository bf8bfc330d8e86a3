//! Where reports go, and in what form.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::console;
use super::values::misuse;
use crate::model::scale::Scale;
use crate::model::snapshot::Snapshot;
use crate::render::{self, Format, Options, View};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The format [default: what the extension of -o says, else text]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write to this file, atomically
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The unit of sizes in text: B, KB, MB or GB
    #[arg(long, value_name = "UNIT", default_value = "KB")]
    pub scale: Scale,
    /// How many sites to list; the rest are summed in one line. JSON holds all
    #[arg(long, value_name = "N", default_value_t = Options::default().top)]
    pub top: usize,
}

/// How the reports will be used.
#[derive(Clone, Copy, Default)]
pub struct Purpose {
    pub diff: bool,
    /// More than one report will follow.
    pub series: bool,
    /// A launched command keeps stdout to itself.
    pub on_stderr: bool,
}

impl OutputArgs {
    pub fn format(&self) -> Format {
        self.format.or_else(|| Format::from_extension(self.output.as_ref()?)).unwrap_or_default()
    }

    /// For one report, on stdout unless a file is named.
    pub fn open(&self) -> Result<Output> {
        self.open_for(Purpose::default())
    }

    /// Fails now if writing would fail later.
    pub fn open_for(&self, purpose: Purpose) -> Result<Output> {
        let format = self.format();
        let sink = match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => {
                Sink::at(path).with_context(|| format!("cannot write {}", path.display()))?
            }
            None if purpose.on_stderr && self.output.is_none() => Sink::standard(io::stderr())?,
            None => Sink::standard(io::stdout())?,
        };
        let appends = purpose.series && matches!(format, Format::Text | Format::Json);
        let fault = match &sink {
            _ if purpose.diff && !format.supports_diff() => render::NO_PPROF_DIFF,
            Sink::Stream(file) if format == Format::Pprof && file.is_terminal() => {
                "a pprof profile is binary: write it to a file with -o"
            }
            Sink::Stream(_) if purpose.series && !appends => {
                "reports in this format cannot follow one another: name a file to replace with -o"
            }
            _ => {
                let options =
                    Options { format, scale: self.scale, top: self.top, one_line: purpose.series };
                return Ok(Output { options, view: View::default(), sink, appends });
            }
        };
        Err(misuse(fault))
    }
}

pub struct Output {
    pub options: Options,
    view: View,
    sink: Sink,
    /// Later reports are added to the first instead of replacing it.
    appends: bool,
}

enum Sink {
    Stream(File),
    Replace(PathBuf),
}

impl Output {
    pub(super) fn in_view(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub fn snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.write(&render::snapshot_in_view(snapshot, &self.options, self.view)?)
    }

    pub fn diff(&mut self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        self.write(&render::diff_in_view(before, after, &self.options, self.view)?)
    }

    pub fn write(&mut self, report: &[u8]) -> Result<()> {
        match &mut self.sink {
            Sink::Stream(file) => stream(file, report),
            Sink::Replace(path) => {
                let file = replace(path, report)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                if self.appends {
                    self.sink = Sink::Stream(file);
                }
                Ok(())
            }
        }
    }
}

impl Sink {
    fn standard(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self::Stream(stream.as_fd().try_clone_to_owned()?.into()))
    }

    fn at(path: &Path) -> io::Result<Self> {
        let names_a_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|dir| path.starts_with(dir));
        let target = match fs::metadata(path) {
            // Renaming over a device or a pipe would destroy it.
            Ok(found) if !found.is_file() || names_a_descriptor => {
                return File::options().append(true).open(path).map(Self::Stream);
            }
            Ok(_) => File::options().append(true).open(path).and_then(|_| path.canonicalize())?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(error)
                if path.file_name().is_none()
                    || path.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                return Err(error);
            }
            Err(_) => path.to_owned(),
        };
        beside(&target)?;
        Ok(Self::Replace(target))
    }
}

/// An empty file in the same directory, with the permissions that `target` has or would get.
fn beside(target: &Path) -> io::Result<NamedTempFile> {
    let mode = fs::metadata(target).map_or(0o666, |found| found.permissions().mode() & 0o777);
    let directory = std::path::absolute(target)?.with_file_name("");
    let file = tempfile::Builder::new()
        .prefix(".nmt-trace")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory);
    // The temporary name would only confuse.
    file.map_err(|error| error.kind().into())
}

fn replace(target: &Path, contents: &[u8]) -> io::Result<File> {
    let mut file = beside(target)?;
    file.as_file_mut().write_all(contents)?;
    file.as_file().sync_data()?;
    Ok(file.persist(target)?)
}

/// The reader has had enough, as `head` does. It ends the program quietly.
#[derive(Debug)]
pub struct ReaderLeft;

impl std::fmt::Display for ReaderLeft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the reader closed the pipe")
    }
}

/// Writes to stdout.
pub fn print(bytes: &[u8]) -> Result<()> {
    stream(&mut io::stdout(), bytes)
}

fn stream(to: &mut impl Write, bytes: &[u8]) -> Result<()> {
    console::clear_status();
    match to.write_all(bytes).and_then(|()| to.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => anyhow::bail!(ReaderLeft),
        written => written.context("cannot write the report"),
    }
}
