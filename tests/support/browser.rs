//! Headless Chromium, driven through its DevTools pipe with real mouse and key events.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crossbeam_channel::{Receiver, unbounded};
use serde_json::{Value, json};

use super::tab::Tab;
use super::{DEADLINE, Sandbox, is_root};

/// Its sandbox ends it.
pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Value,
    calls: u64,
    events: Vec<Value>,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        let unguarded = if is_root() { "--no-sandbox" } else { "" };
        let mut command = sandbox.command(&format!(
            "exec chromium --headless {unguarded} --disable-gpu --disable-quic --no-first-run \
             --disable-background-networking --disable-component-update --disable-sync \
             --disable-dev-shm-usage --user-data-dir=profile --window-size=1280,900 \
             --remote-debugging-pipe 3<&0 4>&1 </dev/null >chromium.log 2>&1"
        ));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (sender, messages) = unbounded();
        let texts = BufReader::new(process.stdout.take().unwrap()).split(0);
        std::thread::spawn(move || {
            for text in texts.map_while(Result::ok) {
                let _ = sender.send(serde_json::from_slice(&text).unwrap());
            }
        });
        let mut browser = Self {
            process,
            messages,
            session: Value::Null,
            calls: 0,
            events: Vec::new(),
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", tab)["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    #[track_caller]
    fn next_message(&self) -> Value {
        let message = self.messages.recv_timeout(DEADLINE);
        message.expect("chromium does not answer; scripts/setup-browser installs it")
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        let pipe = self.process.stdin.as_mut().unwrap();
        pipe.write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.next_message();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{call}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    #[track_caller]
    pub fn open(&mut self, file: &Path) {
        self.go_to(&format!("file://{}", file.display()));
    }

    #[track_caller]
    pub fn go_to(&mut self, url: &str) {
        // The blank page's own load must not be taken for this one's.
        self.value("0");
        self.events.clear();
        self.call("Page.navigate", json!({"url": url}));
        while self.events_named("Page.loadEventFired").is_empty() {
            self.events.push(self.next_message());
        }
    }

    fn events_named(&self, name: &str) -> Vec<&Value> {
        let events = self.events.iter();
        events.filter(|event| event["method"] == name).collect()
    }

    /// Since it was opened, the page has fetched nothing, opened no dialog and met no error.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        self.value("0");
        let requests = self.events_named("Network.requestWillBeSent");
        assert_eq!(requests.len(), 1, "{requests:#?}");
        for name in [
            "Runtime.exceptionThrown",
            "Log.entryAdded",
            "Page.javascriptDialogOpening",
        ] {
            assert_eq!(self.events_named(name), Vec::<&Value>::new());
        }
    }

    #[track_caller]
    pub fn type_in(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Writes a PNG file.
    pub fn screenshot(&mut self, file: &Path) {
        let picture = self.call("Page.captureScreenshot", json!({}));
        let mut decoder = Command::new("base64");
        decoder.arg("-d").stdin(Stdio::piped());
        let mut decoder = (decoder.stdout(File::create(file).unwrap()).spawn()).unwrap();
        let text = picture["data"].as_str().unwrap().as_bytes();
        decoder.stdin.take().unwrap().write_all(text).unwrap();
        assert!(decoder.wait().unwrap().success());
    }

    /// `light` or `dark`
    pub fn prefer(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }

    /// The page is styled for paper from now on.
    pub fn preview_print(&mut self) {
        self.call("Emulation.setEmulatedMedia", json!({"media": "print"}));
    }
}

impl Tab for Browser {
    fn open_at(&mut self, file: &Path, (width, height): (u32, u32)) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        // A phone's scroll bar takes no room.
        self.call("Emulation.setScrollbarsHidden", json!({"hidden": true}));
        self.open(file);
    }

    #[track_caller]
    fn value(&mut self, expression: &str) -> Value {
        let options =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", options);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    fn click_at(&mut self, [x, y]: [f64; 2]) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn press(&mut self, key: &str) {
        let (text, code) = match key {
            "Tab" => ("", 9),
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            "F1" => ("", 112),
            "F5" => ("", 116),
            "F9" => ("", 120),
            "F10" => ("", 121),
            _ if key.chars().count() == 1 => (key, 0),
            _ => ("", 0),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "code": key, "text": text,
                "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    /// Chromium exits when its pipe closes, and only then stops writing into the sandbox.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        if !std::thread::panicking() {
            let _ = self.process.wait();
        }
    }
}
