//! The Grafana dashboard. In a query, `NS` stands for the chosen namespaces.

use serde_json::{Value, json};

const WIDTH: usize = 24;
const QUOTA: &str = "{{namespace}}/{{quota}}";

/// A query, and the name of its series or its column.
type Query = (String, &'static str);

fn usage(resource: &str, states: &str) -> String {
    format!(r#"sum by (namespace, quota) (sparkquota_usage{{NS, resource=~"{resource}", state=~"{states}"}})"#)
}

fn committed(resource: &str) -> String {
    usage(resource, "used|reserved")
}

fn per_quota(series: &str) -> String {
    format!("max by (namespace, quota) (sparkquota_{series})")
}

fn fullness() -> String {
    let taken = r#"sum without (state) (sparkquota_usage{NS, state=~"used|reserved"})"#;
    format!("max by (namespace, quota) ({taken} / (sparkquota_hard > 0))")
}

fn longest_wait() -> String {
    "time() - min by (namespace, quota) (sparkquota_waiting_since_seconds{NS})".to_owned()
}

/// Only the series whose `rank` rose highest in the time shown, so that a graph stays readable with many quotas.
fn top_by(query: &str, rank: &str) -> String {
    format!("({query}) and topk($top, max_over_time(({rank})[$__range:$__interval] @ end()))")
}

fn top(query: &str) -> Query {
    (top_by(query, query), QUOTA)
}

fn with_limit(resource: &str) -> [Query; 2] {
    let limit = per_quota(&format!(r#"hard{{NS, resource=~"{resource}"}}"#));
    [top(&committed(resource)), (top_by(&limit, &committed(resource)), "{{namespace}}/{{quota}} limit")]
}

fn with_share(kind: &str, legend: &'static str) -> [Query; 2] {
    let share = per_quota(&format!(r#"share{{NS, resource="cpu", kind="{kind}"}} > 0"#));
    [(top_by(&committed("cpu"), &share), QUOTA), (top_by(&share, &share), legend)]
}

fn named(query: &str, name: &'static str) -> Query {
    (query.to_owned(), name)
}

fn target(id: usize, query: &str) -> Value {
    json!({"refId": format!("q{id}"), "expr": query.replace("NS", r#"namespace=~"$namespace""#)})
}

/// Lays panels out from left to right, and then downwards.
#[derive(Default)]
struct Grid {
    panels: Vec<Value>,
    x: usize,
    y: usize,
}

impl Grid {
    fn add(&mut self, title: &str, (width, height): (usize, usize), mut panel: Value) {
        panel["id"] = json!(self.panels.len() + 1);
        panel["title"] = json!(title);
        panel["datasource"] = datasource();
        panel["gridPos"] = json!({"x": self.x, "y": self.y, "w": width, "h": height});
        self.panels.push(panel);
        self.x += width;
        if self.x >= WIDTH {
            (self.x, self.y) = (0, self.y + height);
        }
    }

    fn heading(&mut self, title: &str) {
        self.add(title, (WIDTH, 1), json!({"type": "row"}));
    }

    /// It turns orange from `alarming` on.
    fn figure(&mut self, title: &str, unit: &str, query: &str, alarming: Option<u32>) {
        let mut steps = vec![json!({"color": "text", "value": null})];
        steps.extend(alarming.map(|value| json!({"color": "orange", "value": value})));
        let mut target = target(0, &format!("{query} or vector(0)"));
        target["instant"] = json!(true);
        let defaults = json!({"unit": unit, "thresholds": {"mode": "absolute", "steps": steps}});
        self.add(title, (4, 4), json!({"type": "stat", "fieldConfig": {"defaults": defaults}, "targets": [target]}));
    }

    /// Each column is a query and a unit. Rows are joined by their labels, and sorted by the first column.
    fn table(&mut self, title: &str, size: (usize, usize), when_empty: &str, columns: &[(Query, &str)]) {
        let (mut targets, mut names, mut units) = (Vec::new(), json!({"Value": columns[0].0.1}), Vec::new());
        for (id, ((query, name), unit)) in columns.iter().enumerate() {
            let mut target = target(id, query);
            (target["instant"], target["format"]) = (json!(true), json!("table"));
            targets.push(target);
            names[format!("Value #q{id}")] = json!(name);
            units.push(
                json!({"matcher": {"id": "byName", "options": name}, "properties": [{"id": "unit", "value": unit}]}),
            );
        }
        let organize = json!({"excludeByName": {"Time": true}, "renameByName": names});
        let panel = json!({
            "type": "table", "targets": targets, "description": when_empty,
            "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
            "options": {"cellHeight": "sm", "sortBy": [{"displayName": columns[0].0.1, "desc": true}]},
            "fieldConfig": {"defaults": {"noValue": "-"}, "overrides": units},
        });
        self.add(title, size, panel);
    }

    fn graph(&mut self, title: &str, unit: &str, queries: impl IntoIterator<Item = Query>) {
        let mut targets = Vec::new();
        for (id, (query, legend)) in queries.into_iter().enumerate() {
            let mut target = target(id, &query);
            target["legendFormat"] = json!(legend);
            targets.push(target);
        }
        let dashed = json!({
            "matcher": {"id": "byRegexp", "options": ".* (limit|share|guarantee)"},
            "properties": [{"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}}],
        });
        let fields = json!({"defaults": {"unit": unit, "min": 0}, "overrides": [dashed]});
        self.add(title, (8, 8), json!({"type": "timeseries", "fieldConfig": fields, "targets": targets}));
    }
}

fn datasource() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

fn outside_quotas(series: &str) -> String {
    format!("sum by (namespace) (sparkquota_unmatched_{series})")
}

/// The figures include Spark that has no quota, so they say something from the first day.
fn overview(grid: &mut Grid) {
    let all = |series: &str, labels: &str| {
        format!("sum(sparkquota_{series}{{NS, {labels}}} or sparkquota_unmatched_{series}{{NS, {labels}}})")
    };
    let in_use = r#"resource="cpu", state="used""#;
    let cpu_outside = outside_quotas(&format!("usage{{NS, {in_use}}}"));
    grid.figure("Applications running", "short", &all("apps", r#"state="running""#), None);
    grid.figure("Applications waiting", "short", &all("apps", r#"state="waiting""#), None);
    grid.figure("Longest wait", "s", &format!("max({})", longest_wait()), Some(3600));
    grid.figure("Stuck", "short", "sum(sparkquota_stuck_apps{NS})", Some(1));
    grid.figure("CPU in use", "short", &all("usage", in_use), None);
    grid.figure("CPU outside any quota", "short", &format!("sum({cpu_outside})"), None);

    let columns = [
        ((fullness(), "Use"), "percentunit"),
        ((committed("cpu"), "CPU"), "short"),
        ((per_quota(r#"hard{NS, resource="cpu"}"#), "CPU limit"), "short"),
        ((committed("memory"), "Memory"), "bytes"),
        ((per_quota(r#"hard{NS, resource="memory"}"#), "Memory limit"), "bytes"),
        ((per_quota(r#"apps{NS, state="running"}"#), "Running"), "short"),
        ((per_quota(r#"apps{NS, state="waiting"}"#), "Waiting"), "short"),
        ((longest_wait(), "Longest wait"), "s"),
        ((per_quota("stuck_apps{NS}"), "Stuck"), "short"),
    ];
    grid.table("Quotas, the fullest first", (WIDTH, 10), "Empty until there is a SparkQuota.", &columns);

    let columns = [
        ((cpu_outside, "CPU"), "short"),
        ((outside_quotas(r#"usage{NS, resource="memory", state="used"}"#), "Memory"), "bytes"),
        ((outside_quotas(r#"apps{NS, state="running"}"#), "Running"), "short"),
    ];
    grid.table("Spark outside any quota", (12, 7), "Empty while every application has a quota.", &columns);
    // These two are the conditions that should be true.
    let good = "Ready|Enforcing";
    let troubles = format!(
        r#"count by (namespace, quota, condition) (sparkquota_condition{{NS, condition!~"{good}"}} == 1 or label_replace(sparkquota_condition{{NS, condition=~"{good}"}} == 0, "condition", "Not$1", "condition", "(.*)"))"#
    );
    grid.table("Conditions to look at", (12, 7), "Empty while all is well.", &[((troubles, "Count"), "short")]);
}

fn graphs(grid: &mut Grid) {
    let rate = |series: &str| format!("rate(sparkquota_{series}[$__rate_interval])");
    let percentile =
        |part: f64, by: &str, series: &str| format!("histogram_quantile({part}, sum by ({by}) ({}))", rate(series));

    grid.heading("Used and reserved, against limits");
    grid.graph("CPU", "short", with_limit("cpu"));
    grid.graph("Memory", "bytes", with_limit("memory"));
    grid.graph("GPUs", "short", with_limit(".*/gpu"));

    grid.heading("Waiting");
    grid.graph("CPU waited for", "short", [top(&usage("cpu", "waiting"))]);
    grid.graph("Applications waiting", "short", [top(&per_quota(r#"apps{NS, state="waiting"}"#))]);
    let waits = percentile(0.95, "le, namespace, quota", "start_wait_seconds_bucket{NS}");
    grid.graph("Wait to start, 95th percentile", "s", [top(&waits)]);

    grid.heading("Pools");
    grid.graph("CPU against guarantee", "short", with_share("guaranteed", "{{namespace}}/{{quota}} guarantee"));
    grid.graph("CPU against fair share", "short", with_share("fair", "{{namespace}}/{{quota}} share"));
    let pools = r#"sum by (pool) (sparkquota_pool_usage{resource="cpu", state=~"used|reserved"})"#;
    let limits = r#"max by (pool) (sparkquota_pool_hard{resource="cpu"})"#;
    grid.graph("CPU by pool", "short", [(top_by(pools, pools), "{{pool}}"), (top_by(limits, pools), "{{pool}} limit")]);

    grid.heading("Trouble");
    grid.graph("Stuck applications", "short", [top(&per_quota("stuck_apps{NS}"))]);
    let preempted = "sum by (namespace, quota) (increase(sparkquota_preemptions_total{NS}[$__rate_interval]))";
    grid.graph("Executors preempted", "short", [top(preempted)]);
    let outside = outside_quotas(r#"usage{NS, resource="cpu", state="used"}"#);
    grid.graph("CPU outside any quota", "short", [(top_by(&outside, &outside), "{{namespace}}")]);

    grid.heading("Spend");
    let hours = r#"sum by (namespace, quota) (increase(sparkquota_consumed_hours_total{NS, resource="cpu"}[1d]))"#;
    grid.graph("Core-hours in the last day", "short", [(top_by(hours, &committed("cpu")), QUOTA)]);
    let spent = r#"budget_hours{NS, kind="consumed"} / ignoring (kind) sparkquota_budget_hours{kind="allowed"}"#;
    grid.graph("Budget spent", "percentunit", [top(&per_quota(spent))]);
    grid.graph("Fullest limit", "percentunit", [top(&fullness())]);

    grid.heading("Operator");
    let health = [named("sum(sparkquota_leader)", "leaders"), named("max(sparkquota_watch_stale_seconds)", "stale")];
    grid.graph("Leaders, and seconds that a watch has failed", "short", health);
    let writes = (format!("sum by (kind) ({})", rate("writes_total")), "{{kind}}");
    grid.graph("Writes and errors", "ops", [writes, (format!("sum({})", rate("write_errors_total")), "errors")]);
    let times = [("status_lag_seconds_bucket", "status"), ("webhook_seconds_bucket", "webhook")];
    grid.graph(
        "Status lag and webhook time, 99th percentile",
        "s",
        times.map(|(series, name)| (percentile(0.99, "le", series), name)),
    );
}

pub fn dashboard() -> Value {
    let mut grid = Grid::default();
    overview(&mut grid);
    graphs(&mut grid);
    let namespaces = r#"label_values({__name__=~"sparkquota_(unmatched_)?apps"}, namespace)"#;
    json!({
        "uid": "sparkquota", "title": "SparkQuota", "schemaVersion": 39, "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [
            {"name": "datasource", "type": "datasource", "query": "prometheus"},
            {
                "name": "namespace", "type": "query", "datasource": datasource(), "query": namespaces,
                "refresh": 2, "multi": true, "includeAll": true, "allValue": ".*", "current": {"text": "All", "value": "$__all"},
            },
            {"name": "top", "label": "quotas in each graph", "type": "custom", "query": "5,10,20,50", "current": {"text": "5", "value": "5"}},
        ]},
        "panels": grid.panels,
    })
}
