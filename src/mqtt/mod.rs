//! All of rumqttc: one link to the broker, kept up.
//!
//! Each connection gets a new client, so the library never retries on its own; only the journal does.

mod settings;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rumqttc::{AsyncClient, Event, EventLoop, LastWill, MqttOptions, Packet, PublishOptions, QoS};
pub use settings::{Settings, is_topic_level};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout, timeout_at},
};

use crate::message::{Delivery, LinkEvent, State, Status, to_json};

const RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// A live result gets this long for its acknowledgement even if it is about to turn late; a late one, the longer time.
const ACKNOWLEDGEMENT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// Stats and images are dropped while this many are still to be written.
const UNSENT_EXTRAS: usize = 4;

pub enum Outgoing {
    Result(Delivery),
    Status(Status),
    Alarm(String),
    Reply(String),
    Stats(String),
    Image {
        id: String,
        jpeg: Vec<u8>,
    },
    /// Say goodbye and end.
    Close,
}

pub enum Incoming<'a> {
    Link(LinkEvent),
    /// Why the link is down.
    Fault(anyhow::Error),
    Message {
        topic: &'a str,
        payload: &'a [u8],
    },
}

pub struct Link {
    options: MqttOptions,
    /// `<prefix>/<station>/`
    root: String,
    filter: String,
    address: String,
}

impl Link {
    /// The station's own link, with its last will. It hears `cmd/#`.
    pub fn station(settings: &Settings, station: &str) -> Result<Self> {
        let id =
            settings.client_id.clone().unwrap_or_else(|| format!("{}-{station}", settings.prefix.replace('/', "-")));
        let mut link = Self::new(settings, station, id, "cmd/#")?;
        let will = to_json(&Status::new(State::Offline, "the connection to the station was lost", None));
        link.options.set_last_will(LastWill::new(format!("{}status", link.root), will, QoS::AtLeastOnce, true));
        Ok(link)
    }

    /// A link that hears the station's `topics` without disturbing it.
    pub fn listener(settings: &Settings, station: &str, topics: &str) -> Result<Self> {
        Self::new(settings, station, format!("gonogo-{:012x}", fastrand::u64(..1 << 48)), topics)
    }

    fn new(settings: &Settings, station: &str, client_id: String, topics: &str) -> Result<Self> {
        let ((host, port, _), root) = (settings.address()?, format!("{}/{station}/", settings.prefix));
        Ok(Self {
            options: settings.options(client_id)?,
            filter: format!("{root}{topics}"),
            root,
            address: format!("{host}:{port}"),
        })
    }

    /// Connects and subscribes.
    async fn connect(&self) -> Result<(AsyncClient, EventLoop)> {
        let (client, mut events) = AsyncClient::builder(self.options.clone()).capacity(4096).try_build()?;
        client.try_subscribe(self.filter.as_str(), QoS::AtLeastOnce)?;
        let subscribed = async {
            while !matches!(events.poll().await?, Event::Incoming(Packet::SubAck(_))) {}
            Ok::<_, rumqttc::ConnectionError>(())
        };
        let cause = match timeout(Duration::from_secs(8), subscribed).await {
            Ok(Ok(())) => return Ok((client, events)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        bail!("cannot connect to the broker {}: {cause}", self.address)
    }

    /// Says whether the broker lets this link in.
    pub async fn try_once(&self) -> Result<String> {
        let (client, mut events) = self.connect().await?;
        say_goodbye(&client, &mut events).await;
        Ok(self.address.clone())
    }

    /// Keeps a link that only listens up, for ever.
    pub async fn listen(self, hear: impl Fn(Incoming)) {
        let (_never_closed, outgoing) = mpsc::unbounded_channel();
        self.run(outgoing, hear).await;
    }

    /// Keeps the link up until [`Outgoing::Close`]. What is sent while it is down is dropped.
    pub async fn run(self, mut outgoing: mpsc::UnboundedReceiver<Outgoing>, hear: impl Fn(Incoming)) {
        let mut pause = Duration::ZERO;
        for connection in 1.. {
            let connected = tokio::select! {
                connected = async { sleep(pause).await; self.connect().await } => connected,
                () = async { while !matches!(outgoing.recv().await, None | Some(Outgoing::Close)) {} } => return,
            };
            let since = Instant::now();
            let error = match connected {
                Err(error) => error,
                Ok((client, mut events)) => {
                    hear(Incoming::Link(LinkEvent::Up { connection }));
                    let ended = tokio::select! {
                        ended = self.receive(&mut events, &hear) => ended,
                        ended = self.send(&client, connection, &mut outgoing, &hear) => ended,
                    };
                    hear(Incoming::Link(LinkEvent::Down));
                    let Err(error) = ended else { return say_goodbye(&client, &mut events).await };
                    error.context(format!("lost the broker {}", self.address))
                }
            };
            hear(Incoming::Fault(error));
            // Two stations with one id throw each other off, so only a link that lasted resets the back-off.
            pause = if since.elapsed() > Duration::from_secs(1) {
                RETRY[0]
            } else {
                (pause * 3 / 2).clamp(RETRY[0], RETRY[1])
            };
        }
    }

    async fn receive(&self, events: &mut EventLoop, hear: &impl Fn(Incoming)) -> Result<()> {
        loop {
            match events.poll().await.map_err(|error| anyhow!("{error}"))? {
                // A retained command is an old one.
                Event::Incoming(Packet::Publish(message)) if !message.retain => {
                    if let Some(topic) =
                        str::from_utf8(&message.topic).ok().and_then(|topic| topic.strip_prefix(&self.root))
                    {
                        hear(Incoming::Message { topic, payload: &message.payload });
                    }
                }
                _ => {}
            }
        }
    }

    async fn send(
        &self,
        client: &AsyncClient,
        connection: u64,
        outgoing: &mut mpsc::UnboundedReceiver<Outgoing>,
        hear: &impl Fn(Incoming),
    ) -> Result<()> {
        let (mut results, mut others, mut extras) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let publish = |topic: &str, payload: Vec<u8>, options: PublishOptions| {
            let notice = client.try_publish_tracked(format!("{}{topic}", self.root), payload, options);
            notice.map(|notice| notice.wait_completion_async()).map_err(|_| anyhow!("it takes no more messages"))
        };
        let (once, reliably) = (PublishOptions::new(QoS::AtMostOnce), PublishOptions::new(QoS::AtLeastOnce));
        loop {
            let message = tokio::select! {
                message = outgoing.recv() => message.unwrap_or(Outgoing::Close),
                Some(acknowledged) = results.join_next() => {
                    let seq: Option<u64> = acknowledged?;
                    hear(Incoming::Link(LinkEvent::Acknowledged { seq: seq.context("it did not acknowledge a result in time")? }));
                    continue;
                }
                Some(_) = others.join_next() => continue,
                Some(_) = extras.join_next() => continue,
            };
            match message {
                Outgoing::Result(result) if result.connection == connection => {
                    let late = if result.live_until.is_some() { "" } else { "/late" };
                    let sent =
                        publish(&format!("result/{}{late}", result.verdict.as_str()), result.json.into(), reliably)?;
                    let [least, most] = ACKNOWLEDGEMENT.map(|wait| Instant::now() + wait);
                    let limit = result.live_until.map_or(most, |until| until.max(least));
                    results.spawn(async move { timeout_at(limit.into(), sent).await.ok()?.ok().map(|()| result.seq) });
                }
                Outgoing::Status(status) => {
                    _ = others.spawn(publish("status", to_json(&status).into(), reliably.retained())?)
                }
                Outgoing::Alarm(json) => _ = others.spawn(publish("alarm", json.into(), reliably)?),
                Outgoing::Reply(json) => _ = others.spawn(publish("reply", json.into(), reliably)?),
                Outgoing::Stats(json) if extras.len() <= UNSENT_EXTRAS => {
                    _ = extras.spawn(publish("stats", json.into(), once)?)
                }
                Outgoing::Image { id, jpeg } if extras.len() < UNSENT_EXTRAS => {
                    _ = extras.spawn(publish(&format!("image/{id}"), jpeg, once)?)
                }
                Outgoing::Close => {
                    let _ = timeout(Duration::from_secs(2), others.join_all()).await;
                    return Ok(());
                }
                Outgoing::Result(_) | Outgoing::Stats(_) | Outgoing::Image { .. } => {}
            }
        }
    }
}

/// Disconnects properly, so that the broker withholds the last will.
async fn say_goodbye(client: &AsyncClient, events: &mut EventLoop) {
    let _ = client.try_disconnect();
    let written =
        async { while !matches!(events.poll().await, Err(_) | Ok(Event::Outgoing(rumqttc::Outgoing::Disconnect))) {} };
    let _ = timeout(Duration::from_millis(500), written).await;
}
