//! Tests against real components. `.ci/run` installs them and runs these with `--ignored`.

mod broker;
mod browser;
mod guests;
mod mqtt;
mod page;
#[path = "../support/mod.rs"]
mod support;
mod teach;
