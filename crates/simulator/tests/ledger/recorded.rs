//! A cluster whose replicas keep history.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use jiff::Timestamp;
use sparkquota_footprint::Resources;
use sparkquota_history::{Columns, History, Limits, MINUTE, Place, Recorder};
use sparkquota_ledger::{Ledger, Meter, Millis, QuotaKey, Span};
use sparkquota_simulator::{Cluster, MemoryStore, Successor};

pub const LIMITS: Limits = Limits { cap: 64 << 20, pause: MINUTE };
pub const EVERYWHERE: [Place; 2] = [Place::Namespace, Place::Archive];

pub fn at(time: &str) -> Millis {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

pub struct Recorded {
    pub cluster: Cluster,
    pub store: MemoryStore,
    pub leader: Recorder,
    standby: Recorder,
    limits: Limits,
    /// What each quota used and when, from the ledger's reports and not from its meters.
    pub usage: BTreeMap<QuotaKey, Vec<(Span, Resources)>>,
}

impl Deref for Recorded {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Recorded {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Recorded {
    pub fn new(time: &str) -> Self {
        Self::with_limits(Cluster::at(at(time)), LIMITS)
    }

    /// The cluster may have run without history so far.
    pub fn with_limits(mut cluster: Cluster, limits: Limits) -> Self {
        cluster.advance(0);
        cluster.standby = Some(cluster.listed());
        let (leader, standby) = (Recorder::new(limits), Recorder::new(limits));
        let mut recorded =
            Self { cluster, store: MemoryStore::default(), leader, standby, limits, usage: BTreeMap::new() };
        recorded.lead(recorded.statuses());
        recorded
    }

    fn statuses(&self) -> Vec<(QuotaKey, Option<Meter>)> {
        self.quotas.keys().map(|key| (key.clone(), Some(self.ledger.quota_report(key, None).unwrap().meter))).collect()
    }

    fn lead(&mut self, statuses: Vec<(QuotaKey, Option<Meter>)>) {
        self.leader.lead(&mut self.cluster.ledger, statuses.into_iter());
        self.store.show_to(&mut self.leader, self.cluster.now);
        self.serve();
    }

    fn serve(&mut self) {
        let Cluster { ledger, standby, now, .. } = &mut self.cluster;
        self.store.serve(&mut self.leader, ledger);
        let standby: &mut Ledger = standby.as_mut().unwrap();
        standby.settle(*now);
        self.standby.follow(standby);
        self.cluster.advance(0);
    }

    /// Lets time pass, with each update when it is due.
    pub fn pass(&mut self, time: Millis) {
        let until = self.now + time;
        self.cluster.advance(0);
        self.serve();
        while self.now < until {
            let next = self.leader.next_due().unwrap_or(until).min(self.now + 10_000);
            self.step_to(next.clamp(self.now + 1, until));
            self.serve();
        }
    }

    /// Lets time pass with no update, and then with them for long enough that all is stored and archived.
    pub fn jump(&mut self, time: Millis) {
        self.pass(0);
        self.step_to(self.now + time);
        self.pass(12 * MINUTE);
    }

    fn step_to(&mut self, until: Millis) {
        while self.now < until {
            let span = Span { start: self.now, end: self.next_event().unwrap_or(until).clamp(self.now + 1, until) };
            for key in self.cluster.quotas.keys() {
                let used = self.cluster.ledger.quota_report(key, None).unwrap().level.totals.used;
                let known = self.usage.entry(key.clone()).or_default();
                match known.last_mut() {
                    Some((last, same)) if last.end == span.start && *same == used => last.end = span.end,
                    _ => known.push((span, used)),
                }
            }
            self.cluster.advance(span.length());
        }
    }

    /// The leader is killed.
    pub fn crash(&mut self, successor: Successor) {
        self.pass(0);
        let statuses = self.statuses();
        self.leader.stand_down();
        self.cluster.fail_over(0, successor);
        match successor {
            Successor::SameProcess => {}
            Successor::Standby => std::mem::swap(&mut self.leader, &mut self.standby),
            Successor::NewProcess => self.leader = Recorder::new(self.limits),
        }
        self.lead(statuses);
    }

    /// The only replica is killed, and jobs go on without it.
    pub fn go_down_for(&mut self, outage: Millis) {
        self.pass(0);
        let statuses = self.statuses();
        self.step_to(self.now + outage);
        self.cluster.ledger = self.cluster.listed();
        for (key, meter) in &statuses {
            self.cluster.ledger.resume(key, meter.clone(), Default::default());
        }
        self.leader = Recorder::new(self.limits);
        self.lead(statuses);
    }

    /// The leader gets SIGTERM, and a new process follows it with no gap.
    pub fn restart(&mut self) {
        // Its last write is at a whole second, like pods' times.
        self.pass(999);
        self.leader.end_term(self.now);
        self.pass(1);
        self.crash(Successor::NewProcess);
    }

    pub fn history(&self, namespace: &str) -> History {
        self.store.read(namespace, &EVERYWHERE).unwrap()
    }

    pub fn runs(&self, namespace: &str) -> Vec<Columns> {
        let history = self.history(namespace);
        let mut runs: Vec<_> = history.runs().map(|run| Columns::of(namespace, run, history.as_of())).collect();
        runs.sort_by(|a, b| (&a.submitted, &a.name).cmp(&(&b.submitted, &b.name)));
        runs
    }

    /// What the quota really used in that time.
    pub fn used(&self, key: &QuotaKey, period: Span) -> Resources {
        let mut sum = Resources::ZERO;
        for (span, used) in self.usage.get(key).into_iter().flatten() {
            sum += &used.times(span.overlap(period).length());
        }
        sum
    }
}

/// Of one quota, or of all. Panics unless each day's spenders have the hours of its timeline.
pub fn total(history: &History, quota: Option<&str>, period: Span) -> Resources {
    let mut sum = Resources::ZERO;
    for day in history.days().filter(|day| quota.is_none_or(|quota| day.quota == quota)) {
        let spent = day.spenders.iter().fold(Resources::ZERO, |sum, (_, spent)| &sum + &spent.hours);
        assert_eq!(spent, day.hours_in(Span::ALWAYS), "{day:?}");
        sum += &day.hours_in(period);
    }
    sum
}

pub fn runs_counted(history: &History) -> usize {
    history.days().flat_map(|day| &day.spenders).map(|(_, spent)| spent.counts.runs as usize).sum()
}
