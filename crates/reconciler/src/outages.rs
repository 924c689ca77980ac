//! Reports what the watches cannot see: once in the log, and for as long as it lasts in the metrics.

use std::collections::BTreeMap;

use crate::api::Failure;
use crate::{Health, Observer, Source};

/// For each watch, whether it was failing when last looked at.
#[derive(Default)]
pub(crate) struct Outages(BTreeMap<Source, bool>);

/// What to set up, if a failure is of a kind that waiting will not end.
fn advice(source: Source, failure: &Failure) -> Option<String> {
    match failure.code? {
        404 => {
            Some(format!("the CRD {source} is not installed: run `kubectl apply -f crds/`, or install the Helm chart"))
        }
        401 | 403 => {
            Some(format!("cannot list and watch {source} ({failure}): grant that, as the chart's ClusterRole does"))
        }
        _ => None,
    }
}

impl Outages {
    /// Before the cluster has been `loaded`, a missing CRD or permission is an error. Later it is waited out.
    pub fn report(&mut self, observer: &mut Observer, health: &Health, loaded: bool) -> Result<(), String> {
        for problem in observer.view.unreadable.drain(..) {
            health.unreadable.inc();
            tracing::warn!(problem);
        }
        for (stopped, _) in self.0.extract_if(.., |source, _| !observer.started.contains(source)) {
            let _ = health.watch_stale.remove_label_values(&[stopped.to_string()]);
        }
        for &source in &observer.started {
            // A Spark operator need not be installed, nor the CRD of templates.
            let matters =
                |failure: &Failure| !(failure.is(404) && matches!(source, Source::Declared(_) | Source::Templates));
            let outage = observer.view.failing.get(&source).filter(|(failure, _)| matters(failure));
            let is_news = self.0.insert(source, outage.is_some()) != Some(outage.is_some());
            if let Some((failure, _)) = outage {
                if !loaded && let Some(advice) = advice(source, failure) {
                    return Err(advice);
                }
                if is_news {
                    tracing::warn!(watch = %source, %failure, "a watch failed; trying again");
                }
            }
            if is_news || outage.is_some() {
                let seconds = outage.map_or(0.0, |(_, since)| since.elapsed().as_secs_f64());
                health.watch_stale.with_label_values(&[source.to_string()]).set(seconds);
            }
        }
        Ok(())
    }
}
