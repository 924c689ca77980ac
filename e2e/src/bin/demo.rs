//! Starts a real etcd and kube-apiserver, runs the operator on example workloads, and shows what it reports.

use std::io::IsTerminal;

use sparkquota_e2e::scenes::Scenes;
use sparkquota_e2e::{Cluster, Player, tools};

async fn play() {
    println!("Building the operator, and starting etcd and kube-apiserver. Pods are played: there is no kubelet.");
    let plugin = tools::built("kubectl-sparkquota");
    let cluster = Cluster::start().await;
    let operator = cluster.operator_with(&format!("{} --lease-seconds=15", cluster.webhook_flags())).await;
    let show = |caption: &str, command: &str| {
        let ran = match command.strip_prefix("kubectl sparkquota") {
            Some(words) => cluster.plugin(words),
            None => cluster.kubectl(command.trim_start_matches("kubectl")),
        };
        if !caption.is_empty() {
            println!("\n# {caption}");
        }
        print!("$ {command}\n{}{}", ran.out, ran.err);
    };
    let mut scenes = Scenes { cluster: &cluster, player: Player::new(&cluster), show };
    scenes.observe().await;
    scenes.upstream().await;
    scenes.queue().await;
    scenes.users().await;
    scenes.pool().await;
    scenes.history().await;

    let kubectl = tools::find("kubectl").unwrap();
    let [plugin, kubectl] = [&plugin, &kubectl].map(|program| program.parent().unwrap().display());
    println!(
        "\nThere is no scheduler here, so `kubectl get pods` shows a released pod as SchedulingGated. `top` tells them apart."
    );
    println!("\nTo play with it while it runs, in another terminal:\n");
    println!("  export KUBECONFIG={} PATH={plugin}:{kubectl}:$PATH", cluster.kubeconfig.display());
    println!("  kubectl get sparkquota -A --watch");
    println!("  kubectl edit sparkquota default");
    println!("  kubectl sparkquota top -A");
    println!("  kubectl sparkquota explain tuning -n research");
    println!("  kubectl edit sparkquotapool company   # raise hard.cpu to 24, and tuning starts");
    println!("  kubectl sparkquota report -A -o html > report.html");
    println!("  curl -s 127.0.0.1:{}/metrics | grep ^sparkquota_usage\n", operator.metrics_port);
    if std::io::stdin().is_terminal() || std::env::args().any(|argument| argument == "--stay") {
        println!("Ctrl-C stops everything and removes its files.");
        std::future::pending::<()>().await;
    }
    println!("There is no terminal, so it stops now. `cargo demo --stay` keeps it running.");
}

#[tokio::main]
async fn main() {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).unwrap();
    tokio::select! {
        () = play() => {}
        _ = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}
