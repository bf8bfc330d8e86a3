use tracer_common::probe::Register::{Rax, Rbx, Rdi, Rdx, Rsi};
use tracer_common::probe::{Call, Cookie, Register};

use super::{SPACING, TEXT, build, open_loaded};
use crate::elf::{Hook, Role, Rules, Survey, survey};

/// `push %rbx; pop %rbx; ret`
const PLAIN: &str = "53 5b c3";
const FAMILY: (&str, &str) = ("gnu_get_libc_version", "c3");

fn survey_of(functions: &[(&str, &str)]) -> Survey {
    survey(&build(functions), "subject", &Rules::default())
}

/// Each probe's distance from the first function.
fn hooks(survey: &Survey) -> Vec<(u64, Hook)> {
    survey.probes.iter().map(|it| (it.file_offset - TEXT, it.hook)).collect()
}

fn assert_entry(code: &str, offset: u64, cookie: Cookie) {
    let elf = build(&[("subject", code)]);
    let probe = elf.entry_probe(&elf.symbols(|_| true).unwrap()[0], 0, &[0, 1]).unwrap();
    assert_eq!((probe.file_offset - TEXT, probe.cookie), (offset, cookie), "{code}");
}

fn reading(registers: [Register; 2]) -> Cookie {
    Cookie::new(0, &registers)
}

#[test]
fn probes_the_first_emulated_instruction() {
    // endbr64; push %r12
    assert_entry("f3 0f 1e fa 41 54 c3", 4, reading([Rdi, Rsi]));
    // test %rdi,%rdi; je
    assert_entry("48 85 ff 74 00 c3", 3, reading([Rdi, Rsi]));
    // mov %rsi,%rdx; mov %rdi,%rsi; xor %edi,%edi; jmp
    assert_entry("48 89 f2 48 89 fe 31 ff eb 00 c3", 8, reading([Rsi, Rdx]));
    // sub $24,%rsp; mov %rdi,%rbx; inc %rdi; call
    assert_entry(
        "48 83 ec 18 48 89 fb 48 ff c7 e8 00 00 00 00 c3",
        10,
        reading([Rbx, Rsi]).with_pushed(24),
    );
}

#[test]
fn falls_back_to_the_entry() {
    for code in [
        // add $7,%edi: the argument is gone
        "83 c7 07 74 00 c3",
        // mov %edi,%eax; xor %edi,%edi: only half of it is left
        "89 f8 31 ff 74 00 c3",
        // mov %rdi,%rbp: the caller's frame pointer is gone
        "48 89 fd 74 00 c3",
        // endbr64; loop: dec %ecx; jne loop
        "f3 0f 1e fa ff c9 75 fc c3",
        // mov %rdi,(%rax): the block may be published
        "48 89 38 74 00 c3",
        // and $-32,%rsp
        "48 83 e4 e0 74 00 c3",
        // The kernel refuses a branch with an operand-size prefix.
        "85 ff 66 74 00 c3",
        // jrcxz is a branch that is not emulated.
        "e3 01 53 c3",
    ] {
        assert_entry(code, 0, reading([Rdi, Rsi]).with_stepped());
    }
}

#[test]
fn a_return_probe_stays_where_the_return_address_is_on_top() {
    // sub $8,%rsp; je
    let code = "48 83 ec 08 74 00 c3";
    let survey = survey_of(&[("malloc", code), ("free cfree", code), FAMILY]);
    assert_eq!(hooks(&survey), [(0, Hook::EntryAndReturn), (SPACING + 4, Hook::Entry)]);
}

#[test]
fn operator_new_gets_exits_through_tail_calls_and_no_return_probe() {
    // test; je +1; ret; jmp to the next function
    let survey = survey_of(&[("_Znwm", "85 ff 74 01 c3 eb 39"), ("", "ff c0 c3"), FAMILY]);
    assert_eq!(
        hooks(&survey),
        [(2, Hook::EntryWithExits), (4, Hook::Exit), (SPACING + 2, Hook::Exit)]
    );
    assert!(survey.probes[1..].iter().all(|it| it.cookie.at_ret() && it.cookie.is(Call::Malloc)));
}

#[test]
fn exits_are_the_last_branches_where_the_result_is_known() {
    let assert_exits = |code, expected: &[(u64, Cookie)]| {
        let survey = survey_of(&[("_Znwm", code), FAMILY]);
        let exits: Vec<_> =
            survey.probes[1..].iter().map(|it| (it.file_offset - TEXT, it.cookie)).collect();
        assert_eq!(exits, expected, "{code}");
    };
    let from = |result: &[Register]| Cookie::new(Call::Malloc as u8, result).with_at_ret();
    let (equal, unequal) = (4, 5);
    // push %rbx; je +0, which takes the entry's probe; jmp +1; int3; mov %rdx,%rax; pop %rbx; ret
    assert_exits("53 74 00 eb 01 cc 48 89 d0 5b c3", &[(3, from(&[Rdx]).with_pushed(8))]);
    // push %rbx; jmp +1; int3; pop %rax; ret
    assert_exits("53 eb 01 cc 58 c3", &[(5, from(&[Rax]).with_stepped())]);
    // nop; je +2; inc %ecx; ret: both ways agree
    assert_exits("90 74 02 ff c1 c3", &[(1, from(&[Rax]))]);
    // nop; je +1; ret; xor %eax,%eax; ret: the ways disagree
    assert_exits(
        "90 74 01 c3 31 c0 c3",
        &[(1, from(&[Rax]).with_condition(unequal)), (6, from(&[Rax]).with_stepped())],
    );
    // nop; jne +2; ud2; xor %eax,%eax; ret
    assert_exits("90 75 02 0f 0b 31 c0 c3", &[(1, from(&[]).with_condition(unequal))]);
    // nop; je +5; call *%rsi; mov %rax,%rdx; mov %rdx,%rax; ret: only the slow way is stepped
    assert_exits(
        "90 74 05 ff d6 48 89 c2 48 89 d0 c3",
        &[(1, from(&[Rdx]).with_condition(equal)), (5, from(&[Rax]).with_stepped())],
    );
}

#[test]
fn a_function_with_an_unseen_exit_is_refused() {
    // test; je +1; ret; jmp *%rsi
    let survey = survey_of(&[("_Znwm", "85 ff 74 01 c3 ff e6"), FAMILY]);
    assert_eq!(survey.probes, []);
    assert!(
        survey.notices[0].contains("_Znwm is not traced: it ends by jumping through a pointer")
    );
}

#[test]
fn wrappers_and_placement_new_get_no_probe() {
    let survey = survey_of(&[
        ("malloc", PLAIN),
        ("_Znwm", "53 e8 ba ff ff ff 5b c3"),
        ("valloc", "e9 7b ff ff ff"),
        ("_ZnwmPv", PLAIN),
        FAMILY,
    ]);
    assert_eq!(hooks(&survey), [(0, Hook::EntryAndReturn)]);
}

#[test]
fn a_malloc_of_unknown_kind_is_reported_and_left_alone() {
    let survey = survey_of(&[("malloc", PLAIN), ("free", PLAIN), ("main", PLAIN)]);
    assert_eq!((survey.allocator, survey.probes), (None, vec![]));
    assert!(survey.notices[0].starts_with("subject: allocator not traced"));
    assert!(survey.spans.iter().all(|it| it.1 == Role::Runtime) && survey.spans.len() == 2);
}

#[test]
fn a_linked_in_allocator_is_a_span_of_its_owner() {
    for prefix in ["je_", "_rjem_"] {
        let [malloc, pages] = ["malloc", "pages_map"].map(|it| format!("{prefix}{it}"));
        // Another allocator's prefix is only a coincidence here.
        let survey =
            survey_of(&[(&malloc, PLAIN), (&pages, PLAIN), ("main", PLAIN), ("tc_free", PLAIN)]);
        assert_eq!((survey.role, survey.allocator.as_deref()), (Role::Owner, Some("jemalloc")));
        assert_eq!(hooks(&survey), [(0, Hook::EntryAndReturn)]);
        let own = [TEXT..TEXT + 3, TEXT + SPACING..TEXT + SPACING + 3];
        assert_eq!(survey.spans, own.map(|it| (it, Role::Allocator)));
    }
}

#[test]
fn the_hot_probes_in_this_machines_glibc_are_emulated() {
    let libc = open_loaded("/libc.so");
    let survey = survey(&libc, "renamed", &Rules::default());
    assert_eq!((&*survey.category, survey.role), ("libc.so.6", Role::Runtime));
    assert_eq!((survey.allocator.as_deref(), survey.notices), (Some("glibc"), vec![]));
    let function = |name| {
        let symbol = &libc.symbols(|it| it == name).unwrap()[0];
        let start = libc.offset_of(symbol.address).unwrap();
        start..start + symbol.size
    };
    for (probe, name) in survey.probes[..4].iter().zip(["malloc", "free", "realloc", "calloc"]) {
        assert!(function(name).contains(&probe.file_offset) && !probe.cookie.stepped(), "{name}");
    }
    let role =
        |name| survey.spans.iter().find(|it| it.0.contains(&function(name).start)).map(|it| it.1);
    let roles = ["malloc", "memalign", "pthread_create", "mmap", "strdup", "memset"].map(role);
    let allocator = Some(Role::Allocator);
    assert_eq!(roles, [allocator, allocator, Some(Role::ThreadStart), None, None, None]);
}

#[test]
fn the_loader_is_runtime_and_has_no_probes() {
    let survey = survey(&open_loaded("/ld-linux"), "ld.so", &Rules::default());
    assert_eq!((survey.role, survey.probes, survey.notices), (Role::Runtime, vec![], vec![]));
}

#[test]
fn jemalloc_is_known_by_two_of_its_own_functions_under_any_prefix() {
    for prefix in ["je_arrow_", "duckdb_je_", "my"] {
        let names = ["malloc", "mallocx", "sdallocx"].map(|it| format!("{prefix}{it}"));
        let functions = names.each_ref().map(|it| (it.as_str(), PLAIN));
        let survey = survey_of(&functions);
        assert_eq!((survey.allocator.as_deref(), survey.probes.len()), (Some("jemalloc"), 3));
        assert_eq!(survey_of(&functions[..2]).probes, [], "{prefix}: only wrappers");
    }
}

#[test]
fn an_allocator_that_cannot_be_traced_is_named() {
    let malloc = [("malloc", PLAIN), ("free", PLAIN)];
    for (marker, others, phrase) in [
        ("__asan_init __lsan_init", &malloc[..], Some("AddressSanitizer's malloc")),
        ("__tsan_init", &malloc, Some("ThreadSanitizer's malloc")),
        ("__asan_init", &[], None),
        ("_vgr10010ZU_libcZdsoZa_malloc", &[], Some("Valgrind's malloc")),
        ("PyObject_Malloc", &[("mi_malloc", PLAIN)], None),
        (
            "PyObject_Malloc _Py_MergeZeroLocalRefcount",
            &[("mi_malloc", PLAIN)],
            Some("free-threaded Python's mimalloc"),
        ),
    ] {
        let survey = survey_of(&[&[(marker, PLAIN)], others].concat());
        assert_eq!(survey.untraced_allocator.as_deref(), phrase);
        assert_eq!((survey.probes, survey.notices), (vec![], vec![]), "{marker}");
    }
}

#[test]
fn without_return_probes_a_tail_call_of_memset_is_an_exit() {
    // push %rbx; pop %rbx; jmp to the next function
    let survey = survey_of(&[("calloc", "53 5b eb 3c"), ("memset", PLAIN), FAMILY]);
    let exit = survey.probes_without_returns.unwrap()[1];
    let result = Cookie::new(Call::Calloc as u8, &[Rdi]).with_at_ret();
    assert_eq!((exit.file_offset - TEXT, exit.cookie), (2, result));

    // push %rbx; pop %rbx; jmp *%rsi
    let refusal = survey_of(&[("calloc", "53 5b ff e6"), FAMILY]).probes_without_returns;
    assert!(refusal.unwrap_err().contains("calloc needs a return probe: it ends by jumping"));
}

#[test]
fn debians_allocators_need_no_return_probe() {
    let directory = super::loaded("/libc.so").with_file_name("");
    let names = ["libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];
    let paths = names.map(|it| directory.join(it));
    for path in paths.into_iter().chain(["/lib/ld-musl-x86_64.so.1".into()]) {
        let elf = crate::elf::ElfFile::open(std::fs::File::open(&path).unwrap()).unwrap();
        let survey = survey(&elf, path.file_name().unwrap().to_str().unwrap(), &Rules::default());
        assert_eq!(survey.notices, [""; 0]);
        let others = survey.probes_without_returns.unwrap();
        assert!(others.iter().all(|it| it.hook != Hook::EntryAndReturn));
        let entries = |probes: &[crate::elf::Probe]| -> Vec<u8> {
            probes.iter().filter(|it| it.hook != Hook::Exit).map(|it| it.cookie.kind()).collect()
        };
        assert_eq!(entries(&others), entries(&survey.probes), "{path:?}");
    }
}
