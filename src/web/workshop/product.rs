//! One product's set-up on disk: `good/`, `bad/`, `areas.json` and `revisions/`. Nothing in it is ever evicted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    files,
    frame::{Frame, Mask},
    geometry::{Rect, Size},
    inspector::{Inspector, Workspace},
    learn::{self, Choices, GoodImages, Learned, teach},
    limits,
    message::{Verdict, to_json},
    progress::Progress,
    recipe::{CALIBRATION, Calibration, MASK, Recipe, Shelf},
    scoring::{Method, Threshold},
};

pub const MOST_IMAGES: usize = 5000;
/// Left free on the disk, so that uploads never crowd out the journal.
const RESERVE: u64 = 64 << 20;
const AREAS: &str = "areas.json";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Set {
    Good,
    /// Replayed before a revision is activated.
    Bad,
}

impl Set {
    pub fn name(self) -> &'static str {
        if self == Self::Good { "good" } else { "bad" }
    }
}

/// Where to look and what to ignore, in the pixels of a frame of the size `frame`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Areas {
    frame: Size,
    roi: Option<Rect>,
    #[serde(default)]
    ignore: Vec<Rect>,
    /// Whether the installed recipe's ignore mask, which was not drawn on the page, is kept too.
    #[serde(default)]
    keep_mask: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredAreas {
    format: u32,
    areas: Areas,
}

pub struct Product {
    pub home: PathBuf,
    /// The recipe that the station runs for it.
    pub installed: PathBuf,
}

impl Product {
    pub fn folder(&self, set: Set) -> PathBuf {
        self.home.join(set.name())
    }

    fn images(&self, set: Set) -> Result<Vec<PathBuf>> {
        if self.folder(set).exists() { files::images_in(&self.folder(set)) } else { Ok(Vec::new()) }
    }

    pub fn image(&self, set: Set, file: &str) -> Result<PathBuf> {
        Some(Shelf(self.folder(set)).folder(file)?)
            .filter(|path| files::is_image(path) && path.is_file())
            .context("there is no such image")
    }

    /// Adds a frame to one set, and takes any copy of it out of the other. Returns its file name.
    pub fn add(&self, set: Set, frame: &Frame) -> Result<String> {
        frame.picture().context("the image cannot be used")?;
        let ((bytes, extension), held) = (frame.to_lossless_file()?, self.images(set)?);
        let is_copy = |path: &&PathBuf| {
            path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64)
                && std::fs::read(path).is_ok_and(|other| other == bytes)
        };
        let other = if set == Set::Good { Set::Bad } else { Set::Good };
        self.images(other)?.iter().filter(is_copy).try_for_each(|path| self.remove(other, &files::name_of(path)))?;
        if let Some(copy) = held.iter().find(is_copy) {
            return Ok(files::name_of(copy));
        }
        ensure!(held.len() < MOST_IMAGES, "the set already has {MOST_IMAGES} images, which is the limit");
        files::create_folder(&self.folder(set))?;
        ensure!(files::free_bytes(&self.home) > RESERVE + bytes.len() as u64, "the disk is nearly full");
        let mut number = held.iter().filter_map(|path| path.file_stem()?.to_str()?.parse().ok()).max().unwrap_or(0);
        files::add_numbered(&self.folder(set), &mut number, extension, &bytes).map(|path| files::name_of(&path))
    }

    /// Moves an image to `removed/`.
    pub fn remove(&self, set: Set, file: &str) -> Result<()> {
        let (path, removed) = (self.image(set, file)?, self.home.join("removed"));
        files::create_folder(&removed)?;
        Ok(std::fs::rename(
            path,
            removed.join(format!("{}-{}-{file}", jiff::Timestamp::now().as_millisecond(), set.name())),
        )?)
    }

    fn stored_areas(&self) -> Result<Option<Areas>> {
        let path = Some(self.home.join(AREAS)).filter(|path| path.exists());
        let read = |path: PathBuf| anyhow::Ok(serde_json::from_str::<StoredAreas>(&files::read_text(&path)?)?.areas);
        path.map(read).transpose().with_context(|| format!("{AREAS} is damaged"))
    }

    /// Those drawn on the page, or else the installed recipe's region.
    fn areas(&self) -> Result<Option<Areas>> {
        let inherited = || {
            Calibration::read(&self.installed).ok().map(|found| Areas {
                frame: found.prepare.frame,
                roi: Some(found.prepare.roi),
                ignore: Vec::new(),
                keep_mask: self.installed.join(MASK).exists(),
            })
        };
        Ok(self.stored_areas()?.or_else(inherited))
    }

    pub fn set_areas(&self, areas: &Areas) -> Result<()> {
        ensure!(
            (1..=limits::IMAGE_PIXELS).contains(&areas.frame.pixels()),
            "frame must be the picture's [width, height]"
        );
        ensure!(areas.ignore.len() <= 64, "at most 64 areas can be ignored");
        ensure!(
            areas.roi.iter().chain(&areas.ignore).all(|area| area.is_inside(areas.frame)),
            "an area lies outside the frame"
        );
        files::create_folder(&self.home)?;
        files::replace(&self.home.join(AREAS), to_json(&StoredAreas { format: 1, areas: areas.clone() }).as_bytes())
    }

    /// Writes the mask of all that is ignored, if anything is.
    fn mask(&self) -> Result<Option<PathBuf>> {
        let Some(Areas { frame, ignore, keep_mask, .. }) = self.areas()? else { return Ok(None) };
        // A copy, since the installed mask comes to hold the drawn areas too.
        let original = self.home.join("original-ignore.png");
        if keep_mask && !original.exists() {
            files::replace(&original, &Frame::read(&self.installed.join(MASK))?.bytes)?;
        }
        let kept = keep_mask.then(|| Mask::decode(&Frame::read(&original)?)).transpose()?;
        let mut mask = kept.map_or_else(
            || Mask { size: frame, marked: vec![false; frame.area()] },
            |kept| kept.sampled(Rect::whole(kept.size), frame),
        );
        for area in &ignore {
            (area.y..area.y + area.height)
                .for_each(|y| mask.marked[(y * frame.width + area.x) as usize..][..area.width as usize].fill(true));
        }
        let path = self.home.join(MASK);
        (mask.count() > 0).then(|| files::replace(&path, &mask.to_png()?).map(|()| path)).transpose()
    }

    /// Teaches a new revision, and keeps it without activating it.
    pub fn teach(&self, backbone: teach::Backbone, progress: &Progress) -> Result<Learned> {
        ensure!(
            self.images(Set::Good)?.len() >= teach::LEAST_IMAGES,
            "teaching needs at least {} good images",
            teach::LEAST_IMAGES
        );
        let good = GoodImages::read(&self.folder(Set::Good), progress)?;
        let roi = self.areas()?.and_then(|areas| Some(areas.roi?.rescaled(areas.frame, good.frame)));
        let before = Calibration::read(&self.installed).ok();
        // A threshold set by hand means nothing to a new model.
        let threshold = before
            .as_ref()
            .map(|before| before.threshold)
            .filter(|threshold| threshold.method != Method::Manual)
            .unwrap_or_default();
        let choices = Choices { roi, ignore: self.mask()?, threshold, ..Choices::default() };
        let good = GoodImages { camera: good.camera.or(before.map(|before| before.camera)), ..good };
        let learned = teach::teach(&good, &choices, &teach::Options { backbone, weights: Vec::new() }, progress)?;
        self.keep(&learned.recipe).map(|_| learned)
    }

    fn revisions(&self) -> Shelf {
        Shelf(self.home.join("revisions"))
    }

    fn keep(&self, recipe: &Recipe) -> Result<String> {
        let revision = recipe.calibration.revision();
        let folder = self.revisions().folder(&revision)?;
        if !folder.exists() {
            recipe.write(&folder)?;
        }
        Ok(revision)
    }

    fn revision(&self, revision: &str) -> Result<Recipe> {
        let installed = Calibration::read(&self.installed).is_ok_and(|found| found.revision() == revision);
        let kept = self.revisions().folder(revision)?;
        ensure!(installed || kept.exists(), "there is no revision {revision:?}");
        Recipe::read(if kept.exists() { &kept } else { &self.installed })
    }

    pub fn with_threshold(&self, revision: &str, value: f64) -> Result<String> {
        let recipe = self.revision(revision)?;
        let threshold = Threshold { value, method: Method::Manual, ..recipe.calibration.threshold };
        self.keep(&learn::set_threshold(recipe, threshold)?.recipe)
    }

    /// The images confirmed as bad that a revision would pass.
    pub fn escapes(&self, revision: &str) -> Result<Vec<Value>> {
        let (inspector, mut workspace, mut escapes) =
            (Inspector::new(self.revision(revision)?)?, Workspace::default(), Vec::new());
        for path in self.images(Set::Bad)? {
            let passed = inspector
                .inspect(&Frame::read(&path)?, &mut workspace)
                .ok()
                .filter(|found| found.verdict == Verdict::Pass);
            escapes
                .extend(passed.map(|found| json!({"file": files::name_of(&path), "score": found.measurement.score})));
        }
        Ok(escapes)
    }

    /// Makes a revision the product's recipe. The one that it replaces is kept.
    pub fn install(&self, revision: &str) -> Result<()> {
        let recipe = self.revision(revision)?;
        Recipe::check_destination(&self.installed, true)?;
        if self.installed.join(CALIBRATION).exists() {
            self.keep(
                &Recipe::read(&self.installed)
                    .context("the recipe in place cannot be kept: mend it, or move it away")?,
            )?;
        }
        recipe.write(&self.installed)
    }

    pub fn describe(&self) -> Result<Value> {
        let names =
            |set: Set| anyhow::Ok(self.images(set)?.iter().map(|path| files::name_of(path)).collect::<Vec<_>>());
        let describe = |folder: &Path| {
            let (found, made) =
                (Calibration::read(folder).ok()?, folder.join(CALIBRATION).metadata().ok()?.modified().ok()?);
            Some((jiff::Timestamp::try_from(made).ok()?, found))
        };
        let installed = describe(&self.installed);
        let mut revisions: Vec<_> =
            self.revisions().names().iter().filter_map(|name| describe(&self.revisions().0.join(name))).collect();
        let in_use = installed.as_ref().map(|(_, found)| found.revision());
        revisions.extend(installed.filter(|_| revisions.iter().all(|(_, kept)| Some(kept.revision()) != in_use)));
        revisions.sort_by_key(|(made, _)| std::cmp::Reverse(*made));
        let listed = revisions.iter().map(|(made, found)| {
            let (threshold, measured) = (found.threshold, &found.measured);
            let promise = threshold.expectation(&measured.scores).map(|expectation| expectation.to_string());
            json!({"revision": found.revision(), "made": made, "model": measured.fingerprint, "threshold": threshold, "scores": measured.scores, "promise": promise})
        });
        Ok(
            json!({"installed": in_use, "areas": self.areas()?, "good": names(Set::Good)?, "bad": names(Set::Bad)?, "revisions": listed.collect::<Vec<_>>()}),
        )
    }
}
