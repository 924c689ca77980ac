//! Amounts of several resources at once, and ceilings on them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Amount, Resource, quantity};

/// The most kinds of resource that one pod may name. Tracking any number would let one tenant slow every sum. The size
/// of a pod that names more is cut after one more, which [`Resources::is_cut_short`] tells.
pub const MAX_RESOURCES: usize = 32;

/// An amount of each resource; one that is not mentioned is 0. Allocates only for resources beyond the basic three.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu: Amount,
    pub memory: Amount,
    pub pods: Amount,
    /// Sorted and free of zeros, so that equal amounts compare equal. A pointer, as it is mostly empty.
    other: Option<Box<[(Resource, Amount)]>>,
}

impl Resources {
    pub const ZERO: Self = Self { cpu: 0, memory: 0, pods: 0, other: None };

    #[inline]
    pub fn get(&self, resource: &Resource) -> Amount {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Pods => self.pods,
            Resource::Other(_) => self.position(resource).map_or(0, |at| self.other()[at].1),
        }
    }

    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        match resource {
            Resource::Cpu => self.cpu = amount,
            Resource::Memory => self.memory = amount,
            Resource::Pods => self.pods = amount,
            Resource::Other(_) => {
                let rest = self.other().iter().filter(|(known, _)| known != resource).cloned();
                self.set_other(rest.chain([(resource.clone(), amount)]).collect());
            }
        }
    }

    fn other(&self) -> &[(Resource, Amount)] {
        self.other.as_deref().unwrap_or_default()
    }

    fn set_other(&mut self, mut amounts: Vec<(Resource, Amount)>) {
        amounts.retain(|(_, amount)| *amount != 0);
        amounts.sort();
        self.other = (!amounts.is_empty()).then(|| amounts.into());
    }

    fn position(&self, resource: &Resource) -> Result<usize, usize> {
        self.other().binary_search_by(|(known, _)| known.cmp(resource))
    }

    /// The amounts that are not 0.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let basic = [(&Resource::Cpu, self.cpu), (&Resource::Memory, self.memory), (&Resource::Pods, self.pods)];
        basic.into_iter().filter(|(_, amount)| *amount != 0).chain(self.other().iter().map(|(name, n)| (name, *n)))
    }

    /// Whether it is the size of a pod that names more than [`MAX_RESOURCES`], and so may lack some of them.
    pub fn is_cut_short(&self) -> bool {
        self.other.is_some() && self.iter().count() > MAX_RESOURCES
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::ZERO
    }

    #[inline]
    fn merge(&mut self, rhs: &Self, combine: impl Fn(Amount, Amount) -> Amount) {
        self.cpu = combine(self.cpu, rhs.cpu);
        self.memory = combine(self.memory, rhs.memory);
        self.pods = combine(self.pods, rhs.pods);
        if self.other.is_some() || rhs.other.is_some() {
            let ours = self.other().iter().map(|(name, amount)| (name.clone(), combine(*amount, rhs.get(name))));
            let theirs = rhs.other().iter().filter(|(name, _)| self.position(name).is_err());
            self.set_other(ours.chain(theirs.map(|(name, amount)| (name.clone(), combine(0, *amount)))).collect());
        }
    }

    #[inline]
    fn merged(&self, rhs: &Self, combine: impl Fn(Amount, Amount) -> Amount) -> Self {
        let mut result = self.clone();
        result.merge(rhs, combine);
        result
    }

    pub fn max(&self, rhs: &Self) -> Self {
        self.merged(rhs, Amount::max)
    }

    pub fn min(&self, rhs: &Self) -> Self {
        self.merged(rhs, Amount::min)
    }

    /// By how much each amount is above `rhs`; never below 0.
    pub fn beyond(&self, rhs: &Self) -> Self {
        self.merged(rhs, |ours, theirs| ours.saturating_sub(theirs).max(0))
    }

    pub fn times(&self, count: impl Into<Amount>) -> Self {
        let count = count.into();
        self.map(|amount| amount.saturating_mul(count))
    }

    /// Each amount on its own.
    pub fn map(&self, change: impl Fn(Amount) -> Amount) -> Self {
        self.merged(&Self::ZERO, |amount, _| change(amount))
    }

    /// `cpu=3,memory=4Gi,pods=3`: the form stamped on pods.
    pub fn to_list(&self) -> String {
        let pairs: Vec<_> = self.iter().map(|(name, n)| format!("{name}={}", quantity::format(name, n))).collect();
        pairs.join(",")
    }

    /// A pod's author may have written it, before the namespace was guarded.
    pub fn from_list(text: &str) -> Option<Self> {
        let pair = |pair: &str| {
            let (name, amount) = pair.split_once('=')?;
            let resource = Some(Resource::named(name)).filter(Resource::is_well_named)?;
            quantity::parse(&resource, amount).ok().map(|amount| (resource, amount))
        };
        // A floor names the resources of two pods.
        text.split_terminator(',').take(2 * MAX_RESOURCES).map(pair).collect()
    }
}

impl FromIterator<(Resource, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(amounts: I) -> Self {
        let (mut all, mut other) = (Self::ZERO, BTreeMap::new());
        for (resource, amount) in amounts {
            match resource {
                Resource::Other(_) => drop(other.insert(resource, amount)),
                basic => all.set(&basic, amount),
            }
        }
        all.set_other(other.into_iter().collect());
        all
    }
}

/// As a map of names to integers.
impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(resource, amount)| (resource.name(), amount)))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Amounts;
        impl<'de> Visitor<'de> for Amounts {
            type Value = Resources;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of names to integers")
            }
            // History has millions of these, so no map is built on the way.
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Resources, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry::<String, Amount>().transpose());
                entries.map(|entry| entry.map(|(name, amount)| (Resource::named(&name), amount))).collect()
            }
        }
        deserializer.deserialize_map(Amounts)
    }
}

impl AddAssign<&Resources> for Resources {
    #[inline]
    fn add_assign(&mut self, rhs: &Self) {
        self.merge(rhs, Amount::saturating_add);
    }
}

impl SubAssign<&Resources> for Resources {
    #[inline]
    fn sub_assign(&mut self, rhs: &Self) {
        self.merge(rhs, Amount::saturating_sub);
    }
}

impl Add for &Resources {
    type Output = Resources;
    fn add(self, rhs: Self) -> Resources {
        self.merged(rhs, Amount::saturating_add)
    }
}

impl Sub for &Resources {
    type Output = Resources;
    fn sub(self, rhs: Self) -> Resources {
        self.merged(rhs, Amount::saturating_sub)
    }
}

/// A ceiling on some resources; one that is not mentioned is unlimited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limits(Vec<(Resource, Amount)>);

impl Limits {
    pub const NONE: Self = Self(Vec::new());

    pub fn get(&self, resource: &Resource) -> Option<Amount> {
        self.0.iter().find(|(known, _)| known == resource).map(|(_, amount)| *amount)
    }

    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        match self.0.binary_search_by(|(known, _)| known.cmp(resource)) {
            Ok(at) => self.0[at].1 = amount,
            Err(at) => {
                // Each quota keeps several, and most name one resource or two.
                self.0.reserve_exact(1);
                self.0.insert(at, (resource.clone(), amount));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same resources with other amounts.
    pub fn map(&self, amount: impl Fn(&Resource, Amount) -> Amount) -> Self {
        Self(self.iter().map(|(resource, limit)| (resource.clone(), amount(resource, limit))).collect())
    }

    /// What is left after `taken`; never below 0, so that asking for nothing always fits.
    pub fn less(&self, taken: &Resources) -> Self {
        self.map(|resource, limit| (limit - taken.get(resource)).max(0))
    }

    /// The lower of both ceilings in each resource.
    pub fn tightest(mut self, other: &Self) -> Self {
        for (resource, limit) in other.iter() {
            self.set(resource, self.get(resource).map_or(limit, |ours| ours.min(limit)));
        }
        self
    }

    /// The first resource of which `need` wants more than there is.
    #[inline]
    pub fn lacks(&self, need: &Resources) -> Option<&Resource> {
        self.0.iter().find(|(resource, limit)| need.get(resource) > *limit).map(|(resource, _)| resource)
    }

    #[inline]
    pub fn fits(&self, need: &Resources) -> bool {
        self.lacks(need).is_none()
    }

    /// How many of `size` fit; `None` if nothing limits it.
    pub fn holds(&self, size: &Resources) -> Option<Amount> {
        self.iter().filter_map(|(resource, limit)| limit.checked_div(size.get(resource))).min()
    }

    pub fn to_resources(&self) -> Resources {
        self.0.iter().cloned().collect()
    }
}

/// A ceiling on each resource of which there is some.
impl From<&Resources> for Limits {
    fn from(amounts: &Resources) -> Self {
        amounts.iter().map(|(resource, amount)| (resource.clone(), amount)).collect()
    }
}

impl FromIterator<(Resource, Amount)> for Limits {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(amounts: I) -> Self {
        let mut all = Self::NONE;
        amounts.into_iter().for_each(|(resource, amount)| all.set(&resource, amount));
        all
    }
}
