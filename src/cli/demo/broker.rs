//! An MQTT broker inside the process, on loopback.

use std::{collections::HashMap, net::TcpListener};

use anyhow::{Context, Result};
use rumqttd::{Broker, Config, ConnectionSettings, RouterConfig, ServerSettings};

/// Starts it on the usual port or, if that is taken, on any. It runs until the process ends.
pub fn start() -> Result<u16> {
    // rumqttd only logs a failed bind, so the port is tried first.
    let free = TcpListener::bind("127.0.0.1:1883").or_else(|_| TcpListener::bind("127.0.0.1:0"));
    let listen = free.and_then(|listener| listener.local_addr()).context("cannot listen on loopback")?;
    let connections = ConnectionSettings {
        connection_timeout_ms: 5000,
        max_payload_size: 1 << 20,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let server = ServerSettings { name: "demo".into(), listen, tls: None, next_connection_delay_ms: 1, connections };
    let router = RouterConfig {
        max_connections: 64,
        max_outgoing_packet_count: 200,
        max_segment_size: 1 << 20,
        max_segment_count: 4,
        ..Default::default()
    };
    let config = Config { router, v4: Some(HashMap::from([("demo".into(), server)])), ..Default::default() };
    std::thread::spawn(|| Broker::new(config).start().is_ok());
    Ok(listen.port())
}
