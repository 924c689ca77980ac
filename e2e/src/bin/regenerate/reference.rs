//! The reference pages, from the code that they describe.

use std::fmt::Write;
use std::process::Command;

use serde_json::Value;
use sparkquota_e2e::tools;
use sparkquota_reconciler::Health;
use sparkquota_reconciler::series::{COUNTED, FAMILIES};

fn rows(path: &str, schema: &Value, out: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let kind = match (field["enum"].as_array(), field["type"].as_str().unwrap_or_default()) {
            (Some(values), _) => values.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
            (_, "object") if field["additionalProperties"].is_object() => "map".to_owned(),
            (_, "array") => "list".to_owned(),
            (_, kind) => field["format"].as_str().filter(|format| *format == "date-time").unwrap_or(kind).to_owned(),
        };
        let default = field
            .get("default")
            .filter(|value| !value.is_null())
            .map(|value| format!("`{}`", value.to_string().trim_matches('"')));
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        writeln!(out, "| `{path}` | {kind} | {} | {meaning} |", default.unwrap_or_default()).unwrap();
        // Kubernetes documents the first three, and a template's quota is a SparkQuota's spec.
        if !["selector", "namespaceSelector", "conditions", "quota"].contains(&name.as_str()) {
            rows(&format!("{path}.*"), &field["additionalProperties"], out);
            rows(&path, field, out);
            rows(&format!("{path}[]"), &field["items"], out);
        }
    }
}

pub fn api(crds: &[Value]) -> String {
    let mut out = "# API reference\n\nGroup and version: `sparkquota.io/v1alpha1`.\n".to_owned();
    for spec in crds.iter().map(|crd| &crd["spec"]) {
        let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
        let texts = [&spec["names"]["kind"], &schema["description"], &spec["scope"], &spec["names"]["shortNames"][0]];
        let [kind, about, scope, short] = texts.map(|text| text.as_str().unwrap());
        writeln!(out, "\n## {kind}\n\n{about} Scope: {scope}. Short name: `{short}`.").unwrap();
        for part in ["spec", "status"].into_iter().filter(|part| schema["properties"][part].is_object()) {
            out += "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
            rows(part, &schema["properties"][part], &mut out);
        }
    }
    out
}

pub fn metrics() -> String {
    let header = "| Metric | Labels | Meaning |\n|---|---|---|\n";
    let mut out = format!(
        "# Metric reference\n\n## Quotas, pools and unmatched Spark\n\n\
         Only the leader serves these, and they vanish with their object. `sparkquota_unmatched_*` is the Spark that \
         matches no quota. Scrape with `honorLabels`, or `namespace` becomes the operator's own.\n\n{header}"
    );
    for (family, owner) in
        FAMILIES.iter().chain(&COUNTED).flat_map(|family| family.owners.iter().map(move |owner| (family, owner)))
    {
        let labels = [owner.labels(), family.labels].concat().join(", ");
        writeln!(out, "| `{}{}` | {labels} | {} |", owner.prefix(), family.name, family.help).unwrap();
    }
    write!(out, "\n## The operator\n\nEvery replica serves these, beside the usual `process_*` metrics.\n\n{header}")
        .unwrap();
    for collector in Health::new().unwrap().collectors() {
        let about = collector.desc()[0];
        writeln!(out, "| `{}` | {} | {} |", about.fq_name, about.variable_labels.join(", "), about.help).unwrap();
    }
    out
}

pub fn flags() -> String {
    let help = tools::must(Command::new(tools::built("sparkquota")).env_clear().arg("--help"));
    let lines: Vec<_> = help.lines().map(str::trim_end).collect();
    format!("# Operator flags\n\n```\n{}\n```\n", lines.join("\n"))
}
