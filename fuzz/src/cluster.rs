//! What reaches the operator from the API server, beside pods and specs.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::executor::block_on;
use serde_json::Value;
use sparkquota::webhook::mutate;
use sparkquota::webhook::review::Review;
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_footprint::launcher::{KINDS, Object};
use sparkquota_history::Place;
use sparkquota_ledger::{Change, QuotaKey};
use sparkquota_reconciler::history::objects;
use sparkquota_reconciler::protobuf::Reader;
use sparkquota_reconciler::{Item, PoolObject, QuotaObject, Source, cpu_use, read_wait};

use crate::{is_sound, play};

/// An admission review. Whatever is in it, the object is let in, and only what is ours is changed.
pub fn review(bytes: &[u8]) -> Option<()> {
    const OURS: [&str; 4] =
        ["/metadata/annotations", "/spec/schedulingGates", "/spec/applicationTolerations", "/data/spark.properties"];
    let Review { request } = serde_json::from_slice(bytes).ok()?;
    let answer = mutate::answer(&request, false);
    assert_eq!(answer["allowed"], true);
    let patch = BASE64_STANDARD.decode(answer["patch"].as_str()?).expect("a patch is in base64");
    // The API server's own limit on nesting is far higher than this parser's.
    for step in serde_json::from_slice::<Vec<Value>>(&patch).ok()? {
        assert!(OURS.iter().any(|path| step["path"].as_str().is_some_and(|it| it.starts_with(path))), "{step}");
    }
    Some(())
}

/// A list of `metrics.k8s.io`.
pub fn metrics(bytes: &[u8]) -> Option<()> {
    block_on(cpu_use::read_list(Reader::new(bytes.to_vec().into()))).ok().map(drop)
}

/// Objects, one a line. Each is read as every kind that is watched.
pub fn watched(text: &str) -> Option<()> {
    let others = [Source::Nodes, Source::Namespaces, Source::AllNamespaces, Source::ResourceQuotas];
    for line in text.lines() {
        let object: Object = serde_json::from_str(line).ok()?;
        for source in others.into_iter().chain(KINDS.map(|kind| Source::Declared(kind.launcher))) {
            if let Some(Item::Node(node)) = Item::of(source, &object) {
                assert!(is_sound(&node.allocatable), "{node:?}");
            }
        }
    }
    Some(())
}

/// A quota, whose status stands in for its pools.
pub fn status(text: &str) -> Option<()> {
    let object: Object = serde_json::from_str(text).ok()?;
    let status: SparkQuotaStatus = object.status().ok()?;
    let key = QuotaKey::new("etl", "main");
    let mut changes = vec![Change::Quota(key.clone(), Some(QuotaObject::of(&object).rules))];
    for (name, pool) in PoolObject::all_recalled(&status.pools) {
        changes.push(Change::Pool(name.clone(), Some(pool.rules)));
    }
    play(&key, changes);
    let wait = read_wait(status.waiting_apps.first()?)?;
    drop((wait.to_string(), wait.outlook()));
    Some(())
}

/// An object of history, as far as its packed chunks.
pub fn archive(text: &str) -> Option<()> {
    let stored: Object = serde_json::from_str(text).ok()?;
    objects::identify(Place::Archive, &stored.metadata)?;
    objects::as_of(&stored.metadata)?;
    objects::decode(&stored).ok().map(drop)
}
