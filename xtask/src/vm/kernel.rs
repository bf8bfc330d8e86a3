//! Fetches a Debian kernel, and packs the initramfs that boots it onto the host's files.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{setup, shell};

pub struct Kernel {
    pub series: &'static str,
    /// The Debian 12 package that depends on the newest image of the series.
    package: &'static str,
}

/// Not the cloud flavour: it lacks the 9p file system.
pub const KERNELS: &[Kernel] = &[
    Kernel { series: "6.1", package: "linux-image-amd64" },
    Kernel { series: "6.12", package: "linux-image-6.12-amd64" },
];

/// Leaves `vmlinuz`, and in `root` the modules for 9p over virtio, those that they need, the RAM disk
/// and overlayfs.
const UNPACK: &str = r#"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1"
dpkg-deb --extract ./*.deb full
mv full/boot/vmlinuz-* vmlinuz
mkdir root
(cd full && find lib/modules -type f \( -name '9p*' -o -name 'netfs*' -o -name 'fscache*' \
    -o -name 'brd.*' -o -name 'overlay.*' -o -path '*/drivers/virtio/*' \) \
    -exec cp --parents -t ../root {} +)
find root -name '*.xz' -exec busybox unxz {} +
rm -r full ./*.deb"#;

const PACK: &str = r#"
cp -r "$1/root/lib" /bin/busybox .
chmod +x init
find . | busybox cpio -o -H newc 2> /dev/null > "$2""#;

impl Kernel {
    /// The directory of the unpacked kernel, which is downloaded once.
    pub fn fetch(&self) -> Result<PathBuf> {
        let cache = setup::cache_dir()?;
        // A change to the list of modules needs a new download.
        let recipe = BuildHasherDefault::<DefaultHasher>::default().hash_one(UNPACK) as u32;
        let directory = cache.join(format!("linux-{}-{recipe:08x}", self.series));
        if directory.exists() {
            return Ok(directory);
        }
        setup::update_package_lists()?;
        let depends = shell::read(Command::new("apt-cache").args(["depends", self.package]));
        let prefix = format!("linux-image-{}.", self.series);
        let depends = depends.unwrap_or_default();
        let image = depends.split_whitespace().find(|word| word.starts_with(&prefix));
        let image = image.with_context(|| {
            format!("apt knows no Linux {}: the guests' kernels come from Debian 12", self.series)
        })?;
        eprintln!("xtask: downloading {image} into {}", directory.display());
        let partial = tempfile::tempdir_in(cache)?;
        shell::run(Command::new("sh").args(["-ec", UNPACK, "sh", image]).current_dir(&partial))?;
        fs::rename(partial.keep(), &directory)?;
        Ok(directory)
    }
}

/// Writes an initramfs for an unpacked kernel; its init reads `settings`, a shell script.
pub fn pack_initramfs(kernel: &Path, settings: &str, output: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    fs::write(root.path().join("init"), include_str!("init.sh"))?;
    fs::write(root.path().join("settings"), settings)?;
    shell::run(
        Command::new("sh").args(["-ec", PACK, "sh"]).args([kernel, output]).current_dir(&root),
    )
}
