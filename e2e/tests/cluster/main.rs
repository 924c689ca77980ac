//! End-to-end tests. Each starts its own etcd and kube-apiserver, and runs the operator with the chart's rights.

mod bad_input;
mod budgets;
mod certificate;
mod enforcing;
mod estimate;
mod exactness;
mod faults;
mod guards;
mod monitoring;
mod plugin;
mod pools;
mod reporting;
mod scheduling;
mod simulate;
