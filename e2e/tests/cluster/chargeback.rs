//! `history` and `report`, on a made-up past.

use std::collections::BTreeMap;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use sparkquota_e2e::objects::{driver, with};
use sparkquota_e2e::past::Past;
use sparkquota_e2e::{Cluster, browser, eventually, tools};

fn team(seed: u64, cores: u32, runs_a_day: u32, users: &str, jobs: &str) -> Past {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    Past { days: 29, runs_a_day, cores, users: words(users), jobs: words(jobs), cap: 16 << 20, seed }
}

async fn four_teams() -> Cluster {
    let cluster = Cluster::start().await;
    for (namespace, past) in [
        ("analytics", team(0, 16, 130, "ann bob airflow", "sessions churn-model funnel cohorts")),
        ("etl", team(2, 20, 200, "airflow cy", "orders clicks billing search-index exports")),
        ("ml", team(3, 12, 40, "dee bob", "embeddings scoring")),
        ("research", team(1, 24, 70, "dee ann", "training features tuning")),
    ] {
        past.play().store(&cluster, namespace).await;
    }
    cluster
}

fn sum(items: &[Value], column: &str) -> f64 {
    items
        .iter()
        .filter(|item| item.get("resource").is_none_or(|it| it == "cpu"))
        .map(|it| it[column].as_f64().unwrap())
        .sum()
}

#[track_caller]
fn assert_near(a: f64, b: f64) {
    assert!(a > 0.0 && (a - b).abs() < 0.01, "{a} is not {b}");
}

#[tokio::test]
async fn every_grouping_and_every_pair_of_ranges_adds_up_to_the_records() {
    let cluster = four_teams().await;
    let runs = cluster.items("history -A --price cpu=0.04,memory=0.005");
    let all = sum(&runs, "cpu_hours");
    assert!(runs.len() > 10_000);
    for by in ["namespace", "quota", "pool", "user", "app", "label=team", "label=run"] {
        assert_near(sum(&cluster.items(&format!("report -A --by {by} --from 2020-01")), "hours"), all);
    }
    let day = (Timestamp::now() - 240.hours()).in_tz("UTC").unwrap().date();
    for (to, from) in [
        (day.to_string(), day.tomorrow().unwrap().to_string()),
        (format!("{day}T11:20:00Z"), format!("{day}T12:20:00+01:00")),
    ] {
        let parts = [format!("--to {to}"), format!("--from {from}")];
        let [before, after] = parts.map(|range| sum(&cluster.items(&format!("report -A --by user {range}")), "hours"));
        assert!(before > after && after > 0.0);
        assert_near(before + after, all);
    }
    assert!(cluster.plugin(&format!("report -A --by user --from {day}T11:20:00Z")).err.contains("are estimates"));
    assert_eq!(cluster.plugin(&format!("report -A --by user --from {day}")).err, "");
    let of_one_day = cluster.items(&format!("history -n etl --from {day} --to {day}"));
    assert!(of_one_day.len() > 50 && of_one_day.iter().all(|run| run["ended"].as_str() >= Some(&day.to_string())));
    assert!(of_one_day.iter().all(|run| run["submitted"].as_str().unwrap()[..10] <= *day.to_string()));

    let mut by_user: BTreeMap<&str, f64> = BTreeMap::new();
    runs.iter()
        .for_each(|run| *by_user.entry(run["user"].as_str().unwrap()).or_default() += run["cost"].as_f64().unwrap());
    let csv = cluster.plugin("report -A --by user --from 2020-01 --price cpu=0.04,memory=0.005 -o csv").ok();
    assert!(csv.starts_with("namespace,quota,period,from,to,resource,hours,unit,budget,user,cost\n"), "{csv}");
    for (user, cost) in by_user {
        let lines = csv.lines().map(|line| line.split(',').collect::<Vec<_>>()).filter(|cells| cells[9] == user);
        assert_near(lines.map(|cells| cells[10].parse::<f64>().unwrap()).sum(), cost);
    }
    for (order, column) in [("wait", "wait_seconds"), ("cost", "cpu_hours")] {
        let sorted = cluster.items(&format!("history -n etl --sort-by {order}"));
        assert!(
            sorted.is_sorted_by(|a, b| a[column].as_f64() >= b[column].as_f64())
                && sorted[0][column].as_f64() > Some(1.0)
        );
    }
    assert_eq!(cluster.items("report -n analytics --by app --from 2020-01 --sort-by waste")[0]["app"], "churn-model");

    for (words, problem) in [
        ("history --from 01/02/2027", "write a day as 2027-01-15"),
        ("report --from 2027-02 --to 2027-01", "--from must come before --to"),
        ("report --price cpu=0,04", "with a point for decimals"),
        ("report --price cpus=1", r#""cpus" is not a resource of pods; write cpu"#),
        ("report --price count/pods=1", "write pods"),
        ("report --price nvidia.com/gpu=1,requests.nvidia.com/gpu=2", "is given twice"),
        ("report --by team", "as in label=team"),
        ("history -o html", "-o html is for report"),
    ] {
        cluster.plugin(words).refused(problem);
    }
}

/// `SPARKQUOTA_PICTURE=$PWD/docs/report.png` makes the README's picture.
#[tokio::test]
async fn the_page_opens_in_a_browser_and_names_stay_text_there_in_csv_and_in_the_terminal() {
    if !tools::have(&["chromium"]) {
        return;
    }
    let cluster = four_teams().await;
    let (page, picture) = (cluster.file("report.html"), cluster.file("report.png"));
    let from = (Timestamp::now() - (28 * 24).hours()).strftime("%F").to_string();
    let open = |words: &str, picture| {
        std::fs::write(&page, cluster.plugin(&format!("report -o html {words}")).ok()).unwrap();
        browser::open(&page, picture, 1720)
    };
    let wanted = std::env::var_os("SPARKQUOTA_PICTURE").map_or(picture.clone(), Into::into);
    let document = open(&format!("-A --from {from} --price cpu=0.04,memory=0.005"), &wanted);
    // Two of spend, one for each quota, and one of waits.
    assert_eq!(document.matches("<svg").count(), 7);
    for text in ["Cost by user", "airflow", "research / main", "Minutes to start", "analytics / churn-model"] {
        assert!(document.contains(text), "{text}");
    }
    assert!(!document.contains("src=") && !document.contains("href=") && !document.contains("NaN"));
    assert!(std::fs::metadata(&wanted).unwrap().len() > 50_000, "the picture is blank");

    let _operator = cluster.operator().await;
    cluster.namespace("odd").await;
    let name = "=1+1,\"\u{1b}[2J</svg><b id=x>";
    cluster
        .create(&with(driver("odd", "job", 1), json!({"metadata": {"annotations": {"sparkquota.io/user": name}}})))
        .await;
    eventually("its user", json!(name), async || {
        cluster.items("report -n odd --by user").pop().unwrap_or_default()["user"].take()
    })
    .await;
    let document = open("-n odd", &picture);
    assert!(document.contains("&lt;b id=x&gt;") && !document.contains("<b id"), "{document}");
    for command in ["history -n odd", "report -n odd --by user"] {
        assert!(cluster.plugin(command).ok().contains(r#"=1+1,"\u001b[2J"#));
        assert!(cluster.plugin(&format!("{command} -o csv")).ok().contains(r#","'=1+1,""\u001b[2J"#));
    }
    cluster.namespace("empty").await;
    assert!(open("-n empty", &picture).contains("No hours were found"));
}
