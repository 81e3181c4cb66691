//! A folder of good parts, checked before any long work starts.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    cores, files,
    frame::{Frame, Preparation, Preparer},
    geometry::Size,
    progress::Progress,
    recipe::CameraSettings,
};

/// How far an image's aspect ratio may be from the usual one before it is taken for a stray.
const SHAPE_SPREAD: f64 = 1.2;

#[derive(Clone)]
pub struct GoodImage {
    pub path: PathBuf,
    pub size: Size,
    pub sha256: String,
}

impl GoodImage {
    /// Prepares this image into `preparer.image`.
    pub fn prepare(&self, preparer: &mut Preparer, how: &Preparation) -> Result<()> {
        preparer.prepare(&Frame::read(&self.path)?, how).map(drop).with_context(|| self.path.display().to_string())
    }
}

pub struct GoodImages {
    /// In name order, each picture once.
    pub images: Vec<GoodImage>,
    /// The commonest size.
    pub frame: Size,
    pub aspect: [f64; 2],
    /// The camera settings that `capture` left with them.
    pub camera: Option<CameraSettings>,
    pub notes: Vec<String>,
}

impl GoodImages {
    pub fn read(folder: &Path, progress: &Progress) -> Result<Self> {
        ensure!(
            !(folder.join("train").is_dir() && folder.join("test").is_dir()),
            "{} is a whole data set, defects included: give its folder of good parts, {}",
            folder.display(),
            folder.join("train/good").display()
        );
        let paths = files::some_images_in(folder)?;
        progress.begin("Reading", paths.len());
        let survey = |(): &mut (), path: &PathBuf| -> Result<GoodImage> {
            let frame = Frame::read(path)?;
            let size = frame.size().with_context(|| path.display().to_string())?;
            Ok(GoodImage { path: path.clone(), size, sha256: files::sha256(&frame.bytes) })
        };
        let (mut images, mut seen) = (Vec::new(), HashSet::new());
        cores::for_each_in_order(&paths, cores::available(), survey, |image| {
            progress.advance(1);
            images.extend(Some(image?).filter(|image| seen.insert(image.sha256.clone())));
            Ok(())
        })?;
        ensure!(
            images.len() > 1 || paths.len() == 1,
            "the {} images in {} are identical, which is no calibration: is it one photo copied, or a frozen camera?",
            paths.len(),
            folder.display()
        );

        let mut counts = HashMap::<Size, usize>::new();
        images.iter().for_each(|image| *counts.entry(image.size).or_default() += 1);
        let frame = images.iter().rev().map(|image| image.size).max_by_key(|size| counts[size]).unwrap_or_default();
        let mut aspect = [frame.aspect(); 2];
        for GoodImage { path, size, .. } in &images {
            ensure!(
                (1.0 / SHAPE_SPREAD..SHAPE_SPREAD).contains(&(size.aspect() / frame.aspect())),
                "{} is {size}, another aspect ratio than the usual {frame}: take it out of the folder",
                path.display()
            );
            aspect = [aspect[0].min(size.aspect()), aspect[1].max(size.aspect())];
        }
        let copies = paths.len() - images.len();
        let notes = (copies > 0).then(|| format!("{copies} files are exact copies of others, and are left out."));
        Ok(Self { images, frame, aspect, camera: CameraSettings::beside(folder)?, notes: notes.into_iter().collect() })
    }
}

/// Names by hash, as a recipe's provenance lists them.
pub fn listing<'a>(images: impl IntoIterator<Item = &'a GoodImage>) -> BTreeMap<String, String> {
    images.into_iter().map(|image| (image.sha256.clone(), files::name_of(&image.path))).collect()
}
