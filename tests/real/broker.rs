//! mosquitto and its clients.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::Value;

use crate::support::{
    Ran, Scratch,
    daemon::{Process, free_port},
    eventually,
};

pub struct Broker<'a> {
    scratch: &'a Scratch,
    pub port: u16,
    process: Option<Process>,
}

impl<'a> Broker<'a> {
    /// One that keeps everything for a persistent subscriber. `more` is added to its config.
    pub fn new(scratch: &'a Scratch, more: &str) -> Self {
        let port = free_port();
        // Started as root, it would become a user that cannot read the folder.
        let user = if rustix::process::geteuid().is_root() { "user root" } else { "" };
        let config = format!(
            "{user}\nper_listener_settings true\npersistence true\npersistence_location ./\nmax_queued_messages 0\nset_tcp_nodelay true\n\
             listener {port} 127.0.0.1\nallow_anonymous true\n{more}"
        );
        scratch.write("mosquitto.conf", config);
        std::fs::set_permissions(scratch.path("mosquitto.conf"), PermissionsExt::from_mode(0o600)).unwrap();
        Self { scratch, port, process: None }
    }

    pub fn start(&mut self) {
        self.process = Some(Process::start(
            self.scratch,
            "mosquitto",
            &mut self.scratch.command("/usr/sbin/mosquitto", "-c mosquitto.conf"),
        ));
        eventually("mosquitto", || TcpStream::connect(("127.0.0.1", self.port)).ok());
    }

    pub fn stop(&mut self) {
        assert_eq!(self.process.take().unwrap().stop(), Some(0));
    }

    pub fn table(&self) -> String {
        format!("[mqtt]\nurl = 'mqtt://127.0.0.1:{}'\n", self.port)
    }

    pub fn client(&self, program: &str, arguments: &str) -> std::process::Command {
        self.scratch.command(program, &format!("-h 127.0.0.1 -p {} -q 1 {arguments}", self.port))
    }

    pub fn publish(&self, topic: &str, payload: &str) {
        Ran::of(self.client("mosquitto_pub", &format!("-t gonogo/line/{topic} -m")).arg(payload)).exits(0);
    }

    /// A persistent subscriber to the station's `topics`, which is subscribed when this returns.
    pub fn subscribe(&self, topics: &str) -> Subscriber<'a> {
        let arguments = format!("-c -i subscriber -t gonogo/line/{topics}");
        Ran::of(&mut self.client("mosquitto_sub", &format!("{arguments} -E"))).exits(0);
        let _process =
            Process::start(self.scratch, "subscriber", &mut self.client("mosquitto_sub", &format!("{arguments} -v")));
        Subscriber { scratch: self.scratch, _process }
    }

    pub fn reaches(&self, state: &str) -> Value {
        let status = || Ran::of(&mut self.client("mosquitto_sub", "-t gonogo/line/status -C 1 -W 1")).lines().pop();
        eventually(state, || status().filter(|status| status["state"] == state))
    }
}

pub struct Subscriber<'a> {
    scratch: &'a Scratch,
    _process: Process,
}

impl Subscriber<'_> {
    /// The JSON messages so far whose topic below the station starts with `start`, each with that topic.
    pub fn messages(&self, start: &str) -> Vec<(String, Value)> {
        let bytes = std::fs::read(self.scratch.path("subscriber.out")).unwrap();
        let message = |line: &str| {
            let (topic, payload) = line.strip_prefix("gonogo/line/")?.split_once(' ')?;
            topic.starts_with(start).then(|| Some((topic.to_owned(), serde_json::from_str(payload).ok()?)))?
        };
        String::from_utf8_lossy(&bytes).lines().filter_map(message).collect()
    }

    #[track_caller]
    pub fn wait(&self, start: &str, count: usize) -> Vec<(String, Value)> {
        eventually(&format!("{count} of {start}"), || {
            Some(self.messages(start)).filter(|messages| messages.len() >= count)
        })
    }
}

/// A link to `port` on loopback that can go silent, dropping all that it is sent. Returns its own port and the switch.
pub fn flaky_link(port: u16) -> (u16, Arc<AtomicBool>) {
    let (listener, silent) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
    let link = (listener.local_addr().unwrap().port(), silent.clone());
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { return };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (silent, mut buffer) = (silent.clone(), [0; 4096]);
                std::thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        let _ = silent.load(Ordering::Relaxed) || to.write_all(&buffer[..length]).is_ok();
                    }
                });
            }
        }
    });
    link
}
