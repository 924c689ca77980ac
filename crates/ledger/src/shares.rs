//! Guarantees that fit, and YARN's fair shares, solved exactly in integers for each resource.

use sparkquota_footprint::quantity::MAX;
use sparkquota_footprint::{Amount, Limits, Resource, Resources};

use crate::tree::{NodeId, Tree};
use crate::{Ledger, Millis};

/// Solving takes time in proportion to the whole tree, so a burst of applications must not repeat it for each.
const SOLVE_AT_MOST_EVERY: Millis = 200;

/// `amount` as a part of `whole`, in a fixed point fine enough to order by.
pub(crate) fn fraction(amount: Amount, whole: Amount) -> Amount {
    (amount.min(MAX) << 40) / whole.max(1)
}

/// The largest fraction of any resource that `whole` names.
pub(crate) fn dominant(amounts: &Resources, whole: &Limits) -> Amount {
    whole.iter().map(|(resource, whole)| fraction(amounts.get(resource), whole)).max().unwrap_or(0)
}

#[derive(Clone, Copy)]
struct Sibling {
    weight: Amount,
    min: Amount,
    max: Amount,
}

/// Each sibling gets weight × level, lifted to its minimum and cut at its maximum, at the level where the sum reaches
/// `total`. Shares are rounded down, so equals stay equal and no more than `total` is handed out.
/// The minimums must fit in `total`.
fn water_fill(total: Amount, siblings: &[Sibling]) -> impl Iterator<Item = Amount> {
    // The levels, as amount ÷ weight, at which a sibling starts and stops rising.
    let mut steps = Vec::new();
    let (mut fixed, mut rising): (Amount, Amount) = (0, 0);
    for sibling in siblings {
        fixed += sibling.min;
        if sibling.weight > 0 && sibling.min < sibling.max {
            if sibling.min == 0 {
                rising += sibling.weight;
            } else {
                steps.push((sibling.min, sibling.weight, 1));
            }
            if sibling.max < total {
                steps.push((sibling.max, sibling.weight, -1));
            }
        }
    }
    steps.sort_unstable_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)));

    // The level, as a fraction. Where nobody is rising it stays at the last step.
    let mut level = (0, 1);
    for (amount, weight, direction) in steps {
        if amount * rising >= (total - fixed) * weight {
            break;
        }
        fixed -= direction * amount;
        rising += direction * weight;
        level = (amount, weight);
    }
    if rising > 0 {
        level = (total - fixed, rising);
    }
    siblings.iter().map(move |sibling| (sibling.weight * level.0 / level.1).min(sibling.max).max(sibling.min))
}

impl Tree {
    /// `members` is a whole tree, each parent before its children.
    pub(crate) fn settle_guarantees(&mut self, members: &[NodeId]) {
        let Some(&root) = members.first() else { return };
        let capacity = self[root].own.hard.clone();
        for &id in members.iter().rev() {
            let node = &self[id];
            let below = node.children.iter().fold(Resources::ZERO, |sum, child| &sum + &self[*child].guarantee);
            let wanted = completed(&node.own.guaranteed, &capacity).max(&below);
            let cut = |(resource, wanted): (&Resource, Amount)| {
                (resource.clone(), wanted.min(node.ceiling.get(resource).unwrap_or(MAX)))
            };
            self[id].guarantee = wanted.iter().map(cut).collect();
        }
        for &id in members {
            let children = self[id].children.clone();
            let wanted = children.iter().fold(Resources::ZERO, |sum, child| &sum + &self[*child].guarantee);
            for (resource, _) in wanted.beyond(&self[id].guarantee).iter() {
                let there_is = self[id].guarantee.get(resource);
                for &child in &children {
                    let scaled = self[child].guarantee.get(resource) * there_is / wanted.get(resource);
                    self[child].guarantee.set(resource, scaled);
                }
            }
            let node = &mut self[id];
            node.oversubscribed =
                node.parent.is_some() && !node.own.guaranteed.to_resources().beyond(&node.guarantee).is_zero();
        }
    }

    /// Returns the members whose share moved.
    pub(crate) fn solve_shares(&mut self, members: &[NodeId], steady: bool) -> Vec<NodeId> {
        let (mut moved, mut siblings, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        for &id in members {
            let node = &mut self[id];
            node.counted_active = node.is_active();
            if node.parent.is_none() {
                let whole = if node.quota().is_some() { Limits::NONE } else { node.own.hard.clone() };
                (node.steady, node.fair) = (whole.clone(), whole);
            }
            let node = &self[id];
            if node.children.is_empty() {
                continue;
            }
            // A resource that nothing above limits is shared out from the first level that does.
            shares.extend(node.children.iter().map(|child| self[*child].own.hard.clone()));
            for (resource, total) in if steady { &node.steady } else { &node.fair }.iter() {
                siblings.clear();
                siblings.extend(node.children.iter().map(|child| match &self[*child] {
                    child if steady || child.is_active() => Sibling {
                        weight: child.own.weight.into(),
                        min: child.guarantee.get(resource),
                        max: child.own.hard.get(resource).unwrap_or(MAX),
                    },
                    _ => Sibling { weight: 0, min: 0, max: 0 },
                }));
                shares
                    .iter_mut()
                    .zip(water_fill(total, &siblings))
                    .for_each(|(share, amount)| share.set(resource, amount));
            }
            for (child, share) in node.children.clone().into_iter().zip(shares.drain(..)) {
                let known = if steady { &mut self[child].steady } else { &mut self[child].fair };
                if *known != share {
                    *known = share;
                    moved.push(child);
                }
            }
        }
        moved
    }
}

/// A guarantee of cpu is no use while others' floors take all the memory. So cpu, memory or pods that it omits are
/// guaranteed in the same proportion of the root's capacity as the least of those that it names.
fn completed(named: &Limits, capacity: &Limits) -> Resources {
    let parts = named
        .iter()
        .filter_map(|(resource, amount)| Some((amount, capacity.get(resource).filter(|whole| *whole > 0)?)));
    let least = parts.min_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)));
    let mut guarantee = named.to_resources();
    for resource in Resource::BASIC.iter().filter(|resource| named.get(resource).is_none()) {
        if let (Some((part, whole)), Some(capacity)) = (least, capacity.get(resource)) {
            guarantee.set(resource, capacity * part.min(whole) / whole);
        }
    }
    guarantee
}

impl Ledger {
    pub(crate) fn update_shares(&mut self) {
        while let Some(node) = self.tree.stirred.pop_first() {
            if self.tree[node].is_active() != self.tree[node].counted_active {
                self.tree.unshared.insert(self.tree.root(node));
            }
        }
        if self.tree.unshared.is_empty() || self.now < self.tree.next_solve {
            return;
        }
        self.tree.next_solve = self.now + SOLVE_AT_MOST_EVERY;
        self.tree.revision += 1;
        for root in std::mem::take(&mut self.tree.unshared) {
            let moved = self.tree.solve_shares(&self.tree.subtree(root), false);
            // The driver cap follows the share.
            let quotas = moved.into_iter().filter_map(|id| self.tree[id].quota());
            self.unsettled.extend(quotas.filter(|id| !self.quotas[*id].queue.is_empty()));
        }
    }
}
