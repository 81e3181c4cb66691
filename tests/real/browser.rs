//! Headless Chromium, through WebDriver.

use base64::Engine;
use serde_json::{Value, json};

use crate::support::{
    Scratch,
    daemon::{Http, Process, free_port},
    eventually,
};

pub struct Browser {
    session: Http,
    _driver: Process,
}

impl Browser {
    pub fn open(scratch: &Scratch, url: &str) -> Self {
        let port = free_port();
        let _driver =
            Process::start(scratch, "chromedriver", &mut scratch.command("chromedriver", &format!("--port={port}")));
        let driver = Http { url: format!("http://127.0.0.1:{port}/"), headers: Vec::new() };
        eventually("chromedriver", || driver.send("GET", "status", "").ok());
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        // Chromium does not start as root with its sandbox.
        let arguments: Vec<_> = quiet
            .split(' ')
            .chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .chain(["--window-size=1280,900"])
            .collect();
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}}}});
        let id = driver.json("POST", "session", wanted.to_string())["value"]["sessionId"].take();
        let browser = Self {
            session: Http { url: format!("{}session/{}", driver.url, id.as_str().unwrap()), headers: Vec::new() },
            _driver,
        };
        browser.call("/url", json!({"url": url}));
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.session.json("POST", path, body.to_string())["value"].take()
    }

    /// Runs a script in which `$` selects an element.
    pub fn script(&self, script: &str) -> Value {
        self.call(
            "/execute/sync",
            json!({"script": format!("const $ = (s) => document.querySelector(s); {script}"), "args": []}),
        )
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        eventually(condition, || (self.script(&format!("return Boolean({condition})")) == true).then_some(()));
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        self.wait_until(&format!(
            "$({selector:?})?.checkVisibility() && $({selector:?}).textContent.includes({text:?})"
        ));
    }

    #[track_caller]
    fn find(&self, selector: &str) -> Value {
        self.wait_until(&format!("$({selector:?})?.checkVisibility() && !$({selector:?}).disabled"));
        self.script(&format!("$({selector:?}).scrollIntoView({{block: 'center'}}); return $({selector:?})"))
    }

    #[track_caller]
    fn act_on(&self, selector: &str, action: &str, body: Value) {
        let element = self.find(selector);
        self.call(
            &format!("/element/{}/{action}", element.as_object().unwrap().values().next().unwrap().as_str().unwrap()),
            body,
        );
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.script(&format!("if ($({selector:?}).type != 'file') $({selector:?}).value = ''"));
        self.act_on(selector, "value", json!({"text": text}));
    }

    /// Drags between two offsets from an element's centre.
    pub fn drag(&self, selector: &str, from: [i32; 2], to: [i32; 2]) {
        let origin = self.find(selector);
        let go = |[x, y]: [i32; 2]| json!({"type": "pointerMove", "origin": origin, "x": x, "y": y});
        let steps =
            [go(from), json!({"type": "pointerDown", "button": 0}), go(to), json!({"type": "pointerUp", "button": 0})];
        self.call("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    /// Checks that nothing sticks out sideways at each screen size, and leaves a picture of each in `target/tmp`.
    pub fn look(&self, name: &str) {
        for (width, height) in [(390, 844), (800, 480), (1280, 800)] {
            let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}));
            std::thread::sleep(std::time::Duration::from_millis(500));
            let picture = base64::prelude::BASE64_STANDARD
                .decode(self.session.get("/screenshot")["value"].as_str().unwrap())
                .unwrap();
            std::fs::write(format!("{}/{name}-{width}.png", env!("CARGO_TARGET_TMPDIR")), picture).unwrap();
            let fits = "return [...document.querySelectorAll('html, main')].every((node) => node.scrollWidth <= node.clientWidth)";
            assert_eq!(self.script(fits), true, "{name} is wider than {width}");
        }
    }

    #[track_caller]
    pub fn assert_no_errors(&self) {
        assert_eq!(self.call("/se/log", json!({"type": "browser"})), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.session.send("DELETE", "", "");
    }
}
