//! A driver that has been released, and gets nowhere.

use std::fmt;

use sparkquota_footprint::{Lent, Stall};

use crate::model::{AppId, Millis};
use crate::usage::{State, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stuck {
    /// `None` if all that is known is that it has asked for no executor.
    pub stall: Option<Stall>,
    /// When its driver was released.
    pub since: Millis,
    pub is_lent: bool,
}

impl Stuck {
    /// These names are stored in statuses.
    pub fn reason(&self) -> &'static str {
        match self.stall {
            Some(Stall::OtherGate) => "OtherGate",
            Some(Stall::Unschedulable) => "Unschedulable",
            Some(Stall::ImagePull) => "ImagePull",
            Some(Stall::ContainerConfig) => "ContainerConfig",
            None => "NeverAsked",
        }
    }
}

impl fmt::Display for Stuck {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.stall {
            Some(Stall::OtherGate) => "another scheduling gate holds its driver.",
            Some(Stall::Unschedulable) => "its driver cannot be scheduled on any node.",
            Some(Stall::ImagePull) => "its driver's image cannot be pulled.",
            Some(Stall::ContainerConfig) => "its driver's container cannot be created, as when a Secret is missing.",
            None => "its driver has asked for no executor.",
        })?;
        if self.is_lent { out.write_str(" Its reservation is lent until it asks for an executor.") } else { Ok(()) }
    }
}

pub(crate) fn stuck(usage: &Usage, app: AppId) -> Option<Stuck> {
    // With an executor, its driver runs, whatever has become of a sidecar.
    for run in usage.workloads()[app].runs().iter().filter(|run| run.all_groups().is_empty()) {
        let Some(driver) = run.driver().map(|key| &usage.workloads().pods()[key]) else { continue };
        let (stall, lent) = (driver.shape().fate.stall, driver.shape().lent);
        if driver.state == State::Released && (stall.is_some() || lent == Some(Lent::NeverAsked)) {
            return Some(Stuck { stall, since: driver.charged_since(), is_lent: lent.is_some() });
        }
    }
    None
}
