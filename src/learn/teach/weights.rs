//! Pretrained weights: pinned by hash, fetched once, and cached.

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::{files, progress::Progress};

/// Where the Debian package puts the weights that it ships.
const PACKAGED: &str = "/usr/share/gonogo/weights";
const FILE_BYTES: u64 = 128 << 20;

pub struct Pinned {
    /// The model's name under `timm/` on Hugging Face.
    pub name: &'static str,
    sha256: &'static str,
}

pub const EFFICIENTNET: Pinned = Pinned {
    name: "efficientnet_b0.ra_in1k",
    sha256: "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
};
pub const DINOV2: Pinned = Pinned {
    name: "vit_small_patch14_dinov2.lvd142m",
    sha256: "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
};

impl Pinned {
    fn url(&self) -> String {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        format!("{}/timm/{}/resolve/main/model.safetensors", hub.trim_end_matches('/'), self.name)
    }

    /// The file from `given`, the package or the cache, whichever has it first, or else from the network.
    pub fn fetch(&self, given: &[PathBuf], progress: &Progress) -> Result<Vec<u8>> {
        for path in given {
            let bytes = files::read(path, FILE_BYTES)?;
            match files::sha256(&bytes) {
                hash if hash == self.sha256 => return Ok(bytes),
                hash if [EFFICIENTNET.sha256, DINOV2.sha256].contains(&hash.as_str()) => {}
                _ => bail!(
                    "--weights {} is not the pinned file: its SHA-256 differs from that of {}",
                    path.display(),
                    self.url()
                ),
            }
        }
        let file = format!("{}.safetensors", self.name);
        let cached = cache_folder().map(|folder| folder.join(&file));
        let mut stored = [Path::new(PACKAGED).join(&file)]
            .into_iter()
            .chain(cached.clone())
            .filter_map(|path| files::read(&path, FILE_BYTES).ok());
        if let Some(bytes) = stored.find(|bytes| files::sha256(bytes) == self.sha256) {
            return Ok(bytes);
        }
        let bytes = self
            .download(progress)
            .with_context(|| format!("cannot download {}; fetch it elsewhere and give --weights FILE", self.url()))?;
        if let Some(Err(error)) = cached
            .map(|path| files::create_folder(files::parent_of(&path)).and_then(|()| files::replace(&path, &bytes)))
        {
            tracing::warn!("the weights will be downloaded again next time: {error:#}");
        }
        Ok(bytes)
    }

    fn download(&self, progress: &Progress) -> Result<Vec<u8>> {
        // The system's certificates, since factory networks re-sign TLS.
        let roots = rustls_native_certs::load_native_certs()
            .certs
            .into_iter()
            .map(|der| Certificate::from_der(&der).to_owned());
        let tls = TlsConfig::builder().root_certs(RootCerts::from(roots));
        let tls = tls.unversioned_rustls_crypto_provider(crate::tls::provider()).build();
        let [connect, answer, body] = [20, 300, 3600].map(|seconds| Some(Duration::from_secs(seconds)));
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .timeout_connect(connect)
            .timeout_recv_response(answer)
            .timeout_recv_body(body);
        let body = config.build().new_agent().get(self.url()).call()?.into_body();
        progress.begin("Downloading", body.content_length().unwrap_or(FILE_BYTES) as usize);
        let (mut reader, mut bytes) = (body.into_reader().take(FILE_BYTES), Vec::new());
        while let length @ 1.. = reader.by_ref().take(256 << 10).read_to_end(&mut bytes)? {
            progress.advance(length);
        }
        ensure!(files::sha256(&bytes) == self.sha256, "what arrived is not the pinned file");
        Ok(bytes)
    }
}

fn cache_folder() -> Option<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("gonogo"));
    variable("CACHE_DIRECTORY").or_else(user)
}

/// Named `f32` tensors.
pub struct Tensors<'a>(SafeTensors<'a>);

impl<'a> Tensors<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(SafeTensors::deserialize(bytes)?))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.tensor(name).is_ok()
    }

    /// A tensor's shape and values.
    pub fn get(&self, name: &str) -> Result<(Vec<usize>, Vec<f32>)> {
        let tensor = self
            .0
            .tensor(name)
            .ok()
            .filter(|tensor| tensor.dtype() == Dtype::F32)
            .with_context(|| format!("the weights lack {name}"))?;
        Ok((
            tensor.shape().to_vec(),
            tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        ))
    }

    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        Ok(self.get(name)?.1)
    }
}
