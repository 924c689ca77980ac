//! Whether a running pod may be resized in place.

use sparkquota_footprint::{Resources, Uid};

use super::explain::plain_cause;
use super::message::describe_resize;
use crate::fit::{Candidate, Fit, Kept};
use crate::model::{AppId, Hold, Kind, PodKey, Request};
use crate::usage::Usage;

#[derive(Clone, Debug)]
pub struct Resize {
    pub pod: Uid,
    /// What it will request.
    pub size: Resources,
}

/// The resize as a request for more room. `None` if it needs none. A held pod queues at its new size.
fn as_request<'a>(usage: &'a Usage, resize: &Resize) -> Option<(Fit<'a>, AppId, Request)> {
    let key = PodKey::spark(resize.pod);
    let pod = usage.workloads().pods().get(key).filter(|pod| pod.state.is_charged())?;
    let quota = usage.quota_of(pod.app).filter(|quota| usage.quotas()[*quota].rules().enforce)?;
    let request = Request {
        kind: Kind::Growth,
        pod: key,
        pod_age: pod.age,
        priority: pod.shape().priority,
        app_age: pod.age,
        hold: usage.tree()[usage.quotas()[quota].level()].paused_by().map(|_| Hold::Paused),
        cost: resize.size.beyond(&pod.shape().size),
        floor_rise: Resources::ZERO,
        driver: Resources::ZERO,
        whole_minimum: None,
        floor: None,
    };
    (!request.cost.is_zero()).then(|| (Fit::new(usage, quota), pod.app, request))
}

/// `earlier` are resizes that were allowed. Each counts until the watch has shown it.
pub(crate) fn check_resize(usage: &Usage, resize: &Resize, earlier: &[Resize]) -> Result<(), String> {
    if usage.workloads().pods().get(PodKey::spark(resize.pod)).is_none() {
        return Err("the pod is not counted yet; try again.".to_owned());
    }
    let Some((fit, app, request)) = as_request(usage, resize) else { return Ok(()) };
    let others = earlier.iter().filter(|other| other.pod != resize.pod);
    let others: Vec<_> = others.filter_map(|other| as_request(usage, other)).collect();
    let mut kept = Kept::default();
    for (fit, app, request) in &others {
        fit.keep(Candidate::with(usage, *app, request), None, &mut kept);
    }
    let candidate = Candidate::with(usage, app, &request);
    fit.check(candidate, &kept)
        .map_err(|obstacle| describe_resize(&fit, candidate, &plain_cause(&fit, candidate, obstacle)))
}
