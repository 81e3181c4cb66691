//! Image files in name order.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::{Capture, Next, Pace, Settings, Source};
use crate::{files, frame::Frame, message::Reason};

pub struct Folder {
    root: PathBuf,
    paths: Vec<PathBuf>,
    position: usize,
    repeat: bool,
    pace: Pace,
}

impl Folder {
    pub fn open(settings: &Settings) -> Result<Self> {
        let root = settings.path.clone().context("source.path is missing")?;
        let paths = files::some_images_in(&root).context("source.path")?;
        Ok(Self { root, paths, position: 0, repeat: settings.repeat, pace: Pace::new(settings.fps) })
    }
}

impl Source for Folder {
    fn next(&mut self, timeout: Duration) -> Result<Next> {
        if self.repeat {
            self.position %= self.paths.len();
        }
        let Some(path) = self.paths.get(self.position) else { return Ok(Next::End) };
        if !self.pace.wait(timeout) {
            return Ok(Next::NotYet);
        }
        self.position += 1;
        // With its subfolder, since data sets reuse names.
        let name = path.strip_prefix(&self.root).ok().filter(|name| !name.as_os_str().is_empty());
        let name = name.map_or_else(|| files::name_of(path), |name| name.to_string_lossy().into_owned());
        let frame = Frame::read(path).map_err(|error| Reason::BadFrame.because(error));
        Ok(Next::Frame(Capture { name: Some(name), ..Capture::now(frame) }))
    }

    fn describe(&self) -> String {
        format!("{} images in {}", self.paths.len(), self.root.display())
    }
}
