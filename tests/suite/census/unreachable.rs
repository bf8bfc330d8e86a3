//! The blocks that nothing points to.

use std::process::{Command, Stdio};

use nmt_trace_tests::{Subject, Trace, assert_near};

use crate::*;

fn unreachable_bytes(census: &Value) -> u64 {
    list(&census["classes"]).iter().filter_map(|it| it["unreachable_bytes"].as_u64()).sum()
}

#[test]
fn they_are_what_valgrind_calls_definitely_and_indirectly_lost() {
    let mut command = heaps("lost");
    let mut valgrind = Command::new("valgrind");
    let output =
        valgrind.arg(command.get_program()).arg("lost").stdin(Stdio::null()).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    let bytes = |kind: &str| {
        let figure =
            log.split_once(&format!("{kind} lost: ")).and_then(|it| it.1.split(' ').next());
        figure.unwrap_or_else(|| panic!("{log}")).replace(',', "").parse::<u64>().unwrap()
    };
    let lost = bytes("definitely") + bytes("indirectly");

    let subject = Subject::start(&mut command);
    let books = report_of(subject.pid()).books();
    let census = &books["census"];
    println!("unreachable {}, Valgrind {lost}", unreachable_bytes(census));
    assert_near("unreachable", unreachable_bytes(census), lost, 0.01);
    assert_eq!(class(census, "1000-byte blocks")["unreachable_bytes"], 700 * 1000);
    assert_eq!(class(census, "9000-byte blocks")["unreachable_bytes"], 0);
    let finding = &books["findings"][0];
    assert_eq!((&finding["kind"], &finding["basis"]), (&"leak".into(), &"census".into()));
    assert_eq!(finding["bytes"], unreachable_bytes(census));
}

#[test]
fn in_100_censuses_of_a_busy_heap_no_reachable_block_is_called_lost() {
    let subject = Subject::start(&mut heaps("busy"));
    let (used, _) = mallinfo(&subject);
    let options = ["--census", "--level", "maps", "--interval", "1ms"];
    let mut trace = Trace::attach(subject.pid(), &options);
    let (mut found, mut furthest) = (0, 0);
    for _ in 0..100 {
        let snapshot: Value = serde_json::from_str(&trace.stdout.read().unwrap()).unwrap();
        let census = &snapshot["processes"][0]["census"];
        let counted = number(&glibc_heap(census)["used"]);
        assert_near("used", counted, used, 0.05);
        furthest = counted.abs_diff(used).max(furthest);
        let truly_lost =
            class(census, "1000-byte blocks")["unreachable_bytes"].as_u64().unwrap_or(0);
        assert_eq!(unreachable_bytes(census), truly_lost, "{census}");
        found += u32::from(truly_lost == 20 * 1000);
    }
    println!("the lost blocks were found {found} times; totals were within {furthest} of {used}");
    // On a starved machine a search may run out of time, and then claims nothing.
    assert!(found >= 50, "the lost blocks were found {found} times");
}
