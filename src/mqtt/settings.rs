//! The `[mqtt]` table, and the client options made from it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rumqttc::{MqttOptions, TlsConfiguration, Transport};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;

use crate::files;

const PACKET_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub url: String,
    pub prefix: String,
    /// Default: `<prefix>-<station>`.
    pub client_id: Option<String>,
    /// Holds one line, `user:password`.
    pub credentials_file: Option<PathBuf>,
    /// Default: the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub keep_alive_s: u16,
    pub stats_s: u32,
    /// Whether a reject's picture is published.
    pub images: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: "mqtt://127.0.0.1:1883".into(),
            prefix: "gonogo".into(),
            client_id: None,
            credentials_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            keep_alive_s: 5,
            stats_s: 5,
            images: false,
        }
    }
}

/// Whether `text` can be one level of a topic, and mean only itself there.
pub fn is_topic_level(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with('$')
        && !text.contains(|c: char| "/+#".contains(c) || c.is_control())
}

impl Settings {
    /// The host, the port and whether to use TLS. No error repeats the URL, in case it holds a password.
    pub(super) fn address(&self) -> Result<(String, u16, bool)> {
        const FORM: &str = "mqtt.url must look like mqtt://host:1883 or mqtts://host:8883";
        ensure!(
            !self.url.contains('@'),
            "mqtt.url must not hold a user or password: put them in mqtt.credentials_file"
        );
        let url = url::Url::parse(&self.url).map_err(|error| anyhow!("{FORM} ({error})"))?;
        let (secure, port) = match url.scheme() {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => bail!(FORM),
        };
        ensure!(matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none(), FORM);
        Ok((url.host_str().context(FORM)?.trim_matches(['[', ']']).into(), url.port().unwrap_or(port), secure))
    }

    pub fn validate(&self) -> Result<()> {
        let (.., secure) = self.address()?;
        ensure!(
            self.prefix.split('/').all(is_topic_level),
            "mqtt.prefix must be topic levels that are not empty, with no + # or leading $"
        );
        ensure!(
            self.client_id.as_deref().is_none_or(is_topic_level),
            "mqtt.client_id must be 1 to 128 bytes, with no / + or #"
        );
        ensure!(
            self.cert_file.is_some() == self.key_file.is_some(),
            "mqtt.cert_file and mqtt.key_file go together: give both"
        );
        ensure!(
            secure || (self.ca_file.is_none() && self.cert_file.is_none()),
            "mqtt.url is mqtt://, which would not use the certificates: make it mqtts://"
        );
        ensure!(self.keep_alive_s >= 1 && self.stats_s >= 1, "mqtt.keep_alive_s and mqtt.stats_s must be at least 1");
        Ok(())
    }

    pub(super) fn options(&self, client_id: String) -> Result<MqttOptions> {
        let (host, port, secure) = self.address()?;
        let mut options = MqttOptions::new(client_id, (host, port));
        options.set_keep_alive(self.keep_alive_s).set_max_packet_size(PACKET_BYTES, PACKET_BYTES).set_inflight(2048);
        options.set_socket_connector(|address: String, _| connect(address));
        if let Some(path) = &self.credentials_file {
            let text = files::read_text(path).context("mqtt.credentials_file")?;
            let pair = text.trim_matches(['\r', '\n']).split_once(':').filter(|(_, password)| !password.contains('\n'));
            let (user, password) =
                pair.with_context(|| format!("{} must hold one line, user:password", path.display()))?;
            options.set_credentials(user, password.to_owned());
        }
        if secure {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(self.tls()?))));
        }
        Ok(options)
    }

    fn tls(&self) -> Result<ClientConfig> {
        let certificates = |path: &PathBuf| -> Result<Vec<CertificateDer<'static>>> {
            let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(files::read_text(path)?.as_bytes()).collect();
            found
                .ok()
                .filter(|found| !found.is_empty())
                .with_context(|| format!("{} holds no PEM certificate", path.display()))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => certificates(path).context("mqtt.ca_file")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(crate::tls::provider());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let (Some(cert_file), Some(key_file)) = (&self.cert_file, &self.key_file) else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(files::read_text(key_file).context("mqtt.key_file")?.as_bytes())
            .map_err(|_| anyhow!("mqtt.key_file: {} holds no unencrypted PEM key", key_file.display()))?;
        builder
            .with_client_auth_cert(certificates(cert_file).context("mqtt.cert_file")?, key)
            .context("mqtt.cert_file and mqtt.key_file")
    }
}

async fn connect(address: String) -> std::io::Result<tokio::net::TcpStream> {
    let stream = tokio::net::TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // Closing must discard what is unsent, or a result could reach the live topic when a dead link comes back.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
    Ok(stream)
}
