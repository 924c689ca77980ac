//! A child process that cannot outlive the harness.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

pub struct Process {
    child: Child,
    /// Kills the child when its standard input closes, which happens even if the harness is killed.
    guardian: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut guardian = Command::new("sh");
        guardian.args(["-c", "read _; kill -9 $0", &child.id().to_string()]).process_group(0);
        let guardian = guardian.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { child, guardian, log: log.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `name` is one such as `TERM`, `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        crate::tools::must(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]));
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Linux only, like the two below.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn peak_mib(&self) -> f64 {
        memory_mib(self.id(), "VmHWM:")
    }

    pub fn resident_mib(&self) -> f64 {
        memory_mib(self.id(), "VmRSS:")
    }
}

pub fn memory_mib(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

impl Drop for Process {
    fn drop(&mut self) {
        for process in [&mut self.guardian, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = if self.log.to_string_lossy().contains("operator") { 30 } else { 3 };
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(shown)..].join("\n"));
        }
    }
}

/// A free loopback port, below the range from which outgoing connections take theirs.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    let port =
        candidates.find(|port| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    given.push(port);
    port
}
