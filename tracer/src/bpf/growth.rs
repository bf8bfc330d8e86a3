//! Making the second table of blocks, on a thread that does nothing else: the first may be filling fast.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData, RingBuf};
use aya_obj::generated::BPF_F_NO_PREALLOC;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracer_common::ledger::Block;
use tracer_common::limits::{BLOCKS_A_COUNT, BLOCKS_TO_GROW, FIRST_BLOCKS};

use super::map::Map;

type SecondTable = HashMap<MapData, u64, [u8; size_of::<Block>()]>;

/// The thread ends when this is dropped.
pub struct Growth {
    _alive: PipeWriter,
}

struct Grower {
    blocks: Map<u64, Block>,
    /// Of the second table.
    capacity: u32,
    filling: RingBuf<MapData>,
    count: Array<MapData, u64>,
    holder: ArrayOfMaps<MapData, SecondTable>,
}

impl Growth {
    /// None if the first table has room for all of `most` blocks.
    pub fn start(ebpf: &Ebpf, blocks: &Map<u64, Block>, most: u32) -> Result<Option<Self>> {
        if most <= FIRST_BLOCKS {
            return Ok(None);
        }
        // Copies, since programs that are loaded later need the object's own descriptors.
        let copy =
            |name| anyhow::Ok(MapData::from_fd(super::map_fd(ebpf, name)?.try_clone_to_owned()?)?);
        let mut grower = Grower {
            blocks: blocks.try_clone()?,
            capacity: most - FIRST_BLOCKS,
            filling: aya::maps::Map::RingBuf(copy("BLOCKS_FILLING")?).try_into()?,
            count: aya::maps::Map::Array(copy("BLOCK_COUNT")?).try_into()?,
            holder: aya::maps::Map::ArrayOfMaps(copy("MORE_BLOCKS")?).try_into()?,
        };
        let (ended, alive) = std::io::pipe()?;
        std::thread::Builder::new().name("nmt-grow".into()).spawn(move || {
            if let Err(error) = grower.run(&ended) {
                log::warn!("there is room for only {FIRST_BLOCKS} live blocks: {error:#}");
            }
        })?;
        Ok(Some(Self { _alive: alive }))
    }
}

impl Grower {
    fn run(&mut self, ended: &PipeReader) -> Result<()> {
        loop {
            let mut waits =
                [ended.as_fd(), self.filling.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut waits, PollTimeout::NONE).is_err() {
                // A signal ended the wait.
                continue;
            }
            if waits[0].any() == Some(true) {
                return Ok(());
            }
            // The kernel side's count includes the blocks that the tracer has removed.
            let mut live = 0;
            self.blocks.for_each(|_, _| live += 1)?;
            if live >= BLOCKS_TO_GROW / 2 {
                return self.grow();
            }
            self.count.set(0, u64::from(live / BLOCKS_A_COUNT), 0)?;
            while self.filling.next().is_some() {}
        }
    }

    fn grow(&mut self) -> Result<()> {
        let table = SecondTable::create(self.capacity, BPF_F_NO_PREALLOC)
            .context("cannot create the kernel's second table")?;
        // The tracer looks there before the kernel side can put anything there.
        let fd = table.map().fd().as_fd().try_clone_to_owned()?;
        self.blocks.second_table().get_or_init(|| fd);
        Ok(self.holder.set(0, &table, 0)?)
    }
}
