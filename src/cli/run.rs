use std::time::Duration;

use anyhow::{Context, Result};

use super::output;
use crate::{
    clock,
    daemon::{self, BadConfig, Config},
    message::PartResult,
    web,
};

pub fn run(config: Config) -> Result<()> {
    let page = config.web.as_ref().map(web::Server::bind).transpose().context(BadConfig)?;
    page.iter().for_each(|page| tracing::info!("the page is at {}", page.url()));
    let (prints, patient) = (config.mqtt.is_none(), config.deadline().is_none());
    // A folder waits for a slow reader. A belt cannot, and the journal still has every result.
    let (printed, results) = crossbeam_channel::bounded::<PartResult>(4096);
    let printer = std::thread::spawn(move || results.iter().try_for_each(|result| output::json(&result)));
    daemon::run(config, page, move |result| {
        let _ = prints
            && if patient { printed.send(result.clone()).is_ok() } else { printed.try_send(result.clone()).is_ok() };
    })?;
    clock::wait_for(if patient { Duration::MAX } else { Duration::from_secs(2) }, || printer.is_finished());
    Ok(())
}
