//! When a waiting application is expected to start. The line is played twice: with all going well, and with all going badly.

use std::fmt;
use std::ops::ControlFlow;

use jiff::Timestamp;
use sparkquota_footprint::{Limits, Resources};

use crate::fit::{Candidate, Fit, Kept, Limit, Scope};
use crate::model::{HashMap, Millis, RequestId};
use crate::usage::Ending;

/// Further back in a line, too much will have changed before its turn.
const FURTHEST_PLACE: usize = 100;
/// Of the quota, and of its tree: the soonest. It bounds the work for one status.
const MOST_ENDINGS: usize = 500;
/// By how much run times are taken to be wrong. Being late weighs more, since it also stands for jobs that are yet to
/// come and will go first.
const EARLY_BY: Millis = 2;
const LATE_BY: Millis = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpectedStart {
    /// It may be in the past.
    pub earliest: Millis,
    pub latest: Millis,
}

impl fmt::Display for ExpectedStart {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let time = |time: Millis| Timestamp::from_second(time / 1000).unwrap_or(Timestamp::MAX);
        write!(out, "between {} and {}", time(self.earliest), time(self.latest))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Luck {
    /// Jobs end early, and each starts as soon as it fits.
    Good,
    /// Jobs end late, and none passes another.
    Bad,
}

/// One limit, as the play goes on.
#[derive(Clone)]
struct Room {
    ceiling: Limits,
    taken: Resources,
    free_places: i64,
}

struct Waiting<'a> {
    id: RequestId,
    needs: Vec<(Scope<'a>, Resources)>,
    /// What it will free, but for when.
    ending: Ending,
}

/// The starts at the front of one quota's line.
#[derive(Default)]
pub(crate) struct Forecast(HashMap<RequestId, ExpectedStart>);

impl Forecast {
    /// `line` is in order, and may end with the last that is asked about.
    pub fn of(fit: &Fit, line: &[RequestId]) -> Self {
        let usage = fit.usage();
        let (mut rooms, mut waiting) = (HashMap::default(), Vec::new());
        for id in line.iter().take(FURTHEST_PLACE) {
            let candidate = Candidate::of(usage, *id);
            if candidate.is_start() && candidate.request.is_in_line() {
                waiting.push(enter(fit, *id, &mut rooms));
            }
        }
        if waiting.is_empty() {
            return Self::default();
        }
        let (own, root) = (fit.quota().level(), usage.tree().root(fit.quota().level()));
        let (of_quota, of_tree) = (usage.endings(own), usage.endings(root));
        let of_others = of_tree.iter().take(MOST_ENDINGS).filter(|ending| ending.quota != fit.id());
        let running: Vec<_> = of_quota.iter().take(MOST_ENDINGS).chain(of_others).collect();
        let [early, late] = [Luck::Good, Luck::Bad].map(|luck| Play::new(fit, &rooms, &running, luck).run(&waiting));
        let mut starts = HashMap::default();
        for (waiting, (early, late)) in waiting.iter().zip(early.into_iter().zip(late)) {
            if let (Some(early), Some(latest)) = (early, late) {
                let earliest = early.max(usage.request(waiting.id).since()).min(latest);
                starts.extend((latest > usage.now()).then_some((waiting.id, ExpectedStart { earliest, latest })));
            }
        }
        Self(starts)
    }

    /// `None` if it rests on a run time that is not known, or on more than room.
    pub fn start_of(&self, id: RequestId) -> Option<ExpectedStart> {
        self.0.get(&id).copied()
    }
}

/// Adds the limits that the request must pass to `rooms`.
fn enter<'a>(fit: &Fit<'a>, id: RequestId, rooms: &mut HashMap<Scope<'a>, Room>) -> Waiting<'a> {
    let (usage, candidate) = (fit.usage(), Candidate::of(fit.usage(), id));
    let mut needs = Vec::new();
    let _: ControlFlow<()> = fit.each_limit(candidate, &Kept::default(), |limit| {
        if !matches!(limit.scope, Scope::App(_)) {
            let (ceiling, taken) = (limit.ceiling.clone(), limit.taken.clone());
            let places = fit.places(limit.scope);
            let free_places = i64::from(places.most.unwrap_or(u32::MAX)) - places.taken;
            rooms.entry(limit.scope).or_insert(Room { ceiling, taken, free_places });
            needs.push((limit.scope, limit.need.clone()));
        }
        ControlFlow::Continue(())
    });
    let ending = Ending {
        quota: fit.id(),
        user: usage.entry(id.app).user.clone(),
        started: 0,
        estimate: usage.estimate(id.app),
        is_over: false,
        committed: candidate.request.cost.clone(),
        floors: candidate.request.floor_rise.clone(),
        drivers: candidate.request.driver.clone(),
        running_apps: 1,
    };
    Waiting { id, needs, ending }
}

struct Play<'a, 'f> {
    fit: &'f Fit<'a>,
    luck: Luck,
    rooms: HashMap<Scope<'a>, Room>,
    /// The latest first.
    running: Vec<(Millis, &'f Ending)>,
}

impl<'a, 'f> Play<'a, 'f> {
    fn new(fit: &'f Fit<'a>, rooms: &HashMap<Scope<'a>, Room>, running: &[&'f Ending], luck: Luck) -> Self {
        let mut play = Self { fit, luck, rooms: rooms.clone(), running: Vec::new() };
        for ending in running {
            play.running.extend(play.end_of(ending).map(|end| (end, *ending)));
        }
        play.running.sort_by_key(|(end, _)| -end);
        play
    }

    /// `None` if it is not known to end.
    fn end_of(&self, ending: &Ending) -> Option<Millis> {
        let now = self.fit.usage().now();
        match self.luck {
            _ if ending.is_over => Some(ending.started),
            Luck::Good => Some(ending.started + ending.run_time().unwrap_or(0) / EARLY_BY),
            Luck::Bad => Some(ending.end_after(ending.run_time()? * LATE_BY, now)),
        }
    }

    /// When each starts.
    fn run(mut self, line: &'f [Waiting<'a>]) -> Vec<Option<Millis>> {
        let (mut starts, mut time) = (vec![None; line.len()], 0);
        let mut left: Vec<_> = line.iter().enumerate().collect();
        loop {
            let mut may_start = true;
            left.retain(|(place, waiting)| {
                if may_start && self.fits(waiting) {
                    self.start(waiting, time);
                    starts[*place] = Some(time);
                    return false;
                }
                may_start = self.luck == Luck::Good;
                true
            });
            let Some((next_end, _)) = self.running.last().filter(|_| !left.is_empty()) else { return starts };
            time = time.max(*next_end);
            // All at once, so that their order makes no difference.
            while let Some((_, ending)) = self.running.pop_if(|(end, _)| *end <= time) {
                self.end(ending);
            }
        }
    }

    fn fits(&self, waiting: &Waiting<'a>) -> bool {
        waiting.needs.iter().all(|(scope, need)| {
            let Room { ceiling, taken, free_places } = &self.rooms[scope];
            *free_places > 0 && Limit { scope: *scope, need, taken, ceiling }.lack_beside(taken).is_none()
        })
    }

    fn start(&mut self, waiting: &'f Waiting<'a>, time: Millis) {
        for (scope, need) in &waiting.needs {
            if let Some(room) = self.rooms.get_mut(scope) {
                room.taken += need;
                room.free_places -= 1;
            }
        }
        let since = self.fit.usage().request(waiting.id).since();
        let ending = Ending { started: time.max(since), ..waiting.ending.clone() };
        if let Some(end) = self.end_of(&ending) {
            self.running.insert(self.running.partition_point(|(later, _)| *later > end), (end, &waiting.ending));
        }
    }

    fn end(&mut self, ending: &Ending) {
        let usage = self.fit.usage();
        for (scope, room) in &mut self.rooms {
            let mut levels = usage.tree().path(usage.quotas()[ending.quota].level());
            if levels.any(|level| level == scope.level(self.fit)) && scope.includes(ending.quota, &ending.user) {
                room.taken = room.taken.beyond(scope.freed_by(ending));
                room.free_places += ending.running_apps;
            }
        }
    }
}
