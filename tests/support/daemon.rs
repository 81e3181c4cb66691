//! A running `gonogo run`, and its HTTP side.

use std::{
    fs::File,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{BINARY, Scratch, eventually};

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts `command` with its output in the files `<name>.out` and `<name>.log`.
    pub fn start(scratch: &Scratch, name: &str, command: &mut Command) -> Self {
        let [out, log] =
            ["out", "log"].map(|extension| File::create(scratch.path(format!("{name}.{extension}"))).unwrap());
        Self(command.stdout(out).stderr(log).spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Sends SIGTERM, and gives the exit status.
    pub fn stop(mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        eventually("the process to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Http {
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
}

impl Http {
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Result<(u16, Vec<u8>), ureq::Error> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let request = request.header("content-type", "application/json");
        let mut response = if body.as_ref().is_empty() && method != "POST" {
            agent.run(request.body(())?)
        } else {
            agent.run(request.body(body.as_ref())?)
        }?;
        Ok((response.status().as_u16(), response.body_mut().read_to_vec()?))
    }

    pub fn status(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> u16 {
        self.send(method, path, body).unwrap().0
    }

    /// The JSON of an answer that must be a success.
    #[track_caller]
    pub fn json(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Value {
        let (status, answer) = self.send(method, path, body).unwrap();
        assert!(status < 300, "{method} {path}: {status} {}", String::from_utf8_lossy(&answer));
        serde_json::from_slice(&answer).unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.json("GET", path, "")
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        Self { url: self.url.clone(), headers: [self.headers.clone(), vec![(name, value.into())]].concat() }
    }

    #[track_caller]
    pub fn trigger(&self) -> Value {
        self.json("POST", "api/trigger", "")
    }

    /// Waits for the station's state, and gives its detail.
    #[track_caller]
    pub fn reaches(&self, state: &str) -> String {
        eventually(state, || Some(self.get("api/live")["status"].take()).filter(|status| status["state"] == state))["detail"].to_string()
    }

    #[track_caller]
    pub fn has_alarm(&self, kind: &str) -> bool {
        self.get("api/live")["alarms"].as_array().unwrap().iter().any(|alarm| alarm["kind"] == kind)
    }
}

/// The head of a config for a station `line` on the recipe `red`.
pub const RED: &str = "station = 'line'\nrecipe = 'recipes/red'\n";
/// Each trigger takes the next of the mixed parts.
pub const TRIGGERED: &str = "[source]\nkind = 'folder'\npath = 'mixed'\nrepeat = true\n[trigger]\nmode = 'external'\n";
pub const PAGE: &str = "[web]\nlisten = '127.0.0.1:0'\n";

impl Scratch {
    pub fn daemon(&self, config: &[&str]) -> Process {
        self.write("line.toml", config.concat());
        Process::start(self, "daemon", &mut self.command(BINARY, "run --config line.toml"))
    }

    pub fn daemon_with_page(&self, config: &[&str]) -> (Process, Http) {
        let daemon = self.daemon(config);
        let address = || Some(self.read("daemon.log").split_once("the page is at ")?.1.split_once('\n')?.0.to_owned());
        let http = Http { url: eventually("the page's address", address), headers: Vec::new() };
        http.status("GET", "healthz", "");
        (daemon, http)
    }
}
