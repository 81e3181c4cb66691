//! Saving good parts through the line's own camera settings and trigger.

use std::{
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use crossbeam_channel::{bounded, unbounded};

use super::{Config, Mode, line::Line, runtime, stop_signal};
use crate::{
    files,
    message::{Alarm, Trigger},
    mqtt::{Incoming, Link},
    pipeline::{Command, Judge, Part},
    progress::Progress,
    recipe::CameraSettings,
    source::{Kind, camera::Camera},
    watchdog::Watchdog,
};

/// How long the source may be down before the command gives up.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// Adds up to `count` frames to `folder`, at least `interval` apart in continuous mode, and returns their paths.
pub fn capture(
    mut config: Config,
    folder: &Path,
    count: usize,
    interval: Duration,
    progress: &Progress,
) -> Result<Vec<PathBuf>> {
    if config.trigger.mode == Mode::External && config.mqtt.is_none() && config.gpio.trigger.is_none() {
        bail!("capture hears triggers by MQTT and GPIO, and this station has neither: capture from its page");
    }
    let stop = stop_signal()?;
    // More images for the same product must be taken as the first were.
    let mut settings = CameraSettings::beside(folder)?;
    if settings.is_none() && config.source.kind == Kind::Camera {
        let trigger_delay_ms = Some(config.trigger.delay_ms).filter(|&delay| delay > 0);
        settings = Some(CameraSettings { trigger_delay_ms, controls: Camera::lock_controls(&config.source)? });
    }
    files::create_folder(folder)?;
    if let Some(settings) = settings.filter(|_| config.source.kind == Kind::Camera) {
        settings.write_beside(folder)?;
        config.trigger.delay_ms = settings.trigger_delay_ms.unwrap_or(config.trigger.delay_ms);
        config.source.controls.extend(settings.controls);
    }
    let spaced = config.trigger.mode == Mode::Continuous && !config.source.on_demand();
    let mut last: Option<Instant> = None;
    // With no recipe each part is turned down at once, with its frame.
    let (saved, frames) = bounded(8);
    let finish = move |part: Part| {
        if !spaced || last.is_none_or(|last| part.opened >= last + interval) {
            last = Some(part.opened);
            let _ =
                saved.send(part.capture.map_or_else(|| Err(part.outcome.err()), |capture| capture.frame.map_err(Some)));
        }
    };
    let (mut watchdog, (alarm, alarms)) = (Watchdog::default(), unbounded::<Alarm>());
    let mut line = Line::new(&config, Judge::Failed("capturing".into()), &mut watchdog, finish)?;
    if let Some(mqtt) = config.mqtt.as_ref().filter(|_| config.trigger.mode == Mode::External) {
        let (link, commands) = (Link::listener(mqtt, &config.station, "cmd/trigger")?, line.pipeline.commands.clone());
        watchdog.spawn("network", move |_| {
            runtime()?.block_on(link.listen(|incoming| match incoming {
                Incoming::Message { payload, .. } => {
                    _ = commands.send(Command::Trigger(Trigger::from_payload(payload)))
                }
                Incoming::Fault(error) => tracing::warn!("{error:#}"),
                Incoming::Link(_) => {}
            }));
            Ok(())
        })?;
    }
    let feeding = line.open_source(&mut watchdog, alarm)?;

    progress.begin("Capturing", count);
    let (mut paths, mut fault, mut number) = (Vec::new(), None::<(Instant, String)>, 0);
    let mut collect = || {
        while paths.len() < count && !stop.load(Ordering::Relaxed) {
            watchdog.check(Duration::MAX)?;
            for alarm in alarms.try_iter() {
                fault =
                    alarm.active.then(|| (fault.take().map_or_else(Instant::now, |(since, _)| since), alarm.detail));
            }
            if let Some((_, cause)) = fault.as_ref().filter(|(since, _)| since.elapsed() > PATIENCE) {
                bail!("{cause} ({} of {count} images are saved)", paths.len());
            }
            match frames.recv_timeout(POLL) {
                Ok(Ok(frame)) => match frame.picture().and_then(|_| frame.to_lossless_file()) {
                    Ok((bytes, extension)) => {
                        paths.push(files::add_numbered(folder, &mut number, extension, &bytes)?);
                        progress.advance(1);
                    }
                    Err(error) => tracing::warn!("left out a frame: {error:#}"),
                },
                Ok(Err(cause)) => tracing::debug!("left out a part: {cause:?}"),
                Err(error) if error.is_disconnected() => {
                    bail!("the source ended after {} of {count} images", paths.len())
                }
                Err(_) => {}
            }
        }
        Ok(())
    };
    let outcome = collect();
    line.feed.stop();
    drop(frames);
    let _ = line.pipeline.commands.send(Command::Stop);
    let _ = feeding.join();
    outcome.map(|()| paths)
}
