//! Headless Chromium on local files, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::{Spawned, eventually};

pub struct Browser {
    /// Exceptions, console errors and requests for anything but the page itself.
    pub complaints: Vec<Value>,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _process: Spawned,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().expect("a temporary directory");
        let mut command = Command::new("sh");
        // The pipe is descriptors 3 and 4. Root gets no sandbox, and no name resolves.
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"]);
        command.args(["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]);
        command.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
        command.args([
            "--window-size=1280,900",
            &format!("--user-data-dir={}", profile.path().display()),
        ]);
        let mut process = Spawned::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut browser = Self {
            complaints: Vec::new(),
            requests: process.child.stdin.take().expect("a piped stdin"),
            replies: BufReader::new(process.child.stdout.take().expect("a piped stdout")),
            session: None,
            _process: process,
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Returns once the page has loaded.
    #[track_caller]
    pub fn open(&mut self, file: &Path) {
        let url = format!("file://{}", file.display());
        self.call("Page.navigate", json!({"url": url}));
        let loaded =
            format!("document.readyState == 'complete' && location.href == {}", json!(url));
        eventually("the page", || self.evaluate(&loaded).as_bool()?.then_some(()));
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", request);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.requests.write_all(format!("{request}\0").as_bytes()).expect("Chromium is running");
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).expect("read from Chromium");
            bytes.pop().expect("Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).expect("a JSON message");
            match message["method"].as_str() {
                None => {
                    assert!(message["error"].is_null(), "{method}: {message}");
                    return message["result"].take();
                }
                Some("Network.requestWillBeSent") if message["params"]["type"] == "Document" => {}
                Some(
                    "Network.requestWillBeSent" | "Runtime.exceptionThrown" | "Log.entryAdded",
                ) => {
                    self.complaints.push(message);
                }
                Some(_) => {}
            }
        }
    }
}
