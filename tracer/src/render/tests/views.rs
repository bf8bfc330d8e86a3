use super::*;
use crate::model::finding::Finding;
use crate::model::findings;
use crate::model::snapshot::{Cost, Reassigned};

const BRIEF: View = View { brief: true, sort: Sort::Live, group_by: GroupBy::Library };

fn in_view(snapshot: &Snapshot, format: Format, view: View) -> String {
    let bytes = snapshot_in_view(snapshot, &options(format, Scale::KB), view).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn the_brief_report() {
    insta::assert_snapshot!(in_view(&sample(), Format::Text, BRIEF));
}

#[test]
fn a_brief_report_fits_its_screen_whatever_it_has_to_say() {
    let long = "\x1b[2Jword ".repeat(300);
    let crowded = edited(|process| {
        let first = findings::find(process).remove(0);
        let wordy = |number: u64| Finding {
            text: long.clone(),
            advice: Some(long.clone()),
            category: Some(number.to_string()),
            ..first.clone()
        };
        process.findings = Some((0..50).map(wordy).collect());
        (process.comm, process.notices) = (long.clone(), vec![long.clone(); 9]);
    });
    for (count, height) in [(1, 40), (2, 60), (500, 60)] {
        let copy = |pid| Process { pid, ..crowded.processes[0].clone() };
        let snapshot = Snapshot { processes: (0..count).map(copy).collect(), ..crowded.clone() };
        let text = in_view(&snapshot, Format::Text, BRIEF);
        assert!(text.lines().count() <= height && !text.contains('\x1b'), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
        assert_holds(
            &text,
            &["1. LEAK", "> open_stream (gzip.c:12)", "more findings", "Note", "More: "],
        );
    }
}

#[test]
fn the_cost_of_a_short_lived_child_counts_over_the_whole_trace() {
    let mut snapshot = sample();
    let cost = Cost { probe_hits: 1, cpu_nanos: 200_000_000, share_of_core: 0.9 };
    snapshot.processes[0].cost = Some(cost);
    snapshot.processes.push(Process { pid: 1, ..snapshot.processes[0].clone() });
    assert_holds(
        &in_view(&snapshot, Format::Text, BRIEF),
        &["for 20s", "cost of 2.0% of one core"],
    );
}

#[test]
fn a_profile_is_labelled_with_the_users_frame() {
    let profile = snapshot(&sample(), &options(Format::Pprof, Scale::KB)).unwrap();
    let mut bytes = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&profile[..]), &mut bytes).unwrap();
    assert_holds(&String::from_utf8_lossy(&bytes), &["frame", "open_stream (gzip.c:12)"]);
}

#[test]
fn the_sort_orders_sites_and_weighs_stacks() {
    let churn = edited(|process| {
        let mut sites = process.sites.iter_mut().flatten();
        let site = sites.find(|site| site.category == "Class").unwrap();
        site.usage.malloc.allocated_bytes = Some(1 << 40);
    });
    let view = |sort| View { sort, ..View::default() };
    let first_site = |sort| {
        let text = in_view(&churn, Format::Text, view(sort));
        text.split("Details:\n\n").nth(1).unwrap().lines().next().unwrap().to_owned()
    };
    assert_holds(&first_site(Sort::Live), &["deflateInit2_"]);
    assert_holds(&first_site(Sort::Allocated), &["grow"]);
    assert_holds(
        &in_view(&churn, Format::Folded, view(Sort::Allocated)),
        &["grow 1099511627776\n"],
    );
    assert_eq!(in_view(&churn, Format::Folded, view(Sort::Growth)).lines().count(), 1);
}

#[test]
fn a_diff_shows_no_growth_for_memory_that_only_changed_its_category() {
    let with = |unknown: u64, allocator: u64| {
        edited(|process| {
            process.categories.truncate(2);
            for (category, (name, bytes)) in
                process.categories.iter_mut().zip([("Unknown", unknown), ("Allocator", allocator)])
            {
                category.name = name.into();
                category.usage = Default::default();
                category.usage.mmap.reserved = bytes;
                category.usage.mmap.committed = bytes;
                category.usage.add_up();
            }
            let (reserved, committed) = (allocator, allocator);
            process.total.reassigned = Some(Reassigned { reserved, committed });
        })
    };
    let text = diff(&with(1 << 30, 0), &with(0, 1 << 30), &options(Format::Text, Scale::MB));
    let text = String::from_utf8(text.unwrap()).unwrap();
    assert_holds(
        &text,
        &["Allocator (reserved=1024MB, committed=1024MB)", "1.0GB from before attach"],
    );
}
