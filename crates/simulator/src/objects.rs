//! An application's objects, as the ledger is told of them.

use sparkquota_footprint::launcher::submit::SettingsSource;
use sparkquota_footprint::launcher::{AppName, Declared, Launcher, Stage, app_of, kubeflow};
use sparkquota_footprint::pod::USUAL_GRACE;
use sparkquota_footprint::{Labels, Owner, Phase, PodFacts, Role, Shape, Uid, marks};
use sparkquota_ledger::Millis;

use crate::describe::{App, Launch};

/// Serial 0 is a job's driver, or in client mode the notebook that owns its executors.
pub fn uid(job: usize, serial: u64) -> Uid {
    Uid((((job as u128) << 64) | u128::from(serial)).to_be_bytes())
}

pub fn job_of(uid: Uid) -> usize {
    (u128::from_be_bytes(uid.0) >> 64) as usize
}

pub(crate) fn serial_of(uid: Uid) -> u64 {
    u128::from_be_bytes(uid.0) as u64
}

pub fn is_charged(pod: &PodFacts) -> bool {
    !pod.held && pod.phase != Phase::Finished
}

impl App {
    pub fn id(&self) -> AppName {
        match self.launch {
            Launch::SparkApplication => AppName { launcher: Launcher::Kubeflow, id: self.name.as_str().into() },
            _ => AppName { launcher: Launcher::Submit, id: format!("spark-{}", self.name).into() },
        }
    }

    pub fn declared(&self, stage: Stage) -> Declared {
        Declared {
            namespace: self.namespace.clone(),
            app: self.id(),
            uid: Uid::default(),
            created: self.created,
            labels: self.labels.iter().map(|(key, value)| (key, value)).collect(),
            user: self.user.clone(),
            min_executors: self.min_executors,
            expected_seconds: self.expected_seconds.map(Ok),
            schedule: None,
            stage,
            footprint: Ok(self.footprint.clone()),
        }
    }

    fn pod_labels(&self, id_prefix: &str) -> Labels {
        let selector = format!("{id_prefix}-{}", self.name);
        let own = [
            (marks::SPARK_APP_SELECTOR, &selector),
            (marks::SPARK_APP_NAME, self.title.as_ref().unwrap_or(&self.name)),
        ];
        let launcher = (self.launch == Launch::SparkApplication).then_some((kubeflow::APP_LABEL, &self.name));
        let given = self.labels.iter().map(|(key, value)| (key.as_str(), value));
        own.into_iter().chain(launcher).chain(given).collect()
    }

    pub fn pod(&self, role: Role, uid: Uid, now: Millis, held: bool) -> PodFacts {
        let is_driver = role == Role::Driver;
        let driver = format!("{}-driver", self.name);
        let labels = self.pod_labels(if self.resumed && !is_driver { "checkpointed" } else { "spark" });
        let settings =
            || Box::new(SettingsSource { properties: "conf".into(), executor_template: None, stamped: None });
        let owner = || Box::new(Owner { name: driver.as_str().into(), uid: self::uid(job_of(uid), 0) });
        PodFacts {
            namespace: self.namespace.clone(),
            name: if is_driver { driver.clone() } else { self.executor_name(uid) },
            uid,
            app: app_of(&labels, ""),
            created: now / 1000,
            released: None,
            version: (job_of(uid) as u64) << 20 | serial_of(uid),
            version_is_stamped: false,
            phase: Phase::Live,
            held,
            has_other_gate: self.has_other_gate && is_driver,
            shape: Shape {
                role,
                size: if is_driver { &self.footprint.driver } else { self.executor() }.clone(),
                labels,
                priority: self.priority,
                profile: 0,
                grace: self.eviction_grace(),
                is_decommissioned: self.is_decommissioned,
                user: self.user.clone(),
                min_executors: self.min_executors.map(Ok),
                expected_seconds: self.expected_seconds.map(Ok),

                owner: (!is_driver).then(owner),
                settings: is_driver.then(settings),
                ..Shape::default()
            },
        }
    }

    /// In seconds.
    pub(crate) fn eviction_grace(&self) -> u16 {
        let own = u16::try_from(self.grace / 1000).unwrap_or(u16::MAX);
        if self.is_decommissioned { own } else { own.min(USUAL_GRACE) }
    }

    pub(crate) fn executor_name(&self, uid: Uid) -> String {
        format!("{}-exec-{}", self.name, serial_of(uid))
    }
}
