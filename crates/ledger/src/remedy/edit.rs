//! One change to the spec of a quota or a pool.

use std::fmt;
use std::sync::Arc;

use sparkquota_footprint::quantity;
use sparkquota_footprint::{Amount, Resource};

use crate::model::{Change, Control, QuotaKey, QuotaRules, Sharing};
use crate::usage::HOUR;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub place: Place,
    pub setting: Setting,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Pool(String),
    Quota(QuotaKey),
}

/// A `user` is given where that user's entry in `perUser.overrides` is what applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    /// `window` is the place of the open window, if that names the resource.
    Hard {
        resource: Resource,
        amount: Amount,
        window: Option<usize>,
        is_from_nodes: bool,
    },
    MaxRunningApps(u32),
    PerApp(Resource, Amount),
    UserHard {
        resource: Resource,
        amount: Amount,
        user: Option<String>,
    },
    UserApps {
        most: u32,
        user: Option<String>,
    },
    MaxDriverPercent(u32),
    /// In amount × milliseconds.
    Budget(Resource, Amount),
    Resume,
    /// These two have the id of an application.
    Boost(Box<str>),
    Uncap(Box<str>),
}

impl Setting {
    fn resource(&self) -> Option<&Resource> {
        match self {
            Self::Hard { resource, .. } | Self::UserHard { resource, .. } => Some(resource),
            Self::PerApp(resource, _) | Self::Budget(resource, _) => Some(resource),
            _ => None,
        }
    }
}

impl Edit {
    /// Whether both set the same field.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        self.place == other.place
            && std::mem::discriminant(&self.setting) == std::mem::discriminant(&other.setting)
            && self.setting.resource() == other.setting.resource()
    }

    /// It does nothing to a change of another quota or pool.
    pub fn apply(&self, change: &mut Change) {
        match (change, &self.place) {
            (Change::Quota(key, Some(rules)), Place::Quota(place)) if key == place => {
                self.apply_to_quota(Arc::make_mut(rules));
            }
            (Change::Pool(name, Some(rules)), Place::Pool(place)) if name == place => self.apply_to(&mut rules.sharing),
            _ => {}
        }
    }

    fn apply_to(&self, sharing: &mut Sharing) {
        match &self.setting {
            Setting::Hard { resource, amount, window: Some(at), .. } => {
                sharing.windows[*at].hard.set(resource, *amount)
            }
            Setting::Hard { resource, amount, .. } => sharing.hard.set(resource, *amount),
            Setting::MaxRunningApps(most) => sharing.max_running_apps = Some(*most),
            Setting::Resume => sharing.pause = None,
            _ => {}
        }
    }

    fn apply_to_quota(&self, rules: &mut QuotaRules) {
        let per_user = &mut rules.per_user;
        match self.setting.clone() {
            Setting::PerApp(resource, amount) => rules.per_app.set(&resource, amount),
            Setting::UserHard { resource, amount, user: None } => per_user.hard.set(&resource, amount),
            Setting::UserHard { resource, amount, user: Some(user) } => {
                per_user.overrides.entry(user).or_default().hard.set(&resource, amount);
            }
            Setting::UserApps { most, user: None } => per_user.max_running_apps = Some(most),
            Setting::UserApps { most, user: Some(user) } => {
                per_user.overrides.entry(user).or_default().max_running_apps = Some(most);
            }
            Setting::MaxDriverPercent(percent) => rules.max_driver_percent = percent,
            Setting::Budget(resource, allowed) => rules.budget.allowance.set(&resource, allowed),
            Setting::Boost(id) => drop(rules.boosts.insert(id.into(), Control::default())),
            Setting::Uncap(id) => drop(rules.caps.remove(&*id)),
            Setting::Hard { .. } | Setting::MaxRunningApps(_) | Setting::Resume => self.apply_to(&mut rules.sharing),
        }
    }
}

/// For a spec. Cpu is in cores, as in the message about the wait.
fn exact(resource: &Resource, amount: Amount) -> String {
    if *resource == Resource::Cpu { quantity::abbreviate(resource, amount) } else { quantity::format(resource, amount) }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Quota(key) => write!(out, "quota {key}"),
            Self::Pool(name) => write!(out, "pool {name}"),
        }
    }
}

/// As in `raise spec.hard.cpu of quota etl/main to 12`.
impl fmt::Display for Edit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = &self.place;
        let flags = match place {
            Place::Quota(key) => format!("-n {}", key.namespace),
            Place::Pool(_) => "--pool".to_owned(),
        };
        let per_user = |user: &Option<String>| match user {
            Some(user) => format!("perUser.overrides[{user}]"),
            None => "perUser".to_owned(),
        };
        let (field, value) = match &self.setting {
            Setting::Hard { resource, amount, is_from_nodes: true, .. } => {
                return write!(
                    out,
                    "give {place} {} {resource} in all, in its nodes and any spec.hard",
                    exact(resource, *amount)
                );
            }
            Setting::Hard { resource, amount, window: Some(at), .. } => {
                (format!("windows[{at}].hard.{resource}"), exact(resource, *amount))
            }
            Setting::Hard { resource, amount, .. } => (format!("hard.{resource}"), exact(resource, *amount)),
            Setting::MaxRunningApps(most) => ("maxRunningApps".to_owned(), most.to_string()),
            Setting::PerApp(resource, amount) => (format!("perApp.{resource}"), exact(resource, *amount)),
            Setting::UserHard { resource, amount, user } => {
                (format!("{}.hard.{resource}", per_user(user)), exact(resource, *amount))
            }
            Setting::UserApps { most, user } => (format!("{}.maxRunningApps", per_user(user)), most.to_string()),
            Setting::MaxDriverPercent(percent) => ("maxDriverPercent".to_owned(), percent.to_string()),
            Setting::Budget(resource, allowed) => (format!("budget.hours.{resource}"), exact(resource, allowed / HOUR)),
            Setting::Resume => {
                let name = match place {
                    Place::Quota(key) => &*key.name,
                    Place::Pool(name) => name,
                };
                return write!(out, "run `kubectl sparkquota resume {name} {flags}`");
            }
            Setting::Boost(id) => return write!(out, "run `kubectl sparkquota boost {id} {flags} --reason TEXT`"),
            Setting::Uncap(id) => return write!(out, "run `kubectl sparkquota cap {id} {flags} --undo`"),
        };
        write!(out, "raise spec.{field} of {place} to {value}")
    }
}
