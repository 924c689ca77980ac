//! spark-submit's command line, and those of the scripts that call it.

use std::iter::Peekable;

use super::submit::{read_properties, read_template, stated_language};
use crate::BadValue;
use crate::spark::{Language, Submission};

/// Options that beat `--conf`, with the key that each sets.
const SIZING_OPTIONS: [(&str, &str); 8] = [
    ("--master", "spark.master"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--driver-memory", "spark.driver.memory"),
    ("--driver-cores", "spark.driver.cores"),
    ("--executor-memory", "spark.executor.memory"),
    ("--executor-cores", "spark.executor.cores"),
    ("--num-executors", "spark.executor.instances"),
    ("--name", "spark.app.name"),
];
const SWITCHES: [&str; 4] = ["--verbose", "-v", "--supervise", "--load-spark-defaults"];
const OTHER_OPTIONS: [&str; 18] = [
    "--remote",
    "--class",
    "--jars",
    "--packages",
    "--exclude-packages",
    "--repositories",
    "--py-files",
    "--files",
    "--archives",
    "--driver-java-options",
    "--driver-library-path",
    "--driver-class-path",
    "--driver-default-class-path",
    "--proxy-user",
    "--principal",
    "--keytab",
    "--queue",
    "--total-executor-cores",
];

/// Options of spark-sql, spark-shell and the Thrift server themselves.
const PROGRAMS_OPTIONS: [&str; 6] = ["--hiveconf", "--hivevar", "--define", "--database", "--silent", "--wait"];
/// spark-submit treats these main classes as it does their scripts.
const SERVER_CLASSES: [&str; 3] = [
    "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2",
    "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver",
    "org.apache.spark.sql.connect.service.SparkConnectServer",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
    Submit,
    /// It runs in client mode.
    Shell,
    /// It runs in client mode, has no main file, and gets whatever spark-submit does not know.
    Program,
}

impl Command {
    fn named(word: &str) -> Option<Self> {
        match word.rsplit('/').next()? {
            "spark-submit" | "spark2-submit" | "spark3-submit" => Some(Self::Submit),
            "pyspark" | "sparkR" => Some(Self::Shell),
            "spark-shell" | "spark-sql" | "start-thriftserver.sh" | "start-connect-server.sh" => Some(Self::Program),
            _ => None,
        }
    }
}

/// What a command line says, before any file is read.
struct Parsed<'a> {
    command: Command,
    main_file: Option<&'a str>,
    properties_file: Option<&'a str>,
    extra_properties_files: Vec<&'a str>,
    confs: Vec<(&'a str, &'a str)>,
    options: Vec<(&'a str, &'a str)>,
    remarks: Vec<String>,
}

fn bad_argument(argument: &str, problem: &str) -> BadValue {
    BadValue::new("argument", argument, problem)
}

/// `--name` of `--name` or `--name=value`.
fn option_of(word: &str) -> &str {
    word.split('=').next().unwrap_or_default()
}

fn bears_on_sizes(word: &str) -> bool {
    let option = option_of(word);
    ["--conf", "-c", "--properties-file", "--extra-properties-file"].contains(&option)
        || SIZING_OPTIONS.iter().any(|(known, _)| *known == option)
}

fn takes_a_value(option: &str) -> bool {
    bears_on_sizes(option) || OTHER_OPTIONS.contains(&option)
}

/// A setting without its `--conf`, or an option without both its hyphens.
fn is_mistyped_size(word: &str) -> bool {
    let is_setting = word.starts_with("spark.") && word.contains('=');
    is_setting
        || (!word.starts_with("--") && word != "-c" && bears_on_sizes(&format!("--{}", word.trim_start_matches('-'))))
}

/// Where the command stands. What is before it, such as `sudo -u etl`, only runs it.
fn find_command(words: &[&str]) -> Option<usize> {
    if words.first()?.starts_with('-') {
        return None;
    }
    for (at, word) in words.iter().enumerate().take_while(|(_, word)| !Language::is_told_by(word)) {
        let is_named = !word.contains('=') && Command::named(word).is_some();
        // A wrapper's option may have a value such as `pyspark`.
        let may_be_a_value = at > 0 && words[at - 1].starts_with('-') && words[at - 1] != "--";
        if is_named && (!may_be_a_value || Command::named(word) == Some(Command::Submit)) {
            return Some(at);
        }
    }
    None
}

impl<'a> Parsed<'a> {
    fn of(arguments: &'a [String]) -> Result<Self, BadValue> {
        // A command that is pasted from several lines brings their backslashes.
        let mut words: Vec<_> = arguments.iter().map(String::as_str).filter(|word| word.trim() != "\\").collect();
        let start = find_command(&words);
        let command = start.and_then(|at| Command::named(words[at])).unwrap_or(Command::Submit);
        words.drain(..start.map_or(0, |at| at + 1));

        let mut parsed = Self {
            command,
            main_file: None,
            properties_file: None,
            extra_properties_files: Vec::new(),
            confs: Vec::new(),
            options: Vec::new(),
            remarks: Vec::new(),
        };
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            if (word.contains(" --") && !word.starts_with("--")) || word.starts_with(['–', '—', '−']) {
                return Err(bad_argument(
                    word,
                    "is not one option; give each as a word of its own, with plain hyphens",
                ));
            }
            if is_mistyped_size(word) {
                // It may be a secret, so its value is left out.
                return Err(bad_argument(
                    option_of(word),
                    "would be passed over; write --conf before a setting, and -- before an option",
                ));
            }
            if word.starts_with('-') {
                parsed.take_option(word, &mut words)?;
            } else if parsed.command != Command::Program {
                parsed.take_main_file(word, words)?;
                break;
            }
        }
        Ok(parsed)
    }

    fn take_option(
        &mut self,
        word: &'a str,
        rest: &mut Peekable<impl Iterator<Item = &'a str>>,
    ) -> Result<(), BadValue> {
        let (option, joined) = match word.split_once('=') {
            Some((option, value)) if word.starts_with("--") => (option, Some(value)),
            _ => (word, None),
        };
        if SWITCHES.contains(&option) {
            return Ok(());
        }
        if !takes_a_value(option) {
            // A long option that is not the program's either is more likely a mistyped size.
            if self.command != Command::Program || (option.starts_with("--") && !PROGRAMS_OPTIONS.contains(&option)) {
                return Err(bad_argument(option, "is not an option of spark-submit"));
            }
            // A query may begin with a comment.
            rest.next_if(|value| option == "-e" || !value.starts_with('-'));
            return Ok(());
        }
        let value = joined.or_else(|| rest.next()).ok_or_else(|| bad_argument(word, "needs a value"))?;
        match option {
            "--conf" | "-c" => {
                self.confs.push(value.split_once('=').ok_or_else(|| BadValue::new(option, value, "is not key=value"))?);
            }
            "--properties-file" => self.properties_file = Some(value),
            "--extra-properties-file" => self.extra_properties_files.push(value),
            "--class" if SERVER_CLASSES.contains(&value) => self.command = Command::Program,
            _ => {
                let sizing = SIZING_OPTIONS.iter().find(|(known, _)| *known == option);
                self.options.extend(sizing.map(|(_, key)| (*key, value)));
            }
        }
        Ok(())
    }

    /// What follows the main file belongs to the application.
    fn take_main_file(&mut self, file: &'a str, mut rest: impl Iterator<Item = &'a str>) -> Result<(), BadValue> {
        self.main_file = Some(file);
        if let Some(option) = rest.find(|word| bears_on_sizes(word)).map(option_of) {
            let is_a_file = Language::is_told_by(file) || Language::is_hidden_in(file) || file.ends_with(".zip");
            if !is_a_file && file != "spark-internal" {
                let problem =
                    format!("is neither a command of Spark nor a main file, and would hide {option} after it");
                return Err(bad_argument(file, &problem));
            }
            self.remarks
                .push(format!("{option} follows the main file, so it goes to the application and not to Spark."));
        }
        if Language::is_hidden_in(file) {
            self.remarks.push("The main file is taken for a jar. Python and R get more memory overhead.".to_owned());
        }
        Ok(())
    }
}

/// From spark-submit's arguments, with or without the command. Cluster mode is assumed unless they say otherwise.
/// `read` gives the text of a properties file or pod template that they name.
pub fn submission(
    arguments: &[String],
    read: impl Fn(&str) -> Result<String, BadValue>,
) -> Result<Submission, BadValue> {
    let parsed = Parsed::of(arguments)?;
    let mut submission = Submission { remarks: parsed.remarks, ..Submission::default() };
    for file in parsed.properties_file.into_iter().chain(parsed.extra_properties_files) {
        read_properties(&read(file)?, &mut submission.settings)?;
    }
    submission.settings.extend(parsed.confs.into_iter().chain(parsed.options));

    let settings = &submission.settings;
    if let Some(master) = settings.raw("spark.master").filter(|master| !master.starts_with("k8s:")) {
        let problem = "is not k8s://…, so Spark would create no pods; leave it out to size the job for Kubernetes";
        return Err(BadValue::new("--master", master, problem));
    }
    let mode = settings.raw("spark.submit.deployMode");
    submission.client_mode = match mode {
        None => parsed.command != Command::Submit,
        Some("cluster") if parsed.command == Command::Submit => false,
        Some("cluster") => {
            return Err(BadValue::new(
                "--deploy-mode",
                "cluster",
                "is refused by Spark for a shell or a server; write client",
            ));
        }
        Some("client") => true,
        Some(other) => return Err(BadValue::new("--deploy-mode", other, "is neither client nor cluster")),
    };
    if submission.client_mode {
        submission.language = stated_language(settings);
    } else {
        submission.language = Language::of_main_file(parsed.main_file.unwrap_or_default());
        submission.remarks.extend(mode.is_none().then(|| "This is for --deploy-mode cluster.".to_owned()));
    }
    for (role, extras) in [("driver", &mut submission.driver), ("executor", &mut submission.executor)] {
        let key = format!("spark.kubernetes.{role}.podTemplateFile");
        match submission.settings.raw(&key).map(|file| file.strip_prefix("file://").unwrap_or(file)) {
            Some(url) if url.contains("://") => {
                return Err(BadValue::new(key, url, "is not a local file; name a copy of it"));
            }
            Some(file) => extras.template = read_template(&read(file)?)?,
            None => {}
        }
    }
    Ok(submission)
}
