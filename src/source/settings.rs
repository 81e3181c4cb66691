//! The `[source]` table.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Source, camera, command::Command, folder::Folder, synthetic::Conveyor};
use crate::{geometry::Size, limits, message::Controls};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Camera,
    Folder,
    Command,
    Synthetic,
}

/// One flat table, because a tagged enum would lose the line of a misspelt key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub kind: Kind,
    /// Default: `/dev/video0`.
    pub device: Option<PathBuf>,
    /// A V4L2 code such as `MJPG`. Default: the first that gives the size and rate.
    pub format: Option<String>,
    /// Default: the size that the camera is set to.
    pub width: Option<u32>,
    pub height: Option<u32>,
    /// Default: the camera's own rate; a folder as fast as it is judged; 5 for the synthetic conveyor.
    pub fps: Option<f64>,
    pub controls: Controls,
    pub path: Option<PathBuf>,
    pub repeat: bool,
    /// A program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// From the start of an exposure to the frame's time stamp. Default: one frame period for a camera that stamps
    /// the end of a frame.
    pub lag_ms: Option<u32>,
    /// Whether a frame identical to the last is a fault. Default: true.
    pub frozen_check: Option<bool>,
    /// Silence for this long is a stall. Default: 1,000, or four frame periods if that is more.
    pub stall_ms: Option<u32>,
    /// How many parts the synthetic conveyor carries. Default: no end.
    pub parts: Option<u64>,
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        use Kind::{Camera, Command, Folder, Synthetic};
        let keys: [(&str, bool, &[Kind]); 13] = [
            ("device", self.device.is_some(), &[Camera]),
            ("format", self.format.is_some(), &[Camera]),
            ("width", self.width.is_some(), &[Camera]),
            ("height", self.height.is_some(), &[Camera]),
            ("controls", !self.controls.is_empty(), &[Camera]),
            ("fps", self.fps.is_some(), &[Camera, Folder, Synthetic]),
            ("path", self.path.is_some(), &[Folder]),
            ("repeat", self.repeat, &[Folder]),
            ("command", !self.command.is_empty(), &[Command]),
            ("lag_ms", self.lag_ms.is_some(), &[Camera, Command]),
            ("frozen_check", self.frozen_check == Some(true), &[Camera, Command]),
            ("stall_ms", self.stall_ms.is_some(), &[Camera, Command]),
            ("parts", self.parts.is_some(), &[Synthetic]),
        ];
        let kind = format!("{:?}", self.kind).to_lowercase();
        for (key, given, kinds) in keys {
            ensure!(!given || kinds.contains(&self.kind), "source.{key} does not apply to kind = {kind:?}: remove it");
        }
        ensure!(self.kind != Folder || self.path.is_some(), "source.path is missing: name the folder of images");
        ensure!(
            self.kind != Command || !self.command.is_empty(),
            "source.command is missing: give [\"program\", \"argument\", ...]"
        );
        ensure!(self.width.is_some() == self.height.is_some(), "source.width and source.height go together: give both");
        ensure!(
            self.size().is_none_or(|size| (1..=limits::IMAGE_PIXELS).contains(&size.pixels())),
            "source.width and source.height must be above 0, and come to at most {} megapixels",
            limits::IMAGE_PIXELS / 1_000_000
        );
        ensure!(
            self.fps.is_none_or(|fps| (0.001..=100_000.0).contains(&fps)),
            "source.fps must be from 0.001 to 100000"
        );
        ensure!(self.stall_ms.is_none_or(|ms| ms >= 100), "source.stall_ms must be at least 100");
        self.format.as_deref().map(camera::known_code).transpose().context("source.format")?;
        Ok(())
    }

    pub fn size(&self) -> Option<Size> {
        Some(Size::new(self.width?, self.height?))
    }

    /// Whether frames wait to be taken. Those of a camera or command come whether or not they are wanted.
    pub fn on_demand(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::Synthetic)
    }

    /// Opens the source, with a product's `controls` over those configured here.
    pub fn open(&self, controls: &Controls) -> Result<Box<dyn Source>> {
        Ok(match self.kind {
            Kind::Camera => Box::new(camera::Camera::open(self, controls)?),
            Kind::Folder => Box::new(Folder::open(self)?),
            Kind::Command => Box::new(Command::start(self)?),
            Kind::Synthetic => Box::new(Conveyor::new(self)),
        })
    }
}
