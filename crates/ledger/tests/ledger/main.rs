//! The ledger, through its public API alone.

mod cluster;
mod hard_cases;
mod promises;
mod recount;
mod seeds;
mod shares;
mod simulation;
mod spark;
mod specs;
mod user_reports;
