//! Three daemons and a real Prometheus; and the files that we ship for both.

#[path = "fleet/mocks.rs"]
mod mocks;
#[path = "fleet/secured.rs"]
mod secured;

use std::fs;
use std::process::{Command, Stdio};

use nmt_trace_tests::{
    Cgroup, Daemon, MIB, Program, Spawned, Subject, Trace, eventually, free_port, http_get,
    nmt_trace, stdout_of, tracer_path, workspace_root,
};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Prometheus {
    port: u16,
    _server: Spawned,
    _home: TempDir,
}

impl Prometheus {
    fn scraping(ports: &[u16], options: &[&str]) -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let targets: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "global": { "scrape_interval": "1s" },
            "rule_files": [workspace_root().join("packaging/alerts.yml")],
            "scrape_configs": [{ "job_name": "hosts", "static_configs": [{ "targets": targets }] }],
        });
        fs::write(home.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command
            .current_dir(&home)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).args(options);
        let server = Spawned::start(command.stderr(Stdio::null()));
        eventually("Prometheus", || {
            http_get(port, "/-/ready").filter(|(status, _)| *status == 200)
        });
        Self { port, _server: server, _home: home }
    }

    /// Waits for a summary of which `ready` holds. On a busy machine a scrape can time out, and any
    /// host is then down for a second.
    #[track_caller]
    fn summary(&self, since: &str, ready: impl Fn(&Value) -> bool) -> Value {
        eventually("the fleet's summary", || {
            let output =
                fleet(self.port).args(["--format=json", "--since", since]).output().unwrap();
            serde_json::from_slice(&output.stdout).ok().filter(&ready)
        })
    }
}

fn fleet(port: u16) -> Command {
    let mut command = nmt_trace();
    command
        .args(["fleet", "--prometheus", &format!("http://127.0.0.1:{port}")])
        .env("NO_PROXY", "*");
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, cause: &str) {
    let report = Trace::spawn(command).wait();
    assert_eq!((report.status.code(), report.stdout.as_str()), (Some(1), ""), "{}", report.stderr);
    assert!(report.stderr.contains(cause), "{}", report.stderr);
}

/// Runs `fleet` until its text has `news`.
#[track_caller]
fn text_with(news: &str, fleet: &mut Command) -> String {
    eventually(news, || {
        String::from_utf8(fleet.output().unwrap().stdout).ok().filter(|it| it.contains(news))
    })
}

fn service<'a>(summary: &'a Value, name: &str) -> &'a Value {
    let services = summary["services"].as_array().unwrap();
    services.iter().find(|service| service["name"] == name).expect(name)
}

#[test]
fn a_leak_is_found_across_three_hosts() {
    let hosts = [(); 3].map(|()| Cgroup::create());
    let start = |host: &Cgroup, case, name| {
        Subject::start(host.enter(Program::new("service.c").command().args([case, name])))
    };
    let mut quiet = hosts.each_ref().map(|host| start(host, "steps", "quiet"));
    let mut leaky = start(&hosts[0], "leak", "leaky");
    let mut hasty = start(&hosts[1], "hasty", "hasty");
    // On a busy machine the hasty one does not get 25% of a core, so its probes cannot take that.
    let [mut first, mut second, third] = [(0, "25%"), (1, "2%"), (2, "25%")].map(|(at, budget)| {
        let options = "--investigate --growth-window=6s --min-growth=1M --investigate-for=20s";
        let options = options.split(' ').chain(["--investigate-overhead", budget]);
        Daemon::on(&hosts[at], &Vec::from_iter(options))
    });
    for subject in &mut quiet {
        subject.step();
    }
    let prometheus = Prometheus::scraping(&[first.port, second.port, third.port], &[]);
    leaky.resume();
    hasty.resume();

    let (line, books) = second.saved("investigated hasty");
    assert!(line.contains("a leak") && line.contains("in grow_pool"), "{line}");
    assert_eq!(books["bursts"]["budget"], 0.02, "{}", books.0);
    assert_eq!(second.books(hasty.pid())["level"], "maps");
    drop(hasty);

    let (line, books) = first.saved("investigated leaky");
    assert!(line.contains("a leak") && line.contains("in remember_request"), "{line}");
    assert_eq!(books["malloc_state"], "estimated");
    let named = |site: &Value| {
        site["verdict"] == "leak" && site["stack"].to_string().contains("remember_request")
    };
    assert!(books["sites"].as_array().unwrap().iter().any(named), "{}", books.0);
    assert_eq!(first.books(leaky.pid())["level"], "maps");

    // Until the next scrape, the hasty one is still there, and may be the faster.
    let all_compared = |summary: &Value| {
        summary["hosts_compared"] == 3 && !summary["growers"].to_string().contains("hasty")
    };
    let summary = prometheus.summary("8s", all_compared);
    let grower = &summary["growers"][0];
    assert_eq!((&grower["service"], &grower["category"]), (&json!("leaky"), &json!("Allocator")));
    assert_eq!(grower["instance"], format!("127.0.0.1:{}", first.port));
    let pools = &service(&summary, "quiet")["categories"]["service"];
    assert_eq!(pools["resident"], json!({ "now": 96 * MIB, "delta": 0 }));
    assert_eq!(pools["peak_committed"], 32 * MIB);
    assert_eq!(service(&summary, "quiet")["threads"]["now"], 3);

    let young = prometheus.summary("1h", all_compared);
    assert!(young["since_seconds"].as_u64().unwrap() < 600 && young["notices"] != json!([]));
    assert_eq!(young["growers"][0]["service"], "leaky");
    assert_fails(
        fleet(prometheus.port).arg("--service=x\"} or up{a=\"\\"),
        "reports a service named",
    );

    let log = third.trace.stop().stderr;
    assert!(!log.contains("investigating"), "one step is no growth: {log}");
    let stopped = format!("127.0.0.1:{}", third.port);
    let summary = prometheus.summary("8s", |summary| {
        summary["hosts_compared"] == 2 && summary["hosts_down"][0]["instance"] == stopped
    });
    let pools = &service(&summary, "quiet")["categories"]["service"];
    assert_eq!(
        pools["resident"],
        json!({ "now": 64 * MIB, "delta": 0 }),
        "an outage frees nothing"
    );
    let text = eventually("the text of two hosts", || {
        let text =
            text_with("Hosts: 2 up", fleet(prometheus.port).args(["--since=8s", "--scale=MB"]));
        text.contains("leaky on").then_some(text)
    });
    println!("{text}");
    let line =
        |start: &str| text.lines().find(|line| line.trim_start().starts_with(start)).expect(start);
    assert_eq!(line("Hosts:"), "Hosts: 2 up, 1 down");
    assert!(line("down:").ends_with(&format!("({stopped})")));
    assert!(line("+").contains("MB  leaky on "));

    first.trace.stop();
    second.trace.stop();
    eventually("the last scrapes", || {
        (!fleet(prometheus.port).output().unwrap().status.success()).then_some(())
    });
    assert_fails(&mut fleet(prometheus.port), "every host is down");
}

#[test]
fn a_server_that_cannot_answer_is_explained() {
    assert_fails(&mut fleet(free_port()), "cannot reach Prometheus at http://127.0.0.1:");
    assert_fails(&mut fleet(Prometheus::scraping(&[], &[]).port), "has no nmt-trace metrics");
    let starved = Prometheus::scraping(&[], &["--query.max-samples=0"]);
    assert_fails(&mut fleet(starved.port), "too many samples");
    let cgroup = Cgroup::create();
    let daemon = Daemon::on(&cgroup, &[]);
    assert_fails(&mut fleet(daemon.port), "did not answer as Prometheus does (HTTP 404");
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let tests = workspace_root().join("packaging/alerts.test.yml");
    assert!(
        stdout_of(Command::new("promtool").args(["test", "rules"]).arg(tests)).contains("SUCCESS")
    );
}

fn unit() -> String {
    fs::read_to_string(workspace_root().join("packaging/nmt-trace.service")).unwrap()
}

#[test]
fn systemd_accepts_the_unit() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("nmt-trace.service");
    fs::write(&path, unit().replace("/usr/bin/nmt-trace", tracer_path().to_str().unwrap()))
        .unwrap();
    let report =
        Trace::spawn(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(path)).wait();
    assert!(report.status.success() && !report.stderr.contains("nmt-trace"), "{}", report.stderr);
}

#[test]
fn the_units_capabilities_and_the_shipped_file_suffice_for_another_users_process() {
    let unit = unit();
    let kept = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let kept = kept.to_lowercase().replace("cap_", ",+").replace(' ', "");
    let home = tempfile::tempdir().unwrap();
    fs::copy(Program::new("service.c").build(), home.path().join("service")).unwrap();
    let mut command = Command::new("setpriv");
    command.arg("--reuid=65534").arg(home.path().join("service")).arg("steps");
    let mut subject = Subject::start(&mut command);

    // The settings that the file shows as comments.
    let (pid, file) = (subject.pid().to_string(), tempfile::NamedTempFile::new().unwrap());
    let shipped = fs::read_to_string(workspace_root().join("packaging/daemon.toml")).unwrap();
    let is_setting = |line: &&str| line.contains(" = ") && !line.starts_with(' ');
    let defaults = shipped.lines().filter_map(|line| line.strip_prefix("# ")).filter(is_setting);
    fs::write(&file, defaults.collect::<Vec<_>>().join("\n")).unwrap();
    let inner =
        Daemon::command(home.path(), &["--pid", &pid, "--config", file.path().to_str().unwrap()]);
    let mut command = Command::new("setpriv");
    command.args(["--no-new-privs", &format!("--bounding-set=-all{kept}")]);
    let daemon = Daemon::run(command.arg(inner.get_program()).args(inner.get_args()), home);

    daemon.query(&format!("{pid} level=detail"));
    subject.step();
    subject.step();
    let books = daemon.books(subject.pid());
    books.assert_balanced();
    assert_eq!(books.of("service", "malloc.bytes"), 3 * MIB);
    assert!(books["sites"].to_string().contains("remember_request"), "{}", books.0);
}
