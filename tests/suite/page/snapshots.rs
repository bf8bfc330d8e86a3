//! Made-up snapshots of one service, whose figures balance as a real trace's do.

use nmt_trace_tests::{KIB, MIB};
use serde_json::{Value, json};

const LIBC: &str = "libc.so.6";

fn time(second: u64) -> String {
    format!("2026-03-01T12:00:{second:02}Z")
}

fn malloc(bytes: u64) -> Value {
    let count = bytes / KIB;
    json!({"bytes": bytes, "count": count, "peak_bytes": bytes, "peak_count": count,
           "allocations": count, "allocated_bytes": bytes})
}

fn usage(committed: u64, malloc_bytes: u64, mapped: u64) -> Value {
    let mmap = json!({"reserved": mapped, "committed": mapped, "peak_committed": mapped,
                      "resident": mapped / 4 * 3});
    json!({"reserved": committed, "committed": committed, "malloc": malloc(malloc_bytes), "mmap": mmap})
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub fn frame(function: &str, module: &str) -> Value {
    let offset: u64 = function.bytes().map(u64::from).sum();
    json!({"function": function, "module": module, "offset": offset, "function_offset": 31})
}

/// A malloc site of the program, under `main`. `calls` are innermost first.
pub fn site(bytes: u64, calls: &[&str]) -> Value {
    let own = calls.iter().chain(&["main"]).map(|call| frame(call, "shop"));
    let stack = Vec::from_iter(own.chain([frame("__libc_start_main", LIBC)]));
    let fields = json!({"category": "shop", "kind": "malloc", "complete": true, "stack": stack});
    with(usage(bytes, bytes, 0), fields)
}

/// The program's live bytes and the allocator's mappings. In its first ten seconds the program
/// fills 20 MB that the allocator already had; then it keeps 1 MB a second, and 1.2 are mapped.
fn sizes(second: u64) -> (u64, u64) {
    match second.checked_sub(10) {
        None => (2 * second * MIB, 40 * MIB),
        Some(later) => ((20 + later) * MIB, 40 * MIB + later * 12 * MIB / 10),
    }
}

/// The service after this many seconds of tracing.
pub fn shop(second: u64) -> Value {
    let committed = |second| {
        let (live, mapped) = sizes(second);
        [("shop", live), ("Allocator", mapped - live), ("Thread", 20 * KIB)]
    };
    let series = (0..3).map(|index| {
        let values = Vec::from_iter((0..=second).map(|at| committed(at)[index].1));
        json!({"category": committed(0)[index].0, "committed": values, "highest": values})
    });
    let (live, mapped) = sizes(second);
    let class = with(malloc(live), json!({"min_size": 513, "max_size": 1024}));
    let categories = [
        with(usage(live, live, 0), json!({"name": "shop", "size_classes": [class]})),
        with(usage(mapped - live, 0, mapped), json!({"name": "Allocator"})),
        with(usage(20 * KIB, 0, 20 * KIB), json!({"name": "Thread"})),
    ];
    let cache = live.min(20 * MIB);
    let mut heap = site(0, &["cache::fill(int)"]);
    heap = with(heap, usage(mapped, 0, mapped));
    let sites = [
        with(heap, json!({"category": "Allocator", "kind": "mmap"})),
        site(cache, &["cache::fill(int)"]),
        site(live - cache, &["orders::remember(Order const&)", "serve"]),
    ];
    let total = usage(mapped + 20 * KIB, live, mapped + 20 * KIB);
    let process = json!({
        "pid": 7, "comm": "shop", "level": "detail", "exited": false, "threads": 2,
        "started_at": "2026-03-01T11:00:00Z", "attached_at": time(0), "resident_at": time(second),
        "late_attach": true, "malloc_state": "exact", "lost": {}, "findings": [],
        "total": with(total.clone(), json!({"resident": total["mmap"]["resident"]})),
        "categories": categories, "sites": sites,
        "timeline": {"at": Vec::from_iter((0..=second).map(time)), "series": Vec::from_iter(series)},
    });
    json!({"format": 1, "host": "made-up", "taken_at": time(second), "tracer": {}, "processes": [process]})
}

/// `shop(20)` after `edit` has had its process.
pub fn edited(edit: impl FnOnce(&mut Value)) -> Value {
    let mut snapshot = shop(20);
    edit(&mut snapshot["processes"][0]);
    snapshot
}
