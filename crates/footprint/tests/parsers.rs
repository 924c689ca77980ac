//! Quantities, and a seeded fuzzer for every parser of this crate. `FUZZ_ROUNDS` makes it run longer.

use fastrand::Rng;
use prost::Message;
use sparkquota_footprint::launcher::{KINDS, command_line, submit};
use sparkquota_footprint::pod::{Condition, Entry, Pod, Requirements, Stated};
use sparkquota_footprint::quantity::{self, Error, MAX};
use sparkquota_footprint::{PodFacts, Resource, Resources, Uid};

fn rounds() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
}

#[test]
fn quantities_are_exact_round_up_and_saturate() {
    for (text, millicores) in
        [("0.5", 500), ("1e3", 1_000_000), ("1n", 1), (".1", 100), ("2.", 2000), ("+1", 1000), ("-0", 0)]
    {
        assert_eq!(quantity::parse(&Resource::Cpu, text), Ok(millicores), "{text}");
    }
    for (text, bytes) in [
        ("1.5Gi", 3 << 29),
        ("512m", 1),
        ("9007199254740993", (1 << 53) + 1),
        ("1E", 1_000_000_000_000_000_000),
        ("8Ei", MAX),
        ("1e2000000000", MAX),
        ("1e-2000000000", 1),
        ("1.0000000000000000000000000000000000000000001", 2),
    ] {
        assert_eq!(quantity::parse(&Resource::Memory, text), Ok(bytes), "{text}");
    }
    for text in ["", "Gi", "4g", "1 Gi", "1..2", ".", "1e", "1KiB", "--1"] {
        assert_eq!(quantity::parse(&Resource::Memory, text), Err(Error::Malformed), "{text}");
    }
    assert_eq!(quantity::parse(&Resource::Cpu, "-1"), Err(Error::Negative));
}

fn amounts(rng: &mut Rng) -> Resources {
    let names = ["cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu", "amd.com/gpu"];
    let amount = |rng: &mut Rng| if rng.bool() { 0 } else { (rng.i128(0..5000) << rng.u32(0..55)).min(MAX) };
    names.into_iter().map(|name| (Resource::named(name), amount(rng))).collect()
}

#[test]
fn amounts_survive_a_stamp_and_subtracting_undoes_adding() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..rounds() {
        let (a, b) = (amounts(&mut rng), amounts(&mut rng));
        assert_eq!(Resources::from_list(&a.to_list()), Some(a.clone()));
        assert_eq!(&(&a + &b) - &b, a);
        assert_eq!(&a.beyond(&b) + &b, a.max(&b));
        assert_eq!(&a.min(&b) + &a.max(&b), &a + &b);
    }
}

fn noise(rng: &mut Rng) -> String {
    const PIECES: [&str; 30] = [
        "0",
        "1",
        "9",
        "99999999999",
        "2147483647",
        "9223372036854775807",
        ".",
        "-",
        "+",
        "e",
        "E",
        "m",
        "g",
        "p",
        "Gi",
        "Ei",
        "b",
        "i",
        " ",
        "é",
        "=",
        ",",
        "cpu",
        "${",
        "}",
        "${spark.driver.memory}",
        "true",
        "\\u",
        "\n",
        "1e308",
    ];
    (0..rng.usize(0..5)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

#[test]
fn no_text_panics_a_parser_or_gives_a_negative_amount() {
    const KEYS: [&str; 12] = [
        "driver.memory",
        "executor.memory",
        "executor.memoryOverhead",
        "executor.memoryOverheadFactor",
        "executor.cores",
        "executor.instances",
        "kubernetes.driver.request.cores",
        "memory.offHeap.size",
        "dynamicAllocation.enabled",
        "dynamicAllocation.minExecutors",
        "executor.resource.gpu.amount",
        "executor.resource.gpu.vendor",
    ];
    let mut sized = 0;
    for seed in 0..rounds() {
        let rng = &mut Rng::with_seed(seed);
        assert!(quantity::parse(&Resource::Cpu, &noise(rng)).unwrap_or(0) >= 0);
        assert!(Resources::from_list(&format!("cpu={}", noise(rng))).unwrap_or_default().cpu >= 0);
        assert!(Uid::parse(&noise(rng)).is_none_or(|uid| Uid::parse(&uid.to_string()) == Some(uid)));

        let (key, value) = (format!("spark.{}", KEYS[rng.usize(..KEYS.len())]), noise(rng));
        let mut spec = serde_json::json!({"sparkVersion": noise(rng), "sparkConf": {&key: &value}});
        spec["template"] = spec.clone();
        let object = serde_json::json!({"spec": spec}).to_string();
        let submissions = [
            submit::from_properties(&format!("{key}={value}"), &noise(rng)),
            command_line::submission(&[format!("--conf={key}={value}"), noise(rng)], |_| Ok(String::new())),
        ];
        let submitted = submissions.into_iter().flatten().flat_map(|submission| submission.estimate());
        let declared = KINDS.iter().flat_map(|kind| kind.reduce(&serde_json::from_str(&object).unwrap()).footprint);
        for footprint in submitted.map(|estimate| estimate.footprint()).chain(declared) {
            assert!(footprint.initial_size().iter().all(|(_, amount)| amount > 0), "seed {seed}");
            sized += 1;
        }
    }
    assert!(sized > rounds() / 2, "the noise must often be valid, or only the first check is fuzzed");
}

#[test]
fn no_damage_to_a_pods_bytes_panics() {
    let spec = r#"{"containers": [{"name": "spark", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}]}"#;
    let mut pod = Pod { spec: serde_json::from_str(spec).unwrap(), ..Pod::default() };
    pod.metadata.uid = Uid::default().to_string().into();
    pod.metadata.labels.push(Entry { key: "spark-role".into(), value: "driver".into() });
    let (whole, mut rng) = (pod.encode_to_vec(), Rng::with_seed(2));
    for _ in 0..rounds() {
        let mut bytes = whole.clone();
        bytes[rng.usize(..whole.len())] = rng.u8(..);
        if let Ok(Ok(facts)) = Pod::decode(bytes.as_slice()).map(|pod| PodFacts::of(&pod)) {
            assert_eq!(facts.shape.size.pods, 1);
        }
    }
}

#[test]
fn a_pod_that_is_resized_as_a_whole_is_charged_the_larger_size_unless_that_is_infeasible() {
    let cpu = |cores: &str| vec![Stated::new("cpu".into(), cores.into())];
    let requests = |cores: &str| Some(Requirements { requests: cpu(cores), ..Requirements::default() });
    for (wanted, actual, allocated, reason, charged) in [
        ("2", "4", "3", "", 4000),
        ("2", "1", "3", "", 3000),
        ("8", "4", "4", "Deferred", 8000),
        ("8", "4", "4", "Infeasible", 4000),
    ] {
        let mut pod = Pod::default();
        pod.spec.resources = requests(wanted);
        pod.status.resources = requests(actual);
        pod.status.allocated_resources = cpu(allocated);
        pod.status.conditions.push(Condition {
            kind: "PodResizePending".into(),
            status: "True".into(),
            reason: reason.into(),
        });
        assert_eq!(pod.spec.requests(&pod.status).unwrap().cpu, charged);
    }
}
