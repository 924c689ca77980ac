//! Reaches the cluster as kubectl would, and reads it with whatever rights the caller has.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use sparkquota_footprint::launcher::Object;
use sparkquota_ledger::{Millis, PodSet};
use sparkquota_reconciler::api::{self, Failure};
use sparkquota_reconciler::{Observer, Source};

use crate::dates;
use crate::output::note;

pub const NOT_INSTALLED: &str = "SparkQuota is not installed in this cluster";
const WATCH_TIME: Duration = Duration::from_secs(60);

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Access {
    /// Without it: the context's
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// Every namespace, even if one is named
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Without it: $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Act as this user, or as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// Act as a member of this group. It can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "as_user")]
    as_groups: Vec<String>,
    /// How long to wait for the API server to answer, as in 5s. 0 sets no limit of its own
    #[arg(long, global = true, value_name = "TIME", value_parser = dates::parse_duration)]
    request_timeout: Option<Millis>,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    if api::is_name(text) { Ok(text.to_owned()) } else { Err("not a name that Kubernetes allows") }
}

pub struct Cluster {
    pub client: Client,
    /// `None` for all.
    pub namespace: Option<String>,
    /// A quiet watch is renewed before the client would give up on it.
    watch_time: Duration,
}

impl Access {
    /// The same, in one namespace even with -A.
    pub fn in_one_namespace(&self) -> Self {
        Self { all_namespaces: false, ..self.clone() }
    }

    /// Whether there is any sign of a cluster to ask.
    pub fn is_configured(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || Kubeconfig::read().is_ok() || Config::incluster().is_ok()
    }

    /// A namespace that is named must exist.
    pub async fn connect(&self) -> Result<Cluster> {
        let cluster = self.connect_unchecked().await?;
        if self.namespace.is_some() {
            cluster.check_namespace().await?;
        }
        Ok(cluster)
    }

    /// For history, which outlasts a namespace.
    pub async fn connect_unchecked(&self) -> Result<Cluster> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => {
                Config::infer().await.map_err(|_| anyhow!("found no cluster: set KUBECONFIG, or pass --kubeconfig"))?
            }
        };
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        if let Some(millis @ 1..) = self.request_timeout {
            let timeout = Some(Duration::from_millis(millis.unsigned_abs()));
            (config.connect_timeout, config.read_timeout, config.write_timeout) = (timeout, timeout, timeout);
        }
        let namespace =
            (!self.all_namespaces).then(|| self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()));
        let watch_time =
            config.read_timeout.map_or(WATCH_TIME, |timeout| (timeout / 2).clamp(Duration::from_secs(1), WATCH_TIME));
        Ok(Cluster { client: Client::try_from(config)?, namespace, watch_time })
    }
}

impl Cluster {
    /// The same connection, for another namespace or for all.
    pub fn within(&self, namespace: Option<String>) -> Self {
        Self { client: self.client.clone(), namespace, watch_time: self.watch_time }
    }

    /// ` in namespace etl`, for messages.
    pub fn scope(&self) -> String {
        self.namespace.as_ref().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
    }

    /// The stored quotas in `namespace` or in all, or the pools. `None` if their CRD is not installed.
    pub async fn list(&self, source: Source, namespace: Option<&str>) -> Result<Option<Vec<Object>>, Failure> {
        match source.list(&self.client, namespace, "").await {
            Err(failure) if failure.is(404) => Ok(None),
            listed => listed.map(Some),
        }
    }

    pub async fn quotas(&self) -> Result<Vec<Object>> {
        Ok(self.quotas_with("").await?)
    }

    /// Those that a label selector matches.
    pub async fn quotas_with(&self, labels: &str) -> Result<Vec<Object>, Failure> {
        match Source::Quotas.list(&self.client, self.namespace.as_deref(), labels).await {
            Err(failure) if failure.is(404) => Err(Failure { message: NOT_INSTALLED.to_owned(), ..failure }),
            listed => listed,
        }
    }

    /// Whoever may not look is refused later, for what they came for.
    pub async fn check_namespace(&self) -> Result<()> {
        let Some(name) = &self.namespace else { return Ok(()) };
        match Api::<Namespace>::all(self.client.clone()).get_metadata(name).await.map_err(Failure::from) {
            Err(failure) if failure.is(404) => bail!("namespace {name:?} does not exist"),
            Err(failure) if !failure.is(403) => bail!("cannot use the cluster: {failure}"),
            _ => Ok(()),
        }
    }

    /// The caller's name, as admission would record it.
    pub async fn caller(&self) -> Result<String> {
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let review =
            reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.map_err(Failure::from)?;
        review.status.and_then(|status| status.user_info?.username).context("the API server does not say who you are")
    }

    /// Loads all that the caller may see, and warns of what the figures lack.
    pub async fn observe(&self) -> Result<Observer> {
        let mut observer = self.load().await?;
        let view = &mut observer.view;
        // Statuses stand in for these.
        let is_needed = |source: &Source| !matches!(source, Source::Nodes | Source::Daemons | Source::Pools);
        let lacking: Vec<_> =
            view.failing.iter().filter(|(source, _)| is_needed(source) && view.loading.contains(source)).collect();
        if !lacking.is_empty() {
            let served = self.served_versions().await;
            for (source, (failure, _)) in lacking {
                if served.contains(&source.api().api_version) {
                    note(&format!("warning: {source} are left out: {failure}"));
                }
            }
        }
        for problem in view.unreadable.drain(..) {
            note(&format!("warning: {problem}"));
        }
        Ok(observer)
    }

    /// A list is refused even where its kind does not exist. Discovery is open to all.
    async fn served_versions(&self) -> Vec<String> {
        let groups = self.client.list_api_groups().await.unwrap_or_default().groups;
        let versions = groups.into_iter().flat_map(|group| group.versions).map(|served| served.group_version);
        versions.chain(["v1".to_owned()]).collect()
    }

    /// Only pods are a must.
    pub async fn load(&self) -> Result<Observer> {
        let mut observer = Observer::start(self.client.clone(), self.namespace.clone(), self.watch_time);
        while observer.view.loading.iter().any(|source| !observer.view.failing.contains_key(source)) {
            observer.listen().await;
            observer.absorb();
        }
        let pods = Source::Pods(PodSet::Spark);
        if observer.view.loading.contains(&pods)
            && let Some((failure, _)) = observer.view.failing.get(&pods)
        {
            return Err(failure.clone()).with_context(|| format!("cannot list pods{}", self.scope()));
        }
        Ok(observer)
    }
}
