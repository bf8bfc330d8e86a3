//! Where reports go, and in what form.

mod sink;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::sink::{Report, Sink};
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
    /// Write to this file, atomically; gzipped if its name ends in .gz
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
        let named = self.unzipped_name().or(self.output.as_deref());
        self.format.or_else(|| Format::from_extension(named?)).unwrap_or_default()
    }

    /// `a.json` for `-o a.json.gz`.
    fn unzipped_name(&self) -> Option<&Path> {
        let path = self.output.as_ref()?;
        path.file_stem()
            .filter(|_| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")))
            .map(Path::new)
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
                // A pprof profile is gzipped already.
                let gzip = self.unzipped_name().is_some() && format != Format::Pprof;
                let beside_file = match (&sink, purpose.on_stderr) {
                    (Sink::Stream(_), _) => None,
                    (Sink::Replace(_), true) => Some(Sink::standard(io::stderr())?),
                    (Sink::Replace(_), false) => Some(Sink::standard(io::stdout())?),
                };
                let view = View::default();
                return Ok(Output { options, view, sink, beside_file, appends, gzip });
            }
        };
        Err(misuse(fault))
    }
}

pub struct Output {
    pub options: Options,
    view: View,
    sink: Sink,
    /// Where the report would go if no file had been named.
    beside_file: Option<Sink>,
    /// Later reports are added to the first instead of replacing it.
    appends: bool,
    gzip: bool,
}

impl Output {
    pub(super) fn in_view(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub fn snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let options = self.options;
        match options.format {
            Format::Json => self.send(&|to| options.write_json(snapshot, to)),
            _ => self.write(&render::snapshot_in_view(snapshot, &options, self.view)?),
        }
    }

    /// With `--brief`, prints the answer too when a file got another format, so that one trace gives both.
    pub(super) fn answer_beside_file(&mut self, snapshot: &Snapshot) -> Result<()> {
        let wanted = self.view.brief && self.options.format != Format::Text;
        if let Some(sink) = self.beside_file.as_mut().filter(|_| wanted) {
            let text = render::snapshot_in_view(snapshot, &Options::default(), self.view)?;
            console::clear_status();
            // The file has everything, so a reader that has left loses nothing.
            let _ = sink.write(false, false, &|to| to.write_all(&text));
        }
        Ok(())
    }

    pub fn diff(&mut self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        let options = self.options;
        match options.format {
            Format::Json => self.send(&|to| options.write_json_diff(before, after, to)),
            _ => self.write(&render::diff_in_view(before, after, &options, self.view)?),
        }
    }

    pub fn write(&mut self, report: &[u8]) -> Result<()> {
        self.send(&|to| to.write_all(report))
    }

    fn send(&mut self, report: Report) -> Result<()> {
        console::clear_status();
        let written = self.sink.write(self.gzip, self.appends, report);
        match &self.sink {
            Sink::Stream(_) => check_stream(written),
            Sink::Replace(path) => {
                written.with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

/// The reader has had enough, as `head` does. It ends the program quietly.
#[derive(Debug)]
pub struct ReaderLeft;

impl std::fmt::Display for ReaderLeft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the reader closed the pipe")
    }
}

/// True if the reader has left, which is no failure: what follows still decides the exit status.
pub(super) fn reader_left(written: Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.is::<ReaderLeft>() => Ok(true),
        other => other.map(|()| false),
    }
}

/// Writes to stdout.
pub fn print(bytes: &[u8]) -> Result<()> {
    console::clear_status();
    let mut stdout = io::stdout();
    check_stream(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

fn check_stream(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => anyhow::bail!(ReaderLeft),
        written => written.context("cannot write the report"),
    }
}
