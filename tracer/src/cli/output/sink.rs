//! The file or stream that takes the bytes of a report.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

/// Writes a report's bytes.
pub type Report<'a> = &'a dyn Fn(&mut BufWriter<&mut dyn Write>) -> io::Result<()>;

pub enum Sink {
    Stream(File),
    /// A file that is replaced at once, when its new contents are whole.
    Replace(PathBuf),
}

impl Sink {
    pub fn standard(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self::Stream(stream.as_fd().try_clone_to_owned()?.into()))
    }

    pub fn at(path: &Path) -> io::Result<Self> {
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

    /// Writes one report. With `keep_open`, the next is added to a file instead of replacing it.
    pub fn write(&mut self, gzip: bool, keep_open: bool, report: Report) -> io::Result<()> {
        match self {
            Self::Stream(file) => encode(file, gzip, report),
            Self::Replace(target) => {
                let temporary = beside(target)?;
                encode(temporary.as_file(), gzip, report)?;
                temporary.as_file().sync_data()?;
                let file = temporary.persist(target)?;
                if keep_open {
                    *self = Self::Stream(file);
                }
                Ok(())
            }
        }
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

/// Each report is a gzip member of its own, so a series that is cut short keeps the earlier ones.
fn encode(mut file: &File, gzip: bool, report: Report) -> io::Result<()> {
    let buffered = |to: &mut dyn Write| {
        let mut to = BufWriter::with_capacity(64 << 10, to);
        report(&mut to)?;
        to.flush()
    };
    if !gzip {
        return buffered(&mut file);
    }
    let mut packer = GzEncoder::new(file, Compression::default());
    buffered(&mut packer)?;
    packer.try_finish()
}
