//! `estimate`: the pods that a job will get.

mod job;
pub mod spelling;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use sparkquota_footprint::launcher::{AppName, Declared, Inspection, Launcher, Stage, command_line};
use sparkquota_footprint::spark::{Estimate, Submission, Version};
use sparkquota_footprint::{BadValue, Uid, expected_seconds, marks, min_executors};
use sparkquota_reconciler::api;

use job::{Job, Prospect};

use crate::cluster::Access;
use crate::manifests::{File, Manifest};
use crate::neighbours::add_neighbours;
use crate::output::{Format, Verdict, note};

/// A cluster that does not answer must not keep the sizes from being shown.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(group = ArgGroup::new("job").required(true))]
pub struct Arguments {
    /// A file of manifests, in YAML or JSON, of at most 16 MiB; - is standard input
    #[arg(short, long = "filename", group = "job", value_name = "FILE")]
    files: Vec<String>,
    /// Do not ask the cluster whether the job would start now
    #[arg(long)]
    offline: bool,
    /// The Spark that runs the spark-submit arguments. Without it: the newest
    #[arg(long, value_name = "VERSION", conflicts_with = "files", value_parser = version)]
    spark_version: Option<Version>,
    /// The arguments of spark-submit
    #[arg(last = true, group = "job", value_name = "SPARK-SUBMIT ARGUMENTS")]
    submit: Vec<String>,
}

fn version(text: &str) -> Result<Version, &'static str> {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        Ok(Version::of(text))
    } else {
        Err("not a version such as 3.5")
    }
}

fn remarks_on(submission: &Submission) -> Vec<String> {
    let mut remarks = submission.remarks.clone();
    if submission.settings.version < Version::OLDEST_CHECKED {
        let (Version(major, minor), Version(first, second)) = (submission.settings.version, Version::OLDEST_CHECKED);
        remarks.push(format!(
            "Spark {major}.{minor} may size pods otherwise: the rules were checked from {first}.{second} on."
        ));
    }
    remarks
}

fn from_manifest(file: &File, manifest: &Manifest) -> Job {
    let Manifest { kind, object, .. } = manifest;
    let whole = object.spec::<Value>().unwrap_or_default();
    let spec = if kind.launcher.is_schedule() { &whole["template"] } else { &whole };
    let Inspection { declared, submission, estimate, .. } = kind.inspect(object);
    let remarks = submission.as_ref().map(remarks_on).unwrap_or_default();
    let estimate = match spelling::misspelt(kind.fields, spec) {
        Some(bad) => Err(bad),
        None => declared.footprint.clone().and(estimate),
    };
    let missing = spelling::missing(kind.fields, spec);
    if estimate.is_ok() && !missing.is_empty() {
        note(&format!(
            "warning: {} {} lacks {}, so defaults are shown. If it is a patch, pipe `kubectl kustomize` into `-f -`.",
            kind.kind,
            object.metadata.name,
            missing.join(", ")
        ));
    }
    let estimate = estimate.map_err(|bad| format!("{}: {bad}", file.locate(manifest, &bad)));
    let can_be_refused = (kind.predicts)(object) && declared.asks_to_run();
    Job { declared, estimate, remarks, can_be_refused, prospect: Prospect::NotAsked }
}

fn from_files(paths: &[String]) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for path in paths {
        let file = File::read(path)?;
        let found = file.manifests()?;
        for warning in &found.warnings {
            note(&format!("warning: {warning}"));
        }
        jobs.extend(found.manifests.iter().map(|manifest| from_manifest(&file, manifest)));
    }
    if jobs.is_empty() {
        bail!("no SparkApplication or ScheduledSparkApplication in {}", paths.join(", "));
    }
    Ok(jobs)
}

fn from_submit(arguments: &Arguments) -> Result<Job> {
    let read = |path: &str| {
        File::read(path)
            .map(File::into_text)
            .map_err(|error| BadValue::new("file", path, format!("cannot be read: {}", error.root_cause())))
    };
    let mut submission = command_line::submission(&arguments.submit, read)?;
    submission.settings.version = arguments.spark_version.unwrap_or_default();
    let settings = &submission.settings;
    let annotation = |key: &str| settings.raw(&format!("spark.kubernetes.driver.annotation.{key}"));
    let minimum = annotation(marks::MIN_EXECUTORS).map(min_executors).transpose();
    let estimate = minimum.clone().and(submission.estimate());

    let declared = Declared {
        namespace: settings.raw("spark.kubernetes.namespace").unwrap_or_default().to_owned(),
        app: AppName { launcher: Launcher::Submit, id: settings.raw("spark.app.name").unwrap_or_default().into() },
        uid: Uid::default(),
        created: 0,
        labels: settings.with_prefix("spark.kubernetes.driver.label.").collect(),
        user: None,
        min_executors: minimum.unwrap_or_default(),
        expected_seconds: annotation(marks::EXPECTED_SECONDS).map(expected_seconds),
        schedule: None,
        stage: Stage::Starting,
        footprint: estimate.as_ref().map(Estimate::footprint).map_err(Clone::clone),
    };
    let estimate = estimate.map_err(|bad| bad.to_string());
    Ok(Job {
        declared,
        estimate,
        remarks: remarks_on(&submission),
        can_be_refused: false,
        prospect: Prospect::NotAsked,
    })
}

async fn in_time<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CLUSTER_PATIENCE, answer).await.context("no answer in 3 s")?
}

async fn ask_cluster(access: &Access, jobs: &mut [Job]) -> Result<()> {
    let mut cluster = access.in_one_namespace().connect_unchecked().await?;
    // Admission would name the caller as the user.
    let caller = in_time(cluster.caller()).await?;
    let (default, mut views) = (cluster.namespace.take().unwrap_or_default(), BTreeMap::new());
    for job in jobs.iter_mut().filter(|job| job.estimate.is_ok()) {
        job.declared.user.get_or_insert_with(|| caller.as_str().into());
        let namespace = &mut job.declared.namespace;
        if access.namespace.is_some() || !api::is_name(namespace) {
            namespace.clone_from(&default);
        }
        if !views.contains_key(namespace) {
            cluster.namespace = Some(namespace.clone());
            in_time(cluster.check_namespace()).await?;
            let observer = in_time(cluster.observe()).await?;
            add_neighbours(&observer.view);
            views.insert(namespace.clone(), observer);
        }
        let outlook = views.get(namespace).and_then(|observer| observer.view.ledger().foresee(&job.declared));
        job.prospect = outlook.map_or(Prospect::NoQuota, |outlook| Prospect::Under(Box::new(outlook)));
    }
    Ok(())
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<Verdict> {
    let mut jobs =
        if arguments.files.is_empty() { vec![from_submit(arguments)?] } else { from_files(&arguments.files)? };
    if !arguments.offline
        && access.is_configured()
        && let Err(error) = ask_cluster(access, &mut jobs).await
    {
        note(&format!("warning: the cluster could not tell whether it would start: {error:#}"));
    }
    let data = json!({"items": jobs.iter().map(Job::data).collect::<Vec<_>>()});
    format.print(&data, || Ok(jobs.iter().map(Job::text).collect::<Result<Vec<_>>>()?.join("\n")))?;
    Ok(Verdict::problem_if(jobs.iter().any(|job| job.would_fail() || job.never_fits())))
}
