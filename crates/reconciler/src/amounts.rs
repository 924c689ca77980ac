//! Amounts as users write them in a spec, and as a status shows them.

use std::collections::BTreeMap;

use serde_json::Value;
use sparkquota_crd::{Amounts, Figures};
use sparkquota_footprint::spark::MIB;
use sparkquota_footprint::{Amount, BadValue, Limits, MAX_RESOURCES, Resource, Resources, quantity};

/// No Spark pod is this small, and few clusters have this many megabytes.
const FEWEST_BARE_BYTES: u64 = 128 << 20;

/// Reads what it can, in units of 1 ÷ `scale`, and names the rest in `problems`.
/// The chart's admission policy refuses the same mistakes.
pub(crate) fn read(field: &str, amounts: &Amounts, scale: Amount, problems: &mut Vec<BadValue>) -> Limits {
    let mut limits = Limits::NONE;
    for (key, value) in amounts {
        let text = if let Value::String(text) = &value.0 { text.clone() } else { value.0.to_string() };
        let limit = resource(key, amounts).map_err(|problem| BadValue::new(field, key, problem)).and_then(|resource| {
            let bad = |problem| BadValue::new(format!("{field}.{key}"), &text, problem);
            let amount = amount(&resource, &text, scale).map_err(bad)?;
            problems.extend(doubt(&resource, &text, scale).map(bad));
            if let Some(other) = limits.get(&resource) {
                limits.set(&resource, other.min(amount));
                return Err(BadValue::new(field, key, format!("means the same as {resource}; keep one")));
            }
            Ok((resource, amount))
        });
        match limit {
            Ok((resource, amount)) => limits.set(&resource, amount),
            Err(problem) => problems.push(problem),
        }
    }
    limits
}

/// The resource that a key names, or what is wrong with it.
pub fn resource(key: &str, beside: &Amounts) -> Result<Resource, String> {
    let name = key.strip_prefix("requests.").unwrap_or(key);
    let resource = Resource::named(name);
    if let Some(name) = key.strip_prefix("limits.") {
        let has_request = beside.contains_key(name) || beside.contains_key(&format!("requests.{name}"));
        let advice = if has_request { "remove it".to_owned() } else { format!("write {name}") };
        return Err(format!("is a limit, and only requests are counted; {advice}"));
    }
    let is_device = name.contains('/') && !name.starts_with("count/") && !name.contains("storage.k8s.io/");
    if resource.is_well_named() && (Resource::BASIC.contains(&resource) || resource.is_bytes() || is_device) {
        return Ok(resource);
    }
    let meant = match name.to_ascii_lowercase().as_str() {
        "cpu" | "cpus" | "core" | "cores" | "vcores" => "write cpu",
        "memory" | "mem" | "ram" => "write memory",
        "pod" | "pods" | "count/pods" | "executors" => "write pods",
        "gpu" | "gpus" => "write it with its vendor, as in nvidia.com/gpu",
        count if count.starts_with("count/sparkapplications") => "write the number as spec.maxRunningApps",
        _ => "use cpu, memory, pods, ephemeral-storage, hugepages-* or a device such as nvidia.com/gpu",
    };
    Err(format!("is not a resource of pods; {meant}"))
}

fn amount(resource: &Resource, text: &str, scale: Amount) -> Result<Amount, String> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].to_ascii_uppercase();
    let meant =
        unit.get(..1).filter(|power| resource.is_bytes() && "KMGTP".contains(power) && number.parse::<f64>().is_ok());
    match (quantity::parse(resource, text), meant) {
        (Err(quantity::Error::Malformed), Some(power)) => {
            Err(format!("is not a Kubernetes quantity; write {number}{power}i"))
        }
        (Err(problem), _) => Err(problem.to_string()),
        (Ok(1..MIB), Some(_)) if text.ends_with('m') => Err(format!("is in thousandths of a byte; write {number}Mi")),
        (Ok(whole), _) if scale == 1 => {
            let is_count = !resource.is_bytes() && *resource != Resource::Cpu;
            let is_fraction = quantity::parse_scaled(text, 1000).is_ok_and(|milli| milli < whole * 1000);
            if is_count && is_fraction { Err("is not a whole number".to_owned()) } else { Ok(whole) }
        }
        (Ok(_), _) => quantity::parse_scaled(text, resource.scale() * scale).map_err(|problem| problem.to_string()),
    }
}

/// About an amount that is valid, and applies as written, but is hardly what its author meant.
fn doubt(resource: &Resource, text: &str, scale: Amount) -> Option<String> {
    let text = text.trim();
    if resource.is_bytes() {
        let bare = text.parse::<f64>().ok().filter(|_| text.bytes().all(|c| c == b'.' || c.is_ascii_digit()))?;
        return (bare > 0.0 && bare < FEWEST_BARE_BYTES as f64)
            .then(|| format!("is in bytes; add a unit, as in {text}Gi"));
    }
    // A budget may well be 1M core-hours.
    let is_of_memory = text.ends_with('i') || (text.ends_with('M') && scale == 1);
    (*resource == Resource::Cpu && is_of_memory)
        .then(|| "has a unit of memory; write cores, as in 8 or 500m".to_owned())
}

/// The resources to show: cpu, memory, pods and the limited ones always, others while there is some of them. A tenant can
/// name any number of devices, so of those only the first few are shown, and accelerators.
pub fn shown<'a>(amounts: &'a Resources, limited: &'a Limits) -> BTreeMap<&'a Resource, Amount> {
    let mut shown = all_shown(const { &Resources::ZERO }, limited);
    shown.iter_mut().for_each(|(resource, amount)| *amount = amounts.get(resource));
    for (place, (resource, amount)) in amounts.iter().enumerate() {
        if place < MAX_RESOURCES || resource.is_accelerator() {
            shown.insert(resource, amount);
        }
    }
    shown
}

/// For a meter, which bounds its own resources.
pub fn all_shown<'a>(amounts: &'a Resources, limited: &'a Limits) -> BTreeMap<&'a Resource, Amount> {
    static BASIC: [Resource; 3] = Resource::BASIC;
    let present = amounts.iter().chain(limited.iter()).map(|(resource, _)| resource);
    BASIC.iter().chain(present).map(|resource| (resource, amounts.get(resource))).collect()
}

/// `3`, or `3/8` where there is a limit.
pub fn against_limit(resource: &Resource, amounts: &Resources, limit: Option<Amount>) -> String {
    let amount = quantity::abbreviate(resource, amounts.get(resource));
    match limit {
        Some(limit) => format!("{amount}/{}", quantity::abbreviate(resource, limit)),
        None => amount,
    }
}

/// How much of one limit is taken.
pub struct Fill<'a> {
    pub resource: &'a Resource,
    pub taken: Amount,
    pub limit: Amount,
}

impl<'a> Fill<'a> {
    /// The fullest first.
    pub fn all(limits: &'a Limits, taken: &Resources) -> Vec<Self> {
        let mut all: Vec<_> =
            limits.iter().map(|(resource, limit)| Self { resource, taken: taken.get(resource), limit }).collect();
        all.sort_by(|a, b| b.part().total_cmp(&a.part()));
        all
    }

    /// 1 where it is just full.
    pub fn part(&self) -> f64 {
        if self.taken == 0 { 0.0 } else { self.taken as f64 / self.limit as f64 }
    }

    /// Rounded down.
    pub fn percent(&self) -> Amount {
        match (self.taken, self.limit) {
            (0, _) => 0,
            (_, 0) => Amount::MAX,
            (taken, limit) => taken.saturating_mul(100) / limit,
        }
    }

    /// As in `75%`.
    pub fn text(&self) -> String {
        match self.percent() {
            percent @ ..=9999 => format!("{percent}%"),
            _ => ">9999%".to_owned(),
        }
    }
}

pub fn figures<'a>(amounts: impl IntoIterator<Item = (&'a Resource, Amount)>) -> Figures {
    amounts.into_iter().map(|(resource, amount)| (resource.to_string(), quantity::format(resource, amount))).collect()
}

/// Reads [`figures`] back.
pub fn from_figures(figures: &Figures) -> Limits {
    let amount = |(name, text): (&String, &String)| {
        let resource = Some(Resource::named(name)).filter(Resource::is_well_named)?;
        quantity::parse(&resource, text).ok().map(|amount| (resource, amount))
    };
    figures.iter().filter_map(amount).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_limit_comes_first_however_little_is_taken() {
        let limits: Limits =
            [(Resource::Cpu, 1000), (Resource::Memory, 1000), (Resource::Pods, 0)].into_iter().collect();
        let shown = |pods| {
            let taken = [(Resource::Cpu, 1), (Resource::Memory, 9), (Resource::Pods, pods)].into_iter().collect();
            let fullest = Fill::all(&limits, &taken).remove(0);
            format!("{} {}", fullest.text(), fullest.resource)
        };
        assert_eq!([shown(0), shown(1)], ["0% memory", ">9999% pods"]);
    }

    #[test]
    fn a_stored_amount_in_a_doubtful_unit_is_named_and_still_applies() {
        let mut problems = Vec::new();
        let amounts = Amounts::from([("memory".to_owned(), sparkquota_crd::Amount(32.into()))]);
        let limits = read("spec.hard", &amounts, 1, &mut problems);
        assert_eq!((limits.get(&Resource::Memory), problems.len()), (Some(32), 1));
    }

    #[test]
    fn any_entry_is_either_a_limit_or_a_named_problem() {
        const KEYS: [&str; 7] = ["cpu", "memory", "pods", "requests.", "limits.", "a.io/gpu", "é"];
        const TEXTS: [&str; 12] = ["0", "1", "99999999999", ".", "-", "e", "m", "g", "Gi", "Ei", " ", "é"];
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..50_000 {
            let mut noise = |pieces: &[&str], most| {
                (0..rng.usize(1..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
            };
            let amounts = Amounts::from([(noise(&KEYS, 2), sparkquota_crd::Amount(noise(&TEXTS, 4).into()))]);
            for scale in [1, sparkquota_ledger::HOUR] {
                let mut problems = Vec::new();
                let limits = read("spec.hard", &amounts, scale, &mut problems);
                problems
                    .retain(|bad| !bad.problem.starts_with("is in bytes") && !bad.problem.starts_with("has a unit"));
                assert_eq!(limits.iter().filter(|(_, amount)| *amount >= 0).count() + problems.len(), 1, "{amounts:?}");
            }
        }
    }
}
