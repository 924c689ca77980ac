//! The webhook's certificate: one for all replicas, kept in a Secret, and replaced without a moment of distrust.
//!
//! It signs itself. A new one is first added to the webhooks' `caBundle` beside the old, and served only once that has
//! had time to reach the API servers. Any replica may do any step; conflicts leave one winner.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use kube_runtime::{WatchStreamExt, watcher};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sparkquota_reconciler::WEBHOOK_CONFIGURATION;
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

use crate::flags::Flags;

const SECRET: &str = "sparkquota-webhook";
const LIFETIME: time::Duration = time::Duration::days(365);
const RENEW_WITH_LEFT: time::Duration = time::Duration::days(120);
/// For API servers whose clocks are behind.
const BACKDATED: time::Duration = time::Duration::days(1);

pub struct Keeper {
    client: Client,
    secrets: Api<Secret>,
    host: String,
    external: bool,
    check_every: Duration,
    tls: RustlsConfig,
    served: Vec<u8>,
    is_serving: Arc<AtomicBool>,
    /// The certificate that the API servers were told to trust at the last check.
    trusted: Vec<u8>,
}

fn entry<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |bytes| &bytes.0)
}

/// For how much longer a certificate is good for `host`.
fn time_left(certificate: &[u8], host: &str) -> Option<time::Duration> {
    let (_, pem) = parse_x509_pem(certificate).ok()?;
    let parsed = pem.parse_x509().ok()?;
    let is_host = |name: &GeneralName| match (name, host.parse::<std::net::IpAddr>()) {
        (GeneralName::DNSName(name), Err(_)) => *name == host,
        (GeneralName::IPAddress(bytes), Ok(std::net::IpAddr::V4(address))) => *bytes == address.octets(),
        (GeneralName::IPAddress(bytes), Ok(std::net::IpAddr::V6(address))) => *bytes == address.octets(),
        _ => false,
    };
    let names = parsed.subject_alternative_name().ok()??;
    parsed.validity().time_to_expiration().filter(|_| names.value.general_names.iter().any(is_host))
}

/// One item each time our configuration of this kind is created or edited.
fn changes_of<K>(client: &Client) -> impl Stream<Item = ()> + use<K>
where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let ours = watcher::Config::default().fields(&format!("metadata.name={WEBHOOK_CONFIGURATION}"));
    let events = watcher(Api::<K>::all(client.clone()), ours).default_backoff();
    events.applied_objects().filter_map(async |applied| applied.ok().map(drop))
}

impl Keeper {
    pub async fn new(client: Client, namespace: &str, flags: &Flags) -> Result<Self> {
        // Nobody trusts this one. It lets the server start before the Secret has been read.
        let stand_in = rcgen::generate_simple_self_signed([])?;
        Ok(Self {
            secrets: Api::namespaced(client.clone(), namespace),
            client,
            host: flags.webhook_host.clone().unwrap_or_else(|| format!("sparkquota.{namespace}.svc")),
            external: flags.external_certificate,
            check_every: Duration::from_secs(flags.lease_seconds) / 3,
            tls: RustlsConfig::from_pem(stand_in.cert.pem().into(), stand_in.signing_key.serialize_pem().into())
                .await?,
            served: Vec::new(),
            is_serving: Arc::default(),
            trusted: Vec::new(),
        })
    }

    pub fn tls(&self) -> RustlsConfig {
        self.tls.clone()
    }

    pub fn is_serving(&self) -> Arc<AtomicBool> {
        self.is_serving.clone()
    }

    pub async fn run(mut self) {
        let mutating = changes_of::<MutatingWebhookConfiguration>(&self.client);
        let mut changes = pin!(stream::select(mutating, changes_of::<ValidatingWebhookConfiguration>(&self.client)));
        let mut last_problem = String::new();
        loop {
            let problem = self.check().await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !problem.is_empty() && problem != last_problem {
                tracing::warn!(problem, "cannot keep the webhook's certificate; trying again");
            }
            last_problem = problem;
            let pause = if self.served.is_empty() { self.check_every / 5 } else { self.check_every };
            let mut pause = pin!(tokio::time::sleep(pause));
            loop {
                tokio::select! {
                    () = &mut pause => break,
                    // A configuration that was replaced whole has no bundle, and gates nothing until it has.
                    // What fails here is tried again, and reported, by the next check.
                    Some(()) = changes.next(), if !self.external => drop(self.republish().await),
                }
            }
        }
    }

    /// The Secret is read anew, since another replica may have just renewed it.
    async fn republish(&self) -> Result<()> {
        let secret = self.secrets.get_opt(SECRET).await?.unwrap_or_default();
        match entry(&secret, "ca.crt") {
            [] => Ok(()),
            bundle => self.publish(bundle).await,
        }
    }

    async fn check(&mut self) -> Result<()> {
        let secret = self.secrets.get_opt(SECRET).await?;
        let mut secret = secret
            .with_context(|| format!("the Secret {SECRET} does not exist; the chart or cert-manager creates it"))?;
        if !self.external {
            let is_usable = RustlsConfig::from_pem(entry(&secret, "tls.crt").into(), entry(&secret, "tls.key").into())
                .await
                .is_ok();
            if !is_usable || time_left(entry(&secret, "tls.crt"), &self.host).is_none_or(|left| left < RENEW_WITH_LEFT)
            {
                self.renew(&mut secret).await?;
            }
            self.publish(entry(&secret, "ca.crt")).await?;
        }
        let certificate = entry(&secret, "tls.crt").to_vec();
        let is_trusted = std::mem::replace(&mut self.trusted, certificate.clone()) == certificate;
        if certificate != self.served && (is_trusted || time_left(&self.served, &self.host).is_none()) {
            self.tls
                .reload_from_pem(certificate.clone(), entry(&secret, "tls.key").into())
                .await
                .context("tls.crt and tls.key")?;
            self.served = certificate;
            self.is_serving.store(true, Ordering::Relaxed);
            tracing::info!(host = self.host, "serving the webhook's certificate");
        }
        Ok(())
    }

    async fn renew(&self, secret: &mut Secret) -> Result<()> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([self.host.clone()])?);
        (params.not_before, params.not_after) =
            (OffsetDateTime::now_utc() - BACKDATED, OffsetDateTime::now_utc() + LIFETIME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.self_signed(&key)?.pem().into_bytes();

        // If the Secret was emptied, other replicas still serve what this one does.
        let still_served =
            [entry(secret, "tls.crt"), &self.served].into_iter().find(|old| time_left(old, &self.host).is_some());
        let bundle = [certificate.as_slice(), still_served.unwrap_or_default()].concat();
        let data = [("tls.crt", certificate), ("tls.key", key.serialize_pem().into_bytes()), ("ca.crt", bundle)];
        secret.data = Some(data.into_iter().map(|(name, bytes)| (name.to_owned(), ByteString(bytes))).collect());
        match self.secrets.replace(SECRET, &PostParams::default(), secret).await {
            Err(kube::Error::Api(status)) if status.code == 409 => *secret = self.secrets.get(SECRET).await?,
            written => drop(written?),
        }
        Ok(())
    }

    /// Sets every webhook's `caBundle`, also after an upgrade or a hand has changed it.
    async fn publish(&self, bundle: &[u8]) -> Result<()> {
        let bundle = BASE64_STANDARD.encode(bundle);
        self.publish_in::<MutatingWebhookConfiguration>(&bundle).await?;
        self.publish_in::<ValidatingWebhookConfiguration>(&bundle).await
    }

    async fn publish_in<K: kube::Resource<DynamicType = ()>>(&self, bundle: &str) -> Result<()> {
        let configurations = Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::erase::<K>(&()));
        let Some(stored) = configurations.get_opt(WEBHOOK_CONFIGURATION).await? else { return Ok(()) };
        let webhooks = stored.data["webhooks"].as_array().map(Vec::as_slice).unwrap_or_default();
        if webhooks.iter().all(|webhook| webhook["clientConfig"]["caBundle"] == bundle) {
            return Ok(());
        }
        // All are named, so that they keep their order.
        let set = |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}});
        let patch = Patch::Strategic(json!({"webhooks": webhooks.iter().map(set).collect::<Vec<_>>()}));
        let options = PatchParams { field_manager: Some("sparkquota".to_owned()), ..PatchParams::default() };
        configurations.patch_metadata(WEBHOOK_CONFIGURATION, &options, &patch).await?;
        Ok(())
    }
}
