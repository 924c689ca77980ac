//! Makes up a past: simulated jobs pass the real scheduler and the real recorder, and their history is then stored.

use fastrand::Rng;
use sparkquota_history::{DAY, Limits, MINUTE, Object, Part, Place, Recorder};
use sparkquota_ledger::{CpuSample, Millis};
use sparkquota_reconciler::history::objects;
use sparkquota_simulator::describe::{GI, Launch, app, quota};
use sparkquota_simulator::{Cluster, MemoryStore};

use crate::Api;

/// Jobs come in batches this far apart.
const STEP: Millis = 30 * MINUTE;
/// Far less often than an operator writes, so that a year is soon played.
const WRITTEN_EVERY: Millis = 8 * STEP;

/// One team's work, up to now.
#[derive(Clone)]
pub struct Past {
    pub days: Millis,
    pub runs_a_day: u32,
    /// The `hard` of its quota, `main`.
    pub cores: u32,
    pub users: Vec<String>,
    /// Each has its own part of its cpu that it uses. A third of the runs get a name that no other has.
    pub jobs: Vec<String>,
    /// In bytes: its part of the cap.
    pub cap: usize,
    pub seed: u64,
}

pub struct Played(Vec<(Place, Part, Object)>);

impl Past {
    pub fn play(&self) -> Played {
        let (now, mut rng) = (jiff::Timestamp::now().as_millisecond(), Rng::with_seed(self.seed));
        let mut cluster = Cluster::at((now - self.days * DAY) / DAY * DAY);
        let created = cluster.now;
        cluster.put(quota("past/main").enforcing().cpu(self.cores).rules(|rules| rules.created = created));
        let (mut recorder, mut store) =
            (Recorder::new(Limits { cap: self.cap, pause: MINUTE }), MemoryStore::default());
        recorder.lead(&mut cluster.ledger, std::iter::empty());
        store.show_to(&mut recorder, cluster.now);

        let (mut due, mut busy) = (0.0, Vec::new());
        while cluster.now + 4 * STEP < now {
            // Busier by day than by night, and quiet on two days of seven.
            let (hour, weekday) = (cluster.now % DAY / (60 * MINUTE), (cluster.now / DAY + 3) % 7);
            let pace = if (7..19).contains(&hour) { 1.5 } else { 0.5 } * if weekday < 5 { 1.2 } else { 0.5 };
            due += pace * 2.0 * rng.f64() * f64::from(self.runs_a_day) * STEP as f64 / DAY as f64;
            while due >= 1.0 {
                due -= 1.0;
                busy.push(self.submit(&mut cluster, &mut rng));
            }
            cluster.advance(MINUTE + rng.i64(0..1000));
            busy.retain(|(index, _)| !cluster.jobs()[*index].is_over());
            let mut sample = CpuSample::default();
            for (index, percent) in &busy {
                for pod in cluster.jobs()[*index].pods() {
                    sample.insert("past", &pod.name, pod.shape.size.cpu as u32 * (percent + rng.u32(0..10)) / 100);
                }
            }
            cluster.ledger.add_cpu_sample(Some(&sample));
            cluster.advance(STEP - cluster.now % STEP);
            if cluster.now % WRITTEN_EVERY == 0 {
                store.serve(&mut recorder, &mut cluster.ledger);
                store.logged.clear();
                cluster.notices.clear();
            }
        }
        for (index, _) in busy {
            cluster.job_mut(index).finish();
        }
        for _ in 0..10 {
            cluster.advance(6 * MINUTE);
            store.serve(&mut recorder, &mut cluster.ledger);
        }
        assert_eq!(store.problems, Vec::<String>::new());
        Played(store.objects.into_iter().map(|((_, place, part), stored)| (place, part, stored.object)).collect())
    }

    /// Returns its place among the jobs, and the percentage of its cpu that it uses.
    fn submit(&self, cluster: &mut Cluster, rng: &mut Rng) -> (usize, u32) {
        let kind = rng.usize(..self.jobs.len()).min(rng.usize(..self.jobs.len()));
        let user = &self.users[kind % self.users.len()];
        let name = match rng.u32(0..3) {
            0 => format!("adhoc-{:08x}", rng.u32(..)),
            _ => self.jobs[kind].clone(),
        };
        // The name of a simulated job is its id as well, so each gets its own, and the label says what people call it.
        let mut job = app(&format!("{:032x}", rng.u128(..))).of("past").by(user).launched(Launch::Submit);
        job = job.executors(1 + kind as u32 % 4).executor_cpu(2).lasting(rng.i64(90..1200));
        job.footprint.executor.memory = 9 * GI + (kind as i128) * (410 << 20);
        job.title = Some(name);
        job.labels = vec![("team".into(), format!("team-{}", kind % 3)), ("run".into(), format!("{:x}", rng.u32(..)))];
        job.cleans_up = true;
        cluster.create(job);
        (cluster.jobs().len() - 1, [70, 12, 55, 85, 30][(kind + self.seed as usize) % 5])
    }
}

impl Played {
    /// As the history of this namespace.
    pub async fn store(&self, api: &Api, namespace: &str) {
        api.namespace(namespace).await;
        for (place, part, object) in &self.0 {
            let body = objects::encode(*place, namespace, *part, object, None);
            api.post(&objects::collection(*place, Some(namespace)), &body).await.unwrap();
        }
    }
}
