//! The station's config file.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::{
    clock, cores, files,
    frame::Frame,
    geometry::Rect,
    gpio, limits, mqtt,
    pipeline::{Parts, Presence, Rules, Travel},
    recipe::Shelf,
    source::{self, Kind},
};

/// Marks an error that a restart would not mend.
#[derive(Debug)]
pub struct BadConfig;

impl std::fmt::Display for BadConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("bad config")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "host_name")]
    pub station: String,
    /// The recipe at first start. Its siblings are the other products. Default: none, and `<state_dir>/recipes`.
    pub recipe: Option<PathBuf>,
    /// Default: systemd's state folder, or `state` beside the config.
    #[serde(default = "usual_state_dir")]
    pub state_dir: PathBuf,
    /// Workers. Default: one a core.
    #[serde(default = "cores::available")]
    pub threads: usize,
    pub source: source::Settings,
    #[serde(default)]
    pub trigger: Trigger,
    pub mqtt: Option<mqtt::Settings>,
    pub web: Option<Web>,
    #[serde(default)]
    pub gpio: gpio::Settings,
    #[serde(default)]
    pub journal: Journal,
    #[serde(default)]
    pub alarms: Alarms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Continuous,
    External,
    Camera,
    Presence,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Trigger {
    pub mode: Mode,
    pub deadline_ms: u32,
    /// From an external trigger to the exposure, unless the recipe has its own.
    pub delay_ms: u32,
    /// For presence: a picture of the belt with no part on it.
    pub empty_belt: Option<PathBuf>,
    /// For presence: where to watch, in that picture's pixels. Default: all of it.
    pub region: Option<Rect>,
    pub travel: Travel,
    pub contrast: f32,
    pub coverage: f32,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            mode: Mode::Continuous,
            deadline_ms: 1000,
            delay_ms: 0,
            empty_belt: None,
            region: None,
            travel: Travel::Horizontal,
            contrast: 0.1,
            coverage: 0.03,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Web {
    pub listen: SocketAddr,
    pub operator_token_file: Option<PathBuf>,
    pub engineer_token_file: Option<PathBuf>,
    /// Names that the page is reached by, besides `localhost`, the host name and IP addresses.
    pub hosts: Vec<String>,
}

impl Default for Web {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            operator_token_file: None,
            engineer_token_file: None,
            hosts: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Journal {
    /// The cap on results.
    pub results_mb: u32,
    /// The cap on saved images; 0 saves none.
    pub images_mb: u32,
    /// Seconds between saved passes; 0 saves them all.
    pub pass_image_s: u32,
    /// Seconds between saved rejects in continuous mode.
    pub continuous_image_s: u32,
}

impl Default for Journal {
    fn default() -> Self {
        Self { results_mb: 1024, images_mb: 1024, pass_image_s: 60, continuous_image_s: 5 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Alarms {
    /// 0 turns the alarm off.
    pub consecutive_rejects: u32,
    /// Drift is judged on the median of this many scores; 0 turns the alarm off.
    pub drift_window: u16,
    pub drift_sigmas: f64,
}

impl Default for Alarms {
    fn default() -> Self {
        Self { consecutive_rejects: 10, drift_window: 100, drift_sigmas: 2.0 }
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn usual_state_dir() -> PathBuf {
    std::env::var_os("STATE_DIRECTORY").map_or("state".into(), PathBuf::from)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        files::read_text(path).and_then(|text| Self::parse(&text, path)).context(BadConfig)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut config: Self = files::parse_toml(text, path)?;
        config.resolve_paths(&std::path::absolute(files::parent_of(path))?);
        config.validate().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn resolve_paths(&mut self, base: &Path) {
        let plain = [
            &mut self.recipe,
            &mut self.source.path,
            &mut self.source.device,
            &mut self.trigger.empty_belt,
            &mut self.gpio.chip,
        ];
        for path in plain.into_iter().flatten().chain([&mut self.state_dir]) {
            *path = base.join(&path);
        }
        if let Some(program) =
            self.source.command.first_mut().filter(|program| program.contains('/') && !program.contains(' '))
        {
            *program = base.join(&program).to_string_lossy().into_owned();
        }
        let mqtt = self
            .mqtt
            .iter_mut()
            .flat_map(|m| [&mut m.credentials_file, &mut m.ca_file, &mut m.cert_file, &mut m.key_file]);
        let web = self.web.iter_mut().flat_map(|web| [&mut web.operator_token_file, &mut web.engineer_token_file]);
        for path in mqtt.chain(web).flatten() {
            // systemd hands over `secrets/mqtt` as the credential `secrets_mqtt`.
            let name = path.to_string_lossy().replace('/', "_");
            let credential = std::env::var_os("CREDENTIALS_DIRECTORY").map(|folder| Path::new(&folder).join(name));
            *path = credential.filter(|credential| credential.is_file()).unwrap_or_else(|| base.join(&path));
        }
    }

    fn validate(&self) -> Result<()> {
        let (trigger, source) = (&self.trigger, &self.source);
        ensure!(
            mqtt::is_topic_level(&self.station),
            "station is part of each topic: 1 to 128 bytes, with no / + # or leading $"
        );
        ensure!((1..=limits::THREADS).contains(&self.threads), "threads must be from 1 to {}", limits::THREADS);
        ensure!(
            self.recipe.as_ref().is_none_or(|recipe| recipe.file_name().is_some()),
            "recipe must end in the recipe's name"
        );
        source.validate()?;
        self.mqtt.as_ref().map_or(Ok(()), mqtt::Settings::validate)?;
        self.gpio.validate(trigger.deadline_ms)?;
        ensure!((1..=600_000).contains(&trigger.deadline_ms), "trigger.deadline_ms must be from 1 to 600000");
        ensure!(
            trigger.delay_ms < trigger.deadline_ms,
            "trigger.delay_ms must be less than trigger.deadline_ms, which includes it"
        );
        ensure!(
            [trigger.contrast, trigger.coverage].iter().all(|x| *x > 0.0 && *x < 1.0),
            "trigger.contrast and trigger.coverage must lie between 0 and 1"
        );
        ensure!(self.journal.results_mb >= 1, "journal.results_mb must be at least 1");
        ensure!(self.alarms.drift_sigmas > 0.0, "alarms.drift_sigmas must be above 0");
        let external = trigger.mode == Mode::External;
        ensure!(external || self.gpio.trigger.is_none(), "gpio.trigger needs trigger.mode = \"external\"");
        match trigger.mode {
            Mode::Continuous if self.gpio.pass.or(self.gpio.reject).is_some() => {
                bail!("gpio.pass and gpio.reject pulse once a part, and continuous mode has no parts: set trigger.mode")
            }
            Mode::External if self.mqtt.is_none() && self.web.is_none() && self.gpio.trigger.is_none() => {
                bail!("trigger.mode is \"external\", but nothing could trigger: add [mqtt], [web] or gpio.trigger")
            }
            Mode::External if source.kind == Kind::Command && source.lag_ms.is_none() => {
                bail!(
                    "source.lag_ms is missing: a command gives no exposure times, so state how old its frames are when they arrive"
                )
            }
            Mode::Presence if trigger.empty_belt.is_none() => {
                bail!("trigger.empty_belt is missing: name a picture of the belt with no part")
            }
            Mode::Presence if source.kind == Kind::Synthetic => {
                bail!("the synthetic conveyor shows no empty belt: use another trigger.mode")
            }
            _ => {}
        }
        if let Some(web) = &self.web {
            let tokens = [&web.operator_token_file, &web.engineer_token_file].into_iter().flatten().count();
            ensure!(
                tokens == 2 || (tokens == 0 && web.listen.ip().is_loopback() && web.hosts.is_empty()),
                "web.operator_token_file and web.engineer_token_file are both needed, unless the page is for this box alone"
            );
        }
        Ok(())
    }

    pub fn shelf(&self) -> Shelf {
        Shelf(
            self.recipe
                .as_deref()
                .map_or_else(|| self.state_dir.join("recipes"), |recipe| files::parent_of(recipe).into()),
        )
    }

    /// A folder has none.
    pub fn deadline(&self) -> Option<Duration> {
        (self.source.kind != Kind::Folder).then(|| clock::from_ms(self.trigger.deadline_ms))
    }

    pub fn rules(&self) -> Rules {
        let finite = self.source.kind == Kind::Folder && !self.source.repeat || self.source.parts.is_some();
        let parts = match self.trigger.mode {
            Mode::External => Parts::Triggers,
            Mode::Continuous if !finite => Parts::Newest,
            _ => Parts::EachFrame,
        };
        let (delay, on_demand) = (clock::from_ms(self.trigger.delay_ms), self.source.on_demand());
        Rules { parts, deadline: self.deadline(), delay, workers: self.threads, on_demand }
    }

    pub fn presence(&self) -> Result<Option<Presence>> {
        let Trigger { mode: Mode::Presence, empty_belt: Some(path), region, travel, contrast, coverage, .. } =
            &self.trigger
        else {
            return Ok(None);
        };
        Frame::read(path)
            .and_then(|belt| Presence::new(&belt, *region, *travel, *contrast, *coverage))
            .map(Some)
            .context("trigger.empty_belt")
    }
}
