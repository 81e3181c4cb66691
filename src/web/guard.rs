//! Who may ask for what. Tokens travel in a header and never in a cookie, so no other site's request carries one.

use std::{net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use subtle::ConstantTimeEq;

use super::{App, Refusal, Reply, Shared};
use crate::{
    daemon::{Web, host_name},
    files,
};

const LEAST_TOKEN: usize = 16;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Operator,
    Engineer,
}

impl Role {
    /// As the journal names the origin of a change.
    pub fn origin(self) -> &'static str {
        if self == Self::Engineer { "engineer" } else { "operator" }
    }
}

pub struct Guard {
    /// Empty on loopback with no tokens, where everyone is an engineer.
    tokens: Vec<(Role, String)>,
    hosts: Vec<String>,
}

fn read_token(path: &Path) -> Result<String> {
    let token = files::read_text(path)?.trim().to_owned();
    ensure!(
        token.len() >= LEAST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token of at least {LEAST_TOKEN} characters, as `openssl rand -hex 16` gives",
        path.display()
    );
    Ok(token)
}

fn header_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    pub fn new(settings: &Web) -> Result<Self> {
        let mut tokens = Vec::new();
        for (role, path) in
            [(Role::Operator, &settings.operator_token_file), (Role::Engineer, &settings.engineer_token_file)]
        {
            let token = path
                .as_deref()
                .map(read_token)
                .transpose()
                .with_context(|| format!("web.{}_token_file", role.origin()))?;
            tokens.extend(token.map(|token| (role, token)));
        }
        ensure!(
            !matches!(&tokens[..], [(_, a), (_, b)] if a == b),
            "the operator's and the engineer's tokens must differ"
        );
        // With no tokens, a name that another machine could answer for must not reach the page.
        let own = [host_name(), host_name() + ".local"].into_iter().filter(|_| !tokens.is_empty());
        Ok(Self { hosts: own.chain(["localhost".into()]).chain(settings.hosts.clone()).collect(), tokens })
    }

    fn role(&self, headers: &HeaderMap) -> Option<Role> {
        let given =
            header_of(headers, "authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let known = self.tokens.iter().find(|(_, token)| token.as_bytes().ct_eq(given.as_bytes()).into());
        known.map(|(role, _)| *role).or(self.tokens.is_empty().then_some(Role::Engineer))
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let host = header_of(headers, "host").unwrap_or_default();
        // Another site can point its own name at this box, but cannot make its origin a bare address.
        let is_ours = |name: &str| {
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.hosts.iter().any(|ours| ours.eq_ignore_ascii_case(name))
        };
        if !host.parse::<Authority>().is_ok_and(|authority| is_ours(authority.host())) {
            return Err("this station is not known by that name: add it to web.hosts");
        }
        let same_origin = header_of(headers, "origin")
            .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host)));
        let elsewhere = matches!(header_of(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
        let follows_link = header_of(headers, "sec-fetch-dest") == Some("document");
        if same_origin && (!elsewhere || follows_link) { Ok(()) } else { Err("requests from other sites are refused") }
    }
}

pub async fn same_site(State(app): Shared, request: Request, next: Next) -> Response {
    let mut response = match app.guard.check_site(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(cause) => Refusal(StatusCode::FORBIDDEN, cause.into()).into_response(),
    };
    HEADERS
        .into_iter()
        .for_each(|(name, value)| _ = response.headers_mut().insert(name, HeaderValue::from_static(value)));
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub async fn require(
    State((app, least)): State<(Arc<App>, Role)>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let role =
        app.guard.role(request.headers()).ok_or(Refusal(StatusCode::UNAUTHORIZED, "this needs a token".into()))?;
    if role < least {
        return Err(Refusal(StatusCode::FORBIDDEN, "this needs the engineer's token".into()));
    }
    request.extensions_mut().insert(role);
    Ok(next.run(request).await)
}

pub async fn role(State(app): Shared, headers: HeaderMap) -> Json<serde_json::Value> {
    Json(serde_json::json!({"role": app.guard.role(&headers), "tokens": !app.guard.tokens.is_empty()}))
}
