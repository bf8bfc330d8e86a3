//! The pool allocators that the user's rules name.

use tracer_common::book::{Book, Loss};
use tracer_common::ledger::{Block, Flow, key};
use tracer_common::owner::Owner;
use tracer_common::probe::{Call, Cookie};

use crate::maps::{POOLS, entry, entry_or_zeros};
use crate::thread::Thread;
use crate::{kernel, ledger, target};

/// Above every user address, so that a pool's first block and the malloc block it lies in have two keys.
const POOL_BLOCK: u64 = 1 << 47;

/// Functions without a pool argument share one pool for each category.
#[inline(always)]
fn pool_key(book: &Book, cookie: Cookie, pool: u64) -> u64 {
    key(book.controls.ledger, if pool == 0 { cookie.extra().into() } else { pool })
}

#[inline(never)]
pub fn acquire(book: &mut Book, thread: &mut Thread, address: u64) {
    let call = &thread.pool;
    if address == 0 {
        return;
    }
    let pool_key = pool_key(book, call.cookie, call.pointer);
    let Some(pool) = entry_or_zeros(&POOLS, pool_key) else {
        return target::lose(book, Loss::Pools);
    };
    if pool.generation == 0 {
        (pool.owner, pool.generation) = (Owner::rule(call.cookie.extra()), kernel::random() | 1);
    }
    let block = Block {
        size: call.size,
        site: pool_key,
        born: pool.generation,
        owner: pool.owner,
        weight: 1,
    };
    if call.cookie.releasable() && !ledger::put(book, address | POOL_BLOCK, &block) {
        return;
    }
    let flow = Flow { bytes: call.size, count: 1 };
    ledger::count(&mut pool.live, flow);
    ledger::grow_arena(book, pool.owner, flow);
}

/// Releases one block, or resets a whole pool.
#[inline(never)]
pub fn release(book: &mut Book, cookie: Cookie, pointer: u64) {
    if cookie.is(Call::PoolReset) {
        let pool_key = pool_key(book, cookie, pointer);
        if let Some(&mut pool) = entry(&POOLS, pool_key)
            && POOLS.remove(pool_key).is_ok()
        {
            ledger::shrink_arena(book, pool.owner, pool.live);
        }
        return;
    }
    let mut block = Block::default();
    if ledger::take(book, pointer | POOL_BLOCK, &mut block)
        && let Some(pool) = entry(&POOLS, block.site)
        && pool.generation == block.born
    {
        ledger::count(&mut pool.live, Flow { bytes: block.size.wrapping_neg(), count: u64::MAX });
        ledger::shrink_arena(book, pool.owner, Flow { bytes: block.size, count: 1 });
    }
}
