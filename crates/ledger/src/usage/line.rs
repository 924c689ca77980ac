//! One quota's requests, kept sorted so that a change moves one entry and not all of its user's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::smallest::{Costs, Smallest};
use crate::model::{Age, AppId, BOOSTED, HashMap, Kind, PodKey, Request, RequestId, Share};

/// A request's place among those of its user. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// Its application's dominant share under `Fair`; else 0.
    share: Share,
    app_age: Age,
    pod_age: Age,
    pod: PodKey,
    /// A pod that moves to another application is in both for a moment.
    app: AppId,
}

impl Rank {
    fn of(id: RequestId, request: &Request, share: Share) -> Self {
        Self { share, app_age: request.app_age, pod_age: request.pod_age, pod: request.pod, app: id.app }
    }
}

/// A user's place among the users. Lower goes first. Under `FIFO` all requests are taken to be one user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// Their dominant share ÷ their weight.
    pub share: Share,
    /// So that one job goes before the next of fifty, even where only one runs at a time.
    pub waiting_apps: i64,
}

/// Where a request stands, as far as its quota's `ordering` says. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub priority: Reverse<i32>,
    pub standing: Standing,
    /// The first of its user's requests of this kind, which tells users of the same standing apart.
    head: Rank,
}

/// One user's requests of one kind and one priority.
struct Lane {
    kind: Kind,
    priority: i32,
    requests: BTreeMap<Rank, RequestId>,
    /// Where it is listed, unless it is being changed.
    position: Option<Position>,
}

#[derive(Default)]
pub(crate) struct Line {
    /// [`Kind::Reserved`] and [`Kind::Minimum`], oldest application first.
    reserved: BTreeMap<Rank, RequestId>,
    minimum: BTreeMap<Rank, RequestId>,
    lanes: HashMap<Arc<str>, Vec<Lane>>,
    starts: BTreeMap<Position, Arc<str>>,
    growth: BTreeMap<Position, Arc<str>>,
    /// Every request to start, in line or not, oldest first.
    starts_by_age: BTreeSet<(Age, PodKey, RequestId)>,
    /// The requests that are held out of the line.
    parked: BTreeMap<Rank, RequestId>,
    costs: Costs,
    len: usize,
}

impl Line {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn smallest(&self) -> Option<Smallest> {
        self.costs.smallest()
    }

    pub fn reserved(&self) -> impl Iterator<Item = RequestId> {
        self.reserved.values().copied()
    }

    pub fn minimum(&self) -> impl Iterator<Item = RequestId> {
        self.minimum.values().copied()
    }

    pub fn parked(&self) -> impl Iterator<Item = RequestId> {
        self.parked.values().copied()
    }

    pub fn starts_by_age(&self) -> impl Iterator<Item = RequestId> {
        self.starts_by_age.iter().map(|(.., id)| *id)
    }

    pub fn has_several_users(&self) -> bool {
        self.lanes.len() > 1
    }

    pub fn has_boosted(&self) -> bool {
        let heads = [&self.starts, &self.growth].map(|lanes| lanes.keys().next());
        heads.into_iter().flatten().any(|position| position.priority.0 == BOOSTED)
    }

    pub fn has_starts_and_growth(&self) -> bool {
        !self.starts.is_empty() && !self.growth.is_empty()
    }

    pub fn oldest_minimum(&self) -> Option<Age> {
        self.minimum.first_key_value().map(|(rank, _)| rank.app_age)
    }

    /// The age of the application at its head. It tells quotas of the same share apart.
    pub fn head_age(&self) -> Age {
        let heads = [&self.starts, &self.growth].map(|lanes| lanes.first_key_value().map(|(it, _)| it.head.app_age));
        heads.into_iter().flatten().min().or(self.oldest_minimum()).unwrap_or_default()
    }

    /// The requests of [`Kind::Start`] or of [`Kind::Growth`], in order.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (Position, Rank, RequestId)> {
        let listed = if kind == Kind::Start { &self.starts } else { &self.growth };
        listed.iter().flat_map(move |(position, owner)| {
            let lanes = self.lanes.get(owner).into_iter().flatten();
            let lane = lanes.filter(move |lane| lane.kind == kind && lane.priority == position.priority.0);
            lane.flat_map(|lane| &lane.requests).map(|(rank, id)| (*position, *rank, *id))
        })
    }

    /// [`Line::rank_user`] must follow.
    pub(super) fn insert(&mut self, owner: &Arc<str>, id: RequestId, request: &Request, share: Share) {
        self.len += 1;
        if request.kind == Kind::Start {
            self.starts_by_age.insert((request.pod_age, request.pod, id));
        }
        if request.is_in_line() {
            self.costs.insert(&request.cost, request.kind == Kind::Start);
        }
        if let Some(by_age) = self.kept_by_age(request) {
            by_age.insert(Rank::of(id, request, Share::default()), id);
            return;
        }
        let lanes = self.lanes.entry(owner.clone()).or_default();
        let (kind, priority) = (request.kind, request.priority);
        let at = lanes.iter().position(|lane| (lane.kind, lane.priority) == (kind, priority)).unwrap_or_else(|| {
            lanes.reserve_exact(1);
            lanes.push(Lane { kind, priority, requests: BTreeMap::new(), position: None });
            lanes.len() - 1
        });
        lanes[at].requests.insert(Rank::of(id, request, share), id);
    }

    /// [`Line::rank_user`] must follow.
    pub(super) fn remove(&mut self, owner: &str, id: RequestId, request: &Request, share: Share) {
        self.len -= 1;
        if request.kind == Kind::Start {
            self.starts_by_age.remove(&(request.pod_age, request.pod, id));
        }
        if request.is_in_line() {
            self.costs.remove(&request.cost, request.kind == Kind::Start);
        }
        if let Some(by_age) = self.kept_by_age(request) {
            by_age.remove(&Rank::of(id, request, Share::default()));
            return;
        }
        for lane in self.lanes.get_mut(owner).into_iter().flatten() {
            if (lane.kind, lane.priority) == (request.kind, request.priority) {
                lane.requests.remove(&Rank::of(id, request, share));
            }
        }
    }

    fn kept_by_age(&mut self, request: &Request) -> Option<&mut BTreeMap<Rank, RequestId>> {
        match request.kind {
            _ if !request.is_in_line() => Some(&mut self.parked),
            Kind::Reserved => Some(&mut self.reserved),
            Kind::Minimum => Some(&mut self.minimum),
            Kind::Start | Kind::Growth => None,
        }
    }

    /// Lists a user's lanes where they now belong.
    pub(super) fn rank_user(&mut self, owner: &Arc<str>, standing: Standing) {
        let Some(lanes) = self.lanes.get_mut(owner) else { return };
        for lane in lanes.iter_mut() {
            let priority = Reverse(lane.priority);
            let head = lane.requests.first_key_value().map(|(head, _)| *head);
            let position = head.map(|head| Position { priority, standing, head });
            if position != lane.position {
                let listed = if lane.kind == Kind::Start { &mut self.starts } else { &mut self.growth };
                if let Some(old) = std::mem::replace(&mut lane.position, position) {
                    listed.remove(&old);
                }
                listed.extend(position.map(|position| (position, owner.clone())));
            }
        }
        lanes.retain(|lane| lane.position.is_some());
        if lanes.is_empty() {
            self.lanes.remove(owner);
        }
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = RequestId> {
        let in_lanes = self.of_kind(Kind::Start).chain(self.of_kind(Kind::Growth)).map(|(.., id)| id);
        self.reserved().chain(self.minimum()).chain(in_lanes).chain(self.parked())
    }
}
