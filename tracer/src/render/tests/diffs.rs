use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::diff::compare;
use crate::model::site::Site;
use crate::model::snapshot::{Category, Level};
use crate::model::usage::{Arena, Malloc, Mmap, Usage};

const GIB: u64 = 1 << 30;

fn changes(before: &Snapshot, after: &Snapshot, format: Format, scale: Scale) -> String {
    String::from_utf8(diff(before, after, &options(format, scale)).unwrap()).unwrap()
}

/// One category, in which every size is `bytes` and every count `count`.
fn holding(name: &str, bytes: u64, count: u64) -> Snapshot {
    let usage = Usage {
        reserved: bytes,
        committed: bytes,
        malloc: Malloc { bytes: Some(bytes), count: Some(count), ..Malloc::ZERO },
        mmap: Mmap {
            reserved: bytes,
            committed: bytes,
            peak_committed: bytes,
            resident: Some(bytes),
            ..Mmap::default()
        },
        arena: Some(Arena { bytes, count, ..Arena::default() }),
    };
    edited(|process| {
        process.total.usage = usage.clone();
        process.categories = vec![Category { name: name.into(), usage, ..Category::default() }];
    })
}

#[track_caller]
fn assert_every_line(text: &str, name: &str, size: &str, count: &str) {
    let extent = format!("reserved={size}, committed={size}");
    let lines = [
        format!("{name} ({extent})\n"),
        format!("(malloc={size} {count})\n"),
        format!("(mmap: {extent})\n"),
        format!("(arena={size} {count})\n"),
        format!("(resident={size})\n"),
    ];
    assert_holds(text, &[&lines.join(&" ".repeat(28))]);
}

#[test]
fn every_line_has_its_sign_and_unit() {
    for (before, after, size, count) in [
        ((GIB, 1), (6 * GIB, 1 << 32), "6291456KB +5242880KB", "#4294967296 +4294967295"),
        ((6 * GIB, 1 << 32), (GIB, 1), "1048576KB -5242880KB", "#1 -4294967295"),
        ((4096, 1), (4096 + 512, 1), "5KB +1KB", "#1"),
        ((4096 + 512, 1), (4096, 1), "4KB -1KB", "#1"),
        ((4096, 1), (4096 + 511, 1), "4KB", "#1"),
        ((4096 + 511, 1), (4096, 1), "4KB", "#1"),
    ] {
        let (before, after) =
            (holding("lib", before.0, before.1), holding("lib", after.0, after.1));
        let text = changes(&before, &after, Format::Text, Scale::KB);
        assert_every_line(&text, "lib", size, count);
        let extent = format!("reserved={size}, committed={size}");
        assert_holds(
            &text,
            &[&format!("Total: {extent}\n\nmalloc={size} {count}\n\nmmap: {extent}\n")],
        );
    }
}

#[test]
fn categories_appear_and_vanish() {
    let text =
        changes(&holding("old", 5 * GIB, 3), &holding("new", GIB, 2), Format::Text, Scale::GB);
    assert_every_line(&text, "old", "0GB -5GB", "#0 -3");
    assert_every_line(&text, "new", "1GB +1GB", "#2 +2");
}

#[test]
fn counters_and_the_tracers_own_memory_have_deltas() {
    let mut after = edited(|process| {
        let (classes, jvm) = (process.classes.as_mut().unwrap(), process.jvm.as_mut().unwrap());
        (classes.instance, classes.array, jvm.threads) = (872, Some(159), Some(21));
        jvm.metadata.as_mut().unwrap().used += 1 << 20;
    });
    after.tracer.kernel_bytes = Some(71 << 20);
    let expected = [
        "(classes #1031 -3002)",
        "(  instance classes #872 -2002, array classes #159 -1000)",
        "(threads #21 +5)",
        "(    used=2649KB +1024KB)",
        "(    waste=6055KB =69.57% -1024KB)",
        "kernel=72704KB +1024KB",
    ];
    assert_holds(&changes(&sample(), &after, Format::Text, Scale::KB), &expected);
    let json: Value = changes(&sample(), &after, Format::Json, Scale::KB).parse().unwrap();
    assert_eq!(
        json["processes"][0]["classes"]["array"],
        json!({"before": 1159, "after": 159, "delta": -1000})
    );
}

#[test]
fn across_levels_only_mappings_are_compared() {
    let maps = edited(|process| {
        (process.level, process.malloc_state, process.sites) =
            (Level::Maps, MallocState::Untraced, None);
        process
            .categories
            .iter_mut()
            .for_each(|category| category.usage.malloc = Malloc::default());
    });
    let text = changes(&maps, &sample(), Format::Text, Scale::KB);
    assert_holds(
        &text,
        &["only mappings are compared", "Allocator (reserved=32768KB, committed=32768KB)"],
    );
    assert!(
        !text.contains("malloc=") && !text.contains("KB +") && !text.contains("KB -"),
        "{text}"
    );
}

#[test]
fn processes_pair_by_identity_before_name() {
    let with = |pids: &[u32]| {
        let processes = pids.iter().map(|&pid| Process { pid, ..sample().processes.remove(0) });
        Snapshot { processes: processes.collect(), ..sample() }
    };
    let (before, after) = (with(&[1, 2, 3]), with(&[9, 1]));
    let pids = |compared: &crate::model::diff::ProcessDiff| {
        (compared.sides.before.map(|p| p.pid), compared.sides.after.map(|p| p.pid))
    };
    let pairs = Vec::from_iter(compare(&before, &after).iter().map(pids));
    assert_eq!(pairs, [(Some(2), Some(9)), (Some(1), Some(1)), (Some(3), None)]);
    assert_holds(&changes(&before, &after, Format::Text, Scale::MB), &["committed=0MB -115MB"]);
}

/// The deltas of the sites after the leaking one has grown by 1 MiB and `edit` has had it.
fn site_deltas(edit: impl FnOnce(&mut Site)) -> Vec<i128> {
    let after = edited(|process| {
        process.pid += 1;
        let site = &mut process.sites.as_mut().unwrap()[1];
        site.usage.malloc.bytes = Some(21 << 20);
        edit(site);
    });
    let before = sample();
    let sites = compare(&before, &after).remove(0).sites.unwrap();
    sites.iter().map(|site| site.live_bytes().delta()).filter(|&delta| delta != 0).collect()
}

#[test]
fn sites_match_by_offset_within_a_build_and_by_name_across_builds() {
    let moved = |site: &mut Site, build: &str| {
        for frame in site.stack.iter_mut().filter(|frame| frame.module == "server") {
            let frame = std::sync::Arc::make_mut(frame);
            (frame.offset, frame.build_id) = (frame.offset + 64, Some(build.into()));
        }
    };
    assert_eq!(site_deltas(|_| {}), [1 << 20]);
    assert_eq!(site_deltas(|site| moved(site, "bb02")), [1 << 20]);
    assert_eq!(site_deltas(|site| moved(site, "aa01")), [21 << 20, -(20 << 20)]);
    assert_eq!(site_deltas(|site| site.stack.retain(|frame| !frame.inlined)), [1 << 20]);
}

#[test]
fn interpreted_sites_match_by_their_lines() {
    let with = |sizes: [u64; 2]| {
        let site = |(line, bytes): (u32, u64)| {
            let frame = json!({"function": "get", "module": "[python]", "offset": 0,
                               "file": "app.py", "line": line, "language": "python"});
            let mut site =
                Site { stack: vec![serde_json::from_value(frame).unwrap()], ..Site::default() };
            site.usage.malloc = Malloc { bytes: Some(bytes), ..Malloc::ZERO };
            site
        };
        edited(|process| process.sites = Some((1..).zip(sizes).map(site).collect()))
    };
    let (before, after) = (with([100, 100]), with([100, 900]));
    let sites = compare(&before, &after).remove(0).sites.unwrap();
    let changes = sites.iter().map(|it| (it.site.stack[0].line, it.live_bytes().delta()));
    assert_eq!(Vec::from_iter(changes), [(Some(2), 800), (Some(1), 0)]);
}

#[test]
fn a_differential_flame_graph_has_both_sizes() {
    let after = edited(|p| p.sites.as_mut().unwrap()[1].usage.malloc.bytes = Some(30 << 20));
    assert_holds(
        &changes(&sample(), &after, Format::Folded, Scale::KB),
        &["deflateInit2_ 20971520 31457280\n"],
    );
    assert_holds(
        &changes(&sample(), &after, Format::Flamegraph, Scale::KB),
        &["change +10.0MB", "deflateInit2_ (31,457,280 bytes"],
    );
}

proptest! {
    #![proptest_config(crate::model::seeded(100))]

    #[test]
    fn deltas_are_exact_for_any_two_sizes(a: u64, b: u64) {
        let (before, after) = (holding("lib", a, b), holding("lib", b, a));
        let delta = i128::from(b) - i128::from(a);
        let text = changes(&before, &after, Format::Text, Scale::B);
        assert_every_line(&text, "lib", &format!("{b} {delta:+}"), &format!("#{a} {:+}", -delta));
        let json = changes(&before, &after, Format::Json, Scale::B).replace([' ', '\n'], "");
        assert_holds(&json, &[&format!(r#""committed":{{"before":{a},"after":{b},"delta":{delta}}}"#)]);
    }
}
