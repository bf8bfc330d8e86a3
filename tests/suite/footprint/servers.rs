//! Real servers that fork.

use std::fs;
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use nmt_trace_tests::{
    Lines, MIB, Program, Spawned, Trace, assert_near, children, eventually, free_port, http_get,
    proc_bytes, stdout_of, wait_for_port,
};
use tempfile::TempDir;

use crate::why;

const NOBODY: u32 = 65534;

/// The two servers share libraries, so each one's processes change the other's PSS as they come and go.
static ONE_SERVER: Mutex<()> = Mutex::new(());

/// It listens on a socket in its own directory only.
struct Postgres {
    server: Spawned,
    home: TempDir,
}

fn postgres_program(name: &str, home: &TempDir) -> Command {
    let version = fs::read_dir("/usr/lib/postgresql").unwrap().next().unwrap().unwrap();
    let mut command = Command::new(version.path().join("bin").join(name));
    command.uid(NOBODY).gid(NOBODY).current_dir(home).env_clear().env("PGDATA", "data");
    command.env("PGHOST", home.path()).env("PGDATABASE", "postgres");
    command
}

impl Postgres {
    fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        chown(&home, Some(NOBODY), None).unwrap();
        stdout_of(postgres_program("initdb", &home).args(["--no-sync", "--auth=trust"]));
        let mut command = postgres_program("postgres", &home);
        command.args(["-F", "-h", "", "--autovacuum=off", "--jit=off", "-k"]).arg(home.path());
        let server = Spawned::start(command.stderr(Stdio::null()));
        let is_ready = || postgres_program("pg_isready", &home).output().unwrap().status.success();
        eventually("PostgreSQL", || is_ready().then_some(()));
        Self { server, home }
    }

    fn program(&self, name: &str) -> Command {
        postgres_program(name, &self.home)
    }
}

impl Drop for Postgres {
    /// A kill would leave its System V segment behind.
    fn drop(&mut self) {
        self.server.signal(libc::SIGQUIT);
        self.server.wait();
    }
}

/// Stops the trace, checks its total against the sum of PSS, and returns the brief report.
#[track_caller]
fn brief_with_true_total(trace: Trace, root: u32) -> String {
    let pids = [children(root), vec![root]].concat();
    let sum = || pids.iter().map(|&pid| proc_bytes(pid, "smaps_rollup", "Pss")).sum::<u64>();
    // PSS moves as other processes map the same libraries, and the snapshot lies between these two.
    let (before, report, after) = (sum(), trace.stop(), sum());
    let brief = report.text(&["--brief"]);
    let total = brief.split_once("more: ").and_then(|it| it.1.split_once("MB in all"));
    let total: f64 = total.unwrap_or_else(|| panic!("{brief}")).0.parse().unwrap();
    let total = (total * MIB as f64) as u64;
    println!("{brief}\nThe sum of PSS was {before} bytes before, and {after} after.");
    assert_near("the total", total, total.clamp(before.min(after), before.max(after)), 0.02);
    assert!(brief.contains(&format!("and {} more: ", pids.len() - 1)), "{brief}");
    brief
}

#[test]
fn postgresql_counts_its_buffers_once_and_names_the_backend_that_balloons() {
    let _alone = ONE_SERVER.lock();
    let postgres = Postgres::start();
    let root = postgres.server.pid();
    stdout_of(postgres.program("pgbench").args(["--initialize", "--scale=3"]));
    let mut load = postgres.program("pgbench");
    load.args(["--select-only", "--client=6", "--rate=300", "--time=600"]);
    let load = Spawned::start(load.stdout(Stdio::null()).stderr(Stdio::null()));
    let mut psql = postgres.program("psql");
    let mut psql = Spawned::start(psql.arg("-qAtX").stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut answers = Lines::new(psql.child.stdout.take().unwrap());
    let mut ask = |query: &str| {
        writeln!(psql.child.stdin.as_ref().unwrap(), "{query};").unwrap();
        answers.read().unwrap()
    };
    let backend = ask("SELECT pg_backend_pid()");
    let clients = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT abalance%'";
    eventually("pgbench's clients", || (ask(clients) == "6").then_some(()));

    let trace = why(root);
    // A sort stays in memory while its cursor is open.
    let sort = "SELECT repeat(md5(n::text), 30) FROM generate_series(1, 100000) n ORDER BY 1";
    ask(&format!("SET work_mem = '1GB'; BEGIN; DECLARE rows CURSOR FOR {sort}; FETCH rows"));
    load.signal(libc::SIGSTOP);
    let brief = brief_with_true_total(trace, root);

    let first_ten = Vec::from_iter(brief.lines().take(10));
    let row = first_ten.iter().find(|line| line.trim_start().starts_with(&format!("{backend} ")));
    assert!(row.is_some_and(|row| row.contains("postgres: nobody postgres")), "{brief}");
    assert!(brief.contains(" x postgres: nobody postgres"), "{brief}");
}

#[test]
fn gunicorn_counts_what_it_preloaded_once_and_names_the_worker_that_unshares_it() {
    let _alone = ONE_SERVER.lock();
    let port = free_port();
    let mut command = Command::new("/usr/bin/python3");
    command.args(["-B", "-m", "gunicorn", "--preload", "--workers=4", "--timeout=0"]);
    command.args(["--log-level=error", &format!("--bind=127.0.0.1:{port}"), "--chdir"]);
    let master = Spawned::start(command.arg(Program::source("")).arg("preforked"));
    wait_for_port(port);
    eventually("the workers", || (children(master.pid()).len() == 4).then_some(()));
    let get = |path| String::from_utf8(http_get(port, path).unwrap().1).unwrap();
    get("/");

    let trace = why(master.pid());
    let worker = get("/scan");
    let brief = brief_with_true_total(trace, master.pid());
    let first_ten = Vec::from_iter(brief.lines().take(10)).join("\n");
    assert!(first_ten.contains(&format!("UNSHARED in python3 ({worker})")), "{brief}");
    assert!(first_ten.contains("3 x python3") && brief.contains("gc.freeze()"), "{brief}");
}
