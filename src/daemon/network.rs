//! The one tokio thread, for MQTT and the page. No inference runs on it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use crossbeam_channel::Sender;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::station::Station;
use crate::{
    message::{Alarm, AlarmKind, LinkEvent, Trigger},
    mqtt::{Incoming, Link, Outgoing},
    watchdog::Beat,
    web,
};

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?)
}

pub struct Network {
    pub station: Arc<Station>,
    pub link: Option<Link>,
    pub page: Option<web::Server>,
    pub broker: UnboundedSender<Outgoing>,
    pub link_events: Sender<LinkEvent>,
    pub alarms: Sender<Alarm>,
}

impl Network {
    /// Runs until [`Outgoing::Close`].
    pub fn run(mut self, mut outgoing: UnboundedReceiver<Outgoing>, beat: &Beat) -> Result<()> {
        let (link, page, runtime) = (self.link.take(), self.page.take(), runtime()?);
        let broker = async {
            match link {
                Some(link) => link.run(outgoing, |incoming| self.hear(incoming)).await,
                None => while !matches!(outgoing.recv().await, None | Some(Outgoing::Close)) {},
            }
        };
        let page = async {
            match page {
                Some(page) => page.serve(self.station.clone()).await,
                None => std::future::pending().await,
            }
        };
        let pulse = async {
            loop {
                beat.busy();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let outcome = runtime.block_on(async {
            tokio::select! {
                () = broker => Ok(()),
                failed = page => failed,
                never = pulse => never,
            }
        });
        runtime.shutdown_background();
        outcome
    }

    fn hear(&self, incoming: Incoming) {
        match incoming {
            Incoming::Link(event) => {
                let _ = self.link_events.send(event);
                if matches!(event, LinkEvent::Up { .. }) {
                    let _ = self.alarms.send(AlarmKind::Broker.clear());
                }
            }
            Incoming::Fault(error) => _ = self.alarms.send(AlarmKind::Broker.raise(error)),
            Incoming::Message { topic: "cmd/trigger", payload } => {
                if let Err(error) = self.station.trigger(Trigger::from_payload(payload)) {
                    reply(&self.broker, json!({"command": "trigger", "ok": false, "error": error.to_string()}));
                }
            }
            // Clearing a retained command looks like this, and asks for nothing.
            Incoming::Message { topic: "cmd/recipe", payload: [] } => {}
            Incoming::Message { topic: "cmd/recipe", payload } => self.change_product(payload),
            Incoming::Message { topic, .. } => {
                reply(
                    &self.broker,
                    json!({"command": topic, "ok": false, "error": "the commands are cmd/trigger and cmd/recipe"}),
                );
            }
        }
    }

    fn change_product(&self, payload: &[u8]) {
        #[derive(Deserialize)]
        struct Body {
            name: String,
        }
        // Even garbled, it says that the product has changed, so the old recipe must stop.
        let name = serde_json::from_slice(payload).ok().map(|Body { name }| name.chars().take(256).collect::<String>());
        let (answer, broker) =
            (self.station.change_product(name.clone().unwrap_or_default(), "mqtt"), self.broker.clone());
        tokio::spawn(async move {
            let Ok(outcome) = answer.await else { return };
            let body = match outcome {
                Ok(inspector) => json!({"command": "recipe", "ok": true, "name": name, "revision": inspector.revision}),
                Err(_) if name.is_none() => {
                    json!({"command": "recipe", "ok": false, "error": r#"the payload must be {"name": "..."}"#})
                }
                Err(error) => json!({"command": "recipe", "ok": false, "name": name, "error": format!("{error:#}")}),
            };
            reply(&broker, body);
        });
    }
}

fn reply(broker: &UnboundedSender<Outgoing>, body: serde_json::Value) {
    let _ = broker.send(Outgoing::Reply(body.to_string()));
}
