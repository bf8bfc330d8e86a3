//! The Debian package, the RPM and their unit.

use std::fs;
use std::path::Path;
use std::process::Command;

use nmt_trace_tests::{Program, Subject, eventually};
use serde_json::Value;

use crate::{Cleanup, assert_explains_slow_leak, page, shell, watched};

const CONFIG: &str = "/etc/nmt-trace/daemon.toml";
/// The only trigger is the index of manual pages, which is slow.
const DPKG: &str = "dpkg --no-triggers --force-confold";
const PURGE: Cleanup = Cleanup(
    "journalctl -u nmt-trace -o cat -n 20 --no-pager; dpkg --no-triggers --purge nmt-trace > /dev/null",
);

fn property(unit: &str, name: &str) -> String {
    shell(&format!("systemctl show --value --property={name} {unit}"))
}

/// Asserts that installing has started nothing, then starts the daemon and returns its pid.
fn configure_and_enable(settings: &str) -> String {
    assert_eq!(property("nmt-trace", "ActiveState"), "inactive");
    fs::write(CONFIG, fs::read_to_string(CONFIG).unwrap() + settings).unwrap();
    shell("systemctl enable --now nmt-trace");
    serving()
}

/// Waits until the daemon watches systemd itself, and returns its pid.
fn serving() -> String {
    watched(1, |it| it["comm"] == "systemd");
    assert_eq!(property("nmt-trace", "NRestarts"), "0");
    property("nmt-trace", "MainPID")
}

/// A case of service.c, as another user in a unit of its own. Its names are in a debug file alone.
fn start_watched(unit: &str, case: &str) -> Subject {
    shell(
        r#"install -D "$NMT_TRACE_TEST_SERVICE" /srv/debug/service; cd /srv/debug
           objcopy --only-keep-debug service service.debug
           objcopy --strip-all --add-gnu-debuglink=service.debug service"#,
    );
    let mut command = Command::new("systemd-run");
    command.args(["--scope", "--uid=nobody", "--property=MemoryMax=64M", "--unit", unit]);
    let subject = Subject::start(command.args(["/srv/debug/service", case]));
    watched(subject.pid(), |it| it["comm"] == "service" && it["placement"]["unit"] == unit);
    subject
}

fn incidents() -> Vec<Value> {
    serde_json::from_str(&page("/v1/incidents").expect("the incidents")).unwrap()
}

/// Waits for a unit's first incident, and returns it and the process in its snapshot.
fn incident_of(unit: &str) -> (Value, Value) {
    let incident =
        eventually("an incident", || incidents().into_iter().rfind(|it| it["service"] == unit));
    let file = Path::new("/var/lib/nmt-trace").join(incident["snapshot"].as_str().unwrap());
    let mut snapshot: Value = fs::read_to_string(file).unwrap().parse().unwrap();
    (incident, snapshot["processes"][0].take())
}

fn assert_hardened(daemon: &str) {
    let status = fs::read_to_string(format!("/proc/{daemon}/status")).unwrap();
    let field = |name: &str| status.lines().find_map(|it| it.strip_prefix(name)).unwrap().trim();
    assert_eq!([field("Seccomp:"), field("NoNewPrivs:")], ["2", "1"]);
    assert_eq!(u64::from_str_radix(field("CapEff:"), 16).unwrap().count_ones(), 6);
    let refusal = fs::write(format!("/proc/{daemon}/root/etc/written"), "").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
}

#[test]
#[ignore = "only under `cargo xtask deploy`"]
fn the_hardened_unit_investigates_records_a_kill_and_remembers_both() {
    shell(&format!(r#"{DPKG} --install "$NMT_TRACE_TEST_DEB""#));
    let _purge = PURGE;
    let daemon = configure_and_enable(
        "investigate = true\ngrowth-window = '16s'\nmin-growth = '2M'\ninvestigate-for = '30s'\n",
    );
    assert_hardened(&daemon);

    fs::copy(Program::source("slow_leak.py"), "/srv/slow_leak.py").unwrap();
    shell("systemd-run --unit=shop --property=DynamicUser=yes /usr/bin/python3 /srv/slow_leak.py");
    let shop = Cleanup("systemctl stop shop");
    let (leak, process) = incident_of("shop.service");
    assert_eq!(leak["kind"], "leak", "{leak}");
    assert_explains_slow_leak(&process);
    let census = shell(&format!("nmt-trace query {} census", leak["pid"]));
    assert!(census.contains("__main__.SESSIONS"));
    drop(shop);

    let mut hog = start_watched("hog.scope", "hog");
    shell(&format!("nmt-trace query {} level=detail", hog.pid()));
    hog.step();
    let sites = watched(hog.pid(), |_| true)["sites"].to_string();
    assert!(sites.contains("grow_pool"), "the debug file was not read: {sites}");
    hog.resume();
    let (kill, process) = incident_of("hog.scope");
    assert!(kill["kind"] == "oom" && process["exit"]["oom_killed"] == true, "{kill}");
    let metrics = page("/metrics").unwrap();
    for line in ["nmt_attach_failures_total 0\n", "nmt_save_failures_total 0\n"] {
        assert!(metrics.contains(line), "no {line}");
    }

    shell("systemctl stop nmt-trace");
    assert_eq!(property("nmt-trace", "Result"), "success");
    shell("systemctl start nmt-trace");
    assert_ne!(serving(), daemon);
    let remembered = incidents();
    assert!(remembered.contains(&leak) && remembered.contains(&kill), "{remembered:?}");
    assert!(shell("nmt-trace query incidents").contains("killed by the OOM killer"));
}

#[test]
#[ignore = "only under `cargo xtask deploy`"]
fn an_upgrade_restarts_the_daemon_and_keeps_its_settings_and_files() {
    shell(&format!(r#"{DPKG} --install "$NMT_TRACE_TEST_RELEASED_DEB""#));
    let purge = PURGE;
    let old = configure_and_enable("state-size = '100M'\n");
    assert_eq!(page("/v1/incidents"), None, "the release has no such route");
    let mut subject = start_watched("before.scope", "steps");
    subject.step();
    subject.process.signal(libc::SIGKILL);
    let name = format!("_SIGKILL_{}_service.json", subject.pid());
    let saved = eventually("the release's snapshot", || {
        let mut files = fs::read_dir("/var/lib/nmt-trace").unwrap().map(|it| it.unwrap().path());
        files.find(|path| path.to_string_lossy().ends_with(&name))
    });
    let files = || [Path::new(CONFIG), &saved].map(|path| fs::read_to_string(path).unwrap());
    let before = files();

    shell(&format!(r#"{DPKG} --install "$NMT_TRACE_TEST_DEB""#));
    assert_ne!(serving(), old);
    assert_eq!(property("nmt-trace", "UnitFileState"), "enabled");
    let subject = start_watched("after.scope", "steps");
    subject.process.signal(libc::SIGKILL);
    assert_eq!(incident_of("after.scope").0["kind"], "signal");
    assert_eq!(files(), before);
    let report = shell(&format!("nmt-trace report --scale MB {}", saved.display()));
    assert!(report.contains("killed by signal 9") && report.contains("service (reserved=32MB"));

    drop(purge);
    assert_eq!(property("nmt-trace", "ActiveState"), "inactive");
    assert_eq!(
        shell("find /etc/systemd /etc/nmt-* /var/lib/nmt-* -name 'nmt-*' 2> /dev/null || true"),
        ""
    );
}

#[test]
#[ignore = "only under `cargo xtask deploy`"]
fn the_rpm_starts_restarts_and_stops_the_unit() {
    // On Debian, rpm's database does not know that there is a shell.
    let install = r#"rpm --upgrade --replacepkgs --nodeps --force-debian "$NMT_TRACE_TEST_RPM""#;
    shell(install);
    let erase = Cleanup(
        "journalctl -u nmt-trace -o cat -n 9 --no-pager; rpm --erase --force-debian nmt-trace; rm -r /etc/nmt-trace /var/lib/nmt-trace",
    );
    let first = configure_and_enable("state-size = '100M'\n");
    shell(install);
    assert_ne!(serving(), first);
    assert!(fs::read_to_string(CONFIG).unwrap().contains("100M"));
    drop(erase);
    assert_eq!(property("nmt-trace", "ActiveState"), "inactive");
    assert_eq!(shell("find /etc/systemd /usr/bin -name 'nmt-*'"), "");
}
