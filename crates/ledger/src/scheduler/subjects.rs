//! The objects on which an application's events go.

use std::hash::Hash;

use crate::model::{AppId, Effect, Notice, PodKey, Subject, SubjectKind};
use crate::usage::{App, GroupKind, Usage};

/// Its SparkApplication.
pub(super) fn resource(app: &App) -> Option<Subject> {
    let kind = SubjectKind::Declared(app.name().launcher.kind()?);
    Some(Subject { kind, name: app.name().id.clone(), uid: app.declared()?.uid })
}

pub(super) struct News<O> {
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
    /// What tells it from other news of the same reason. A new leader must come to the same.
    pub occasion: O,
}

/// On `lead`, which speaks for one of its runs; on its SparkApplication; and on its Connect server and SparkConnect.
pub(super) fn notify(usage: &Usage, id: AppId, lead: PodKey, news: News<impl Hash>, effects: &mut Vec<Effect>) {
    let (app, pods) = (&usage.workloads()[id], usage.workloads().pods());
    let pod = |key: PodKey| Subject { kind: SubjectKind::Pod, name: pods[key].name(), uid: key.uid };
    let mut subjects = vec![pod(lead)];
    subjects.extend(resource(app));
    if let Some(server) = app.runs().iter().find_map(|run| run.oldest(GroupKind::Service)) {
        subjects.extend((server != lead).then(|| pod(server)));
        if let Some(owner) = &pods[server].shape().spark_connect {
            subjects.push(Subject { kind: SubjectKind::SparkConnect, name: owner.name.clone(), uid: owner.uid });
        }
    }
    let mut checksum = crc32fast::Hasher::new();
    (lead.uid, &news.occasion).hash(&mut checksum);
    let occasion = checksum.finalize();
    for subject in subjects {
        effects.push(Effect::Notify(Box::new(Notice {
            namespace: app.namespace().clone(),
            subject,
            reason: news.reason,
            warning: news.warning,
            message: news.message.clone(),
            occasion,
            app: app.name().id.clone(),
        })));
    }
}
