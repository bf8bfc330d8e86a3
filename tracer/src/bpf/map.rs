//! A hash map of the kernel side, shared between threads and read in batches.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya_obj::generated::bpf_cmd;
use tracer_common::event::Event;
use tracer_common::jvm::ClassSamples;
use tracer_common::ledger::{Account, Block, Cohort, Pool, Site};
use tracer_common::runtimes::LAYOUT_WORDS;
use tracer_common::table::Page;

use super::sys::bpf;

const BATCH_BYTES: usize = 256 << 10;

/// # Safety
/// Any bits must make a value of the type.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: integers, or `repr(C)` aggregates of them.
        unsafe impl Plain for $name {}
    )*};
}
plain!(
    (),
    u32,
    u64,
    [u64; LAYOUT_WORDS],
    Account,
    Block,
    ClassSamples,
    Cohort,
    Pool,
    Site,
    Page,
    Event
);

/// The value at the start of `bytes`.
pub fn decode<T: Plain>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any will do for a `Plain`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

/// `V` may be shorter than the kernel's values; then the map cannot be written.
pub struct Map<K, V> {
    fd: OwnedFd,
    /// A second table with other keys, if this map grows. Entries are read and removed from both.
    second: Arc<OnceLock<OwnedFd>>,
    value_bytes: usize,
    types: PhantomData<(K, V)>,
}

impl<K: Plain, V: Plain> Map<K, V> {
    pub(super) fn open(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let Some(aya::maps::Map::HashMap(data)) = ebpf.map(name) else {
            bail!("the kernel object has no hash map {name}");
        };
        let info = data.info()?;
        let value_bytes = info.value_size() as usize;
        let fits = info.key_size() as usize == size_of::<K>()
            && [0, value_bytes].contains(&size_of::<V>());
        ensure!(fits, "the kernel object is stale: {name} differs; run `cargo xtask ebpf`");
        let fd = super::map_fd(ebpf, name)?.try_clone_to_owned()?;
        Ok(Self { fd, second: Arc::default(), value_bytes, types: PhantomData })
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, second: self.second.clone(), ..*self })
    }

    /// Of this map and its clones.
    pub(super) fn second_table(&self) -> &OnceLock<OwnedFd> {
        &self.second
    }

    fn tables(&self) -> impl Iterator<Item = &OwnedFd> {
        self.second.get().into_iter().chain([&self.fd])
    }

    pub fn insert(&self, key: K, value: &V) -> io::Result<()> {
        assert_eq!(size_of::<V>(), self.value_bytes);
        // SAFETY: the value is as long as the map's.
        unsafe {
            Self::command(
                &self.fd,
                bpf_cmd::BPF_MAP_UPDATE_ELEM,
                key,
                std::ptr::from_ref(value) as u64,
            )
        }
    }

    pub fn remove(&self, key: K) {
        // SAFETY: the command takes no value. It fails only if the key is not there.
        self.tables()
            .any(|fd| unsafe { Self::command(fd, bpf_cmd::BPF_MAP_DELETE_ELEM, key, 0) }.is_ok());
    }

    pub(crate) fn get(&self, key: K) -> Option<V> {
        self.look_up(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key)
    }

    pub fn take(&self, key: K) -> Option<V> {
        self.look_up(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM, key)
    }

    fn look_up(&self, command: bpf_cmd, key: K) -> Option<V> {
        let mut value = vec![0; self.value_bytes];
        self.tables().find(|fd| {
            // SAFETY: the buffer is as long as the map's values.
            unsafe { Self::command(fd, command, key, value.as_mut_ptr() as u64) }.is_ok()
        })?;
        decode(&value)
    }

    /// # Safety
    /// `value` must be the address of a whole value, if the command takes one.
    unsafe fn command(fd: &OwnedFd, command: bpf_cmd, key: K, value: u64) -> io::Result<()> {
        // SAFETY: the key is as long as the map's; the caller answers for the value.
        let (result, _) = unsafe {
            bpf(command, |attr| {
                attr.__bindgen_anon_2.map_fd = fd.as_raw_fd() as u32;
                attr.__bindgen_anon_2.key = &raw const key as u64;
                attr.__bindgen_anon_2.__bindgen_anon_1.value = value;
            })
        };
        result.map(drop)
    }

    /// Visits each entry once, even while others come and go.
    pub fn for_each(&self, mut visit: impl FnMut(K, V)) -> Result<()> {
        self.tables().try_for_each(|fd| self.for_each_in(fd, &mut visit))
    }

    fn for_each_in(&self, fd: &OwnedFd, visit: &mut impl FnMut(K, V)) -> Result<()> {
        let batch = BATCH_BYTES / self.value_bytes.max(size_of::<K>());
        let (mut keys, mut values) = (vec![0; batch * size_of::<K>()], vec![0; BATCH_BYTES]);
        let (mut bucket, mut first) = (0u32, true);
        loop {
            // SAFETY: both buffers hold `batch` entries, and a hash map's position is a `u32`.
            let (result, count) = unsafe {
                let (result, attr) = bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, |attr| {
                    attr.batch.map_fd = fd.as_raw_fd() as u32;
                    attr.batch.out_batch = &raw mut bucket as u64;
                    attr.batch.in_batch = if first { 0 } else { attr.batch.out_batch };
                    attr.batch.keys = keys.as_mut_ptr() as u64;
                    attr.batch.values = values.as_mut_ptr() as u64;
                    attr.batch.count = batch as u32;
                });
                (result, attr.batch.count as usize)
            };
            let last = matches!(&result, Err(error) if error.kind() == io::ErrorKind::NotFound);
            if !last {
                result.context("cannot read a kernel table")?;
            }
            let entries = keys.chunks(size_of::<K>()).zip(values.chunks(self.value_bytes));
            let entries =
                entries.take(count).filter_map(|(key, value)| decode(key).zip(decode(value)));
            entries.for_each(|(key, value)| visit(key, value));
            if last {
                return Ok(());
            }
            first = false;
        }
    }

    pub fn remove_if(&self, stale: impl Fn(K) -> bool) -> Result<()> {
        self.for_each(|key, _| {
            if stale(key) {
                self.remove(key);
            }
        })
    }
}
