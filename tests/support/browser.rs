//! Headless Chromium on local files, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::{Spawned, eventually, stdout_of};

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

    /// What a reader sees in the first element that `selector` matches.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().expect("an HTML element").into()
    }

    /// The same for every match.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!("{all}.map(element => element.innerText)"));
        serde_json::from_value(texts).expect("HTML elements")
    }

    /// Presses a key by its name in the DOM, such as `Escape`.
    #[track_caller]
    pub fn press(&mut self, key: &str) {
        // A button is pressed by the character, not by the key.
        let text = if key == "Enter" { "\r" } else { "" };
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "text": text}));
        self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
    }

    /// Replaces a field's text at one stroke, with no key pressed.
    #[track_caller]
    pub fn paste(&mut self, selector: &str, text: &str) {
        let field = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{field}.focus(), {field}.select()"));
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Moves the mouse over an element, `across` its width from 0 to 1.
    #[track_caller]
    pub fn hover(&mut self, selector: &str, across: f64) {
        let element = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{element}.scrollIntoView()"));
        let area = self.evaluate(&format!("{element}.getBoundingClientRect().toJSON()"));
        let edge = |name: &str| area[name].as_f64().expect("a length");
        let (x, y) = (edge("x") + across * edge("width"), edge("y") + edge("height") / 2.0);
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y}));
    }

    /// Lays pages out as a phone of this width in CSS pixels does.
    pub fn be_phone(&mut self, width: u32) {
        let screen = json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": true});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// For the pages opened from now on. `evaluate` still works.
    pub fn disable_scripts(&mut self) {
        self.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    }

    /// Prints the page with the default settings, which leave backgrounds out.
    #[track_caller]
    pub fn print_to(&mut self, pdf: &Path) {
        let encoded = pdf.with_extension("base64");
        let printed = self.call("Page.printToPDF", json!({}));
        std::fs::write(&encoded, printed["data"].as_str().expect("a PDF")).expect("save the PDF");
        let decode = r#"base64 --decode "$1" > "$2""#;
        stdout_of(Command::new("sh").args(["-c", decode, "sh"]).args([&encoded, pdf]));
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
