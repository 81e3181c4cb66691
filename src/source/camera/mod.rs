//! Video4Linux cameras.

mod controls;
mod device;
mod stream;
mod survey;

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use device::{Device, Format};
use stream::Stream;
pub use survey::{CameraInfo, survey};

use super::{Capture, Next, Settings, Source, readable};
use crate::{
    clock,
    frame::{Frame, PixelFormat, RawLayout},
    message::{Controls, Reason},
};

/// Assumed of a driver that does not state its rate.
const USUAL_FPS: f64 = 30.0;
/// How long automatic controls get to settle before they are locked.
const SETTLING: Duration = Duration::from_millis(1500);

/// The formats we read, in the order they are tried. JPEG comes first since USB limits the rate of the others.
fn codes() -> impl Iterator<Item = &'static str> {
    ["MJPG", "JPEG"].into_iter().chain(PixelFormat::fourccs())
}

/// The V4L2 code for a format as the user spelt it.
pub fn known_code(name: &str) -> Result<&'static str> {
    let name = name.trim().to_uppercase();
    let wanted = match name.as_str() {
        "MJPEG" => "MJPG",
        "YUY2" => "YUYV",
        "RGB" | "RGB24" => "RGB3",
        "BGR" | "BGR24" => "BGR3",
        "GRAY" => "GREY",
        "BGGR" => "BA81",
        code => code,
    };
    codes()
        .find(|code| *code == wanted)
        .with_context(|| format!("{name:?} is not one of {}", codes().collect::<Vec<_>>().join(", ")))
}

fn path_of(settings: &Settings) -> &Path {
    settings.device.as_deref().unwrap_or(Path::new("/dev/video0"))
}

pub struct Camera {
    path: PathBuf,
    stream: Stream,
    format: Format,
    fps: f64,
    lag: Option<Duration>,
    started: Instant,
    last_sequence: Option<u32>,
}

impl Camera {
    pub fn open(settings: &Settings, product: &Controls) -> Result<Self> {
        let path = path_of(settings).to_owned();
        let device = Device::open(&path)?;
        let start = || {
            let (format, fps) = negotiate(&device, settings)?;
            device.apply(&over_config(settings, product))?;
            let started = Instant::now();
            let mut stream = Stream::start(device).map_err(explained).context("it does not start")?;
            stream.discard_waiting();
            let lag = settings.lag_ms.map(clock::from_ms);
            anyhow::Ok(Self { path: path.clone(), stream, format, fps, lag, started, last_sequence: None })
        };
        start().with_context(|| format!("the camera {}", path.display()))
    }

    /// Lets the automatic controls settle on the scene, and returns settings that hold them there.
    pub fn lock_controls(settings: &Settings) -> Result<Controls> {
        let mut camera = Self::open(settings, &Controls::new())?;
        while camera.started.elapsed() < SETTLING {
            camera.next(SETTLING / 10)?;
        }
        Ok(camera.stream.device.locked(&settings.controls))
    }
}

/// Settings that hold the automatic controls of a running camera where they are, with those of its `product`.
pub fn locked_controls(settings: &Settings, product: &Controls) -> Result<Controls> {
    Ok(Device::open(path_of(settings))?.locked(&over_config(settings, product)))
}

fn over_config(settings: &Settings, product: &Controls) -> Controls {
    settings.controls.clone().into_iter().chain(product.clone()).collect()
}

/// Undoes one product's controls, so that they do not carry over to the next.
pub fn reset_controls(settings: &Settings, controls: &Controls) {
    if let Ok(device) = Device::open(path_of(settings)) {
        device.reset(controls);
    }
}

fn explained(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::ResourceBusy { anyhow!("another program is using it") } else { error.into() }
}

/// Sets the first format in which the driver grants what was asked. It is free to grant something else.
fn negotiate(device: &Device, settings: &Settings) -> Result<(Format, f64)> {
    let size = settings.size().map_or_else(|| device.format().map(|format| format.size), Ok)?;
    let (offered, wanted) = (device.codes(), settings.format.as_deref().map(known_code).transpose()?);
    let mut nearest = None;
    for code in
        codes().filter(|&code| offered.iter().any(|offer| offer == code) && wanted.is_none_or(|wanted| wanted == code))
    {
        let format = device.set_format(code, size).map_err(explained)?;
        let fps = device.negotiate_rate(settings.fps);
        let right_rate = settings.fps.zip(fps).is_none_or(|(wanted, fps)| (fps / wanted - 1.0).abs() < 0.05);
        if format.code == code && (format.size == size || settings.size().is_none()) && right_rate {
            return Ok((format, fps.or(settings.fps).unwrap_or(USUAL_FPS)));
        }
        nearest.get_or_insert(format!("{} {} at {:.0} fps", format.code, format.size, fps.unwrap_or(USUAL_FPS)));
    }
    match nearest {
        Some(nearest) => {
            bail!("it grants {nearest}, not the size and rate asked for; `gonogo cameras` lists what it has")
        }
        None => bail!("it has {}, and not {}", offered.join(", "), wanted.unwrap_or("a format that gonogo reads")),
    }
}

/// One frame from a buffer's planes, with a separate chroma plane put after the luma.
fn assemble(format: &Format, planes: &[&[u8]]) -> Frame {
    let Some(pixels) = PixelFormat::from_fourcc(&format.code) else { return Frame::encoded(planes.concat()) };
    let (width, height) = format.size.dims();
    let stride = format.stride.max(width * pixels.pixel_bytes());
    let bytes = match planes {
        [luma, chroma] => luma.get(..stride * height).map_or(Vec::new(), |luma| [luma, chroma].concat()),
        _ => planes.concat(),
    };
    Frame { bytes, raw: Some(RawLayout { format: pixels, size: format.size, stride, colour: format.colour }) }
}

impl Source for Camera {
    fn next(&mut self, timeout: Duration) -> Result<Next> {
        if !readable(&self.stream.device.file, timeout)? {
            return Ok(Next::NotYet);
        }
        let filled = match self.stream.take(|planes| assemble(&self.format, planes)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // Some drivers report readiness with nothing to give.
                std::thread::sleep(Duration::from_millis(2));
                return Ok(Next::NotYet);
            }
            filled => filled.with_context(|| format!("the camera {} failed or was unplugged", self.path.display()))?,
        };
        let frame = if filled.damaged {
            Err(Reason::BadFrame.because("the driver marked the frame as damaged"))
        } else {
            Ok(filled.content)
        };
        let capture = Capture::now(frame);
        let stamp = filled.stamp.map_or(capture.arrived, clock::from_monotonic);
        // A buffer left over from before the stream started shows some other moment.
        if stamp + Duration::from_secs_f64(self.fps.recip()) < self.started {
            return Ok(Next::NotYet);
        }
        let period = Duration::from_secs_f64(self.fps.recip());
        let lag =
            self.lag.unwrap_or(if filled.stamps_exposure && filled.stamp.is_some() { Duration::ZERO } else { period });
        let lost = self
            .last_sequence
            .replace(filled.sequence)
            .map_or(0, |last| filled.sequence.saturating_sub(last).saturating_sub(1));
        Ok(Next::Frame(Capture { exposed: clock::before(stamp, lag), period, lost, ..capture }))
    }

    fn describe(&self) -> String {
        format!("the camera {} ({} {} at {:.0} fps)", self.path.display(), self.format.code, self.format.size, self.fps)
    }
}
