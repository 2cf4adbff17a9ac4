//! A headless Chromium, driven by its DevTools protocol over a pipe.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::DEADLINE;

/// A test changes the address faster than Chromium lets a page, which it calls flooding.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-ipc-flooding-protection --remote-debugging-pipe";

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
        browser.set_screen(1280, 800, "light");
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut answer = self.answer(method, parameters);
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    fn answer(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut command = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\0").as_bytes()).expect("is chromium installed?");
        loop {
            let message = self.receive();
            if message["id"] == self.calls {
                return message;
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, html: &str) {
        let path = self.directory.path().join(format!("{}.html", self.calls));
        fs::write(&path, html).unwrap();
        self.visit(&format!("file://{}", path.display()));
    }

    /// Loads it afresh, as from a link that someone sent.
    pub fn visit(&mut self, url: &str) {
        for url in ["about:blank", url] {
            self.events.clear();
            self.call("Page.navigate", json!({"url": url}));
            self.until(&format!(
                "location.href == {} && document.readyState == 'complete'",
                json!(url)
            ));
        }
    }

    /// Waits until `condition` holds. It may fail while a page loads.
    #[track_caller]
    pub fn until(&mut self, condition: &str) {
        let (start, parameters) =
            (Instant::now(), json!({"expression": format!("!!({condition})")}));
        while self.answer("Runtime.evaluate", parameters.clone())["result"]["result"]["value"]
            != true
        {
            assert!(start.elapsed() < DEADLINE, "never {condition}: {:?}", self.texts("body"));
            thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn until_shown(&mut self, selector: &str, words: &str) {
        self.until(&format!(
            "{}.some(text => text.includes({}))",
            texts(&json!(selector).to_string()),
            json!(words)
        ));
    }

    /// Clicks the element that matches `selector` and reads `text`, with the mouse.
    pub fn click(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let place = self.evaluate(&format!(
            "{{ const it = [...document.querySelectorAll({selector})].find(e => e.textContent == {text});
               it.scrollIntoView({{block: 'center'}});
               const {{x, y, height}} = it.getClientRects()[0];
               [x + 3, y + height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn set_screen(&mut self, width: u32, height: u32, scheme: &str) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
        // The page hears of its new size with the next frame.
        let frame = "new Promise(requestAnimationFrame)";
        self.call("Runtime.evaluate", json!({"expression": frame, "awaitPromise": true}));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// The text of each element that is displayed and matches `selector`.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.evaluate(&texts(&json!(selector).to_string()))).unwrap()
    }

    /// The displayed cells under a heading, without those of totals.
    pub fn column(&mut self, section: &str, title: &str) -> Vec<String> {
        let heading = json!(format!("#{section} th[data-title='{title}']"));
        // In one step, since a live page may add columns of rates at any time.
        let place = format!("document.querySelector({heading}).cellIndex + 1");
        let cells = format!("`#{section} tbody td:nth-child(${{{place}}})`");
        serde_json::from_value(self.evaluate(&texts(&cells))).unwrap()
    }

    pub fn numbers(&mut self, section: &str, title: &str) -> Vec<u64> {
        let cells = self.column(section, title);
        cells.iter().map(|cell| cell.replace(',', "").parse().unwrap()).collect()
    }

    /// `'\t'` is the Tab key, `'\r'` is Enter and `'\x08'` is Backspace.
    pub fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            let name = match key {
                '\t' => "Tab".to_owned(),
                '\r' => "Enter".to_owned(),
                '\x08' => "Backspace".to_owned(),
                _ => key.to_string(),
            };
            // The codes of punctuation are those of other keys, such as Delete.
            let code =
                if key.is_ascii_punctuation() { 0 } else { u32::from(key.to_ascii_uppercase()) };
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

    /// Saves what is on the screen in `target/tmp/screenshots`, for people to look at.
    pub fn screenshot(&mut self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({}));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        fs::create_dir_all(&folder).unwrap();
        let png = STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(folder.join(format!("{name}.png")), png).unwrap();
    }

    /// No cell lies beside the screen, nothing but the page was asked for, and nothing complained.
    #[track_caller]
    pub fn assert_fits_and_is_quiet(&mut self) {
        let boxes = "[document.documentElement, ...document.querySelectorAll('.scroll')]";
        let too_wide =
            format!("{boxes}.filter(e => e.scrollWidth > e.clientWidth).map(e => e.ariaLabel)");
        assert_eq!(self.evaluate(&too_wide), json!([]));
        let requests = self.events("Network.requestWillBeSent");
        let urls = requests.iter().map(|it| it["request"]["url"].as_str().unwrap());
        let urls: HashSet<_> = urls.map(|url| url.split('?').next()).collect();
        assert_eq!(urls.len(), 1, "{urls:?}");
        for complaint in ["Log.entryAdded", "Runtime.exceptionThrown"] {
            assert!(self.events(complaint).is_empty(), "{:?}", self.events(complaint));
        }
    }

    fn receive(&self) -> Value {
        self.messages.recv_timeout(DEADLINE).expect("chromium did not answer; is it installed?")
    }
}

/// `selector` is a JavaScript expression.
fn texts(selector: &str) -> String {
    let all = format!("[...document.querySelectorAll({selector})]");
    format!("{all}.filter(e => e.checkVisibility()).map(e => e.textContent.trim())")
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends by itself when its commands do, and takes its helper processes with it.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(DEADLINE).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
