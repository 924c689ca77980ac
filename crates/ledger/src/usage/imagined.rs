//! Applications that are not there yet, so that the webhook and `explain` can tell what would become of them.

use std::sync::Arc;

use sparkquota_footprint::Footprint;
use sparkquota_footprint::launcher::Declared;

use super::{Account, Entry, PlacedEntry, Usage, quotas};
use crate::model::{JobKind, QuotaId, RequestId, Share};

impl Usage {
    pub fn user_for<'a>(&'a self, quota: QuotaId, declared: &'a Declared) -> &'a str {
        quotas::user_of(&self.workloads, Some(self.quotas[quota].rules()), Some(declared), None).unwrap_or_default()
    }

    /// The account that an application would have under an enforcing quota, if its driver were created now.
    pub fn imagine(&self, quota: QuotaId, declared: &Declared, footprint: &Footprint) -> Account {
        let user = self.user_for(quota, declared);
        self.with_terms(quota, user, Some(declared), None, |terms| Account::imagined(footprint, terms, self.now))
    }

    /// Puts an application in line for as long as `look` runs.
    pub fn with_imagined<T>(
        &mut self,
        quota: QuotaId,
        (declared, footprint): (&Declared, &Footprint),
        look: impl FnOnce(&Self, RequestId) -> T,
    ) -> T {
        let (user, account): (Arc<str>, _) =
            (self.user_for(quota, declared).into(), self.imagine(quota, declared, footprint));
        let namespace = self.quotas[quota].key().namespace.clone();
        let app = self.workloads.add_imaginary(namespace.clone());
        let (kind, expected_seconds) =
            (JobKind::of(&user, &declared.app.id), self.stated_seconds(Some(declared), None));
        let entry = Entry { user, lead: None, share: Share::default(), account, kind, expected_seconds };
        self.replace_entry(app, Some(PlacedEntry { quota: Some(quota), namespace, entry }));
        let seen = look(self, RequestId { app, index: 0 });
        self.workloads.mark_dirty(app);
        self.assess_changes();
        seen
    }
}
