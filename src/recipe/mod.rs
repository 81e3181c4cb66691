//! A recipe: one folder that holds everything needed to judge one product.

mod document;
mod shelf;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
pub use shelf::Shelf;

use crate::{
    files,
    frame::Preparation,
    limits,
    message::{Controls, to_json},
    model::Wiring,
    scoring::{Scoring, Threshold},
};

pub const FORMAT: u32 = 1;
pub const CALIBRATION: &str = "calibration.toml";
pub const MODEL: &str = "model.onnx";
pub const MASK: &str = "ignore.png";
pub const REFERENCE: &str = "reference.jpg";
const PROVENANCE: &str = "provenance.json";

/// The contents of `calibration.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    pub format: u32,
    pub threshold: Threshold,
    #[serde(default)]
    pub camera: CameraSettings,
    pub prepare: Preparation,
    pub model: Wiring,
    pub scoring: Scoring,
    pub measured: Measured,
}

/// What this product needs of the camera, over the station's config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CameraSettings {
    pub trigger_delay_ms: Option<u32>,
    pub controls: Controls,
}

impl CameraSettings {
    /// The file in which `capture` leaves these beside its images.
    pub const FILE: &str = "camera.toml";

    pub fn beside(images: &Path) -> Result<Option<Self>> {
        let path = images.join(Self::FILE);
        path.exists().then(|| files::parse_toml(&files::read_text(&path)?, &path)).transpose()
    }

    pub fn write_beside(&self, images: &Path) -> Result<()> {
        let text =
            format!("# How these images were taken. A recipe made from them keeps it.\n{}", toml::to_string(self)?);
        files::replace(&images.join(Self::FILE), text.as_bytes())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measured {
    pub fingerprint: String,
    pub reference_score: f64,
    /// Good parts that the model was not fitted on.
    pub scores: Vec<f64>,
    /// The value that the model's map was seen to stop at, if it was.
    pub ceiling: Option<f64>,
}

/// Where a recipe came from. Inspection does not depend on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The command that made the model.
    pub made_by: String,
    /// The names of the images that the model was fitted on, by SHA-256.
    pub fitted: BTreeMap<String, String>,
    /// Likewise, those that the good scores came from.
    pub calibrated: BTreeMap<String, String>,
    pub losses: Losses,
}

/// Training losses, one an epoch. Any series may be empty or shorter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    pub train: Vec<f64>,
    pub val_good: Vec<f64>,
    pub val_anomalous: Vec<f64>,
}

/// A recipe's files, in memory.
#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    pub calibration: Calibration,
    pub model: Vec<u8>,
    /// A PNG of the whole frame, white where ignored.
    pub mask: Option<Vec<u8>>,
    /// A JPEG that must give `reference_score`.
    pub reference: Vec<u8>,
    pub provenance: Provenance,
}

impl Recipe {
    /// Reads a recipe, whether or not its threshold is still valid.
    pub fn read(folder: &Path) -> Result<Self> {
        let calibration = Calibration::read(folder)?;
        let optional = |name: &str| {
            let path = Some(folder.join(name)).filter(|path| path.symlink_metadata().is_ok());
            path.map(|path| files::read(&path, limits::IMAGE_BYTES)).transpose()
        };
        let provenance = optional(PROVENANCE)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        Ok(Self {
            name: files::name_of(&named(folder)),
            calibration,
            model: files::read(&folder.join(MODEL), limits::MODEL_BYTES)?,
            mask: optional(MASK)?,
            reference: optional(REFERENCE)?.unwrap_or_default(),
            provenance: provenance
                .with_context(|| format!("{} is damaged", folder.join(PROVENANCE).display()))?
                .unwrap_or_default(),
        })
    }

    /// Says, before any work is done, whether a new recipe may go to `folder`.
    pub fn check_destination(folder: &Path, force: bool) -> Result<()> {
        if !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Ok(());
        }
        ensure!(
            folder.join(CALIBRATION).exists(),
            "{} exists and is not a recipe: choose another --out",
            folder.display()
        );
        ensure!(force, "the recipe {} exists: add --force to replace it", folder.display());
        Ok(())
    }

    /// Writes the folder whole or not at all. Files of the user's own in it stay.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let (text, provenance) =
            (document::render(&self.calibration, None)?, serde_json::to_vec_pretty(&self.provenance)?);
        self.write_with(folder, &text, &provenance)
    }

    /// Like [`Recipe::write`], keeping the comments of the folder's `calibration.toml`.
    pub fn rewrite(&self, folder: &Path) -> Result<()> {
        let text = document::render(&self.calibration, Some(&files::read_text(&folder.join(CALIBRATION))?))?;
        self.write_with(folder, &text, &serde_json::to_vec_pretty(&self.provenance)?)
    }

    fn write_with(&self, folder: &Path, text: &str, provenance: &[u8]) -> Result<()> {
        let contents = [
            (CALIBRATION, Some(text.as_bytes())),
            (MODEL, Some(&self.model[..])),
            (REFERENCE, Some(&self.reference)),
            (PROVENANCE, Some(provenance)),
            (MASK, self.mask.as_deref()),
        ];
        files::replace_in_folder(folder, &contents)
    }

    /// A hash of everything that a score depends on. It is of the values, so comments and spacing do not count.
    /// A field added to these tables later must be left out while it has its default, or stored recipes would break.
    pub fn fingerprint(&self) -> String {
        let Calibration { prepare, model, scoring, .. } = &self.calibration;
        let hashes = (files::sha256(&self.model), self.mask.as_deref().map(files::sha256));
        files::sha256(to_json(&(hashes, prepare, model, scoring)).as_bytes())
    }
}

impl Calibration {
    /// That of the recipe in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CALIBRATION);
        ensure!(folder.exists(), "there is no recipe at {}: make one with `gonogo teach`", folder.display());
        ensure!(path.exists(), "{} is not a recipe: it has no {CALIBRATION}", folder.display());
        parse_calibration(&files::read_text(&path)?, &path)
    }

    pub fn check_ceiling(&self) -> Result<()> {
        let reached = self.measured.ceiling.filter(|ceiling| self.threshold.value >= ceiling - 1e-4 * ceiling.abs());
        let Some(ceiling) = reached else { return Ok(()) };
        bail!(
            "the threshold is at the ceiling of the model's map, {ceiling}, so every part would pass: \
             export the model without its clamp, or import the tensor before it with --output"
        )
    }

    /// Names the exact recipe, threshold included.
    pub fn revision(&self) -> String {
        let identity = (&self.measured.fingerprint, self.threshold.value, &self.camera);
        files::sha256(to_json(&identity).as_bytes())[..8].to_owned()
    }
}

fn parse_calibration(text: &str, path: &Path) -> Result<Calibration> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = files::parse_toml(text, path)?;
    if format != FORMAT {
        bail!("{} is in recipe format {format}, and this gonogo reads format {FORMAT}: upgrade gonogo", path.display());
    }
    let calibration: Calibration = files::parse_toml(text, path)?;
    let validate = || {
        let scores = &calibration.measured.scores;
        ensure!(scores.iter().all(|score| score.is_finite()), "scores holds one that is not a finite number");
        calibration.threshold.validate()?;
        calibration.prepare.validate()?;
        calibration.scoring.validate()
    };
    validate().with_context(|| path.display().to_string())?;
    Ok(calibration)
}

/// `folder` spelt so that it ends in its name, which `.` and `..` do not.
fn named(folder: &Path) -> PathBuf {
    folder.file_name().map_or_else(|| folder.canonicalize().unwrap_or_default(), |_| folder.to_owned())
}
