//! Which members of a tree have a request of each precedence, in order. A decision then costs no more in a large tree
//! than in a small one.

use std::collections::BTreeSet;

use slotmap::SecondaryMap;

use super::line::Line;
use super::quota::Quota;
use super::smallest::{Costs, Smallest};
use super::tree::{Level, Tree};
use crate::model::{Age, ClaimKind, LevelId, Millis, Precedence, Share};

/// Lower goes first. Each precedence uses some of the fields, and leaves the others at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    claimed_since: Millis,
    has_its_guarantee: bool,
    share: Share,
    waiting_apps: i64,
    age: Age,
}

/// A quota is listed under its root, but for [`Precedence::ByShare`], where each level is listed under its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    under: LevelId,
    precedence: Precedence,
    order: Order,
    level: Option<LevelId>,
}

/// What the agenda holds of one level.
#[derive(Default)]
struct Listing {
    items: Vec<Item>,
    /// `None` if no request below it fits its own limits. It is then not listed by share.
    smallest: Option<Smallest>,
    /// For a pool: its members' `smallest`.
    members: Costs,
}

#[derive(Default)]
pub(crate) struct Agenda {
    items: BTreeSet<Item>,
    listings: SecondaryMap<LevelId, Box<Listing>>,
}

/// Those below their guarantee first, then by dominant share ÷ weight.
fn by_share(tree: &Tree, level: &Level, age: Age) -> Order {
    let committed = &level.load().committed;
    let parts = level.guarantee().iter().map(|(resource, guarantee)| Share::of(committed.get(resource), guarantee));
    let order = Order { waiting_apps: level.totals().waiting_apps, age, ..Order::default() };
    match (parts.max(), level.parent()) {
        (Some(share), _) if share < Share::WHOLE => Order { share, ..order },
        (_, Some(parent)) => {
            let share = Share::dominant(committed, tree[parent].ceiling()).per_weight(level.own().weight);
            Order { has_its_guarantee: true, share, ..order }
        }
        (_, None) => order,
    }
}

/// `smallest`, if the level's own limits have room for that much.
pub(super) fn if_it_may_fit(level: &Level, smallest: Option<Smallest>) -> Option<Smallest> {
    let smallest = smallest?;
    let has_place = !smallest.only_starts || level.places().left().is_none_or(|left| left > 0);
    let lack = crate::model::Lack::of(&smallest.cost, &level.load().committed, &level.own().hard);
    (has_place && lack.is_none()).then_some(smallest)
}

impl Agenda {
    pub fn listed(&self, under: LevelId, precedence: Precedence) -> impl Iterator<Item = LevelId> {
        let order = Order { claimed_since: Millis::MIN, ..Order::default() };
        let from = self.items.range(Item { under, precedence, order, level: None }..);
        from.take_while(move |item| (item.under, item.precedence) == (under, precedence)).filter_map(|item| item.level)
    }

    pub(super) fn smallest(&self, level: LevelId) -> Option<&Smallest> {
        self.listings.get(level)?.smallest.as_ref()
    }

    /// After any change to a quota that is in a pool.
    pub(super) fn update(&mut self, tree: &Tree, quota: &Quota) {
        let id = quota.level();
        let (level, root) = (&tree[id], tree.root(id));
        let Some(mut parent) = level.parent() else { return };
        let mut items = Vec::new();
        let mut smallest = None;
        if quota.line().is_some_and(Line::has_boosted) || quota.apps_with_coming_executors().next().is_some() {
            let order = Order { age: quota.line().map(Line::head_age).unwrap_or_default(), ..Order::default() };
            items.push(Item { under: root, precedence: Precedence::Boosted, order, level: Some(id) });
        }
        if let Some(line) = quota.line() {
            smallest = if_it_may_fit(level, line.smallest());
            let mut list = |under, precedence, order| items.push(Item { under, precedence, order, level: Some(id) });
            let by_age = |age| Order { age, ..Order::default() };
            if line.reserved().next().is_some() {
                list(root, Precedence::Reserved, Order::default());
            }
            if let Some(age) = line.oldest_minimum() {
                list(root, Precedence::Minimum, by_age(age));
            }

            for (kind, precedence) in
                [(ClaimKind::Preempting, Precedence::Preempting), (ClaimKind::Waited, Precedence::Claimant)]
            {
                if let Some(claim) = quota.queue_state().claims.iter().find(|claim| claim.kind == kind) {
                    list(root, precedence, Order { claimed_since: claim.since, ..by_age(line.head_age()) });
                }
            }
            if let Some(smallest) = &smallest {
                let order = by_share(tree, level, line.head_age());
                list(parent, Precedence::ByShare, order);
                if tree.unused(id, level.guarantee()).is_some_and(|unused| unused.fits(&smallest.cost)) {
                    list(root, Precedence::WithinGuarantee, order);
                }
            }
        }
        self.list(id, Some(parent), items, smallest);

        loop {
            let pool = &tree[parent];
            let smallest = if_it_may_fit(pool, self.listings.get(parent).and_then(|it| it.members.smallest()));
            let mut items = Vec::new();
            if let (Some(under), Some(_)) = (pool.parent(), &smallest) {
                let first = self.listed(parent, Precedence::ByShare).next().map(|member| &self.listings[member]);
                let age = first.and_then(|it| it.items.last()).map(|item| item.order.age).unwrap_or_default();
                let order = by_share(tree, pool, age);
                items.push(Item { under, precedence: Precedence::ByShare, order, level: Some(parent) });
            }
            self.list(parent, pool.parent(), items, smallest);
            match pool.parent() {
                Some(above) => parent = above,
                None => return,
            }
        }
    }

    fn list(&mut self, id: LevelId, parent: Option<LevelId>, items: Vec<Item>, smallest: Option<Smallest>) {
        if items.is_empty() && smallest.is_none() && !self.listings.contains_key(id) {
            return;
        }
        let Some(listing) = self.listings.entry(id).map(|entry| entry.or_default()) else { return };
        if listing.items != items {
            for old in &listing.items {
                self.items.remove(old);
            }
            self.items.extend(&items);
            listing.items = items;
        }
        if listing.smallest == smallest {
            return;
        }
        let old = std::mem::replace(&mut listing.smallest, smallest.clone());
        let Some(pool) = parent.and_then(|parent| self.listings.entry(parent)).map(|it| it.or_default()) else {
            return;
        };
        if let Some(old) = old {
            pool.members.remove(&old.cost, old.only_starts);
        }
        if let Some(new) = smallest {
            pool.members.insert(&new.cost, new.only_starts);
        }
    }

    /// Panics unless it lists what `fresh` does.
    pub(super) fn check(&self, fresh: &Self) {
        assert_eq!(self.items, fresh.items, "the agenda is out of date");
    }
}
