//! A headless Chromium, driven by its DevTools protocol over a pipe.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --remote-debugging-pipe";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    directory: TempDir,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
}

impl Browser {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        // Chromium reads commands from descriptor 3 and answers on 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"])
            .args(FLAGS.split(' '))
            .arg(format!("--user-data-dir={}", directory.path().join("profile").display()))
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::channel();
        let output = BufReader::new(process.stdout.take().unwrap());
        thread::spawn(move || {
            let texts = output.split(0).map_while(Result::ok);
            texts
                .map(|text| serde_json::from_slice(&text).unwrap())
                .try_for_each(|m| sender.send(m))
        });

        let mut browser =
            Self { process, messages, directory, session: None, calls: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        // A screenshot of the whole page has no scrollbar, and would be laid out wider.
        browser.call("Emulation.setScrollbarsHidden", json!({"hidden": true}));
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut command = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\0").as_bytes()).expect("is chromium installed?");
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, html: &str) {
        let path = self.directory.path().join(format!("{}.html", self.calls));
        fs::write(&path, html).unwrap();
        self.events.clear();
        let url = format!("file://{}", path.display());
        self.call("Page.navigate", json!({"url": url}));
        let (loaded, start) = (format!("{url} complete"), Instant::now());
        while self.evaluate("`${location.href} ${document.readyState}`") != loaded {
            assert!(start.elapsed() < PATIENCE, "{url} did not load");
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn set_screen(&mut self, width: u32, height: u32, scheme: &str) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// The text of each element that is displayed and matches `selector`.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            format!("{all}.filter(e => e.checkVisibility()).map(e => e.textContent.trim())");
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    /// `'\t'` is the Tab key and `'\r'` is Enter.
    pub fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            let name = match key {
                '\t' => "Tab".to_owned(),
                '\r' => "Enter".to_owned(),
                _ => key.to_string(),
            };
            let code = u32::from(key.to_ascii_uppercase());
            for kind in ["keyDown", "keyUp"] {
                let event =
                    json!({"type": kind, "key": name, "text": key, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    /// The parameters of each event of this name since the page was opened.
    pub fn events(&self, method: &str) -> Vec<&Value> {
        let named = self.events.iter().filter(|event| event["method"] == method);
        named.map(|event| &event["params"]).collect()
    }

    /// The whole page, as a PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let shot = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    fn receive(&self) -> Value {
        self.messages.recv_timeout(PATIENCE).expect("chromium did not answer; is it installed?")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends by itself when its commands do, and takes its helper processes with it.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
