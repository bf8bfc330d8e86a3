//! The lines of `maps` and `smaps`. A path may hold any bytes, and there may be very many lines.

use std::ffi::OsStr;
use std::io::{self, BufRead};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::model::pages::Pages;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub accessible: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// A path, a name in brackets, or nothing; without " (deleted)".
    pub name: Box<[u8]>,
    /// 0 when read from `maps`.
    pub resident: u64,
    /// All 0 when read from `maps`.
    pub pages: Pages,
}

impl Mapping {
    pub fn is_file(&self) -> bool {
        self.name.starts_with(b"/")
    }

    pub(crate) fn is_device(&self) -> bool {
        let is_plain_memory = self.name.starts_with(b"/dev/shm/") || *self.name == *b"/dev/zero";
        self.name.starts_with(b"/dev/") && !is_plain_memory
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.name))
    }

    pub fn base_name(&self) -> &[u8] {
        self.path().file_name().unwrap_or_default().as_bytes()
    }
}

/// Leaves out `[vsyscall]`, as `VmSize` does.
pub fn parse(mut text: impl BufRead) -> io::Result<Vec<Mapping>> {
    let (mut mappings, mut line) = (Vec::<Mapping>::new(), Vec::new());
    while text.read_until(b'\n', &mut line)? != 0 {
        if line[0].is_ascii_uppercase() {
            if let Some(last) = mappings.last_mut() {
                add_figure(last, &line).ok_or(io::ErrorKind::InvalidData)?;
            }
        } else {
            let mapping = header(&line).ok_or(io::ErrorKind::InvalidData)?;
            // The file is read in pieces, between which a mapping may grow over those before it.
            while mappings.last().is_some_and(|last| last.range.end > mapping.range.start) {
                mappings.pop();
            }
            mappings.push(mapping);
        }
        line.clear();
    }
    mappings.retain(|mapping| *mapping.name != *b"[vsyscall]");
    Ok(mappings)
}

/// Takes in one `Name: 12 kB` line of `smaps`. None if it is one that we read, and malformed.
fn add_figure(mapping: &mut Mapping, line: &[u8]) -> Option<()> {
    let (name, amount) = line.split_at(memchr::memchr(b':', line).unwrap_or(0));
    let bytes = || number(amount[1..].trim_ascii().strip_suffix(b" kB")?, 10)?.checked_mul(1024);
    let pages = &mut mapping.pages;
    match name {
        b"Rss" => (mapping.resident, pages.resident) = bytes().map(|bytes| (bytes, bytes))?,
        b"Pss" => pages.pss = bytes()?,
        b"Shared_Dirty" => pages.copy_on_write = bytes()?,
        b"Private_Clean" => pages.private += bytes()?,
        b"Private_Dirty" => {
            pages.private_dirty = bytes()?;
            pages.private += pages.private_dirty;
        }
        // It follows `Shared_Dirty`, which counts the pages of files and shared memory too.
        b"Anonymous" => pages.copy_on_write = pages.copy_on_write.min(bytes()?),
        b"LazyFree" => pages.lazy_free = bytes()?,
        b"AnonHugePages" | b"ShmemPmdMapped" | b"FilePmdMapped" => {
            pages.transparent_huge += bytes()?;
        }
        b"Shared_Hugetlb" => pages.shared_hugetlb = bytes()?,
        b"Private_Hugetlb" => pages.private_hugetlb = bytes()?,
        b"Swap" => pages.swap = bytes()?,
        b"SwapPss" => pages.swap_pss = bytes()?,
        _ => {}
    }
    Some(())
}

fn header(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.strip_suffix(b"\n")?.splitn(6, |&byte| byte == b' ');
    let mut ends = fields.next()?.split(|&byte| byte == b'-');
    let range = number(ends.next()?, 16)?..number(ends.next()?, 16)?;
    let (access, file_offset) = (fields.next()?, number(fields.next()?, 16)?);
    let inode = number(fields.nth(1)?, 10)?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range,
        accessible: !access.starts_with(b"---"),
        writable: access.contains(&b'w'),
        executable: access.contains(&b'x'),
        shared: access.contains(&b's'),
        file_offset,
        inode,
        name: name.strip_suffix(b" (deleted)").unwrap_or(name).into(),
        resident: 0,
        pages: Pages::default(),
    })
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes() {
        let text = b"1000-3000 r-xp 00002000 fe:00 77     /a b/l\xffb.so (deleted)\nSize: 8 kB\nRss:   4 kB\n\
            a000-b000 ---s 00000000 00:00 0 \nRss: 0 kB\n\
            ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0   [vsyscall]\nRss: 0 kB\n";
        let [file, anonymous] = &parse(&text[..]).unwrap()[..] else { panic!("two mappings") };
        assert_eq!((file.base_name(), file.resident), (&b"l\xffb.so"[..], 4096));
        assert_eq!(
            (&file.range, file.file_offset, file.executable),
            (&(0x1000..0x3000), 0x2000, true)
        );
        assert_eq!(
            (anonymous.accessible, anonymous.shared, anonymous.name.len()),
            (false, true, 0)
        );
    }
}
