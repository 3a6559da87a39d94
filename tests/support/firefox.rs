//! Headless Firefox, driven through Marionette, its own form of WebDriver.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Child;

use serde_json::{Value, json};

use super::tab::Tab;
use super::{DEADLINE, Sandbox, eventually};

/// It chooses a free port, and can reach no host by name.
const PREFERENCES: &str = r#"
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
"#;

/// Its sandbox ends it.
pub struct Firefox {
    process: Child,
    link: BufReader<TcpStream>,
    window: PathBuf,
}

impl Firefox {
    pub fn start(sandbox: &Sandbox) -> Self {
        sandbox.must("type firefox-esr && mkdir firefox");
        fs::write(sandbox.path("firefox/user.js"), PREFERENCES).unwrap();
        let script = "exec firefox-esr --headless --marionette --no-remote --profile firefox \
                      --window-size 1400,1100 >firefox.log 2>&1";
        let process = sandbox.command(script).spawn().unwrap();
        let link = eventually(|| {
            let port = fs::read_to_string(sandbox.path("firefox/MarionetteActivePort"));
            let port: u16 = (port.unwrap_or_default().trim().parse()).map_err(|_| "no port")?;
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map_err(|error| error.to_string())
        });
        link.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut firefox = Self {
            process,
            link: BufReader::new(link),
            window: sandbox.path("window.html"),
        };
        assert_eq!(firefox.next_message()["marionetteProtocol"], 3);
        firefox.call("WebDriver:NewSession", json!({}));
        firefox
    }

    fn next_message(&mut self) -> Value {
        let mut length = Vec::new();
        self.link.read_until(b':', &mut length).unwrap();
        assert_eq!(length.pop(), Some(b':'), "firefox has gone");
        let mut text = vec![0; serde_json::from_slice(&length).unwrap()];
        self.link.read_exact(&mut text).unwrap();
        serde_json::from_slice(&text).unwrap()
    }

    #[track_caller]
    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let call = json!([0, 1, method, parameters]).to_string();
        let frame = format!("{}:{call}", call.len());
        self.link.get_mut().write_all(frame.as_bytes()).unwrap();
        let mut reply = self.next_message();
        assert!(reply[2].is_null(), "{call}: {reply}");
        reply[3]["value"].take()
    }

    #[track_caller]
    fn act(&mut self, device: &str, actions: Value) {
        let source = json!({"type": device, "id": device, "actions": actions});
        self.call("WebDriver:PerformActions", json!({"actions": [source]}));
    }
}

impl Tab for Firefox {
    /// No window is narrower than 500 pixels, so the page stands in a frame.
    fn open_at(&mut self, file: &Path, (width, height): (u32, u32)) {
        let frame = format!(
            "<!DOCTYPE html><iframe src='file://{}' width={width} height={height} \
             style='position: fixed; inset: 0; border: 0'></iframe>",
            file.display()
        );
        fs::write(&self.window, frame).unwrap();
        let url = format!("file://{}", self.window.display());
        self.call("WebDriver:Navigate", json!({"url": url}));
        self.call("WebDriver:SwitchToFrame", json!({"id": 0}));
        self.value("focus()");
    }

    #[track_caller]
    fn value(&mut self, expression: &str) -> Value {
        let script = json!({"script": "return eval(arguments[0])", "args": [expression]});
        self.call("WebDriver:ExecuteScript", script)
    }

    fn click_at(&mut self, [x, y]: [f64; 2]) {
        let actions = json!([
            {"type": "pointerMove", "x": x as i32, "y": y as i32},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.act("pointer", actions);
    }

    fn press(&mut self, key: &str) {
        let code = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e006}",
            "Escape" => "\u{e00c}",
            "ArrowLeft" => "\u{e012}",
            _ => key,
        };
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": code}));
        self.act("key", json!(actions));
    }
}

impl Drop for Firefox {
    /// Only once it has ended does it stop writing into the sandbox.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.call("Marionette:Quit", json!({}));
            let _ = self.process.wait();
        }
    }
}
