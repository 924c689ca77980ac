//! An object that has a status of ours.

use sparkquota_ledger::QuotaKey;

pub(crate) const API_VERSION: &str = "sparkquota.io/v1alpha1";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Quota(QuotaKey),
    Pool(String),
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Quota(key) => write!(f, "quota {key}"),
            Self::Pool(name) => write!(f, "pool {name}"),
        }
    }
}

impl Target {
    pub fn kind(&self) -> &'static str {
        if matches!(self, Self::Quota(_)) { "SparkQuota" } else { "SparkQuotaPool" }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Quota(key) => &key.name,
            Self::Pool(name) => name,
        }
    }

    pub fn quota(&self) -> Option<&QuotaKey> {
        if let Self::Quota(key) = self { Some(key) } else { None }
    }

    pub fn status_path(&self) -> String {
        let scope = match self {
            Self::Quota(key) => format!("namespaces/{}/sparkquotas", key.namespace),
            Self::Pool(_) => "sparkquotapools".to_owned(),
        };
        format!("/apis/{API_VERSION}/{scope}/{}/status?fieldManager=sparkquota&fieldValidation=Ignore", self.name())
    }
}
