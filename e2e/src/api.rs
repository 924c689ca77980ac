//! One user's access to a cluster: by kubectl, by the plugin, and by plain requests.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use sparkquota_reconciler::api::{self, Failure};

use crate::objects::path_of;
use crate::{eventually, tools};

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub kubeconfig: PathBuf,
}

/// How a program ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        // The program may well stop reading early.
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn refused(self, with: &str) {
        assert!(self.code != 0 && self.err.contains(with), "expected a refusal with {with:?}: {self:?}");
    }
}

impl Api {
    /// Writes a kubeconfig, and connects with it.
    pub async fn new(file: &Path, server: &str, authority: &Path, user: Value) -> Self {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        std::fs::write(file, config.to_string()).unwrap();
        let config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file).unwrap(), &KubeConfigOptions::default()).await;
        Self { client: Client::try_from(config.unwrap()).unwrap(), kubeconfig: file.to_owned() }
    }

    /// Words are split at white space.
    pub fn run(&self, mut program: Command, words: &str, input: &str) -> Ran {
        program.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        Ran::of(program.current_dir(tools::workspace()).args(words.split_whitespace()), input.as_bytes())
    }

    pub fn kubectl(&self, words: &str) -> Ran {
        self.run(tools::command("kubectl"), words, "")
    }

    pub fn apply(&self, yaml: &str) -> Ran {
        self.run(tools::command("kubectl"), "apply -f -", yaml)
    }

    pub fn plugin(&self, words: &str) -> Ran {
        self.run(Command::new(tools::built("kubectl-sparkquota")), words, "")
    }

    /// The `items` that a command of the plugin prints as JSON.
    pub fn items(&self, words: &str) -> Vec<Value> {
        let mut printed: Value = serde_json::from_str(&self.plugin(&format!("{words} -o json")).ok()).unwrap();
        serde_json::from_value(printed["items"].take()).unwrap()
    }

    async fn request(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, Failure> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let message =
            |body: &api::Bytes| Some(serde_json::from_slice::<Value>(body).ok()?["message"].as_str()?.to_owned());
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let answer = api::send(&self.client, request, body, message).await?.collect_bytes().await?;
        Ok(serde_json::from_slice(&answer).unwrap_or_default())
    }

    /// `null` if it cannot be read.
    pub async fn get(&self, path: &str) -> Value {
        self.request(Method::GET, path, "application/json", &Value::Null).await.unwrap_or_default()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut list = self.request(Method::GET, path, "application/json", &Value::Null).await.unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub async fn post(&self, path: &str, object: &Value) -> Result<Value, Failure> {
        self.request(Method::POST, path, "application/json", object).await
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, Failure> {
        self.post(path_of(object).rsplit_once('/').unwrap().0, object).await
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.try_create(object).await.unwrap_or_else(|failure| panic!("{}: {failure}", path_of(object)))
    }

    /// A JSON merge patch.
    pub async fn try_patch(&self, path: &str, patch: Value) -> Result<Value, Failure> {
        self.request(Method::PATCH, path, api::MERGE_PATCH, &patch).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.try_patch(path, patch).await.unwrap_or_else(|failure| panic!("{path}: {failure}"))
    }

    pub async fn set_status(&self, object: &Value, status: Value) {
        self.patch(&format!("{}/status", path_of(object)), json!({"status": status})).await;
    }

    /// At once, as there is no kubelet to wait for.
    pub async fn try_delete(&self, path: &str) -> Result<Value, Failure> {
        self.request(Method::DELETE, path, "application/json", &json!({"gracePeriodSeconds": 0})).await
    }

    pub async fn delete(&self, object: &Value) {
        self.try_delete(&path_of(object)).await.unwrap();
    }

    pub async fn namespace(&self, name: &str) {
        let made = self.post("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await;
        assert!(made.as_ref().err().is_none_or(|failure| failure.is(409)), "{made:?}");
    }

    /// Creates a quota named `main`, and its namespace. If it enforces, waits until new pods are gated.
    pub async fn quota(&self, namespace: &str, spec: Value) -> Value {
        self.namespace(namespace).await;
        let quota = self.create(&crate::objects::quota(namespace, "main", spec)).await;
        if quota["spec"]["mode"] == "Enforce" {
            self.await_gate(namespace).await;
        }
        quota
    }

    pub async fn await_gate(&self, namespace: &str) {
        let (path, probe) =
            (format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), crate::objects::driver(namespace, "probe", 1));
        eventually("new pods are gated", true, async || {
            self.post(&path, &probe).await.is_ok_and(|pod| crate::objects::is_held(&pod))
        })
        .await;
    }

    pub async fn status(&self, object: &Value) -> Value {
        self.get(&path_of(object)).await["status"].take()
    }

    /// Waits until the object's status has all that `expected` has. Conditions are given as `type: "Status Reason"`.
    pub async fn expect(&self, object: &Value, expected: Value) {
        eventually(&path_of(object), expected.clone(), async || {
            let mut status = self.status(object).await;
            for condition in status["conditions"].as_array().cloned().unwrap_or_default() {
                let [kind, holds, reason] =
                    ["type", "status", "reason"].map(|field| condition[field].as_str().unwrap());
                status[kind] = format!("{holds} {reason}").into();
            }
            narrowed(&status, &expected)
        })
        .await;
    }

    /// The message of one of the object's conditions.
    pub async fn condition(&self, object: &Value, kind: &str) -> String {
        let status = self.status(object).await;
        let condition =
            status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == kind);
        condition.and_then(|condition| condition["message"].as_str()).unwrap_or_default().to_owned()
    }

    /// The operator's events about an object, oldest first, as `Reason: note`. The command at the end of each is left out.
    pub async fn events(&self, object: &Value) -> Vec<String> {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let mut events = self.list(&format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events")).await;
        events.retain(|event| {
            let about = &event["regarding"];
            event["reportingController"] == "sparkquota.io/operator"
                && about["name"] == object["metadata"]["name"]
                && about["kind"] == object["kind"]
        });
        events.sort_by_key(|event| event["eventTime"].to_string());
        events
            .iter()
            .map(|event| {
                let (note, command) = event["note"].as_str().unwrap().rsplit_once(" See: ").unwrap();
                assert!(command.starts_with("kubectl sparkquota "), "every event names the command that says more");
                format!("{}: {note}", event["reason"].as_str().unwrap())
            })
            .collect()
    }

    pub async fn is_held(&self, pod: &Value) -> bool {
        crate::objects::is_held(
            &self.request(Method::GET, &path_of(pod), "application/json", &Value::Null).await.unwrap(),
        )
    }

    pub async fn expect_released(&self, pod: &Value) {
        eventually(&format!("{} is held", path_of(pod)), false, async || self.is_held(pod).await).await;
    }
}

/// `whole`, with only the fields that `shape` has.
fn narrowed(whole: &Value, shape: &Value) -> Value {
    match (shape, whole) {
        (Value::Object(fields), _) => {
            fields.iter().map(|(name, shape)| (name.clone(), narrowed(&whole[name], shape))).collect()
        }
        (Value::Array(shapes), Value::Array(items)) if shapes.len() == items.len() => {
            items.iter().zip(shapes).map(|(item, shape)| narrowed(item, shape)).collect()
        }
        _ => whole.clone(),
    }
}
