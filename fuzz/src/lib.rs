//! What must hold for any input to a parser of ours, and for the ledger that is given the result.
//!
//! ```text
//! seeds/NAME ─► mutated by libFuzzer (guided.rs) or by a seeded generator (tests/) ─► check
//! ```
//!
//! An input's first line names its parser. A finding is kept by adding it to `seeds/`.

mod cluster;
mod plugin;

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use futures::executor::block_on;
use kubectl_sparkquota::estimate::spelling;
use kubectl_sparkquota::manifests;
use prost::Message;
use prost::bytes::Bytes;
use sparkquota_footprint::launcher::{KINDS, Object, command_line, kubeflow, submit};
use sparkquota_footprint::pod::Pod;
use sparkquota_footprint::spark::Submission;
use sparkquota_footprint::{BadValue, PodFacts, Resource, Resources, Role, Shape, Uid, quantity};
use sparkquota_history::{Columns, History, Part};
use sparkquota_ledger::{Change, Ledger, Policy, QuotaKey, Span};
use sparkquota_reconciler::protobuf::{self, Reader};
use sparkquota_reconciler::{PoolObject, QuotaObject, TemplateObject};
use sparkquota_simulator::{describe, job_file, replay};

/// Panics if a rule is broken. Returns whether the input was valid, and so got past the parser's first checks.
pub fn check(input: &[u8]) -> bool {
    let (parser, body) = input.split_at(input.iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    let outcome = match (parser, str::from_utf8(body)) {
        (b"pod\n", _) => pod(Bytes::copy_from_slice(body)),
        (b"list\n", _) => block_on(list(Reader::new(body.to_vec().into()))),
        (b"watch\n", _) => block_on(watch(Reader::new(body.to_vec().into()))),
        (b"manifests\n", _) => manifests(body),
        (b"quantity\n", Ok(text)) => amount(text),
        (b"stamp\n", Ok(text)) => stamp(text),
        (b"executors\n", Ok(text)) => executors_stamp(text),
        (b"template\n", Ok(text)) => template(text),
        (b"submit\n", Ok(text)) => arguments(text),
        (b"jobs\n", Ok(text)) => jobs(text),
        (b"objects\n", Ok(text)) => objects(text),
        (b"history\n", Ok(text)) => history(text),
        (b"yarn\n", _) => yarn(body),
        (b"words\n", Ok(text)) => plugin::words(text),
        (b"quotas\n", _) => plugin::quotas(body),
        (b"review\n", _) => cluster::review(body),
        (b"metrics\n", _) => cluster::metrics(body),
        (b"watched\n", Ok(text)) => cluster::watched(text),
        (b"status\n", Ok(text)) => cluster::status(text),
        (b"archive\n", Ok(text)) => cluster::archive(text),
        _ => None,
    };
    outcome.is_some()
}

fn is_sound(size: &Resources) -> bool {
    size.iter().all(|(resource, amount)| amount > 0 && resource.is_well_named())
}

fn amount(text: &str) -> Option<()> {
    for resource in Resource::BASIC {
        let amount = quantity::parse(&resource, text).ok()?;
        assert!((0..=quantity::MAX).contains(&amount));
        assert_eq!(quantity::parse(&resource, &quantity::format(&resource, amount)), Ok(amount));
    }
    Some(())
}

fn stamp(text: &str) -> Option<()> {
    assert!(Uid::parse(text).is_none_or(|uid| Uid::parse(&uid.to_string()) == Some(uid)));
    let floor = Resources::from_list(text)?;
    assert!(is_sound(&floor), "{floor:?}");
    assert_eq!(Resources::from_list(&floor.to_list()), Some(floor));
    Some(())
}

fn executors_stamp(text: &str) -> Option<()> {
    assert!(submit::name_as_label(text).len() <= 63);
    let source = |stamp: &str| submit::SettingsSource {
        properties: "".into(),
        executor_template: None,
        stamped: Some(stamp.into()),
    };
    let footprint = source(text).stamped_footprint()?;
    assert!(is_sound(&footprint.initial_size()), "{footprint:?}");
    assert_eq!(source(&submit::stamp_of(&footprint)).stamped_footprint(), Some(footprint));
    Some(())
}

fn template(text: &str) -> Option<()> {
    TemplateObject::of(&serde_json::from_str(text).ok()?).problems.is_empty().then_some(())
}

fn pod(bytes: Bytes) -> Option<()> {
    let facts = PodFacts::of(&Pod::decode(bytes).ok()?).ok()?;
    assert!(facts.shape.size.pods == 1 && is_sound(&facts.shape.size));
    let rules = sparkquota_ledger::QuotaRules { enforce: true, count_other_pods: true, ..Default::default() };
    let key = QuotaKey::new(&facts.namespace, "main");
    play(&key, [Change::Quota(key.clone(), Some(rules.into())), Change::Pod(Box::new(facts))]);
    Some(())
}

async fn list(mut reader: Reader) -> Option<()> {
    let end = reader.open_list().await.ok()?;
    while let Some((_, item)) = reader.next_in_list(end).await.ok()? {
        pod(item);
    }
    Some(())
}

async fn watch(mut reader: Reader) -> Option<()> {
    pod(protobuf::unwrap(&reader.next_event().await.ok()??.object.raw).ok()?)
}

fn sized(submission: Result<Submission, BadValue>) -> Option<()> {
    let estimate = submission.ok()?.estimate().ok()?;
    assert!(is_sound(&estimate.footprint().initial_size()), "{estimate:?}");
    assert!(estimate.count.min <= estimate.count.initial && estimate.count.initial <= estimate.count.max);
    Some(())
}

/// One argument a line, then a properties file and a pod template, each after a line of `%`.
fn arguments(text: &str) -> Option<()> {
    let mut parts = text.split("\n%\n");
    let [arguments, properties, template] = [(); 3].map(|()| parts.next().unwrap_or_default());
    sized(submit::from_properties(properties, arguments));
    let arguments: Vec<_> = arguments.lines().map(str::to_owned).collect();
    sized(command_line::submission(
        &arguments,
        |file| Ok(if file == "pod.yaml" { template } else { properties }.into()),
    ))
}

fn manifests(bytes: &[u8]) -> Option<()> {
    let file = manifests::File::of("input", bytes, manifests::LARGEST_MANIFESTS).ok()?;
    let mut outcome = None;
    for manifest in file.manifests().ok()?.manifests {
        let spec = manifest.object.spec().unwrap_or_default();
        drop((spelling::misspelt(manifest.kind.fields, &spec), spelling::missing(manifest.kind.fields, &spec)));
        let submission = (manifest.kind.read)(&manifest.object).and_then(|reading| reading.submission);
        submission.iter().filter_map(|it| it.estimate().err()).for_each(|bad| drop(file.locate(&manifest, &bad)));
        outcome = outcome.or(sized(submission));
    }
    outcome
}

/// A job file, replayed if that takes no time.
fn jobs(text: &str) -> Option<()> {
    let rows = job_file::read(text).ok()?.rows;
    assert!(rows.iter().all(|row| is_sound(&row.driver) && is_sound(&row.executor)));
    if rows.iter().map(|row| row.executors).sum::<u32>() < 200 {
        let quota = describe::quota("etl").cpu(8).enforcing().policy(Policy::FairShare);
        assert_eq!(replay::replay(vec![quota], &rows, || {}).ok()?.total.jobs, rows.len());
    }
    Some(())
}

/// A scheduler's file in any form. The operator must find no fault with what is made of it.
fn yarn(bytes: &[u8]) -> Option<()> {
    let files = [sparkquota_yarn::File::read("input", bytes).ok()?];
    let import = sparkquota_yarn::import(&files, &Resources::from_list("cpu=1000,memory=4000Gi")?).ok()?;
    let stored = |json: String| serde_json::from_str::<Object>(&json).expect("it is an object");
    for pool in &import.pools {
        assert_eq!(PoolObject::of(&stored(serde_json::to_string(pool).ok()?)).problems, []);
    }
    for quota in &import.quotas {
        assert_eq!(QuotaObject::of(&stored(serde_json::to_string(quota).ok()?)).problems, []);
    }
    Some(())
}

/// The chunks of `current`, one a line: a name, a space and the JSON. They are packed here, since no mutation would get
/// past gzip's checksum.
fn history(text: &str) -> Option<()> {
    let mut object = sparkquota_history::Object { as_of: 1_800_000_000_000, ..Default::default() };
    for line in text.lines() {
        let (name, json) = line.split_once(' ')?;
        let mut packed = Vec::new();
        GzEncoder::new(json.as_bytes(), Compression::none()).read_to_end(&mut packed).ok()?;
        object.chunks.insert(name.to_owned(), packed);
    }
    let mut history = History::new(Span::ALWAYS);
    history.add(Part::Current, object).ok()?;
    for run in history.runs() {
        let columns = Columns::of("etl", run, history.as_of());
        assert!(columns.seconds >= 0.0 && columns.wait_seconds >= 0.0);
    }
    for day in history.days() {
        day.hours_in(Span { start: day.span.start, end: history.as_of() });
        day.peaks();
    }
    Some(())
}

/// A pool, a quota and an application, one a line, and two drivers of that size.
fn objects(text: &str) -> Option<()> {
    let mut objects = text.lines().map(|line| serde_json::from_str::<Object>(line).ok());
    let (pool, quota, app) = (objects.next()??, objects.next()??, objects.next()??);
    let key = QuotaKey::new(&app.metadata.namespace, "main");
    let (pool, quota) = (PoolObject::of(&pool), QuotaObject::of(&quota));
    let mut changes = vec![Change::Pool("all".into(), Some(pool.rules)), Change::Quota(key.clone(), Some(quota.rules))];
    changes.extend(KINDS.map(|kind| Change::Declared(kind.reduce(&app).into())));

    let declared = kubeflow::APPLICATION.reduce(&app);
    for (id, role) in (0..).zip([Role::Driver, Role::Executor, Role::Executor]) {
        let Ok(footprint) = &declared.footprint else { break };
        let size = if role == Role::Driver { &footprint.driver } else { &footprint.executor }.clone();
        changes.push(Change::Pod(Box::new(PodFacts {
            namespace: declared.namespace.clone(),
            name: format!("pod-{id}"),
            uid: Uid([id; 16]),
            app: declared.app.clone(),
            created: 0,
            released: None,
            version: id.into(),
            phase: sparkquota_footprint::Phase::Live,
            held: true,
            version_is_stamped: false,
            has_other_gate: false,
            shape: Shape { role, size, ..Shape::default() },
        })));
    }
    let mut ledger = play(&key, changes);
    ledger.foresee(&declared);
    ledger.resume(&key, quota.record.meter, quota.record.queue);
    ledger.act();
    ledger.quota_report(&key, None);
    declared.footprint.ok().map(drop)
}

/// Through a day, so that claims, starvation and the meter all come into play.
fn play(key: &QuotaKey, changes: impl IntoIterator<Item = Change>) -> Ledger {
    const START: i64 = 1_800_000_000_000;
    let mut ledger = Ledger::default();
    changes.into_iter().for_each(|change| ledger.apply(change, START));
    for elapsed in [0, 400_000, 86_400_000] {
        ledger.settle(START + elapsed);
        ledger.act();
        ledger.check_invariants();
        let totals = ledger.quota_report(key, Some(0)).expect("the quota was applied").level.totals;
        assert!([totals.used, totals.reserved, totals.waiting].iter().all(is_sound));
    }
    ledger
}
