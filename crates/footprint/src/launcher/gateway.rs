//! Tools that submit or admit Spark, and give up on a driver that waits. docs/launchers.md has the same table.

use super::{apache, kubeflow};
use crate::Labels;

#[derive(Debug, PartialEq, Eq)]
pub struct Gateway {
    /// For a metric's label.
    pub name: &'static str,
    /// The label that it gives its drivers.
    label: &'static str,
    /// What it does, and the setting that decides it.
    pub gives_up: &'static str,
}

pub static AIRFLOW: Gateway = Gateway {
    name: "airflow",
    label: "spark_kubernetes_operator",
    gives_up: "Airflow's SparkKubernetesOperator gives up after startup_timeout_seconds, 600 by default",
};

/// The first whose label a driver has is taken, so the Spark operators come after the tools that use them.
pub static GATEWAYS: [&Gateway; 9] = [
    &AIRFLOW,
    &Gateway {
        name: "airflow-pod",
        label: "kubernetes_pod_operator",
        gives_up: "Airflow's KubernetesPodOperator gives up after schedule_timeout_seconds, 120 by default",
    },
    &Gateway {
        name: "kyuubi",
        label: "kyuubi-unique-tag",
        gives_up: "Kyuubi gives up on an engine after kyuubi.session.engine.initialize.timeout, 3 minutes by default",
    },
    &Gateway {
        name: "livy",
        label: "spark-app-tag",
        gives_up: "Livy gives up on a session after livy.rsc.server.connect.timeout, 90 s by default",
    },
    &Gateway {
        name: "jupyter",
        label: "kernel_id",
        gives_up: "Jupyter Enterprise Gateway gives up on a kernel after KERNEL_LAUNCH_TIMEOUT, 30 s by default",
    },
    &Gateway {
        name: "emr",
        label: "emr-containers.amazonaws.com/job.id",
        gives_up: "EMR on EKS gives up after job-start-timeout in emr-containers-defaults, 15 minutes by default",
    },
    &Gateway {
        name: "kueue",
        label: "kueue.x-k8s.io/managed",
        gives_up: "Kueue evicts what it admitted after waitForPodsReady.timeout, 30 minutes by default",
    },
    &Gateway {
        name: "apache",
        label: apache::APP_LABEL,
        gives_up: "Apache's operator gives up after a start timeout in applicationTimeoutConfig that is not 0",
    },
    &Gateway {
        name: "kubeflow-schedule",
        label: kubeflow::SCHEDULE_LABEL,
        gives_up: "A schedule with concurrencyPolicy: Replace deletes a run that still waits when the next is due",
    },
];

impl Gateway {
    pub fn of(labels: &Labels) -> Option<&'static Self> {
        GATEWAYS.into_iter().find(|gateway| labels.get(gateway.label).is_some())
    }
}
