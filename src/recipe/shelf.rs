//! The folder that holds a station's recipes, one for each product.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::CALIBRATION;
use crate::files;

#[derive(Clone, Debug)]
pub struct Shelf(pub PathBuf);

impl Shelf {
    /// The folder for the recipe `name`, which cannot lie outside the shelf.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let plain = |c: char| !c.is_control() && c != '/' && c != '\\';
        ensure!(
            (1..=128).contains(&name.len()) && !name.starts_with('.') && name.chars().all(plain),
            "{:?} is not a recipe name: that is a folder's name of up to 128 bytes, with no slash or leading dot",
            name.chars().take(140).collect::<String>()
        );
        Ok(self.0.join(name))
    }

    pub fn names(&self) -> Vec<String> {
        let folders = files::folders_in(&self.0).unwrap_or_default();
        folders.iter().filter(|folder| folder.join(CALIBRATION).exists()).map(|folder| files::name_of(folder)).collect()
    }
}
