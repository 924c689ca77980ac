//! Starvation, and evictions under each policy.

use sparkquota_footprint::Role;
use sparkquota_ledger::Ordering::{Fair, Fifo};
use sparkquota_ledger::{Change, Policy, Starvation};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::Successor;
use sparkquota_simulator::describe::{Launch, Level, app, key, member, pool};
use sparkquota_simulator::uid;

/// `a` fills a pool of 20, and then `b` wants as much.
fn contested(root: Level, b: Level) -> Cluster {
    let mut cluster = Cluster::new().with(root.cpu(20)).with(member("a", "p")).with(b);
    cluster.submit(app("borrower").of("a").executors(19).grace(2));
    cluster.submit(app("owner").of("b").executors(19));
    cluster
}

fn owner() -> Level {
    member("b", "p").guaranteed(6)
}

#[test]
fn with_preemption_off_starvation_is_reported_and_nothing_is_evicted() {
    let mut cluster = contested(pool("p"), owner());
    cluster.run(25);
    let report = cluster.report("b");
    assert!(report.queue.starvation.guarantee.is_some() && report.starved == Starvation::default());

    cluster.ledger.take_changed();
    cluster.run(10);
    assert!(cluster.report("b").starved.guarantee.is_some() && cluster.ledger.take_changed() == [key("b")]);
    cluster.run(300);
    assert!(cluster.report("b").starved.fair_share.is_some() && cluster.evictions.is_empty());

    cluster.finish("borrower");
    cluster.run(4);
    assert_eq!(cluster.report("b").queue.starvation, Starvation::default());
}

#[test]
fn a_guarantee_is_restored_after_its_timeout_newest_executors_first() {
    let mut cluster = contested(pool("p").policy(Policy::Guarantee), owner());
    cluster.run(29);
    assert!(cluster.evictions.is_empty());

    cluster.run(600);
    assert_eq!(cluster.executors(["borrower", "owner"]), [13, 5]);
    assert_eq!(cluster.evicted(), (14..=19).rev().map(|id| format!("borrower-exec-{id}")).collect::<Vec<_>>());
    assert_eq!(cluster.evictions[0].2, "quota b/b needs the room to reach its guarantee");
}

#[test]
fn a_round_evicts_no_more_than_its_cap() {
    let mut cluster = contested(pool("p").policy(Policy::Guarantee).per_round(15), member("b", "p").guaranteed(14));
    cluster.run(300);
    let rounds: Vec<_> = cluster.evictions.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect();
    assert_eq!((rounds.iter().max(), rounds.iter().sum::<usize>()), (Some(&3), 14));
}

#[test]
fn the_guarantee_policy_does_not_restore_a_fair_share() {
    let mut cluster = contested(pool("p").policy(Policy::Guarantee), member("b", "p"));
    cluster.run(600);
    assert_eq!(cluster.executors(["borrower", "owner"]), [19, 0]);
}

#[test]
fn a_fair_share_is_restored_up_to_its_threshold() {
    for (percent, expected) in [(50, [13, 5]), (100, [9, 9])] {
        let root =
            pool("p").policy(Policy::FairShare).terms(|terms| terms.fair_share_threshold_percent = Some(percent));
        let mut cluster = contested(root, member("b", "p"));
        cluster.run(295);
        assert!(cluster.evictions.is_empty());

        cluster.run(900);
        assert_eq!(cluster.executors(["borrower", "owner"]), expected);
        assert_eq!(cluster.evictions[0].2, "quota b/b needs the room to reach its fair share");
    }
}

#[test]
fn the_applications_of_a_fair_quota_take_their_share_from_each_other() {
    let cases = [(Policy::FairShare, Fair, 5), (Policy::Guarantee, Fair, 0), (Policy::FairShare, Fifo, 0)];
    for (policy, ordering, expected) in cases {
        let root = pool("p").cpu(12).policy(policy).terms(|terms| terms.fair_share_threshold_percent = Some(100));
        let mut cluster = Cluster::new().with(root).with(member("etl", "p").ordering(ordering));
        cluster.submit(app("first").executors(20).grace(2));
        cluster.submit(app("second").executors(20));
        cluster.run(900);
        assert_eq!(cluster.executors(["second"]), [expected]);
        let why = "application second needs the room to reach its share of quota etl/etl";
        assert!(cluster.evictions.iter().all(|eviction| eviction.2 == why));
        assert_eq!(cluster.evictions.len(), if expected == 0 { 0 } else { 6 });
    }
}

#[test]
fn a_replacement_within_the_guarantee_does_not_take_back_the_room_freed_for_its_neighbour() {
    let mut cluster = Cluster::new().with(pool("p").cpu(11).policy(Policy::FairShare));
    cluster = cluster.with(member("etl", "p").guaranteed(7)).with(member("other", "p").guaranteed(4));
    cluster.submit(app("beside").of("other").floor(3));
    cluster.submit(app("first").executor_cpu(2).executors(3));
    cluster.submit(app("second").floor(3));
    cluster.run(400);
    assert_eq!((cluster.executors(["first", "second"]), cluster.evictions.len()), ([2, 1], 1));
}

#[test]
fn nothing_is_evicted_unless_the_claimant_will_then_fit() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10)).with(member("a", "p"));
    cluster.submit(app("borrower").of("a").executors(9).at_least(7));
    cluster = cluster.with(pool("p").cpu(10).policy(Policy::Guarantee)).with(member("b", "p").guaranteed(5));
    cluster.submit(app("owner").of("b").floor(3));
    cluster.run(120);
    assert_eq!((cluster.executors(["borrower", "owner"]), cluster.evictions.len()), ([9, 0], 0));
}

#[test]
fn an_executor_whose_release_is_under_way_does_not_make_another_one_spare() {
    let mut cluster = Cluster::new().with(pool("p").cpu(4).policy(Policy::Guarantee));
    cluster = cluster.with(member("a", "p")).with(member("b", "p").guaranteed(2));
    cluster.submit(app("borrower").of("a"));
    // The API server does not have this pod, so the watch never shows its release.
    let unanswered = app("borrower").of("a").pod(Role::Executor, uid(0, 9), cluster.now, true);
    cluster.apply(Change::Pod(Box::new(unanswered)));
    cluster.submit(app("owner").of("b"));
    cluster.run(60);
    assert_eq!((cluster.cores("a"), cluster.evictions.len()), ([3, 0, 0], 0));
}

#[test]
fn the_freed_room_is_kept_for_the_claimant() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10).policy(Policy::Guarantee));
    cluster = cluster.with(member("a", "p")).with(member("b", "p").guaranteed(4));
    cluster.submit(app("slow").of("a").executors(3).grace(20));
    cluster.submit(app("quick").of("a").executors(3).grace(1));
    cluster.scale("slow", 5);
    cluster.submit(app("owner").of("b").floor(4));
    cluster.run(60);
    assert_eq!((cluster.executors(["owner"]), cluster.evictions.len()), ([1], 4));
}

#[test]
fn no_victim_is_within_its_own_guarantee() {
    let mut cluster = Cluster::new().with(pool("p").cpu(12).policy(Policy::Guarantee)).with(member("a", "p"));
    cluster = cluster.with(member("b", "p").guaranteed(4)).with(member("c", "p").guaranteed(4));
    cluster.submit(app("borrower").of("a").executors(7));
    cluster.submit(app("within").of("c").executors(3));
    cluster.submit(app("owner").of("b").executors(3));
    cluster.run(90);
    assert_eq!(cluster.executors(["borrower", "within", "owner"]), [3, 3, 3]);
}

#[test]
fn starvation_clocks_survive_a_new_leader_that_has_settings_to_read_again() {
    for launch in [Launch::SparkApplication, Launch::Submit, Launch::Client] {
        let mut cluster = Cluster::new().with(pool("p").cpu(20).policy(Policy::Guarantee));
        cluster = cluster.with(member("a", "p")).with(owner());
        cluster.submit(app("borrower").of("a").executors(19));
        cluster.submit(app("owner").of("b").launched(launch));
        cluster.run(20);
        let clocks = cluster.report("b").queue.starvation;
        cluster.fail_over(5000, Successor::NewProcess);
        cluster.run(3);
        assert_eq!(cluster.report("b").queue.starvation, clocks, "{launch:?}");

        cluster.run(4);
        assert_eq!(cluster.executors(["owner"]), [1]);
    }
}

#[test]
fn a_long_decommissioning_is_waited_for_and_no_more_are_evicted_meanwhile() {
    let mut cluster =
        Cluster::new().with(pool("p").cpu(20).policy(Policy::Guarantee)).with(member("a", "p")).with(owner());
    cluster.submit(app("borrower").of("a").executors(19).grace(500).and(|app| app.is_decommissioned = true));
    cluster.submit(app("owner").of("b"));
    cluster.run(500);
    assert_eq!((cluster.evictions.len(), cluster.started()), (2, vec!["borrower"]));
    cluster.run(40);
    assert_eq!((cluster.evictions.len(), cluster.executors(["owner"])), (2, [1]));
}
