//! Works out the account of an application under an enforcing quota, run by run.

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Amount, ExecutorCount, Footprint, Resources, Shape};

use super::account::{Account, Coming, Terms, declared_size, has_executors, may_have_executors, stamped_floor};
use super::workloads::{App, Group, GroupKind, Pod, Pods, Run, State};
use crate::model::{Age, BOOSTED, Hold, IDLE, Kind, Lack, Load, PodKey, Request, TooLarge};

/// Each size of executor is a request of its own. An application with more sizes than this has the rest wait their turn.
const MAX_REQUESTS: usize = 16;

enum RunState<'a> {
    /// The pod is its driver or, in client mode, its first executor.
    WaitingToStart(PodKey, &'a Pod),
    Started,
    /// It has ended, is ending, or has only a server that is never held. It asks for nothing.
    Idle,
}

/// The sizes of a run's charged pods.
struct Sizes {
    used: Resources,
    /// Those that are not terminating.
    staying: Resources,
    /// Those of them that are not executors.
    base: Resources,
}

/// How a started run stands against its floor.
struct Progress<'a> {
    floor: &'a Resources,
    /// How many executors it lacks of its minimum.
    missing: Amount,
    /// Those would overrun its floor.
    is_floor_too_small: bool,
    /// The pods that are never evicted.
    essential: Resources,
    /// With the part of its floor that is in force: what it uses, and what is essential.
    committed: Resources,
    pinned: Resources,
}

fn held_size(run: &Run) -> Resources {
    &run.size(GroupKind::Held) + &run.size(GroupKind::Blocked)
}

fn has_none_of_profile(run: &Run, profile: u32) -> bool {
    run.groups(GroupKind::Running).all(|group| group.sample().profile != profile)
}

/// `missing` executors like this one, and the first of each other resource profile that the run waits for.
fn whole_minimum(run: &Run, executor: &Shape, missing: Amount) -> Resources {
    let mut whole = executor.size.times(missing);
    for other in run.groups(GroupKind::Held).map(Group::sample) {
        if other.profile != executor.profile && has_none_of_profile(run, other.profile) {
            whole += &other.size;
        }
    }
    whole
}

fn too_large(need: &Resources, beside: &Resources, is_floor: bool, terms: &Terms) -> Option<Hold> {
    let lack = Lack::of(need, beside, if is_floor { terms.floor_ceiling } else { terms.ceiling })?;
    Some(Hold::TooLarge(Box::new(TooLarge { lack, whole: need + beside, is_floor })))
}

/// `has` is the part of the floor that runs already. The caller says whose it is.
pub(super) fn start_request(floor: Resources, has: &Resources, driver: &Resources, terms: &Terms) -> Request {
    let cost = floor.beyond(has);
    Request {
        kind: Kind::Start,
        pod: PodKey::spark(Default::default()),
        pod_age: Age::default(),
        priority: 0,
        app_age: Age::default(),
        hold: too_large(&cost, has, true, terms).or(terms.is_paused.then_some(Hold::Paused)),
        floor_rise: cost.clone(),
        cost,
        driver: if has_executors(&floor) { driver.clone() } else { Resources::ZERO },
        whole_minimum: None,
        floor: Some(Box::new(floor)),
    }
}

pub(super) struct Assessment<'a> {
    app: &'a App,
    pods: &'a Pods,
    terms: &'a Terms<'a>,
    /// A Connect server is never held. It is part of the floor of the executors that it starts.
    servers: Resources,
    account: Account,
    load: Load,
    leaving: Resources,
}

impl<'a> Assessment<'a> {
    /// Beside the account: its load, and by how much that falls once its terminating pods are gone.
    pub fn of(app: &'a App, pods: &'a Pods, terms: &'a Terms<'a>) -> (Account, Load, Resources) {
        let (account, load) = (Account::default(), Load::default());
        let mut it = Self { app, pods, terms, servers: Resources::ZERO, account, load, leaving: Resources::ZERO };
        it.assess();
        (it.account, it.load, it.leaving)
    }

    fn ask(&mut self, mut request: Request) {
        if self.pods[request.pod].shape().size.is_cut_short() {
            request.hold = Some(Hold::TooManyResources);
        }
        // Any pod can be labelled as part of a boosted application, so only its leading run goes first.
        let is_of_leading_run = |lead: PodKey| self.pods[lead].template.run == self.pods[request.pod].template.run;
        if self.terms.is_boosted && self.app.lead(self.pods).is_some_and(is_of_leading_run) {
            request.priority = BOOSTED;
        } else if self.terms.is_idle && request.kind == Kind::Growth {
            // Spark replaces an evicted executor at once, though it has no work for it.
            request.priority = IDLE;
        }
        // Most applications have one, and a vector would make room for four.
        self.account.requests.reserve_exact(1);
        self.account.requests.push(request);
    }

    fn assess(&mut self) {
        let app = self.app;
        for run in app.runs() {
            self.servers += &run.size(GroupKind::Service);
        }
        self.load.floors = self.servers.clone();
        let mut has_client = false;
        for run in app.runs() {
            self.assess_run(run);
            has_client |= run.driver().is_none() && run.count(GroupKind::Running) > 0;
        }

        let (Account { totals, requests, .. }, load) = (&mut self.account, &mut self.load);
        totals.running_apps = totals.running_apps.max(has_client.into());
        load.committed = totals.committed();
        load.running_apps = totals.running_apps;
        if load.unqueued_apps > 0 {
            // Its executors may have been released on a floor that never queued.
            load.unqueued = load.committed.clone();
        }
        totals.waiting = totals.waiting.max(&declared_size(app).beyond(&load.committed));
        if totals.running_apps == 0 && app.stage().is_some_and(Stage::is_live) {
            totals.waiting_apps = totals.waiting_apps.max(1);
        }
        load.active_apps = i64::from(totals.running_apps > 0 || requests.iter().any(Request::is_in_line));
        requests.sort_by_key(|request| (!request.is_in_line(), request.kind, request.pod_age, request.pod));
        requests.truncate(MAX_REQUESTS);
        for request in requests.iter_mut().filter(|_| self.terms.is_refused) {
            request.hold = Some(Hold::ReleaseRefused);
        }
    }

    fn state_of(&self, run: &Run) -> RunState<'a> {
        let stage = self.app.stage();
        if stage == Some(Stage::Finished) {
            return RunState::Idle;
        }
        let first = match run.driver() {
            Some(driver) => driver,
            None if run.count(GroupKind::Running) > 0 => return RunState::Started,
            None if run.inquiry().is_owner_gone() => return RunState::Idle,
            None => match run.oldest(GroupKind::Held).or_else(|| run.oldest(GroupKind::Blocked)) {
                Some(executor) => executor,
                None => return RunState::Idle,
            },
        };
        let pod = &self.pods[first];
        match pod.state {
            State::Held | State::Blocked if stage != Some(Stage::Paused) => RunState::WaitingToStart(first, pod),
            State::Released => RunState::Started,
            _ => RunState::Idle,
        }
    }

    fn assess_run(&mut self, run: &'a Run) {
        let used = run.used(self.pods);
        self.account.totals.used += &used;
        let mut sizes = Sizes {
            used: &used - &run.size(GroupKind::Service),
            staying: run.size(GroupKind::Running),
            base: Resources::ZERO,
        };
        if let Some(driver) = run.charged_driver(self.pods) {
            let size = &driver.shape().size;
            self.account.totals.drivers += size;
            self.account.totals.running_apps += 1;
            self.load.unqueued_apps += i64::from(driver.stamp.is_none());
            if may_have_executors(run, self.pods) && !self.is_lent(run) {
                self.load.drivers += size;
            }
            if driver.state == State::Released {
                sizes.staying += size;
                sizes.base += size;
                self.load.floors += size;
            }
        }

        self.load.unqueued += run.unqueued();
        if run.driver().is_none() {
            sizes.used += &self.servers;
            sizes.staying += &self.servers;
            sizes.base += &self.servers;
        }

        let mut floor = Resources::ZERO;
        match self.state_of(run) {
            RunState::WaitingToStart(key, pod) => self.ask_to_start(run, key, pod, &sizes),
            RunState::Started => {
                floor = self.floor_of(run);
                self.assess_started(run, &floor, &sizes);
                self.note_coming(run, &floor, &sizes);
            }
            RunState::Idle => {}
        }
        if sizes.used != sizes.staying {
            self.leaving += &sizes.used.beyond(&sizes.staying.max(&floor));
        }
    }

    fn is_lent(&self, run: &Run) -> bool {
        let is_stamped = run.driver().is_some_and(|driver| self.pods[driver].shape().lent.is_some());
        is_stamped && run.count(GroupKind::Running) == 0 && !self.terms.is_taking_back
    }

    /// What stops any executor beyond its floor.
    fn hold_on_growth(&self) -> Option<Hold> {
        if self.terms.cap.is_some_and(|cap| self.app.running_executors() >= cap as usize) {
            return Some(Hold::Capped);
        }
        self.terms.is_paused.then_some(Hold::Paused)
    }

    fn ask_to_start(&mut self, run: &Run, key: PodKey, pod: &Pod, sizes: &Sizes) {
        let size = &pod.shape().size;
        let stated = self.terms.stated_minimum.or_else(|| pod.shape().min_executors.clone()?.ok());
        let (floor, demand, lookup_hold, driver);
        if run.driver().is_some() {
            let footprint;
            (footprint, lookup_hold) = self.footprint(run, pod);
            floor = footprint.with_executors(footprint.count.minimum(stated, self.terms.gang));
            demand = if self.app.declared().is_some() { Resources::ZERO } else { footprint.initial_size() };
            driver = size;
        } else {
            floor = &self.servers + &size.times(stated.unwrap_or(1).max(1));
            demand = &sizes.used + &held_size(run);
            lookup_hold = self.check_owner(run, pod);
            self.count_held_executors(run);
            driver = const { &Resources::ZERO };
        }
        let whole = (&sizes.used + size).max(&floor);
        let cost = whole.beyond(&sizes.used);
        self.account.totals.waiting += &demand.beyond(&sizes.used).max(&cost);
        self.account.totals.waiting_apps += 1;

        let mut request = start_request(whole, &sizes.used, driver, self.terms);
        request.floor = Some(Box::new(floor));
        request.pod = key;
        request.pod_age = pod.age;
        request.priority = pod.shape().priority;
        request.app_age = pod.age;
        if pod.state == State::Blocked {
            request.hold = Some(Hold::OtherGate);
        } else if lookup_hold.is_some() {
            request.hold = lookup_hold;
        }
        self.ask(request);
    }

    fn count_held_executors(&mut self, run: &Run) {
        self.account.totals.held_executors += run.gated_executors() as i64;
    }

    /// The real driver beside the best knowledge of its executors, and whether to wait for better.
    fn footprint(&mut self, run: &Run, driver: &Pod) -> (Footprint, Option<Hold>) {
        let size = driver.shape().size.clone();
        if let Some(declared) = self.app.declared_footprint() {
            return (Footprint { driver: size, ..declared.clone() }, None);
        }
        let mut hold = None;
        if driver.shape().settings.is_some() {
            hold = run.inquiry().hold();
            if hold.is_some() || driver.state.is_gated() {
                self.note_lookup(run, driver);
            }
        }
        if let Some(read) = run.inquiry().footprint() {
            return (Footprint { driver: size, ..read.clone() }, hold);
        }
        // A driver without a selector may never be joined by an executor, so no room is kept for one.
        let is_joinable = !driver.shape().selector().is_empty() || self.app.declared().is_some();
        let unknown = ExecutorCount { dynamic: true, initial: 1, min: 1, max: ExecutorCount::UNBOUNDED };
        let count = if is_joinable { unknown } else { ExecutorCount::fixed(0) };
        (Footprint { driver: size.clone(), executor: size, count }, hold)
    }

    /// With no driver in sight, the owner is either a notebook, or a driver that was just deleted.
    fn check_owner(&mut self, run: &Run, executor: &Pod) -> Option<Hold> {
        if run.driver().is_some() || executor.shape().owner.is_none() {
            return None;
        }
        self.note_lookup(run, executor);
        run.inquiry().hold()
    }

    fn note_lookup(&mut self, run: &Run, pod: &Pod) {
        let Some(due) = run.inquiry().due(pod.age.created_at()) else { return };
        if self.account.lookup.as_ref().is_none_or(|(first, _)| due < *first) {
            self.account.lookup = Some((due, run.key().clone()));
        }
    }

    fn note_coming(&mut self, run: &Run, floor: &Resources, sizes: &Sizes) {
        let is_wanted = self.terms.is_boosted && !self.terms.is_paused && !self.is_lent(run);
        let Some(driver) = run.driver().filter(|_| is_wanted).map(|key| &self.pods[key]) else { return };
        let (footprint, _) = self.footprint(run, driver);
        let whole = footprint.with_executors(footprint.count.initial.min(self.terms.cap.unwrap_or(u32::MAX)));
        let allowed: Resources =
            whole.iter().map(|(it, size)| (it.clone(), size.min(self.terms.ceiling.get(it).unwrap_or(size)))).collect();
        let size = allowed.beyond(&sizes.used.max(floor));
        if run.count(GroupKind::Held) == 0 && size.pods > 0 {
            self.account.coming = Some(Box::new(Coming { size, since: driver.charged_since() }));
        }
    }

    fn floor_of(&mut self, run: &Run) -> Resources {
        if let Some(stamped) = stamped_floor(run, self.pods) {
            return stamped.clone();
        }
        let Some(driver) = run.driver() else { return Resources::ZERO };
        // A driver that never queued was promised nothing. One executor keeps it from deadlock.
        let (footprint, _) = self.footprint(run, &self.pods[driver]);
        let floor = footprint.with_executors(footprint.count.max.min(1));
        if self.terms.ceiling.fits(&floor) { floor } else { Resources::ZERO }
    }

    fn assess_started(&mut self, run: &'a Run, floor: &Resources, sizes: &Sizes) {
        let Some(lead) = run.lead().map(|key| &self.pods[key]) else { return };
        let progress = self.progress_of(run, floor, sizes);
        self.load.floors += &(&progress.pinned - &sizes.base);
        self.account.totals.reserved += &(&progress.committed - &sizes.used);
        self.account.has_spare_executors |= run.groups(GroupKind::Running).any(|group| group.len() > 1);

        let lacks_a_profile = run.count(GroupKind::Running) > 0
            && run.groups(GroupKind::Held).any(|it| has_none_of_profile(run, it.sample().profile));
        if progress.is_floor_too_small || lacks_a_profile {
            self.load.incomplete_apps += 1;
            self.load.incomplete_drivers += &sizes.base;
        }
        if run.inquiry().is_owner_gone() {
            return;
        }
        self.count_held_executors(run);
        self.account.totals.waiting += &(&sizes.used + &held_size(run)).beyond(&progress.committed);
        for group in run.groups(GroupKind::Held).chain(run.groups(GroupKind::Blocked)) {
            if let Some((_, executor)) = group.oldest() {
                self.ask_for_executor(run, lead, executor, sizes, &progress);
            }
        }
    }

    fn progress_of<'f>(&self, run: &Run, floor: &'f Resources, sizes: &Sizes) -> Progress<'f> {
        let running = Amount::try_from(run.count(GroupKind::Running)).unwrap_or(Amount::MAX);
        let missing = ((floor.pods - sizes.base.pods).max(1) - running).max(0);

        // The first executor of each resource profile is never evicted: a stage cannot run without it.
        let mut essential = sizes.base.clone();
        for (_, first) in run.groups(GroupKind::Running).filter_map(Group::oldest) {
            essential += &self.pods[first].shape().size;
        }

        // A floor that is too small for the real executors is no use to its owner, and together such floors can fill a
        // quota for good. So it is given up while the run asks, and taken again with its next executor.
        let asks = !run.inquiry().is_owner_gone() && run.count(GroupKind::Held) > 0;
        let is_floor_too_small = missing > 0 && self.is_floor_too_small(run, &floor.beyond(&sizes.staying), missing);
        let is_given_up =
            (is_floor_too_small && asks) || (missing > 0 && run.has_withdrawn_a_profile()) || self.is_lent(run);
        let in_force = if is_given_up { floor.min(&sizes.staying) } else { floor.clone() };
        Progress {
            floor,
            missing,
            is_floor_too_small,
            committed: sizes.used.max(&in_force),
            pinned: essential.max(&in_force),
            essential,
        }
    }

    fn ask_for_executor(&mut self, run: &Run, lead: &Pod, key: PodKey, sizes: &Sizes, progress: &Progress) {
        let (pod, floor) = (&self.pods[key], progress.floor);
        let size = &pod.shape().size;
        let cost_of = |more: &Resources| (&sizes.used + more).max(floor).beyond(&progress.committed);
        let cost = cost_of(size);
        let is_first = has_none_of_profile(run, pod.shape().profile);
        let whole_minimum =
            progress.is_floor_too_small.then(|| cost_of(&whole_minimum(run, pod.shape(), progress.missing)));
        let kind = if cost.is_zero() {
            Kind::Reserved
        } else if is_first || progress.missing > 0 {
            Kind::Minimum
        } else {
            Kind::Growth
        };

        let mut hold = if pod.state == State::Blocked { Some(Hold::OtherGate) } else { self.check_owner(run, pod) };
        if hold.is_none() && kind != Kind::Reserved {
            hold = too_large(size, &sizes.base, is_first, self.terms);
        }
        if hold.is_none() && kind == Kind::Growth {
            hold = self.hold_on_growth();
        }
        self.ask(Request {
            kind,
            pod: key,
            pod_age: pod.age,
            priority: lead.shape().priority,
            app_age: lead.age,
            hold,
            floor_rise: (&progress.essential + &size.times(is_first)).max(floor).beyond(&progress.pinned),
            driver: Resources::ZERO,
            whole_minimum: whole_minimum.filter(|whole| *whole != cost).map(Box::new),
            floor: (run.driver().is_none() && !floor.is_zero()).then(|| Box::new(floor.clone())),
            cost,
        });
    }

    /// Whether `missing` more executors overrun what is `left` of the floor, in a resource that is limited. They are
    /// taken to be like those that it asks for, or else like those that it has.
    fn is_floor_too_small(&self, run: &Run, left: &Resources, missing: Amount) -> bool {
        let room = self.terms.ceiling.map(|resource, _| left.get(resource));
        let overruns = |group: &Group| {
            group.oldest().is_some_and(|(_, key)| !room.fits(&self.pods[key].shape().size.times(missing)))
        };
        let kind = if run.count(GroupKind::Held) > 0 { GroupKind::Held } else { GroupKind::Running };
        run.groups(kind).any(overruns)
    }
}
