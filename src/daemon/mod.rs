//! The daemon: starting the stages, wiring them together, and stopping them in order.

mod capture;
mod check;
mod config;
mod line;
mod network;
mod products;
mod results;
mod station;
mod supervisor;
mod tally;

use std::{
    fs::File,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
pub use capture::capture;
pub use check::{Finding, check};
pub use config::{BadConfig, Config, Mode, Web, host_name};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use line::Line;
use network::Network;
pub use network::runtime;
use products::Products;
use results::Spreader;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use station::{Board, Errand, Request};
pub use station::{Shown, Station};
use supervisor::{Supervisor, notify};
pub use tally::{Latency, Recent, Stats};

use crate::{
    cores::lock,
    gpio::Signal,
    journal::{Entry, Recorder},
    message::{Alarm, AlarmKind, PartResult, State, Status},
    mqtt::{Link, Outgoing},
    pipeline::{Command, Judge},
    watchdog::{Beat, Watchdog},
    web,
};

/// How long a folder waits for the broker before it starts.
const BROKER_WAIT: Duration = Duration::from_secs(3);
/// How long the backlog gets to drain after a signal, and at the end of a source.
const DRAIN: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(10)];
/// Results that may wait for the recorder, and how many of them keep their pictures.
const RECORDER_QUEUE: [usize; 2] = [8192, 16];

/// A flag that the first SIGTERM or SIGINT sets. The second ends the process.
pub fn stop_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::<AtomicBool>::default();
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

/// Runs a station until a signal or the end of its source. `observer` sees each result once it is journalled.
pub fn run(
    config: Config,
    page: Option<web::Server>,
    observer: impl FnMut(&PartResult) + Send + 'static,
) -> Result<()> {
    let (stop, reload) = (stop_signal()?, Arc::<AtomicBool>::default());
    signal_hook::flag::register(SIGHUP, reload.clone())?;
    let _state_lock = lock_state(&config)?;
    let link = config.mqtt.as_ref().map(|mqtt| Link::station(mqtt, &config.station)).transpose().context(BadConfig)?;
    let outputs = config.gpio.open_outputs().context(BadConfig)?;
    let products = Products::start(&config)?;
    products.forget_overruled_choice();
    let recorder = Recorder::open(&config.state_dir, u64::from(config.journal.results_mb) << 20, link.is_some())
        .context(BadConfig)?;

    let (mut line_stages, mut support) = (Watchdog::default(), Watchdog::default());
    let ((alarm, alarms), (link_event, link_events), (request, requests)) = (unbounded(), unbounded(), unbounded());
    let ((entry, entries), (image, images), (signal, signals)) = (bounded(RECORDER_QUEUE[0]), bounded(16), unbounded());
    let (broker, outgoing) = tokio::sync::mpsc::unbounded_channel();
    let board = Arc::new(Mutex::new(Board::new(products.judge.clone())));
    alarm.send(products.alarm(Ok(())))?;

    let pulser = outputs.map(|outputs| {
        let alarm = alarm.clone();
        line_stages.spawn("gpio", move |beat| outputs.run(&signals, beat, |raised| _ = alarm.send(raised)))
    });
    let pulser = pulser.transpose()?;
    let mut line = Line::new(&config, products.judge.clone(), &mut line_stages, {
        let (signal, entry, image_queue) = (signal.clone(), entry.clone(), images.clone());
        let (name, patient) = (config.station.clone(), config.deadline().is_none());
        move |part| {
            // Nothing says when a part went by whose frame the driver dropped.
            let trigger = (part.trigger.is_some() || part.capture.is_some()).then_some(part.opened);
            let (verdict, mut recorded) = results::entry_for(part, &name);
            let _ = signal.send(Signal::Verdict { verdict, trigger });
            // A folder waits for the disk. A belt cannot, so its pictures are let go.
            while patient && entry.len() + image_queue.len() >= RECORDER_QUEUE[1] / 2 {
                std::thread::sleep(Duration::from_millis(1));
            }
            if let (Entry::Part { extra, .. }, true) = (&mut recorded, entry.len() >= RECORDER_QUEUE[1]) {
                extra.lighten();
            }
            let _ = entry.send(recorded);
        }
    })?;
    let station = Arc::new(Station {
        config: config.clone(),
        feed: line.feed.clone(),
        board: board.clone(),
        commands: line.pipeline.commands.clone(),
        requests: Mutex::new((0, request)),
        journal: entry.clone(),
    });

    let observer = Box::new(observer);
    let mut spreader = Spreader {
        config: config.clone(),
        board,
        broker: broker.clone(),
        alarms: alarm.clone(),
        images: image,
        observer,
        saved: [None; 2],
    };
    let recording = support.spawn("journal", move |beat| recorder.run(&entries, &link_events, beat, &mut spreader))?;
    let archiving = support.spawn("images", {
        let (config, broker, alarm) = (config.clone(), broker.clone(), alarm.clone());
        move |beat| results::keep_images(&config, &images, &broker, &alarm, beat)
    })?;
    support.spawn("recipes", {
        let (station, alarm) = (station.clone(), alarm.clone());
        move |beat| load_recipes(products, &station, &requests, &alarm, beat)
    })?;
    let network = Network {
        station: station.clone(),
        link,
        page,
        broker: broker.clone(),
        link_events: link_event,
        alarms: alarm.clone(),
    };
    let networking = support.spawn("network", move |beat| network.run(outgoing, beat))?;

    let (skipped, outputs, told) = (line.pipeline.skipped.clone(), signal.clone(), Default::default());
    let mut supervisor = Supervisor {
        station: station.clone(),
        line: line_stages,
        support,
        alarms,
        broker: broker.clone(),
        outputs,
        skipped,
        told,
    };
    let stopped = || stop.load(Ordering::Relaxed);
    if config.source.on_demand() && config.mqtt.is_some() {
        let start = Instant::now();
        supervisor.until(|supervisor| supervisor.told.broker_reached || start.elapsed() > BROKER_WAIT || stopped())?;
    }
    let feeding = line.open_source(&mut supervisor.line, alarm)?;
    notify(&[NotifyState::Ready]);

    let mut supervise = || {
        while !stopped() && !line.pipeline.thread.is_finished() {
            if reload.swap(false, Ordering::Relaxed) {
                drop(station.reload("signal"));
            }
            supervisor.tick()?;
        }
        notify(&[NotifyState::Stopping]);
        station.board().stopping = true;
        let _ = line.pipeline.commands.send(Command::Stop);
        supervisor.until(|_| line.pipeline.thread.is_finished())?;
        line.feed.stop();
        let _ = (signal.send(Signal::Stop), entry.send(Entry::Close { patience: DRAIN[usize::from(!stopped())] }));
        supervisor
            .until(|_| [&recording, &archiving, &feeding].into_iter().chain(&pulser).all(|stage| stage.is_finished()))
    };
    let outcome = supervise();
    // After a death too: the outputs must fall, and a command must not outlive us.
    let _ = signal.send(Signal::Stop);
    line.feed.stop();
    supervisor.send_stats();
    let recipe = lock(&station.board).inspector().map(|inspector| inspector.name.clone());
    supervisor.tell(Status::new(
        State::Offline,
        outcome.as_ref().map_or_else(ToString::to_string, |()| "stopped".into()),
        recipe,
    ));
    let _ = broker.send(Outgoing::Close);
    crate::clock::wait_for(DRAIN[0], || networking.is_finished() && feeding.is_finished());
    outcome
}

/// Two daemons on one state folder would give out the same numbers.
fn lock_state(config: &Config) -> Result<Option<File>> {
    // A disk that cannot be written degrades the station; the recorder says so.
    let _ = crate::files::create_folder(&config.state_dir);
    // Made here so that it is the service's, and not root's after the first `sudo gonogo teach`.
    let _ = config.recipe.is_none().then(|| crate::files::create_folder(&config.shelf().0));
    let Ok(folder) = File::open(&config.state_dir) else { return Ok(None) };
    if let Err(std::fs::TryLockError::WouldBlock) = folder.try_lock() {
        bail!(
            "another gonogo is using {}: stop it, or give this station its own state_dir",
            config.state_dir.display()
        );
    }
    Ok(Some(folder))
}

/// Loads recipes in the order asked, and puts each in force between two parts.
fn load_recipes(
    mut products: Products,
    station: &Station,
    requests: &Receiver<Request>,
    alarms: &Sender<Alarm>,
    beat: &Beat,
) -> Result<()> {
    while let Ok(Request { errand, origin, reply }) = beat.waiting(|| requests.recv()) {
        let (change, (outcome, stored)) = match errand {
            Errand::Change { name, number } => (Some(number), products.change(name)),
            Errand::Reload => (None, (products.reload(), Ok(()))),
        };
        if let Judge::Ready(inspector) = &products.judge {
            station.feed.set_controls(&inspector.calibration.camera.controls);
        }
        let _ = station.commands.send(Command::Install { change, judge: products.judge.clone() });
        let mut board = station.board();
        let model =
            |board: &Board| board.inspector().map(|inspector| inspector.calibration.measured.fingerprint.clone());
        let before = model(&board);
        board.judge = products.judge.clone();
        if before != model(&board) {
            board.tally.forget_scores();
        }
        drop(board);
        let alarm = match (&outcome, stored) {
            (Ok(_), Err(error)) => AlarmKind::Recipe.raise(error),
            _ => products.alarm(outcome.as_ref().map(drop)),
        };
        let what = match &outcome {
            Ok(inspector) => format!(
                "running {:?}, revision {}, threshold {:.4}",
                inspector.name,
                inspector.revision,
                inspector.threshold()
            ),
            Err(error) => format!("could not load a recipe: {error:#}"),
        };
        station.note(origin, what);
        let _ = (alarms.send(alarm), reply.send(outcome));
    }
    Ok(())
}
