//! Telling a person how far a long job has come.

use std::{
    borrow::Cow,
    sync::{Arc, Mutex},
};

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on stderr when that is a terminal, which other threads can also read.
#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    step: Arc<Mutex<&'static str>>,
}

impl Progress {
    pub fn on_terminal() -> Self {
        Self::with(ProgressBar::no_length())
    }

    pub fn hidden() -> Self {
        Self::with(ProgressBar::hidden())
    }

    fn with(bar: ProgressBar) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg} {eta} left");
        let bar =
            bar.with_style(style.expect("the template is valid")).with_finish(indicatif::ProgressFinish::AndClear);
        Self { bar, step: Arc::default() }
    }

    pub fn begin(&self, step: &'static str, length: usize) {
        *crate::cores::lock(&self.step) = step;
        self.bar.set_length(length as u64);
        self.bar.set_prefix(step);
        self.bar.set_message("");
        self.bar.reset();
    }

    pub fn advance(&self, count: usize) {
        self.bar.inc(count as u64);
    }

    pub fn remark(&self, text: impl Into<Cow<'static, str>>) {
        self.bar.set_message(text);
    }

    /// The current step, and the share of it that is done.
    pub fn state(&self) -> (&'static str, f64) {
        (*crate::cores::lock(&self.step), self.bar.position() as f64 / self.bar.length().unwrap_or(0).max(1) as f64)
    }

    /// Takes the bar off the screen until the next step.
    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
