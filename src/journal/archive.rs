//! Saved frames and heat maps, within a cap. They are `images/<seq / 1000>/<seq>.<format>` and `<seq>.heat.jpg`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::Serialize;
use walkdir::WalkDir;

use crate::{files, frame::Frame};

/// Left free on the disk, so that images never crowd out the journal.
const RESERVE: u64 = 32 << 20;
const BLOCK: u64 = 4096;

#[derive(Default, Serialize)]
pub struct SavedImages {
    pub frame: Option<PathBuf>,
    pub heat: Option<PathBuf>,
}

impl SavedImages {
    pub fn of(state: &Path, seq: u64) -> Self {
        let existing = |extension: &str| Some(path_of(state, seq, extension)).filter(|path| path.exists());
        Self {
            frame: ["jpg", "png", "bmp", "tiff", "webp", "bin"].into_iter().find_map(existing),
            heat: existing("heat.jpg"),
        }
    }
}

fn path_of(state: &Path, seq: u64, extension: &str) -> PathBuf {
    state.join(format!("images/{:010}/{seq:013}.{extension}", seq / 1000))
}

pub struct Archive {
    state: PathBuf,
    cap: u64,
    used: u64,
}

impl Archive {
    /// The longest side of a saved heat map.
    pub const HEAT_SIDE: u32 = 1024;

    pub fn open(state: &Path, cap: u64) -> Self {
        let mut archive = Self { state: state.into(), cap, used: 0 };
        archive.used = archive.oldest_first().map(|(_, bytes)| bytes).sum();
        archive
    }

    fn oldest_first(&self) -> impl Iterator<Item = (PathBuf, u64)> + use<> {
        let files = WalkDir::new(self.state.join("images")).min_depth(2).sort_by_file_name().into_iter().flatten();
        files.filter_map(|file| Some((file.path().to_owned(), file.metadata().ok()?.len().next_multiple_of(BLOCK))))
    }

    pub fn save(&mut self, seq: u64, frame: &Frame, heat: Option<&[u8]>) -> Result<()> {
        // A frame that cannot be decoded is evidence too.
        let (frame, extension) = frame.to_lossless_file().unwrap_or_else(|_| (frame.bytes.clone(), "bin"));
        for (extension, bytes) in [(extension, &frame[..])].into_iter().chain(heat.map(|heat| ("heat.jpg", heat))) {
            let (path, size) = (path_of(&self.state, seq, extension), (bytes.len() as u64).next_multiple_of(BLOCK));
            anyhow::ensure!(self.make_room(size), "there is no room for images in {}", self.state.display());
            files::create_folder(files::parent_of(&path))?;
            // Under another name until it is whole, since the page may ask for it at once.
            let partial = path.with_extension("partial");
            files::write(&partial, bytes).inspect_err(|_| _ = fs::remove_file(&partial))?;
            fs::rename(partial, path)?;
            self.used += size;
        }
        Ok(())
    }

    fn make_room(&mut self, size: u64) -> bool {
        let free = files::free_bytes(&self.state);
        let room = self.cap.min(self.used.saturating_add(free).saturating_sub(RESERVE));
        if size <= room && self.used + size > room {
            // A little extra, so that the folders are not listed for every image.
            for (path, bytes) in self.oldest_first() {
                if self.used + size <= room - room / 50 || fs::remove_file(&path).is_err() {
                    break;
                }
                self.used = self.used.saturating_sub(bytes);
                let _ = fs::remove_dir(files::parent_of(&path));
            }
            if self.oldest_first().next().is_none() {
                self.used = 0;
            }
        }
        self.used + size <= room
    }
}
