//! The station's page and the report in Chromium, `/metrics` in promtool, and the API behind nginx.

use rustix::process::Signal;

use crate::{
    browser::Browser,
    support::{
        Ran, Scratch,
        daemon::{PAGE, Process, RED, TRIGGERED, free_port},
        eventually,
    },
};

#[test]
#[ignore = "needs Chromium, and downloads weights"]
fn from_an_empty_box_to_a_reject_on_the_screen() {
    let scratch = Scratch::new();
    scratch.ok("demo --export set");
    scratch.write("operator", "operator-0123456789");
    scratch.write("engineer", "engineer-0123456789");
    // The belt carries whatever these links point at.
    let carry = |class: &str, count: usize| {
        for slot in 0..20 {
            let _ = std::fs::remove_file(scratch.path("next"));
            std::os::unix::fs::symlink(
                scratch.path(format!("set/{class}/{:03}.png", slot % count)),
                scratch.path("next"),
            )
            .unwrap();
            std::fs::rename(scratch.path("next"), scratch.path(format!("belt/{slot:02}.png"))).unwrap();
        }
    };
    scratch.write("belt/.keep", "");
    carry("train/good", 20);
    let source = "station = 'line'\n[source]\nkind = 'folder'\npath = 'belt'\nrepeat = true\nfps = 4\n[trigger]\nmode = 'camera'\n";
    let (daemon, http) =
        scratch.daemon_with_page(&[source, PAGE, "operator_token_file = 'operator'\nengineer_token_file = 'engineer'"]);
    let browser = Browser::open(&scratch, &http.url);
    browser.type_into("[name=token]", "engineer-0123456789\n");
    browser.wait_for_text("#banner", "SET-UP");
    browser.wait_until("$('#picture').naturalWidth == 384");

    let name = "<b>flange & co";
    browser.click("a[href='#setup']");
    browser.type_into("#choose input", &format!("{name}\n"));
    browser.wait_until("$('#canvas img').naturalWidth == 384");
    browser.drag("#canvas", [-176, -176], [176, 176]);
    browser.wait_until("$('#boxes .roi')");
    browser.click("[value=ignore]");
    browser.drag("#canvas", [-20, -20], [20, 20]);
    browser.look("areas");
    browser.type_into("#capture-count", "12");
    browser.click("#capture");
    browser.wait_for_text("#good-count", "12 images");
    browser.type_into("#upload", scratch.path("set/train/good/100.png").to_str().unwrap());
    browser.wait_for_text("#good-count", "13 images");
    browser.click("#teach");
    browser.wait_for_text("#promise", "from 13 images");
    browser.click("#activate");
    browser.wait_for_text("#activate", "Running");
    assert!(scratch.read(&format!("state/recipes/{name}/calibration.toml")).contains("roi = [16, 16, 352, 352]"));
    assert!(scratch.path(format!("state/recipes/{name}/ignore.png")).exists());

    browser.click("a[href='#live']");
    browser.wait_for_text("#banner", "PASS");
    browser.wait_for_text("#product", name);
    carry("test/stain", 10);
    browser.wait_for_text("#banner", "REJECT");
    browser.wait_for_text("#alarms", "10 rejects in a row");
    browser.look("live");
    browser.click("a[href='#history']");
    browser.wait_until("$('#gallery img')?.naturalWidth");
    browser.look("history");
    browser.click("#gallery button:has(img):nth-child(3)");
    browser.wait_until("$('#detail img:nth-child(2)')?.naturalWidth == 384");
    browser.look("detail");
    browser.click("#mark-bad");
    browser.wait_for_text("#toast", "Confirmed as bad");
    browser.click("#close-detail");

    browser.click("a[href='#setup']");
    browser.wait_for_text("#bad-count", "1 image");
    browser.script("$('#threshold').value = $('#threshold').max; $('#threshold').dispatchEvent(new Event('input')); $('#review').scrollIntoView()");
    browser.wait_for_text("#effect", "it would have rejected 0");
    browser.look("review");
    browser.assert_no_errors();
    browser.click("#activate");
    browser.wait_for_text("#question", "passes 1 of the parts confirmed as bad");
    browser.click("#question button");

    carry("train/good", 20);
    browser.click("a[href='#live']");
    browser.wait_for_text("#banner", "PASS");
    daemon.signal(Signal::STOP);
    browser.wait_for_text("#banner", "NO CONNECTION");
    browser.look("lost");
    daemon.signal(Signal::CONT);
    browser.wait_for_text("#banner", "PASS");
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_opens_offline_and_its_slider_works() {
    let scratch = Scratch::with_recipe();
    for n in 0..6 {
        scratch.write(
            &format!("set/{}/{n}.png", ["good", "bad"][n % 2]),
            std::fs::read(scratch.path(format!("mixed/{n}.png"))).unwrap(),
        );
    }
    scratch.ok("eval set --recipe recipes/red --out report");
    let browser = Browser::open(&scratch, &format!("file://{}", scratch.path("report/report.html").display()));
    browser.wait_for_text("output", "catch 3 of 3 defective parts, and reject 0 of 3");
    browser.script("$('input').value = $('input').min; $('input').dispatchEvent(new Event('input'))");
    browser.wait_for_text("output", "reject 3 of 3");
    browser.look("report");
    browser.assert_no_errors();
    scratch
        .ok(browser.script("return $('pre').textContent").as_str().unwrap().trim_start_matches("gonogo"))
        .says("set by hand");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let scratch = Scratch::with_recipe();
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE]);
    (0..3).for_each(|_| drop(http.trigger()));
    scratch.write("metrics", http.send("GET", "metrics", "").unwrap().1);
    assert!(scratch.read("metrics").contains("gonogo_parts_total{verdict=\"pass\"} 2\n"));
    let checked = Ran::of(
        scratch.command("promtool", "check metrics").stdin(std::fs::File::open(scratch.path("metrics")).unwrap()),
    )
    .exits(0);
    assert_eq!(checked.stdout + &checked.stderr, "");
}

#[test]
#[ignore = "needs nginx, openssl and curl"]
fn the_manual_s_tls_proxy_carries_a_trigger() {
    const NAME: &str = "line1.plant.example";
    let (scratch, port) = (Scratch::with_recipe(), free_port());
    scratch.write("operator", "operator-0123456789");
    scratch.write("engineer", "engineer-0123456789");
    let access = format!("hosts = ['{NAME}']\noperator_token_file = 'operator'\nengineer_token_file = 'engineer'");
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE, &access]);
    let certificate = format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={NAME} -keyout line1.key -out line1.pem");
    Ran::of(&mut scratch.command("openssl", &certificate)).exits(0);

    let server = include_str!("../../docs/page.md").split("```nginx").nth(1).unwrap().split("```").next().unwrap();
    let server = server.replace("listen 443", &format!("listen 127.0.0.1:{port}")).replace("/etc/ssl/", "");
    let server = server.replace("http://127.0.0.1:8080", http.url.trim_end_matches('/'));
    let head = "daemon off; master_process off; pid nginx.pid; events {}";
    scratch.write("nginx.conf", format!("{head} http {{ access_log off; {server} }}"));
    let _nginx =
        Process::start(&scratch, "nginx", scratch.command("nginx", "-e stderr -c nginx.conf -p").arg(scratch.path("")));
    eventually("nginx", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());

    let trigger = |origin: &str, token: &str| {
        let route = format!("--noproxy * --cacert line1.pem --resolve {NAME}:{port}:127.0.0.1");
        let request = format!("-sS --fail -d {{}} -H Origin:{origin} --oauth2-bearer {token}-0123456789");
        Ran::of(&mut scratch.command("curl", &format!("{route} {request} https://{NAME}:{port}/api/trigger")))
    };
    let own = format!("https://{NAME}:{port}");
    assert_eq!(trigger(&own, "operator").json()["verdict"], "pass");
    trigger(&own, "stranger").exits(22).says("401");
    trigger("https://other.example", "operator").exits(22).says("403");
}
