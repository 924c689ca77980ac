//! Values that pods and custom resources alike have in their metadata.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{BadValue, excerpt, marks};

/// A user's name is a map key and part of messages; no authenticator issues one as long as this.
const LONGEST_USER: usize = 256;

/// An object's UID, which the API server always makes as a UUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uid(pub [u8; 16]);

// It is the key of every pod, and one number is much quicker to hash and compare than 16 bytes.
impl Hash for Uid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_be_bytes(self.0));
    }
}

impl Ord for Uid {
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Uid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Uid {
    pub fn parse(text: &str) -> Option<Self> {
        let push = |bits: u128, digit: char| Some(bits.checked_mul(16)? | u128::from(digit.to_digit(16)?));
        let bits = text.chars().filter(|c| *c != '-').try_fold(0, push).filter(|_| !text.is_empty())?;
        Some(Self(bits.to_be_bytes()))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    Driver,
    Executor,
    /// Any other `spark-role`, such as a Connect server or a standalone worker: counted, never held.
    Service,
    #[default]
    NotSpark,
}

/// The pod that owns an executor, which is its driver or a notebook; or the schedule that owns an application.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: Box<str>,
    pub uid: Uid,
}

pub(crate) fn user_name(annotation: &str) -> Box<str> {
    excerpt(annotation, LONGEST_USER).into()
}

/// Text that should name an object, cut to the longest name that Kubernetes allows.
pub(crate) fn object_name(text: &str) -> Box<str> {
    excerpt(text, 253).into()
}

/// Reads the annotation [`marks::MIN_EXECUTORS`].
pub fn min_executors(text: &str) -> Result<u32, BadValue> {
    text.trim().parse().map_err(|_| BadValue::new(marks::MIN_EXECUTORS, text, "is not a count"))
}

/// Reads the annotation [`marks::EXPECTED_SECONDS`].
pub fn expected_seconds(text: &str) -> Result<u32, Box<BadValue>> {
    let bad = |_| Box::new(BadValue::new(marks::EXPECTED_SECONDS, text, "is not a count of seconds, such as 3600"));
    text.trim().parse().map_err(bad)
}
