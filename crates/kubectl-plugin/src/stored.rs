//! Reads stored history with the caller's rights. A tenant gets its namespace's; an administrator gets the archive too.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rayon::prelude::*;
use sparkquota_footprint::launcher::Object as ApiObject;
use sparkquota_history::{History, MINUTE, Part, Place, rfc3339};
use sparkquota_ledger::{Millis, Span};
use sparkquota_reconciler::api::{self, FROM_CACHE, Listing};
use sparkquota_reconciler::history::objects::{self, AS_OF, NAMESPACE, PART};

use crate::cluster::Cluster;
use crate::dates;
use crate::output::note;

/// A namespace in which something runs is written far more often.
const STALE_AFTER: Millis = 15 * MINUTE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Runs,
    Totals,
}

/// By namespace.
pub type Histories = BTreeMap<String, History>;

struct Reader<'a> {
    cluster: &'a Cluster,
    span: Span,
    histories: Histories,
    /// The `as_of` of each part that was read whole.
    read: BTreeMap<(String, Part), Millis>,
}

/// An object that cannot be read is named, and the rest is read.
pub async fn read(cluster: &Cluster, wanted: Wanted, span: Span) -> Result<Histories> {
    let mut reader = Reader { cluster, span, histories: Histories::new(), read: BTreeMap::new() };
    reader.read_namespaces(Part::Current, "").await?;
    reader.read_archive(Part::Current).await?;
    match wanted {
        Wanted::Runs => reader.read_namespaces(Part::Runs(0), &format!(",{AS_OF}%3E{}", span.start.max(1) - 1)).await?,
        Wanted::Totals => {
            reader.read_namespaces(Part::Totals, "").await?;
            reader.read_archive(Part::Totals).await?;
        }
    }
    if reader.histories.is_empty() {
        cluster.check_namespace().await?;
    }
    let is_stale = |history: &History| history.is_busy() && history.as_of() < span.end.min(dates::now() - STALE_AFTER);
    if let Some(oldest) = reader.histories.values().filter(|it| is_stale(it)).map(History::as_of).min() {
        note(&format!("warning: history is counted only up to {}; is the operator running?", rfc3339(oldest)));
    }
    Ok(reader.histories)
}

impl Reader<'_> {
    async fn read_namespaces(&mut self, part: Part, more_labels: &str) -> Result<()> {
        let cluster = self.cluster;
        let collection = objects::collection(Place::Namespace, cluster.namespace.as_deref());
        let path = format!("{collection}?{FROM_CACHE}&labelSelector={PART}%3D{}{more_labels}", objects::label_of(part));
        match api::list(&cluster.client, &path, Listing::Whole).await {
            Ok(objects) => {
                self.add_all(Place::Namespace, objects);
                Ok(())
            }
            Err(failure) if failure.is(404) => bail!("this cluster keeps no history: install or upgrade SparkQuota"),
            Err(failure) => bail!("cannot read history{}: {failure}", cluster.scope()),
        }
    }

    /// Only what the namespaces lack.
    async fn read_archive(&mut self, part: Part) -> Result<()> {
        let (client, collection) = (&self.cluster.client, objects::collection(Place::Archive, None));
        let only = self.cluster.namespace.as_ref().map(|it| format!(",{NAMESPACE}%3D{it}")).unwrap_or_default();
        let path = format!("{collection}?{FROM_CACHE}&labelSelector={PART}%3D{}{only}", objects::label_of(part));
        let listed = match api::list(client, &path, Listing::Metadata).await {
            Ok(listed) => listed,
            Err(failure) => {
                if !(failure.is(403) && self.cluster.namespace.is_some()) {
                    note(&format!("warning: deleted namespaces are left out: {failure}"));
                }
                return Ok(());
            }
        };
        let mut newer = Vec::new();
        for ApiObject { metadata, .. } in listed {
            let Some((namespace, part)) = objects::identify(Place::Archive, &metadata) else { continue };
            if self.read.get(&(namespace.to_owned(), part)).is_none_or(|read| Some(*read) < objects::as_of(&metadata)) {
                newer.extend(api::get(client, &format!("{collection}/{}", metadata.name)).await?);
            }
        }
        self.add_all(Place::Archive, newer);
        Ok(())
    }

    /// Unpacking is most of the work, so namespaces are read side by side.
    fn add_all(&mut self, place: Place, objects: Vec<ApiObject>) {
        let mut by_namespace: BTreeMap<&str, Vec<(Part, &ApiObject)>> = BTreeMap::new();
        for stored in &objects {
            if let Some((namespace, part)) = objects::identify(place, &stored.metadata) {
                self.histories.entry(namespace.to_owned()).or_insert_with(|| History::new(self.span));
                by_namespace.entry(namespace).or_default().push((part, stored));
            }
        }
        let outcomes = self.histories.par_iter_mut().flat_map_iter(|(namespace, history)| {
            let parts = by_namespace.get(namespace.as_str()).into_iter().flatten();
            parts.map(move |(part, stored)| (namespace, *part, &stored.metadata.name, add(history, *part, stored)))
        });
        for (namespace, part, name, outcome) in outcomes.collect::<Vec<_>>() {
            match outcome {
                Ok(as_of) => drop(self.read.insert((namespace.clone(), part), as_of)),
                Err(problem) => {
                    note(&format!("warning: {} is left out: {problem}", objects::title(place, namespace, name)));
                }
            }
        }
    }
}

/// Returns the object's `as_of`.
fn add(history: &mut History, part: Part, stored: &ApiObject) -> Result<Millis, String> {
    let object = objects::decode(stored)?;
    let as_of = object.as_of;
    history.add(part, object)?;
    Ok(as_of)
}
