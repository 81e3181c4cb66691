//! Labelled folders: MVTec's layout, or plain good and bad folders.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use crate::files;

const GOOD: [&str; 3] = ["good", "ok", "normal"];
const BAD: [&str; 3] = ["bad", "ng", "anomaly"];
const MASKS: [&str; 4] = ["ground_truth", "groundtruth", "masks", "mask"];

pub struct Sample {
    pub path: PathBuf,
    /// The path below the folder that was given.
    pub key: String,
    /// `None` for a good part.
    pub defect: Option<String>,
    pub mask: Option<PathBuf>,
}

pub struct Category {
    pub name: String,
    /// The good parts to teach from.
    pub train: Option<PathBuf>,
    pub samples: Vec<Sample>,
    /// Images and folders that no label applies to.
    pub unlabelled: Vec<String>,
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    names.contains(&files::name_of(path).to_lowercase().as_str())
}

/// The one folder in `folder` with one of the names, in any letter case.
fn child(folder: &Path, names: &[&str]) -> Result<Option<PathBuf>> {
    let mut found: Vec<_> = files::folders_in(folder)?.into_iter().filter(|path| is_named(path, names)).collect();
    if let [first, second, ..] = &found[..] {
        bail!("{} and {} both look like the {} folder: keep one", first.display(), second.display(), names[0]);
    }
    Ok(found.pop())
}

/// The one category in `root`, or each of those in its folders.
pub fn categories(root: &Path) -> Result<Vec<Category>> {
    if let Some(category) = category(root, root)? {
        return Ok(vec![category]);
    }
    let found: Vec<_> = files::folders_in(root)?
        .iter()
        .filter_map(|folder| category(root, folder).transpose())
        .collect::<Result<_>>()?;
    ensure!(
        !found.is_empty(),
        "{} is not a labelled folder: it needs test/good and test/<defect>, or good and bad (also ok and ng, or normal and anomaly), \
         or to hold several such folders",
        root.display()
    );
    Ok(found)
}

fn category(root: &Path, folder: &Path) -> Result<Option<Category>> {
    let test = child(folder, &["test"])?;
    let labelled = test.as_deref().unwrap_or(folder);
    let classes = files::folders_in(labelled)?;
    // Where the folder is a test folder, any name is a defect's. Elsewhere a stray folder must not become one.
    let any_name = test.is_some() || is_named(&folder.canonicalize()?, &["test"]);
    if !any_name && !classes.iter().any(|class| is_named(class, &GOOD) || is_named(class, &BAD)) {
        return Ok(None);
    }
    let beside_test = || if any_name && test.is_none() { child(&folder.join(".."), &MASKS) } else { Ok(None) };
    let masks = Masks::index(child(folder, &MASKS)?.map_or_else(beside_test, |masks| Ok(Some(masks)))?)?;
    let key = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
    let loose =
        labelled.read_dir()?.flatten().filter(|entry| !files::is_stray(&entry.file_name())).map(|entry| entry.path());
    let (mut samples, mut unlabelled) =
        (Vec::new(), loose.filter(|path| files::is_image(path)).map(|path| key(&path)).collect::<Vec<_>>());
    for class in classes.iter().filter(|class| !is_named(class, &MASKS) && !is_named(class, &["train"])) {
        let images = files::images_in(class)?;
        if !(any_name || is_named(class, &GOOD) || is_named(class, &BAD)) {
            unlabelled.extend((!images.is_empty()).then(|| key(class)));
            continue;
        }
        // A mask may lie beside its image.
        let (beside, images): (Vec<_>, Vec<_>) = images.into_iter().partition(|path| stem(path).ends_with("_mask"));
        let beside: HashMap<_, _> = beside.into_iter().map(|mask| (stem(&mask), mask)).collect();
        for path in images {
            let defect = (!is_named(class, &GOOD)).then(|| files::name_of(files::parent_of(&path)));
            let own = || beside.get(&(stem(&path) + "_mask")).cloned();
            let mask =
                defect.as_ref().and_then(|_| masks.find(path.strip_prefix(labelled).ok()?, any_name).or_else(own));
            samples.push(Sample { key: key(&path), path, defect, mask });
        }
    }
    ensure!(!samples.is_empty(), "{} holds no labelled images", labelled.display());
    unlabelled.sort();
    let train = child(folder, &["train"])?.map(|train| child(&train, &GOOD)).transpose()?.flatten();
    Ok(Some(Category { name: files::name_of(&folder.canonicalize()?), train, samples, unlabelled }))
}

/// A path without its extension, in lower case.
fn stem(path: &Path) -> String {
    path.with_extension("").to_string_lossy().to_lowercase()
}

/// Mask files by their stem below the masks' folder.
struct Masks(HashMap<String, PathBuf>);

impl Masks {
    fn index(folder: Option<PathBuf>) -> Result<Self> {
        let Some(folder) = folder else { return Ok(Self(HashMap::new())) };
        Ok(Self(
            files::images_in(&folder)?
                .into_iter()
                .map(|path| (stem(path.strip_prefix(&folder).unwrap_or(&path)), path))
                .collect(),
        ))
    }

    /// By the image's path from its class folder on. With one defective class, the masks need no folder of that name.
    fn find(&self, image: &Path, several_classes: bool) -> Option<PathBuf> {
        let whole = stem(image);
        let below = whole
            .split_once('/')
            .map(|(_, rest)| rest)
            .filter(|_| !several_classes || is_named(files::parent_of(image), &BAD));
        [Some(whole.as_str()), below]
            .into_iter()
            .flatten()
            .find_map(|stem| self.0.get(&format!("{stem}_mask")).or(self.0.get(stem)))
            .cloned()
    }
}
