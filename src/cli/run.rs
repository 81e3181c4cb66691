use anyhow::{Context, Result};

use super::output;
use crate::{
    daemon::{self, BadConfig, Config},
    web,
};

pub fn run(config: Config) -> Result<()> {
    let page = config.web.as_ref().map(web::Server::bind).transpose().context(BadConfig)?;
    page.iter().for_each(|page| tracing::info!("the page is at {}", page.url()));
    let prints = config.mqtt.is_none();
    // With nobody reading, the line still runs and the journal still has every result.
    daemon::run(config, page, move |result| drop(prints.then(|| output::json(result))))
}
