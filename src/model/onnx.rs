//! ONNX files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use tract_onnx::{
    data_resolver::{FopenDataResolver, ModelDataResolver},
    pb::{GraphProto, ModelProto, TensorProto},
};

use crate::{files, limits};

/// A parsed model that holds all its weights.
#[derive(Clone)]
pub struct Onnx {
    /// Everything but the graph.
    pub(super) header: ModelProto,
    pub(super) graph: GraphProto,
}

impl Onnx {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut header = ModelProto::decode(bytes).context("it is not an ONNX model, or it is cut off")?;
        let graph = header.graph.take().context("it is not an ONNX model: it holds no graph")?;
        Ok(Self { header, graph })
    }

    /// Reads a model, and gives with it the bytes of one file that holds the weights of any side files too.
    pub fn read(path: &Path) -> Result<(Self, Vec<u8>)> {
        let bytes = files::read(path, limits::MODEL_BYTES)?;
        let mut onnx = Self::parse(&bytes).with_context(|| path.display().to_string())?;
        let in_nodes = onnx.graph.node.iter_mut().flat_map(|node| &mut node.attribute).filter_map(|a| a.t.as_mut());
        let mut total = bytes.len() as u64;
        let mut whole = true;
        for tensor in onnx.graph.initializer.iter_mut().chain(in_nodes).filter(|t| !t.external_data.is_empty()) {
            take_in(tensor, files::parent_of(path), &mut total)?;
            whole = false;
        }
        let bytes = if whole { bytes } else { onnx.to_bytes() };
        Ok((onnx, bytes))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        const GRAPH_FIELD: u32 = 7;
        let mut bytes = self.header.encode_to_vec();
        prost::encoding::message::encode(GRAPH_FIELD, &self.graph, &mut bytes);
        bytes
    }
}

fn take_in(tensor: &mut TensorProto, folder: &Path, total: &mut u64) -> Result<()> {
    let entries = std::mem::take(&mut tensor.external_data);
    let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let location = entry("location").context("the model keeps weights in a side file that it does not name")?;
    let mut read = || {
        let offset = entry("offset").map_or(Ok(0), str::parse::<usize>)?;
        let length = match entry("length") {
            Some(length) => length.parse()?,
            None => (folder.join(location).metadata()?.len() as usize).saturating_sub(offset),
        };
        *total = total.saturating_add(length as u64);
        ensure!(*total <= limits::MODEL_BYTES, "the model is past the limit of {} MiB", limits::MODEL_BYTES >> 20);
        // This refuses a location outside the folder.
        FopenDataResolver.read_external(&mut tensor.raw_data, &folder.to_string_lossy(), location, offset, Some(length))
    };
    read().with_context(|| {
        format!("cannot read the model's side file {location:?}, which belongs in {}", folder.display())
    })?;
    tensor.data_location = None;
    Ok(())
}
