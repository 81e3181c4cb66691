//! Visual inspection on a small box: camera in, Pass or Reject out.
//!
//! A [`recipe::Recipe`] is a folder with an ONNX model and a threshold; [`learn`] makes one from good parts. An
//! [`inspector::Inspector`] is a checked recipe, and turns a [`frame::Frame`] into a verdict. Every command judges
//! through it, so the figure in a report from [`eval`] is the figure on the line.
//!
//! The [`daemon`] joins a [`source`] of frames to the [`pipeline`], whose sequencer gives each part exactly one
//! outcome, in order. Each goes to the [`gpio`] outputs and the [`journal`], and from there to [`mqtt`] and the
//! [`web`] page.
//!
//! The library serves the `gonogo` binary and its tests. It is not a stable interface.

pub mod cli;
mod clock;
pub mod cores;
pub mod daemon;
pub mod eval;
pub mod files;
pub mod frame;
pub mod geometry;
pub mod gpio;
pub mod inspector;
pub mod journal;
pub mod learn;
pub mod limits;
mod memory;
pub mod message;
pub mod metrics;
pub mod model;
pub mod mqtt;
pub mod pipeline;
pub mod progress;
pub mod recipe;
pub mod scoring;
mod simd;
pub mod source;
mod spreadsheet;
mod tls;
pub mod watchdog;
pub mod web;
