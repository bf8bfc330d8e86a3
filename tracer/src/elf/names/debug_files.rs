//! Finds a file's separate debug information, where GDB would.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::extract::{Bytes, MAX_BYTES, memory_file};
use crate::elf::file::{ElfFile, MAX_NAME, hex, string_at};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
const MAX_MINI_DEBUG_BYTES: u64 = 64 << 20;

/// The target's root directory, then ours.
pub struct Roots(Vec<File>);

impl Roots {
    pub fn new(target: Option<&File>) -> Self {
        Self(target.map(File::try_clone).into_iter().chain([File::open("/")]).flatten().collect())
    }

    /// The debug file of `elf`, which the target knows as `path`.
    pub fn debug_file(&self, elf: &ElfFile, path: &Path) -> Option<ElfFile> {
        let same_build = |it: &ElfFile| it.build_id() == elf.build_id();
        let by_id = elf.build_id().and_then(|id| self.find(&build_id_path(id), same_build));
        by_id.or_else(|| {
            let (name, rest) = link(elf, ".gnu_debuglink")?;
            let checksum = u32::from_le_bytes(*rest.last_chunk()?);
            let (name, directory) = (Path::new(&name).file_name()?, path.parent()?);
            let mirrored = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?);
            let belongs = |it: &ElfFile| match elf.build_id() {
                Some(_) => same_build(it),
                None => crc32(it.file()) == Some(checksum),
            };
            // The file itself may have the name of its debug file.
            let useful = |it: &ElfFile| it.section(".symtab").is_some() && belongs(it);
            [directory.join(".debug"), mirrored, directory.to_owned()]
                .iter()
                .find_map(|it| self.find(&it.join(name), useful))
        })
    }

    /// The file that holds what `dwz` took out of `elf`.
    pub fn supplement(&self, elf: &ElfFile) -> Option<ElfFile> {
        let (name, id) = link(elf, ".gnu_debugaltlink").filter(|it| it.1.len() >= 2)?;
        let id = hex(&id);
        let shared =
            Path::new(&name).file_name().map(|it| Path::new(DEBUG_DIRECTORY).join(".dwz").join(it));
        let paths = [Some(build_id_path(&id)), Some(name.clone().into()), shared];
        paths.iter().flatten().find_map(|path| self.find(path, |it| it.build_id() == Some(&id)))
    }

    fn find(&self, path: &Path, accept: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
        self.0.iter().filter_map(|root| ElfFile::open(open_in(root, path)?).ok()).find(accept)
    }
}

/// Links cannot lead out of `root`, and a device or a pipe is never opened.
pub fn open_in(root: &File, path: &Path) -> Option<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let handle = File::from(openat2(root, path, how).ok()?);
    // Files of /proc and the like claim to be empty, and reading some of them has effects.
    handle.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    options.open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
}

fn build_id_path(id: &str) -> PathBuf {
    format!("{DEBUG_DIRECTORY}/.build-id/{}/{}.debug", &id[..2], &id[2..]).into()
}

/// The name in a link section, and the bytes after it.
fn link(elf: &ElfFile, section: &str) -> Option<(String, Vec<u8>)> {
    let section = elf.section(section)?;
    let bytes = elf.read(section.offset(), section.size().min(MAX_NAME as u64)).ok()?;
    let name = string_at(&bytes, 0)?;
    Some((name.to_owned(), bytes[name.len() + 1..].to_vec()))
}

fn crc32(file: &File) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(Bytes { file, offset: 0, left: MAX_BYTES });
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}

/// MiniDebugInfo: the symbols that a stripped file carries in compressed form.
pub fn embedded(elf: &ElfFile) -> Option<ElfFile> {
    let packed = Bytes::of(elf, elf.section(".gnu_debugdata")?);
    let stream = xz2::stream::Stream::new_stream_decoder(2 * MAX_MINI_DEBUG_BYTES, 0).ok()?;
    let mut unpacked = xz2::read::XzDecoder::new_stream(packed, stream).take(MAX_MINI_DEBUG_BYTES);
    let mut file = memory_file().ok()?;
    io::copy(&mut unpacked, &mut file).ok()?;
    ElfFile::open(file).ok()
}
