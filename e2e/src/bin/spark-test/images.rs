//! Builds the images without a registry, from Debian's packages, this machine's Rust and Java, and PySpark's jars.

use std::path::{Path, PathBuf};
use std::process::Command;

use sparkquota_e2e::tools::{self, install_once, must, workspace};

pub const OPERATOR: &str = "localhost/sparkquota";
pub const SPARK: &str = "localhost/spark:test";
pub const PAUSE: &str = "localhost/pause:test";
const BUILDER: &str = "localhost/builder:test";
pub const SPARK_VERSION: &str = "4.3.0";
/// What Spark needs of the JDK.
const JAVA_MODULES: &str = "java.se,jdk.charsets,jdk.httpserver,jdk.incubator.vector,jdk.management,jdk.naming.dns,\
                            jdk.net,jdk.security.auth,jdk.security.jgss,jdk.unsupported,jdk.zipfs";
const LARGEST_OPERATOR_IMAGE: u64 = 25_000_000;

fn buildah() -> Command {
    let mut command = Command::new("buildah");
    command
        .arg("--root")
        .arg(tools::cache().join("images"))
        .env("BUILDAH_ISOLATION", "chroot")
        .env("TMPDIR", tools::cache());
    command
}

pub fn spark_home() -> PathBuf {
    let install = |folder: &Path| {
        must(
            Command::new("pip")
                .args(["install", "--quiet", "--no-deps", &format!("pyspark=={SPARK_VERSION}"), "--target"])
                .arg(folder),
        );
        Some(())
    };
    install_once(&format!("pyspark-{SPARK_VERSION}"), install).unwrap().join("pyspark")
}

fn debian() -> PathBuf {
    let bootstrap = |root: &Path| {
        let mirrors = must(Command::new("apt-get").args(["indextargets", "--format", "$(RELEASE) $(REPO_URI)"]));
        let (release, mirror) =
            mirrors.lines().filter_map(|line| line.split_once(' ')).find(|(release, _)| !release.contains('-'))?;
        must(
            Command::new("debootstrap")
                .args(["--variant=minbase", "--include=procps,gcc,libc6-dev", release])
                .arg(root)
                .arg(mirror),
        );
        std::fs::remove_dir_all(root.join("var/cache/apt")).ok()
    };
    install_once("debian", bootstrap).expect("apt knows no Debian mirror; run apt-get update")
}

fn assemble(name: &str, files: &[(&Path, &str)], config: &[&str]) {
    let container = must(buildah().args(["from", "scratch"]));
    for (source, target) in files {
        must(buildah().args(["copy", "--quiet", container.trim()]).arg(source).arg(target));
    }
    must(buildah().arg("config").args(config).arg(container.trim()));
    must(buildah().args(["commit", "--quiet", "--rm", "--disable-compression", container.trim(), name]));
}

fn export(name: &str, file: &Path) {
    must(buildah().args(["push", "--quiet", name]).arg(format!("docker-archive:{}:{name}", file.display())));
}

/// Spark's image and the sandbox's, which change only with the job's sources.
fn fixed_images() -> PathBuf {
    let sources = workspace().join("e2e/fixtures/spark");
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(
        &["Sum.java", "entrypoint.sh"].map(|file| std::fs::read(sources.join(file)).unwrap()),
        &mut hasher,
    );
    let build = |folder: &Path| {
        let (work, spark) = (tempfile::tempdir_in(tools::cache()).unwrap(), spark_home());
        let at = |name: &str| work.path().join(name);
        must(
            Command::new("jlink")
                .args(["--add-modules", JAVA_MODULES, "--no-man-pages", "--no-header-files", "--output"])
                .arg(at("linked")),
        );
        // Debian's JDK links to files in /etc.
        must(Command::new("cp").arg("-aL").arg(at("linked")).arg(at("java")));
        let mut javac = Command::new("javac");
        javac
            .args(["--release=25", "-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-cp"])
            .arg(spark.join("jars/*"));
        must(javac.arg("-d").arg(at("classes")).arg(sources.join("Sum.java")));
        must(Command::new("jar").arg("cf").arg(at("sum.jar")).arg("-C").arg(at("classes")).arg("."));
        std::fs::write(at("RELEASE"), "").unwrap();
        let files = [
            (debian(), "/"),
            (at("java"), "/opt/java"),
            (spark.join("jars"), "/opt/spark/jars"),
            (spark.join("bin"), "/opt/spark/bin"),
            (at("RELEASE"), "/opt/spark/"),
            (at("sum.jar"), "/opt/spark/"),
            (sources.join("entrypoint.sh"), "/opt/"),
        ];
        let config = [r#"--entrypoint=["/opt/entrypoint.sh"]"#, "--workingdir=/tmp", "--env=PATH=/usr/bin:/bin"];
        assemble(SPARK, &files.each_ref().map(|(source, target)| (source.as_path(), *target)), &config);
        assemble(PAUSE, &[(&debian(), "/")], &[r#"--entrypoint=["/bin/sleep", "infinity"]"#]);
        assemble(
            BUILDER,
            &[(&debian(), "/")],
            &["--env=PATH=/rust/bin:/usr/bin:/bin", "--env=CARGO_HOME=/cargo", "--env=CARGO_NET_OFFLINE=true"],
        );
        std::fs::create_dir_all(folder).unwrap();
        export(SPARK, &folder.join("spark.tar"));
        export(PAUSE, &folder.join("pause.tar"));
        Some(())
    };
    install_once(&format!("spark-images-{:x}", std::hash::Hasher::finish(&hasher)), build).unwrap()
}

/// Leaves an archive of each image in `folder`.
pub fn build(folder: &Path) {
    println!("Building the images");
    let fixed = fixed_images();
    for archive in ["spark.tar", "pause.tar"] {
        std::fs::hard_link(fixed.join(archive), folder.join(archive)).unwrap();
    }
    must(Command::new(env!("CARGO")).current_dir(workspace()).args(["fetch", "--locked"]));
    let rust = must(Command::new("rustc").args(["--print", "sysroot"]));
    let cargo =
        std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let name = format!("{OPERATOR}:{}", env!("CARGO_PKG_VERSION"));
    let mut bud = buildah();
    bud.current_dir(workspace()).args([
        "build",
        "--pull=never",
        &format!("--build-arg=BUILDER={BUILDER}"),
        "--tag",
        &name,
    ]);
    must(
        bud.args([format!("--volume={}:/rust:ro", rust.trim()), format!("--volume={}:/cargo", cargo.display())])
            .arg("."),
    );
    export(&name, &folder.join("operator.tar"));
    let size = std::fs::metadata(folder.join("operator.tar")).unwrap().len();
    println!("The operator's image is {:.1} MB, uncompressed", size as f64 / 1e6);
    assert!(size < LARGEST_OPERATOR_IMAGE);
}
