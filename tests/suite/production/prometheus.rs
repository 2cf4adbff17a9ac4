//! A real Prometheus adds up a fleet, and agrees with `jitstat merge`.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use jitstat_core::snapshot::{Measure, Row, SIZES_MEASURED, Snapshot};
use serde_json::{Value, json};

use super::{FREE_PORT, connect, get, read_snapshot, request, tool};
use crate::relay::rig::{MockServer, expect_end};
use crate::support::{Daemon, Process, Signal, eventually, jitstat, run, shared};

const SETTINGS: &str = include_str!("../../../deploy/prometheus/prometheus.yml");
const RULES: &str = include_str!("../../../deploy/prometheus/rules.yml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/jitserver.json");
const MANUAL: &str = include_str!("../../../docs/reference/metrics.md");
const RECORDINGS: [&str; 3] = ["javac", "small", "aot-cache"];

#[derive(Clone, Copy, PartialEq)]
enum HistogramKind {
    Classic,
    Native,
}

struct Prometheus {
    _process: Process,
    address: SocketAddr,
    histograms: HistogramKind,
}

impl Prometheus {
    fn start(folder: &Path, targets: &[SocketAddr], histograms: HistogramKind) -> Self {
        // The shipped settings, sped up.
        let settings = SETTINGS.replace("[127.0.0.1:38701]", &json!(targets).to_string());
        fs::write(folder.join("prometheus.yml"), settings.replace("15s", "2s")).unwrap();
        fs::write(folder.join("rules.yml"), RULES).unwrap();
        let mut command = tool(&["prometheus", "--config.file=prometheus.yml"]);
        command.args(["--storage.tsdb.path=data", "--web.listen-address", FREE_PORT]);
        if histograms == HistogramKind::Native {
            command.arg("--enable-feature=native-histograms");
        }
        let process = Process::spawn(command.current_dir(folder));
        let listening = process.logged("msg=\"Listening on\"");
        process.logged("Server is ready");
        let address = listening.rsplit_once("address=").unwrap().1.parse().unwrap();
        Self { _process: process, address, histograms }
    }

    fn api(&self, path: &str) -> Value {
        let reply = request(self.address, "GET", &format!("/api/v1/{path}"), "");
        assert_eq!(reply.status, 200, "{}", reply.text());
        serde_json::from_slice::<Value>(&reply.body).unwrap()["data"].take()
    }

    fn query(&self, query: &str) -> Value {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        self.api(&format!("query?query={encoded}"))["result"].take()
    }

    /// The value of each series, by its `type` label.
    fn by_type(&self, query: &str) -> BTreeMap<String, f64> {
        let result = self.query(query);
        let series = result.as_array().unwrap().iter().map(|series| {
            let name = series["metric"]["type"].as_str().unwrap_or_default();
            (name.to_owned(), series["value"][1].as_str().unwrap().parse().unwrap())
        });
        series.collect()
    }

    /// Waits until the query has a result.
    #[track_caller]
    fn value(&self, query: &str) -> f64 {
        eventually(query, || self.by_type(query).into_values().next())
    }

    fn quantile(&self, percent: u8, name: &str, labels: &str) -> f64 {
        let sum = match self.histograms {
            HistogramKind::Classic => format!("sum by (le) ({name}_bucket{{{labels}}})"),
            HistogramKind::Native => format!("sum({name}{{{labels}}})"),
        };
        self.value(&format!("histogram_quantile({percent} / 100, {sum})"))
    }

    /// `classic_step` is the most that one classic bound exceeds the one before by.
    #[track_caller]
    fn assert_within_a_bucket(&self, found: f64, exact: f64, classic_step: f64) {
        let step =
            if self.histograms == HistogramKind::Native { 2f64.powf(0.125) } else { classic_step };
        assert!(
            found <= exact * step * 1.01 && exact <= found * step * 1.01,
            "{found} is not {exact}"
        );
    }
}

#[test]
#[ignore = "needs prometheus and ../shared"]
fn a_fleet_adds_up_with_classic_histograms() {
    check_fleet(HistogramKind::Classic);
}

#[test]
#[ignore = "needs prometheus and ../shared"]
fn a_fleet_adds_up_with_native_histograms() {
    check_fleet(HistogramKind::Native);
}

fn check_fleet(histograms: HistogramKind) {
    let folder = tempfile::tempdir().unwrap();
    let files = RECORDINGS.map(|name| format!("{}/{name}.json", folder.path().display()));
    let fleet = files.each_ref().map(|file| {
        Daemon::start(&["--metrics", FREE_PORT, "--metrics-clients", "4", "--snapshot", file])
    });
    // No recording has a failure with a status.
    let failure = folder.path().join("failure.csv");
    let rows = "1,1,1,client,compilationRequest,99,\n900,1,1,server,compilationFailure,48,12\n";
    let header = "# protocol=1.89 java=8\ntime_us,client,connection,sender,type,bytes,status\n";
    fs::write(&failure, format!("{header}{rows}")).unwrap();
    let replay = || {
        fleet[0].replay(&failure);
        for (daemon, name) in fleet.iter().zip(RECORDINGS) {
            daemon.replay(shared(&format!("recordings/{name}/trace.tsv.gz")));
        }
    };
    // Twice, with scrapes between, so that every series has a rate.
    replay();
    let never_up = MockServer::down();
    let mut targets = vec![never_up.address()];
    targets.extend(fleet.iter().map(|daemon| daemon.address("metrics")));
    let prometheus = Prometheus::start(folder.path(), &targets, histograms);
    prometheus.value("count(jitstat_build_info) == 3");
    replay();

    for (daemon, file) in fleet.iter().zip(&files) {
        let messages = daemon.snapshot().total.messages();
        daemon.process.signal(Signal::QUIT);
        eventually("a snapshot", || {
            (read_snapshot(file).total.messages() == messages).then_some(())
        });
    }
    let merged = folder.path().join("merged.json");
    run(jitstat().arg("merge").args(&files).arg("--output").arg(&merged)).success();
    let merged = read_snapshot(merged);

    prometheus.value(&format!("sum(jitstat_messages_total) == {}", merged.total.messages()));
    let sums = |name| prometheus.by_type(&format!("sum by (type) ({name})"));
    assert_eq!(sums("jitstat_messages_total"), by_type(&merged, |row| Some(row.count)));
    assert_eq!(sums("jitstat_message_bytes_total"), by_type(&merged, Row::bytes));
    if SIZES_MEASURED {
        check_quantiles(&prometheus, &merged);
        check_manual(&prometheus);
        check_dashboard(&prometheus);
    }
    check_rules(&prometheus);
    prometheus.value("sum(jitstat_client_messages_total) == sum(jitstat_messages_total)");

    prometheus.value(
        "jitstat_compilation_failure_statuses_total{name='compilationCHTableCommitFailure'} == 2",
    );

    let [gone, _running @ ..] = fleet;
    let instance = gone.address("metrics");
    drop(gone);
    prometheus.value(&format!("ALERTS{{alertname='JitstatDown',instance='{instance}'}}"));
}

fn by_type(snapshot: &Snapshot, figure: impl Fn(&Row) -> Option<u64>) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for (name, row) in snapshot.total.tables().flat_map(|(_, table)| &table.types) {
        if let Some(figure) = figure(row) {
            *sums.entry(name.to_string()).or_default() += figure as f64;
        }
    }
    sums
}

fn check_quantiles(prometheus: &Prometheus, merged: &Snapshot) {
    let timing = merged.total.timing.as_ref().unwrap();
    let compilations = merged.total.compilations.as_ref().unwrap().ended_where(|_, _| true);
    let times = [
        ("query_round_trip", &timing.round_trips_us()),
        ("first_reply", &timing.first_reply_us),
        ("compilation_duration", &compilations.duration_us),
    ];
    for (name, measure) in times {
        let exact = |percent| measure.percentile(percent).unwrap() as f64 / 1e6;
        for percent in [50, 90, 99] {
            let found = prometheus.quantile(percent, &format!("jitstat_{name}_seconds"), "");
            prometheus.assert_within_a_bucket(found, exact(percent), 2.5);
        }
        // The rule sees only the second replay, which has the same distribution.
        let rule = format!("job:jitstat_{name}_seconds:p99_rate5m");
        prometheus.value(&format!("{rule} > {} < {}", exact(99) / 2.5, exact(99) * 2.5));
    }
    for (sender, table) in merged.total.tables() {
        let mut sizes = Measure::default();
        table.types.values().for_each(|row| sizes.add(row.sizes().unwrap()));
        let labels = format!("sender=\"{}\"", sender.unwrap());
        for percent in [50, 90, 99] {
            let found = prometheus.quantile(percent, "jitstat_message_size_bytes", &labels);
            prometheus.assert_within_a_bucket(
                found,
                sizes.percentile(percent).unwrap() as f64,
                2.0,
            );
        }
    }
}

fn check_manual(prometheus: &Prometheus) {
    let (queries, _) = MANUAL.split_once("```promql\n").unwrap().1.split_once("```").unwrap();
    for query in queries.split("\n\n") {
        assert!(prometheus.value(query).is_finite(), "{query}");
    }
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

/// The dashboard as Grafana fills it in when each variable is at "All".
fn dashboard() -> Value {
    let mut text = DASHBOARD.replace("$__rate_interval", "5m");
    let unfilled: Value = serde_json::from_str(&text).unwrap();
    for variable in list(&unfilled["templating"]["list"]).iter().filter(|it| it["type"] == "query")
    {
        // Without this, "All" is only the daemons that were up at some time in the range shown.
        let all = variable["allValue"].as_str().expect("an allValue");
        text = text.replace(&format!("${}", variable["name"].as_str().unwrap()), all);
    }
    serde_json::from_str(&text).unwrap()
}

fn query_of(title: &str) -> String {
    let panel = list(&dashboard()["panels"]).into_iter().find(|panel| panel["title"] == title);
    panel.unwrap()["targets"][0]["expr"].as_str().unwrap().to_owned()
}

/// Every query must give a figure.
fn check_dashboard(prometheus: &Prometheus) {
    let dashboard = dashboard();
    let targets: Vec<_> =
        list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])).collect();
    assert_eq!(targets.len(), DASHBOARD.matches("\"expr\"").count());
    // A healthy fleet has no rows there.
    let findings = query_of("Findings");
    for target in targets.iter().filter(|target| target["expr"] != findings) {
        let query = target["expr"].as_str().unwrap();
        assert!(prometheus.value(query).is_finite(), "{query}");
        let labels = &prometheus.query(query)[0]["metric"];
        for part in target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1) {
            let (label, _) = part.split_once("}}").unwrap();
            // A trace has no addresses.
            assert!(labels[label].is_string() || label == "pod", "no {label} in {query}");
        }
    }
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query")
    {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(prometheus.query(series)[0]["metric"][label].is_string(), "{variable}");
    }
    prometheus.value(&format!("{} == 1", query_of("Daemons down")));

    // The panel estimates the number of queries, which a daemon with one client gives exactly.
    let sum = |name| format!("sum by (instance) (rate(jitstat_{name}_total[5m]))");
    let (panel, waits, queries) =
        (query_of("Round trip by client"), sum("query_wait_seconds"), sum("queries"));
    let ratio = format!("sum by (instance) ({panel}) / ({waits} / {queries})");
    prometheus.value(&format!("count({ratio} > 0.99 < 1.01) >= 2"));
}

#[test]
#[ignore = "needs prometheus"]
fn a_dead_server_is_named_by_one_alert_and_by_the_dashboard() {
    let (folder, dead) = (tempfile::tempdir().unwrap(), MockServer::down());
    let server = dead.address().to_string();
    let daemon =
        Daemon::start(&["--metrics", FREE_PORT, "--relay", FREE_PORT, "--upstream", &server]);
    let prometheus =
        Prometheus::start(folder.path(), &[daemon.address("metrics")], HistogramKind::Classic);
    assert_eq!(prometheus.value(&query_of("Refusing")), 0.0);

    let alert = format!("ALERTS{{alertname='JITServerUnreachable',server='{server}'}}");
    eventually(&alert, || {
        expect_end(&mut connect(daemon.address("relay")));
        prometheus.by_type(&alert).pop_first()
    });
    assert_eq!(prometheus.value("count(ALERTS)"), 1.0);
    assert_eq!(prometheus.value(&query_of("Refusing")), 1.0);
    assert_eq!(prometheus.query(&query_of("Findings"))[0]["metric"]["server"], server);
}

#[test]
#[ignore = "needs promtool"]
fn the_dashboard_names_a_client_by_its_pod_only_if_no_other_has_the_address() {
    let pods = [
        "pod='app',pod_ip='10.1.0.1',host_network='false',instance='exporter-1'",
        "pod='app',pod_ip='10.1.0.1',host_network='false',instance='exporter-2'",
        "pod='ended',pod_ip='10.1.0.2',host_network='false'",
        "pod='its-heir',pod_ip='10.1.0.2',host_network='false'",
        "pod='agent',pod_ip='10.0.0.3',host_network='true'",
        "pod='pending',host_network='false'",
    ];
    let shown = [
        ("10.1.0.1", "app"),
        ("10.1.0.2", "10.1.0.2"),
        ("10.0.0.3", "10.0.0.3"),
        ("10.9.9.9", "10.9.9.9"),
        ("", ""),
    ];
    let rising = |series: String| json!({ "series": series, "values": "0+60x5" });
    let mut input = Vec::from(pods.map(|labels| rising(format!("kube_pod_info{{{labels}}}"))));
    for (address, _) in shown {
        let labels = format!("job='j',instance='i',sender='server',address='{address}'");
        let counters = ["messages", "traffic_bytes", "compilation_requests", "query_wait_seconds"];
        let names = counters.map(|name| format!("jitstat_client_{name}_total"));
        input.extend(names.map(|name| rising(format!("{name}{{{labels}}}"))));
        input.push(rising(format!("jitstat_finding{{{labels}}}")));
        let ended = format!("jitstat_client_compilations_total{{{labels}}}");
        input.push(json!({ "series": ended, "values": "0+1x5" }));
    }
    let expected = shown.map(|(address, pod)| {
        let labels =
            if pod.is_empty() { "{}" } else { &format!("{{address='{address}',pod='{pod}'}}") };
        json!({ "labels": labels, "value": 1 })
    });
    let by_client = ["Round trip", "Compilations", "Traffic", "Waiting"];
    let titles = by_client.iter().map(|it| format!("{it} by client")).chain(["Findings".into()]);
    let checks = titles.map(|title| {
        let query = format!("count by (address, pod) ({})", query_of(&title));
        json!({ "expr": query, "eval_time": "5m", "exp_samples": expected })
    });
    let test = json!({ "interval": "1m", "input_series": input, "promql_expr_test": Vec::from_iter(checks) });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "tests": [test] }).to_string()).unwrap();
    run(tool(&["promtool", "test", "rules"]).arg(file.path())).exited(0);
}

fn check_rules(prometheus: &Prometheus) {
    let data = prometheus.api("rules");
    let groups = data["groups"].as_array().unwrap();
    assert_eq!(groups.len(), 2);
    for rule in groups.iter().flat_map(|group| group["rules"].as_array().unwrap()) {
        assert_eq!(rule["health"], "ok", "{rule}");
        let name = rule["name"].as_str().unwrap();
        if rule["type"] == "recording" && (SIZES_MEASURED || !name.contains("p99")) {
            prometheus.value(&format!("{name} >= 0"));
        }
    }
}

#[test]
#[ignore = "needs promtool and ../shared"]
fn a_real_workload_passes_promtool_with_the_series_that_the_manual_states() {
    let daemon = Daemon::start(&["--metrics", FREE_PORT]);
    let checked_scrape = || {
        let (reply, file) = (get(&daemon, "/metrics"), tempfile::NamedTempFile::new().unwrap());
        fs::write(&file, &reply.body).unwrap();
        let check = run(tool(&["promtool", "check", "metrics"]).stdin(file.reopen().unwrap()));
        assert_eq!(check.exited(0).stderr, "");
        reply
    };
    checked_scrape();
    daemon.replay(shared("recordings/three-clients/trace.tsv.gz"));
    let reply = checked_scrape();

    let series: Vec<_> = reply.text().lines().filter(|line| !line.starts_with('#')).collect();
    let with = |suffix| series.iter().filter(|line| line.contains(suffix)).count();
    // A native histogram is one series, in place of its buckets, sum and count.
    let native = series.len() - with("_bucket{") - with("le=\"+Inf\"");
    assert!(series.len() < 2000);
    let stated = format!("| {} | {native} |", series.len());
    assert!(!SIZES_MEASURED || MANUAL.contains(&stated), "{stated}");
}
