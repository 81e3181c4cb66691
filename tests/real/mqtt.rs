//! The daemon and mosquitto.

use std::{collections::BTreeMap, sync::atomic::Ordering, thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::{
    broker::{Broker, flaky_link},
    support::{
        BINARY, Ran, Scratch,
        daemon::{PAGE, Process, RED, TRIGGERED, free_port},
        eventually,
    },
};

fn topics_and_seqs(messages: &[(String, Value)]) -> Vec<String> {
    messages.iter().map(|(topic, result)| format!("{topic} {}", result["seq"])).collect()
}

#[test]
#[ignore = "needs mosquitto"]
fn commands_results_status_and_the_last_will() {
    let scratch = Scratch::with_recipe();
    scratch.ok("import redness.onnx good --out recipes/lax --threshold 5");
    let mut broker = Broker::new(&scratch, "");
    broker.start();
    broker.publish("cmd/trigger -r", r#"{"part_id": "stale"}"#);
    let (subscriber, table) = (broker.subscribe("#"), broker.table());
    let config = [RED, TRIGGERED, &table, "images = true\nstats_s = 1\n"];
    let daemon = scratch.daemon(&config);
    assert_eq!(broker.reaches("running")["recipe"], "red");
    for (topic, payload) in [
        ("trigger", ""),
        ("trigger", r#"{"part_id": "A/#"}"#),
        ("trigger", "oops"),
        ("recipe", r#"{"name": "lax"}"#),
        ("trigger", ""),
        ("trigger", ""),
    ] {
        broker.publish(&format!("cmd/{topic}"), payload);
    }
    let results = subscriber.wait("result", 5);
    assert_eq!(
        topics_and_seqs(&results),
        ["result/pass 1", "result/reject 2", "result/reject 3", "result/pass 4", "result/pass 5"]
    );
    assert_eq!(
        [&results[1].1["part_id"], &results[1].1["rejected"], &results[4].1["recipe"]],
        [&json!("A/#"), &json!(1), &json!("lax")]
    );
    assert_eq!(subscriber.wait("reply", 1)[0].1["ok"], true);
    eventually("stats", || {
        subscriber.messages("stats").pop().filter(|(_, stats)| stats["parts"] == 5 && stats["backlog"] == 0)
    });
    let picture = format!("image/{} ", results[1].1["id"].as_str().unwrap());
    eventually("the picture", || {
        String::from_utf8_lossy(&std::fs::read(scratch.path("subscriber.out")).unwrap()).find(&picture)
    });

    broker.publish("cmd/recipe", "red");
    assert_eq!(subscriber.wait("alarm", 1)[0].1["kind"], "recipe");
    assert_eq!(daemon.stop(), Some(0));
    assert_eq!(broker.reaches("offline")["detail"], "stopped");
    let daemon = scratch.daemon(&config);
    broker.reaches("degraded");
    drop(daemon);
    assert!(broker.reaches("offline")["detail"].to_string().contains("lost"));
}

#[test]
#[ignore = "needs mosquitto"]
fn what_waited_for_an_absent_or_silent_broker_comes_late_and_in_order() {
    let scratch = Scratch::with_recipe();
    let mut broker = Broker::new(&scratch, "");
    broker.start();
    let (subscriber, (port, silent)) = (broker.subscribe("result/#"), flaky_link(broker.port));
    broker.stop();
    scratch.write("line.toml", [RED, "[source]\nkind = 'folder'\npath = 'mixed'\n", &broker.table()].concat());
    scratch.ok("run --config line.toml").says("6 results are undelivered");
    broker.start();

    let (_daemon, http) =
        scratch.daemon_with_page(&[RED, TRIGGERED, PAGE, &format!("[mqtt]\nurl = 'mqtt://127.0.0.1:{port}'\n")]);
    let backlog = subscriber.wait("result", 6);
    assert!(
        backlog
            .iter()
            .zip(1..)
            .all(|((topic, result), seq)| topic.ends_with("/late") && result["late"] == true && result["seq"] == seq)
    );
    silent.store(true, Ordering::Relaxed);
    http.trigger();
    assert!(http.reaches("degraded").contains("broker"));
    silent.store(false, Ordering::Relaxed);
    http.reaches("running");
    subscriber.wait("result", 7);
    http.trigger();
    assert_eq!(topics_and_seqs(&subscriber.wait("result", 8)[6..]), ["result/pass/late 7", "result/reject 8"]);
}

#[test]
#[ignore = "needs mosquitto and openssl"]
fn tls_with_a_private_ca_a_client_certificate_and_a_password() {
    let (scratch, port) = (Scratch::with_recipe(), free_port());
    let run = |program: &str, arguments: &str| Ran::of(&mut scratch.command(program, arguments)).exits(0);
    let new_key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for name in ["ca", "other"] {
        run("openssl", &format!("{new_key} -subj /CN={name} -keyout {name}.key -out {name}.pem"));
    }
    for name in ["server", "client"] {
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        run("openssl", &format!("{new_key} {signed} -subj /CN={name} -keyout {name}.key -out {name}.pem"));
    }
    run("mosquitto_passwd", "-b -c passwords line hunter:2");
    scratch.write("acl", include_str!("../../config/mosquitto.acl"));
    let listener = "cafile ca.pem\ncertfile server.pem\nkeyfile server.key\nrequire_certificate true\npassword_file passwords\nacl_file acl";
    let mut broker = Broker::new(&scratch, &format!("listener {port} 127.0.0.1\n{listener}"));
    broker.start();
    let subscriber = broker.subscribe("result/#");

    scratch.write("login", "line:hunter:2\r\n");
    let keys = "ca_file = 'ca.pem'\ncredentials_file = 'login'\ncert_file = 'client.pem'\nkey_file = 'client.key'";
    scratch.write(
        "line.toml",
        format!("{RED}[source]\nkind = 'folder'\npath = 'mixed'\n[mqtt]\nurl = 'mqtts://127.0.0.1:{port}'\n{keys}"),
    );
    let ran = Ran::of(scratch.command(BINARY, "run --config line.toml").env("RUST_LOG", "trace")).exits(0);
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("hunter"));
    assert!(subscriber.wait("result", 6).iter().all(|(topic, _)| !topic.ends_with("late")));

    scratch.write("login", "line:wrong");
    scratch.run("check --config line.toml").exits(1).says("NotAuthorized");
    scratch.edit("line.toml", "ca.pem", "other.pem");
    scratch.run("check --config line.toml").exits(1).says("certificate");
}

#[test]
#[ignore = "needs mosquitto"]
fn ten_thousand_triggers_through_twenty_broker_restarts_and_twenty_kills() {
    let (scratch, mut rng) = (Scratch::with_recipe(), fastrand::Rng::with_seed(20));
    let mut broker = Broker::new(&scratch, "");
    broker.start();
    let (subscriber, table) = (broker.subscribe("result/#"), broker.table());
    let config = [RED, TRIGGERED, PAGE, &table, "[journal]\nimages_mb = 0\n"];
    let (mut daemon, mut http) = scratch.daemon_with_page(&config);
    scratch.write("triggers", "{}\n".repeat(600));
    let mut answered = Vec::new();
    for _ in 0..20 {
        // Over HTTP each answer is known, and the broker restarts in the middle.
        answered.extend(std::thread::scope(|scope| {
            let triggers = scope.spawn(|| (0..500).map(|_| http.trigger()).collect::<Vec<_>>());
            sleep(Duration::from_millis(rng.u64(..300)));
            broker.stop();
            broker.start();
            triggers.join().unwrap()
        }));
        // Over MQTT a burst is under way when the daemon is killed.
        let mut burst = broker.client("mosquitto_pub", "-t gonogo/line/cmd/trigger -l");
        let _burst =
            Process::start(&scratch, "burst", burst.stdin(std::fs::File::open(scratch.path("triggers")).unwrap()));
        sleep(Duration::from_millis(rng.u64(100..250)));
        drop(daemon);
        (daemon, http) = scratch.daemon_with_page(&config);
    }
    eventually("the backlog to drain", || (http.get("api/live")["stats"]["backlog"] == 0).then_some(()));
    assert_eq!(daemon.stop(), Some(0));

    let ids = |results: Vec<Value>| {
        let mut ids = BTreeMap::new();
        for result in results {
            assert_eq!(
                *ids.entry(result["seq"].as_u64().unwrap()).or_insert(result["id"].clone()),
                result["id"],
                "a number was reused"
            );
        }
        ids
    };
    let journalled = ids(scratch.ok("history --config line.toml --json").lines());
    assert!(journalled.len() > 10_000 && journalled.keys().copied().eq(1..=journalled.len() as u64));
    assert!(ids(answered).iter().all(|(seq, id)| journalled[seq] == *id));
    let received = || ids(subscriber.messages("result").into_iter().map(|(_, result)| result).collect());
    eventually("every journalled result", || (received() == journalled).then_some(()));
    println!("{} results, {} deliveries", journalled.len(), subscriber.messages("result").len());
}
