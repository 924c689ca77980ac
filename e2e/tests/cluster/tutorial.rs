//! Runs docs/tutorial.md. A block tagged `sh` is run, and a block tagged `text` after it is what it must print.

use std::process::Command;

use sparkquota_e2e::{Cluster, eventually, tools};

/// An age or an ellipsis stands for any word.
fn shows(output: &str, expected: &str) -> bool {
    let is_any = |word: &str| word == "…" || word.strip_suffix('s').is_some_and(|age| age.parse::<u32>().is_ok());
    let expected: Vec<_> = expected.split_whitespace().collect();
    output.lines().any(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        words.len() == expected.len()
            && words.iter().zip(&expected).all(|(word, wanted)| word == wanted || is_any(wanted))
    })
}

#[tokio::test]
async fn each_command_works_and_prints_what_the_page_shows() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let programs = [tools::built("kubectl-sparkquota"), tools::find("kubectl").unwrap()];
    let [plugin, kubectl] = programs.each_ref().map(|program| program.parent().unwrap().display());
    let path = format!("{plugin}:{kubectl}:{}", std::env::var("PATH").unwrap());
    let run = |script: &str| {
        let mut bash = Command::new("bash");
        bash.env("PATH", &path).args(["-euc", script]);
        cluster.run(bash, "", "").ok()
    };

    let page = std::fs::read_to_string(tools::workspace().join("docs/tutorial.md")).unwrap();
    let mut blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).peekable();
    let mut compared = 0;
    while let Some((tag, script)) = blocks.next() {
        if tag != "sh" {
            continue;
        }
        let Some((_, expected)) = blocks.next_if(|(tag, _)| *tag == "text") else {
            run(script);
            continue;
        };
        eventually(script, None, async || {
            let output = run(script);
            let missing = expected.lines().find(|line| !line.is_empty() && !shows(&output, line));
            missing.map(|line| format!("{line}\nis not in\n{output}"))
        })
        .await;
        compared += 1;
    }
    assert!(compared >= 5);
}
