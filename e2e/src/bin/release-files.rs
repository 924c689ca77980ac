//! Builds the files of a release. docs/releasing.md says what it needs, and how they are published.

use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use sparkquota_e2e::release::{Platform, Release};
use sparkquota_e2e::tools::workspace;

#[derive(Parser)]
struct Flags {
    /// Of linux-amd64, linux-arm64, darwin-amd64 and darwin-arm64. For macOS there is only the plugin
    #[arg(long, value_delimiter = ',', default_value = "linux-amd64,linux-arm64", value_parser = platform)]
    platforms: Vec<Platform>,
    /// Where the image will be, for the chart
    #[arg(long, default_value = "sparkquota")]
    image: String,
    /// Where the files will be, for krew. Without it: their folder
    #[arg(long)]
    url: Option<String>,
    #[arg(long, default_value = "dist")]
    out: PathBuf,
}

fn platform(name: &str) -> Result<Platform, &'static str> {
    Platform::named(name).ok_or("not one of the platforms")
}

/// Returns the folder of the executables.
fn build(platform: Platform) -> PathBuf {
    let folder = workspace().join("target/release-files");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).args(["build", "--locked", "--release", "--package=kubectl-sparkquota"]);
    cargo
        .args(["--target", platform.target, "--target-dir"])
        .arg(&folder)
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    if platform.os == "linux" {
        // Static, so that the image needs no libc and the plugin runs on any distribution.
        cargo.arg("--package=sparkquota").env("RUSTFLAGS", "-C target-feature=+crt-static");
        let processor = platform.target.split('-').next().unwrap();
        cargo.arg(format!("--config=target.{}.linker='{processor}-linux-gnu-gcc'", platform.target));
    }
    assert!(cargo.status().unwrap().success(), "cannot build for {}; see docs/releasing.md", platform.target);
    folder.join(platform.target).join("release")
}

fn main() {
    let flags = Flags::parse();
    let (release, mut for_linux) = (Release::in_folder(&flags.out), Vec::new());
    for platform in flags.platforms {
        let programs = build(platform);
        release.add_plugin(platform, &programs);
        if platform.os == "linux" {
            for_linux.push((platform, programs));
        }
    }
    if !for_linux.is_empty() {
        release.add_image(&for_linux);
        release.add_chart(&flags.image);
        let folder = format!("file://{}", std::path::absolute(&flags.out).unwrap().display());
        release.add_index(&flags.url.unwrap_or(folder));
    }
    println!("The files are in {}", flags.out.display());
}
