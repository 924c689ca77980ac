//! Finds the programs that the harness runs, and installs Kubernetes' own and Prometheus once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const KUBERNETES: &str = "1.34";
const PROMETHEUS: &str = "3.5.0";

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where what is installed once is kept.
pub fn cache() -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("sparkquota")
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Runs a program to its end, and returns its output or its complaint.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("{command:?}: {}{}", text(&output.stdout), text(&output.stderr)))
    }
}

pub fn must(command: &mut Command) -> String {
    run(command).unwrap_or_else(|complaint| panic!("{complaint}"))
}

/// Installs conda-forge's packages under the cache, unless they are there. `None` without micromamba or conda.
pub fn from_conda(name: &str, packages: &[&str]) -> Option<PathBuf> {
    install_once(name, |prefix| {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)?;
        eprintln!("Installing {} into {}", packages.join(" "), prefix.display());
        let mut create = Command::new(conda);
        create
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(prefix);
        attempt(create.args(packages))
    })
    .map(|prefix| prefix.join("bin"))
}

/// Safe against another process doing the same, and against an earlier attempt that was cut short.
pub fn install_once(name: &str, install: impl FnOnce(&Path) -> Option<()>) -> Option<PathBuf> {
    std::fs::create_dir_all(cache()).unwrap();
    let lock = std::fs::File::create(cache().join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let (prefix, done) = (cache().join(name), cache().join(name).join(".installed"));
    if !done.exists() {
        let _ = std::fs::remove_dir_all(&prefix);
        install(&prefix)?;
        std::fs::write(done, "").unwrap();
    }
    Some(prefix)
}

/// Runs a step of an installation, and prints its complaint if it fails.
fn attempt(command: &mut Command) -> Option<()> {
    run(command).inspect_err(|complaint| eprintln!("{complaint}")).ok().map(drop)
}

/// The system and the processor, as Go's releases spell them.
pub fn platform() -> String {
    let os = std::env::consts::OS.replace("macos", "darwin");
    let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    format!("{os}-{arch}")
}

fn download_and_unpack(url: &str, prefix: &Path) -> Option<()> {
    eprintln!("Downloading {url}");
    let archive = prefix.join("archive.tar.gz");
    attempt(Command::new("curl").args(["-fsSL", "--create-dirs", "-o"]).arg(&archive).arg(url))?;
    attempt(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(prefix))
}

fn from_envtest() -> Option<PathBuf> {
    let release = format!("envtest-v{KUBERNETES}.1");
    let releases = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
    let url = format!("{releases}/{release}/{release}-{}.tar.gz", platform());
    let prefix = install_once(&format!("envtest-{KUBERNETES}"), |prefix| download_and_unpack(&url, prefix))?;
    Some(prefix.join("controller-tools/envtest"))
}

/// Unpacks the distribution's packages under the cache. That needs no root, and starts no service.
fn prometheus_from_apt() -> Option<PathBuf> {
    on_path("apt-get")?;
    let prefix = install_once("prometheus-apt", |prefix| {
        eprintln!("Installing Prometheus into {}", prefix.display());
        std::fs::create_dir_all(prefix.join("lists/partial")).ok()?;
        let apt = || {
            let mut apt = Command::new("apt-get");
            apt.current_dir(prefix).arg("-qq");
            apt.arg(format!("-oDir::State::Lists={}/lists", prefix.display()));
            apt.arg(format!("-oDir::Cache={}", prefix.display()));
            apt
        };
        attempt(apt().arg("update"))?;
        attempt(apt().args(["download", "prometheus"]))?;
        // Only newer distributions have promtool in a package of its own.
        let _ = run(apt().args(["download", "promtool"]));
        for entry in std::fs::read_dir(prefix).ok()?.flatten() {
            if entry.path().extension().is_some_and(|ending| ending == "deb") {
                attempt(Command::new("dpkg-deb").arg("--extract").arg(entry.path()).arg(prefix))?;
            }
        }
        Some(())
    })?;
    Some(prefix.join("usr/bin"))
}

fn prometheus_from_release() -> Option<PathBuf> {
    let release = format!("prometheus-{PROMETHEUS}.{}", platform());
    let url = format!("https://github.com/prometheus/prometheus/releases/download/v{PROMETHEUS}/{release}.tar.gz");
    Some(install_once(&release, |prefix| download_and_unpack(&url, prefix))?.join(&release))
}

/// The folder with `prometheus` and `promtool`. conda-forge's package has no `promtool`.
fn prometheus() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    FOLDER.get_or_init(|| prometheus_from_apt().or_else(prometheus_from_release)).as_deref()
}

fn assets() -> &'static Path {
    static ASSETS: OnceLock<PathBuf> = OnceLock::new();
    ASSETS.get_or_init(|| {
        let (server, client) = (format!("kubernetes-server={KUBERNETES}"), format!("kubernetes-client={KUBERNETES}"));
        let given = std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        given
            .or_else(|| from_conda(&format!("kubernetes-{KUBERNETES}"), &[&server, &client, "etcd", "kubernetes-helm"]))
            .or_else(from_envtest)
            .expect("could not install etcd, kube-apiserver and kubectl: install micromamba, or set KUBEBUILDER_ASSETS to their folder")
    })
}

pub fn find(name: &str) -> Option<PathBuf> {
    if ["prometheus", "promtool"].contains(&name) {
        return on_path(name).or_else(|| Some(prometheus()?.join(name)));
    }
    Some(assets().join(name)).filter(|file| file.is_file()).or_else(|| on_path(name))
}

pub fn command(name: &str) -> Command {
    Command::new(find(name).unwrap_or_else(|| panic!("{name} is neither in {} nor on PATH", assets().display())))
}

/// Says, past the test runner's capture, that a test did not run.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "\n*** SKIPPED {test}: {why} ***");
}

/// Whether a test can run. In CI a missing program is a failure.
pub fn have(names: &[&str]) -> bool {
    let Some(missing) = names.iter().find(|name| find(name).is_none()) else { return true };
    assert!(std::env::var_os("CI").is_none(), "{missing} must be installed in CI");
    skip(&format!("{missing} is not installed"));
    false
}

/// One of the workspace's binaries, built in the caller's own profile.
pub fn built(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let mut build = Command::new(env!("CARGO"));
        build.current_dir(workspace()).args(["build", "--workspace", "--bin=sparkquota", "--bin=kubectl-sparkquota"]);
        build.arg("--bin=kubectl_complete-sparkquota");
        // What cargo sets for the program that it runs would make this build differ from the user's own.
        let inherited = std::env::vars().map(|(name, _)| name);
        for name in inherited.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            build.env_remove(name);
        }
        build.args((!cfg!(debug_assertions)).then_some("--release"));
        // The layout of cargo's folders is its own affair, so ask it where the programs went.
        for line in must(build.arg("--message-format=json-render-diagnostics")).lines() {
            let message: serde_json::Value = serde_json::from_str(line).unwrap();
            if let Some(program) = message["executable"].as_str() {
                return Path::new(program).parent().unwrap().to_owned();
            }
        }
        panic!("{build:?} named no program");
    });
    folder.join(name)
}
