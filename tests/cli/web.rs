//! The JSON API and its guards.

use serde_json::json;

use crate::support::{
    Scratch,
    daemon::{PAGE, RED, TRIGGERED},
    eventually,
    parts::png,
};

#[test]
fn another_site_can_neither_read_nor_change_anything() {
    let scratch = Scratch::with_recipe();
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE]);
    for (name, value) in [
        ("host", "other.example"),
        ("origin", "http://other.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(
            [("GET", "api/live"), ("POST", "api/trigger")]
                .map(|(method, path)| http.with(name, value).status(method, path, "")),
            [403; 2]
        );
    }
    assert_eq!(http.with("origin", http.url.trim_end_matches('/')).trigger()["seq"], 1);
}

#[test]
fn each_token_opens_only_its_own_doors() {
    let scratch = Scratch::with_recipe();
    scratch.write("operator", "\u{feff}operator-0123456789\r\n");
    scratch.write("engineer", "engineer-0123456789");
    let (_daemon, http) = scratch.daemon_with_page(&[
        RED,
        TRIGGERED,
        PAGE,
        "operator_token_file = 'operator'\nengineer_token_file = 'engineer'",
    ]);
    let requests = [
        ("GET", "", ""),
        ("GET", "metrics", ""),
        ("POST", "api/product", r#"{"name": "red"}"#),
        ("GET", "api/products/red", ""),
    ];
    for (token, expected) in
        [("", [200, 401, 401, 401]), ("operator-0123456789", [200, 200, 200, 403]), ("engineer-0123456789", [200; 4])]
    {
        let http = http.with("authorization", &format!("Bearer {token}"));
        assert_eq!(requests.map(|(method, path, body)| http.status(method, path, body)), expected);
    }
}

#[test]
fn confirmed_bad_parts_guard_an_activation_and_old_revisions_come_back() {
    let scratch = Scratch::with_recipe();
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE]);
    let [first, reject] = [http.trigger(), http.trigger()];
    let post = |path: &str, body: serde_json::Value| {
        http.send("POST", &format!("api/products/red/{path}"), body.to_string()).unwrap().0
    };
    eventually("the reject's picture", || (http.status("GET", "api/results/2/heat.jpg", "") == 200).then_some(()));
    assert_eq!(
        [
            post("mark", json!({"seq": reject["seq"], "as": "good"})),
            post("mark", json!({"seq": reject["seq"], "as": "bad"}))
        ],
        [200; 2]
    );
    let product = http.get("api/products/red");
    assert_eq!([&product["good"], &product["bad"]], [&json!([]), &json!(["000001.png"])]);

    let lax = http.json(
        "POST",
        "api/products/red/threshold",
        json!({"revision": first["revision"], "threshold": 5}).to_string(),
    )["revision"]
        .take();
    assert_eq!(post("activate", json!({"revision": lax})), 409);
    assert_eq!(http.trigger()["revision"], first["revision"]);
    assert_eq!(post("activate", json!({"revision": lax, "accept_escapes": true})), 200);
    assert_eq!(http.trigger()["revision"], lax);
    assert_eq!(post("activate", json!({"revision": first["revision"]})), 200);
    assert_eq!(http.trigger()["revision"], first["revision"]);
    let changes = http.get("api/changes").to_string();
    assert!(
        ["marked part 2 as bad", "held back", "activated", "running"].iter().all(|words| changes.contains(words)),
        "{changes}"
    );
    assert_eq!(http.get("api/results?verdict=reject")[0]["id"], reject["id"]);
    assert_eq!(
        String::from_utf8(http.send("GET", "api/results.csv?verdict=pass", "").unwrap().1).unwrap().lines().count(),
        5
    );
}

#[test]
fn uploads_and_names_are_checked() {
    let scratch = Scratch::with_recipe();
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE]);
    assert_eq!(http.json("POST", "api/products/a%20b/images/good", png(1, false))["file"], "000001.png");
    assert_eq!(http.status("POST", "api/products/a%20b/images/good", "junk"), 422);
    assert_eq!(http.status("POST", "api/products/..%2Fout/images/good", png(1, false)), 422);
    assert_eq!(http.status("GET", "api/products/a%20b/images/good/..%2F..%2F..%2F..%2Fmixed%2F0.png", ""), 404);
    assert_eq!(http.status("PUT", "api/products/a/areas", r#"{"frame": [10, 10], "roi": [5, 5, 6, 1]}"#), 422);
    // The connection may close before the whole body is sent.
    assert!(
        http.send("POST", "api/products/a/images/good", vec![0; 41 << 20]).map_or(true, |(status, _)| status == 413)
    );
    assert_eq!(http.get("api/products")["in_setup"], json!(["a b"]));
}
