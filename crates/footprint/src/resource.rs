//! One kind of resource, and an amount of it.

use std::fmt;
use std::sync::Arc;

/// Millicores, bytes or a count. Inputs are cut at 2^63 and counts at 2^32, so sums never come near 2^127 and
/// subtracting undoes adding exactly.
pub type Amount = i128;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Cpu,
    Memory,
    Pods,
    Other(Arc<str>),
}

impl Resource {
    pub const BASIC: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Pods];

    pub fn named(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            other => Self::Other(other.into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::Other(name) => name,
        }
    }

    /// Whether the API server could accept the name. Any other text must not reach a stamp, a status or a label.
    pub fn is_well_named(&self) -> bool {
        let name = self.name();
        (1..=317).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self.name(), "memory" | "ephemeral-storage") || self.is_hugepages()
    }

    pub fn is_hugepages(&self) -> bool {
        self.name().starts_with("hugepages-")
    }

    /// CPU, memory, pods and devices: what jobs compete for, as opposed to scratch space.
    pub fn is_compute(&self) -> bool {
        !matches!(self, Self::Other(_)) || self.is_device()
    }

    /// Such as `nvidia.com/gpu`.
    pub fn is_device(&self) -> bool {
        self.name().contains('/')
    }

    /// A device that is shown and metered however many others a tenant names.
    pub fn is_accelerator(&self) -> bool {
        matches!(self.name(), "nvidia.com/gpu" | "amd.com/gpu" | "google.com/tpu" | "aws.amazon.com/neuron")
    }

    /// How many of our integer units make one core, byte or piece.
    pub fn scale(&self) -> Amount {
        if *self == Self::Cpu { 1000 } else { 1 }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
