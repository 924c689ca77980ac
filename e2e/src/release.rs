//! Packs built programs, and the chart, into the files of a release.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::tools::{self, must, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLUGIN: &str = "kubectl-sparkquota";
const PLUGIN_PROGRAMS: [&str; 2] = [PLUGIN, "kubectl_complete-sparkquota"];

/// As Kubernetes and krew spell it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Platform {
    pub os: &'static str,
    pub arch: &'static str,
    /// As Rust spells it.
    pub target: &'static str,
}

pub const PLATFORMS: [Platform; 4] = [
    Platform { os: "linux", arch: "amd64", target: "x86_64-unknown-linux-gnu" },
    Platform { os: "linux", arch: "arm64", target: "aarch64-unknown-linux-gnu" },
    Platform { os: "darwin", arch: "amd64", target: "x86_64-apple-darwin" },
    Platform { os: "darwin", arch: "arm64", target: "aarch64-apple-darwin" },
];

impl Platform {
    /// From `linux-arm64` and the like.
    pub fn named(name: &str) -> Option<Self> {
        PLATFORMS.into_iter().find(|it| name == format!("{}-{}", it.os, it.arch))
    }
}

pub struct Release {
    folder: PathBuf,
}

impl Release {
    /// Plugin archives that the folder has already, such as those built on a Mac, become part of it.
    pub fn in_folder(folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        Self { folder: std::path::absolute(folder).unwrap() }
    }

    pub fn plugin(&self, platform: Platform) -> PathBuf {
        self.folder.join(format!("{PLUGIN}_{VERSION}_{}_{}.tar.gz", platform.os, platform.arch))
    }

    pub fn chart(&self) -> PathBuf {
        self.folder.join(format!("sparkquota-{VERSION}.tgz"))
    }

    pub fn image(&self) -> PathBuf {
        self.folder.join(format!("sparkquota_{VERSION}_image.tar"))
    }

    /// `programs` is the folder of the executables.
    pub fn add_plugin(&self, platform: Platform, programs: &Path) {
        let mut tar = Command::new("tar");
        tar.arg("-czf").arg(self.plugin(platform)).arg("-C").arg(programs).args(PLUGIN_PROGRAMS);
        must(tar.arg("-C").arg(workspace()).arg("LICENSE"));
    }

    /// One OCI archive for all platforms. It is the Dockerfile's last stage, with each built operator in place of its first.
    pub fn add_image(&self, builds: &[(Platform, PathBuf)]) {
        let scratch = tempfile::tempdir().unwrap();
        let buildah = || {
            let mut buildah = Command::new("buildah");
            buildah
                .current_dir(workspace())
                .args(["--storage-driver=vfs", "--root"])
                .arg(scratch.path().join("images"));
            buildah.arg("--runroot").arg(scratch.path().join("run")).env("BUILDAH_ISOLATION", "chroot");
            buildah
        };
        for (platform, programs) in builds {
            let stage = scratch.path().join(platform.arch);
            std::fs::create_dir(&stage).unwrap();
            std::fs::copy(programs.join("sparkquota"), stage.join("sparkquota")).unwrap();
            let flags =
                [format!("--platform=linux/{}", platform.arch), format!("--build-context=build={}", stage.display())];
            must(buildah().args(["build", "--pull=never", "--manifest=localhost/sparkquota"]).args(flags).arg("."));
        }
        let archive = format!("oci-archive:{}:{VERSION}", self.image().display());
        must(buildah().args(["manifest", "push", "--quiet", "--all", "localhost/sparkquota", &archive]));
    }

    /// `repository` is where its image will be.
    pub fn add_chart(&self, repository: &str) {
        let scratch = tempfile::tempdir().unwrap();
        must(Command::new("cp").arg("-R").arg(workspace().join("manifests/chart")).arg(scratch.path()));
        let chart = scratch.path().join("chart");
        let values = std::fs::read_to_string(chart.join("values.yaml")).unwrap();
        let (before, after) = values.split_once("repository: sparkquota\n").expect("values.yaml names the image");
        std::fs::write(chart.join("values.yaml"), format!("{before}repository: {repository}\n{after}")).unwrap();
        must(tools::command("helm").arg("package").arg(chart).arg("--destination").arg(&self.folder));
    }

    /// The krew manifest and `SHA256SUMS`. `url` is where the files will be.
    pub fn add_index(&self, url: &str) {
        let mut platforms = Vec::new();
        for platform in PLATFORMS.into_iter().filter(|platform| self.plugin(*platform).exists()) {
            let line = self.checksum_line(&self.plugin(platform));
            let (sum, name) = line.trim().split_once("  ").unwrap();
            let selector = json!({"matchLabels": {"os": platform.os, "arch": platform.arch}});
            platforms.push(json!({"selector": selector, "uri": format!("{url}/{name}"), "sha256": sum, "bin": PLUGIN}));
        }
        let spec = json!({
            "version": format!("v{VERSION}"),
            "shortDescription": "See and explain Apache Spark usage",
            "description": "Shows who uses a SparkQuota, why a Spark job waits, and what was spent.",
            "caveats": "For completion, put kubectl_complete-sparkquota from the plugin's folder on your PATH.",
            "platforms": platforms,
        });
        let plugin = json!({"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin", "metadata": {"name": "sparkquota"}, "spec": spec});
        let manifest = self.folder.join("sparkquota.yaml");
        std::fs::write(&manifest, serde_saphyr::to_string(&plugin).unwrap()).unwrap();

        let files =
            PLATFORMS.map(|platform| self.plugin(platform)).into_iter().chain([self.chart(), self.image(), manifest]);
        let sums: String = files.filter(|file| file.exists()).map(|file| self.checksum_line(&file)).collect();
        std::fs::write(self.folder.join("SHA256SUMS"), sums).unwrap();
    }

    fn checksum_line(&self, file: &Path) -> String {
        must(Command::new("sha256sum").current_dir(&self.folder).arg(file.file_name().unwrap()))
    }
}
