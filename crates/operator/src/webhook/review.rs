//! What the API server sends, as far as it is read.

use serde::Deserialize;
use sparkquota_footprint::launcher::{KINDS, Kind, Object};

#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: GroupKind,
    #[serde(default)]
    pub namespace: String,
    pub user_info: UserInfo,
    pub object: Object,
    pub old_object: Option<Object>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

#[derive(Deserialize)]
pub struct UserInfo {
    pub username: String,
}

impl Request {
    pub fn launcher_kind(&self) -> Option<&'static Kind> {
        KINDS.into_iter().find(|kind| kind.group == self.kind.group && kind.kind == self.kind.kind)
    }
}
