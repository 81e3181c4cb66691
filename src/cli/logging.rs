//! Logs on standard error, for a terminal or for journald.

use std::{
    io::{IsTerminal, Write, stderr},
    os::fd::AsFd,
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

/// `RUST_LOG` sets our own level. Libraries stay silent whatever it says, since they may log a password.
pub fn start() {
    let level =
        std::env::var("RUST_LOG").ok().and_then(|value| value.trim_start_matches("gonogo=").parse::<Level>().ok());
    let filter = EnvFilter::new(format!("off,gonogo={}", level.unwrap_or(Level::INFO)));
    let builder = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).log_internal_errors(false);
    if to_journal() {
        builder.with_ansi(false).event_format(Journal).init();
    } else {
        builder.with_target(false).with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init();
    }
    // Each panic is caught, and reported as an error with its cause.
    std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
}

pub fn fatal(error: &anyhow::Error) {
    let prefix = if to_journal() { "<3>" } else { "error: " };
    let _ = writeln!(stderr(), "{prefix}{}", super::output::printable(&format!("{error:#}")));
}

fn to_journal() -> bool {
    let stream = rustix::fs::fstat(stderr().as_fd()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// A syslog priority and the message: journald adds the time.
struct Journal;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Journal {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(writer, "<{priority}>")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
