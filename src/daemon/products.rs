//! Which product the station is on: choosing it, loading its recipe, and remembering the choice.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::config::{BadConfig, Config};
use crate::{
    files,
    inspector::Inspector,
    message::{Alarm, AlarmKind, to_json},
    pipeline::Judge,
    recipe::Shelf,
};

const FILE: &str = "product.json";

#[derive(Serialize, Deserialize)]
struct Choice {
    format: u32,
    name: String,
    /// The config's recipe when the choice was made. Once that is edited, the config wins.
    configured: Option<String>,
}

pub struct Products {
    shelf: Shelf,
    file: PathBuf,
    configured: Option<String>,
    deadline_ms: u32,
    /// What should be running, whether or not it loaded.
    pub wanted: Option<String>,
    pub judge: Judge,
}

impl Products {
    /// Loads the product that was last chosen, or else the config's.
    pub fn start(config: &Config) -> Result<Self> {
        let configured = config.recipe.as_deref().map(files::name_of);
        let (file, deadline_ms) = (config.state_dir.join(FILE), config.trigger.deadline_ms);
        let mut products = Self {
            shelf: config.shelf(),
            file,
            wanted: configured.clone(),
            configured,
            deadline_ms,
            judge: Judge::Setup,
        };
        match products.stored_choice() {
            // Carrying on with the config's recipe might judge one product by another's.
            Err(error) => {
                (products.wanted, products.judge) =
                    (None, Judge::Failed(format!("{error:#}; choose the product again")))
            }
            Ok(Some(name)) => _ = products.load(name),
            Ok(None) if config.recipe.as_ref().is_some_and(|recipe| recipe.exists()) => {
                _ = products.reload().context(BadConfig)?
            }
            Ok(None) => {}
        }
        Ok(products)
    }

    fn stored_choice(&self) -> Result<Option<String>> {
        if !self.file.exists() {
            return Ok(None);
        }
        let choice: Choice = serde_json::from_str(&files::read_text(&self.file)?)
            .with_context(|| format!("{} is damaged", self.file.display()))?;
        Ok((choice.configured == self.configured).then_some(choice.name))
    }

    /// Removes a choice that an edit of the config has overruled, so that undoing the edit does not bring it back.
    pub fn forget_overruled_choice(&self) {
        if matches!(self.stored_choice(), Ok(None)) {
            let _ = std::fs::remove_file(&self.file);
        }
    }

    /// Changes product. The second outcome says whether the choice could be stored.
    pub fn change(&mut self, name: String) -> (Result<Arc<Inspector>>, Result<()>) {
        let choice = Choice { format: 1, name: name.clone(), configured: self.configured.clone() };
        let stored = files::replace(&self.file, to_json(&choice).as_bytes())
            .context("the change of product will not survive a restart");
        (self.load(name), stored)
    }

    /// Reads the current product's recipe again.
    pub fn reload(&mut self) -> Result<Arc<Inspector>> {
        self.load(self.wanted.clone().context("no product is chosen")?)
    }

    /// A bad edit of the running recipe leaves it running. Any other failure leaves nothing that could pass a part.
    fn load(&mut self, name: String) -> Result<Arc<Inspector>> {
        let load = || {
            let inspector = Inspector::load(&self.shelf.folder(&name)?)?;
            let delay = inspector.calibration.camera.trigger_delay_ms.unwrap_or(0);
            ensure!(
                delay < self.deadline_ms,
                "the trigger_delay_ms of {name} must be less than trigger.deadline_ms, {}",
                self.deadline_ms
            );
            Ok(Arc::new(inspector))
        };
        let (loaded, same) = (load(), self.wanted.as_ref() == Some(&name));
        match &loaded {
            Ok(inspector) => self.judge = Judge::Ready(inspector.clone()),
            Err(_) if same && matches!(self.judge, Judge::Ready(_)) => {}
            Err(error) => self.judge = Judge::Failed(format!("{error:#}")),
        }
        self.wanted = Some(name);
        loaded
    }

    /// What a person should know after a load with this outcome.
    pub fn alarm(&self, outcome: Result<(), &anyhow::Error>) -> Alarm {
        match (&self.judge, outcome) {
            (Judge::Failed(cause), _) => {
                AlarmKind::Recipe.raise(format_args!("nothing passes until a recipe loads: {cause}"))
            }
            (Judge::Ready(running), Err(error)) => {
                AlarmKind::Recipe.raise(format_args!("still running revision {}: {error:#}", running.revision))
            }
            _ => AlarmKind::Recipe.clear(),
        }
    }
}
