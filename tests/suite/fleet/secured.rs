//! Replicas in containers, daemons and a Prometheus behind TLS, and an operator's target labels.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nmt_trace_tests::{
    Cgroup, Daemon, Program, Spawned, Subject, eventually, free_port, nmt_trace, stdout_of,
    wait_for_port, workspace_root,
};
use serde_json::{Value, json};

use crate::{assert_fails, service, text_with};

/// Of the password `p@ss/w%rd`.
const BCRYPT: &str = "$2b$04$0hRthsMeJCs8m5dTXBseLOue5iuapRBD2v8gmCbpQdAgLT2cQRs/G";

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for 127.0.0.1.
fn make_certificates(folder: &Path) {
    let script =
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem &&
        $new -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    stdout_of(Command::new("sh").args(["-c", script]).current_dir(folder));
}

/// A daemon that alone sees containerd's file for the pod's container `id`.
fn daemon(host: &Cgroup, id: &str, pod: &str, folder: &Path) -> Daemon {
    let options = "--investigate --growth-window=6s --min-growth=1M --investigate-for=12s \
        --token-file=token --tls-cert=cert.pem --tls-key=key.pem --cgroup";
    let options = Vec::from_iter(options.split_whitespace().chain(host.path().to_str()));
    let home = tempfile::tempdir().unwrap();
    // Only a guest can have a real OOM kill, so this one is from an earlier run.
    let kill = json!({
        "at": jiff::Timestamp::now(), "kind": "oom", "pid": 7, "comm": "db", "text": "killed",
        "service": &id[12..23], "workload": "shop/db/postgres",
    });
    fs::create_dir(home.path().join("state")).unwrap();
    fs::write(home.path().join("state/incidents.jsonl"), kill.to_string()).unwrap();
    let inner = Daemon::command(home.path(), &options);
    let config = json!({ "annotations": {
        "io.kubernetes.cri.sandbox-namespace": "shop",
        "io.kubernetes.cri.sandbox-name": pod,
        "io.kubernetes.cri.container-name": "app",
    }});
    let script = format!(
        r#"mount -t tmpfs none /run && bundle=/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id} &&
           mkdir -p $bundle && echo "$0" > $bundle/config.json && exec "$@""#
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script, &config.to_string()]).current_dir(folder);
    Daemon::run(command.arg(inner.get_program()).args(inner.get_args()), home)
}

fn prometheus(port: u16, daemons: &[Daemon], folder: &Path) -> Spawned {
    let targets = Vec::from_iter(daemons.iter().map(|it| format!("127.0.0.1:{}", it.port)));
    // An operator's labels, which take the names of ours.
    let labels = json!({ "service": "nmt-trace", "workload": "agents", "namespace": "monitoring" });
    let config = json!({
        "global": { "scrape_interval": "1s" },
        "scrape_configs": [{
            "job_name": "pods",
            "scheme": "https",
            "tls_config": { "ca_file": "ca.pem" },
            "authorization": { "credentials_file": "token" },
            "static_configs": [{ "targets": targets, "labels": labels }],
        }],
    });
    let web = json!({
        "tls_server_config": { "cert_file": "cert.pem", "key_file": "key.pem" },
        "basic_auth_users": { "me": BCRYPT },
    });
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    fs::write(folder.join("web.yml"), web.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--web.config.file=web.yml"]);
    command.args(["--storage.tsdb.path=data", &format!("--web.listen-address=127.0.0.1:{port}")]);
    let server = Spawned::start(command.current_dir(folder).stderr(Stdio::null()));
    wait_for_port(port);
    server
}

#[test]
fn one_leak_on_two_of_three_hosts_is_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path();
    make_certificates(folder);
    fs::write(folder.join("token"), "s3cret\n").unwrap();
    let hosts = [(); 3].map(|()| Cgroup::create());
    let ids = ["a1", "b2", "c3"].map(|it| it.repeat(32));
    let containers =
        [0, 1, 2].map(|at| hosts[at].child(&format!("cri-containerd-{}.scope", ids[at])));
    // The third replica does not leak.
    let mut replicas = [(0, "doomed"), (1, "doomed"), (2, "steps")].map(|(at, case)| {
        Subject::start(containers[at].enter(Program::new("service.c").command().arg(case)))
    });
    let pods = ["web-7d9f8b6c5d-x2x4q", "web-7d9f8b6c5d-k8s7w", "web-5c6b4f9d87-7fjq2"];
    let mut daemons = [0, 1, 2].map(|at| daemon(&hosts[at], &ids[at], pods[at], folder));
    let port = free_port();
    let _server = prometheus(port, &daemons, folder);
    replicas.iter_mut().for_each(Subject::resume);

    let curl = |url: String, options: &[&str]| {
        let mut command = Command::new("curl");
        command.args(["-sS", "--noproxy", "*", "--cacert", "ca.pem", &url]).args(options);
        stdout_of(command.current_dir(folder))
    };
    let page = |path: &str| format!("https://127.0.0.1:{}{path}", daemons[0].port);
    for wrong in [&[][..], &["-H", "Authorization: Bearer s3cre"]] {
        assert!(curl(page("/v1/incidents"), wrong).contains("needs the daemon's bearer token"));
    }
    assert_eq!(curl(page("/healthz"), &[]), "ok\n");

    let fleet = |user: &str, options: &str| {
        let mut command = nmt_trace();
        command.args(["fleet", "--prometheus", &format!("https://{user}127.0.0.1:{port}")]);
        command.args(options.split_whitespace()).current_dir(folder).env("NO_PROXY", "*");
        command
    };
    let me = "me:p%40ss%2Fw%25rd@";
    assert_fails(&mut fleet(me, ""), "name its CA with --ca-file");
    assert_fails(fleet("", "").env("SSL_CERT_FILE", "ca.pem"), "401");
    assert_fails(&mut fleet(me, "--token-file=token"), "give only one");

    // The daemon is no Prometheus, but says so only to one who has its token.
    for (options, status) in [(&[][..], "401"), (&["--token-file=token"], "404")] {
        let mut command = nmt_trace();
        command.args(["fleet", "--ca-file=ca.pem", "--prometheus", &page("")]).args(options);
        assert_fails(command.current_dir(folder).env("NO_PROXY", "*"), &format!(" {status} "));
    }

    for daemon in &mut daemons[..2] {
        let (line, _) = daemon.saved("investigated");
        assert!(line.contains("a leak"), "{line}");
    }
    // On a busy machine a scrape can time out, and its host is then down for a second.
    let summary = |options: &str, ready: &dyn Fn(&Value) -> bool| -> Value {
        let options = format!("--ca-file=ca.pem --format=json --since=8s {options}");
        eventually("a summary of three hosts", || {
            let summary = serde_json::from_slice(&fleet(me, &options).output().unwrap().stdout);
            summary.ok().filter(|it: &Value| it["hosts_compared"] == 3 && ready(it))
        })
    };
    let all = summary("", &|it| it["leaks"][0]["hosts"].as_u64() >= Some(2));
    let count = |list: &str| all[list].as_array().unwrap().len();
    assert_eq!([count("leaks"), count("services")], [1, 1], "{all}");
    let rates = daemons[..2].iter().map(|daemon| {
        let incidents: Value = daemon.query("incidents --format json").parse().unwrap();
        incidents[0]["bytes_per_hour"].as_u64().unwrap()
    });
    let leak = &all["leaks"][0];
    assert!(leak["hosts"] == 2 && leak["bytes_per_hour"] == rates.sum::<u64>(), "{leak}");
    let web = service(&all, "shop/web/app");
    assert!(web["hosts"] == 3 && web["total"]["resident"]["delta"].as_i64() > Some(0), "{web}");
    assert_eq!(all["growers"][0]["service"], "shop/web/app");
    for (name, hosts) in [("shop/web/app", 3), (&ids[0][..12], 1)] {
        assert_eq!(summary(&format!("--service={name}"), &|_| true)["services"][0]["hosts"], hosts);
    }
    let header = "Authorization: Basic bWU6cEBzcy93JXJk";
    let text = text_with("Hosts: 3 up", fleet("", "--ca-file=ca.pem --header").arg(header));
    let lines = Vec::from_iter(text.lines().filter(|it| it.contains("remember_request")));
    let [line] = lines[..] else { panic!("not one line for the leak: {text}") };
    assert!(
        line.contains("shop/web/app: remember_request (service.c:") && line.ends_with("on 2 hosts")
    );

    assert_eq!(text.matches("Z  shop/db/postgres on ").count(), 3, "{text}");

    let dashboard = fs::read_to_string(workspace_root().join("packaging/grafana.json")).unwrap();
    for panel in dashboard.parse::<Value>().unwrap()["panels"].as_array().unwrap() {
        let query = format!("query={}", panel["targets"][0]["expr"].as_str().unwrap());
        let url = format!("https://127.0.0.1:{port}/api/v1/query");
        let series = eventually(&query, || {
            let answer = curl(url.clone(), &["-H", header, "--data-urlencode", &query]);
            let answer: Value = answer.parse().unwrap();
            assert_eq!(answer["status"], "success", "{query}: {answer}");
            answer["data"]["result"].get(0).cloned()
        });
        if query.contains("by (service") {
            let name = series["metric"]["service"].as_str().unwrap();
            assert!(name.starts_with("shop/"), "{query}: {series}");
        }
    }

    replicas[0].process.signal(libc::SIGUSR1);
    let (line, last) = daemons[0].saved("exited with status 3 after growing by");
    assert!(line.contains("_exit_") && line.contains("in remember_request"), "{line}");
    assert_eq!(last["findings"][0]["frame"]["function"], "remember_request");
    let incidents: Value = daemons[0].query("incidents --format json").parse().unwrap();
    let kinds = [0, 1].map(|at| [&incidents[at]["kind"], &incidents[at]["workload"]]);
    assert_eq!(json!(kinds), json!([["exit", "shop/web/app"], ["leak", "shop/web/app"]]));
}
