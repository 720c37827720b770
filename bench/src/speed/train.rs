//! Traffic from which the compiler learns which paths are hot.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::{lane::Lane, workload::WORKLOADS};
use crate::contender::Contender;

#[derive(clap::Args)]
pub struct TrainingOptions {
    /// A binary that was built to record a profile
    #[arg(long, value_name = "FILE")]
    steadfast: PathBuf,
}

pub async fn train(options: TrainingOptions) -> Result<()> {
    let proxy = Contender::steadfast("steadfast", &options.steadfast)?;
    // The headline workloads are left out, so that their figures come from traffic that the compiler has not seen.
    for workload in WORKLOADS.iter().filter(|workload| !workload.is_headline) {
        // The code for each request runs far less often than that for each byte or event, and must still count as hot.
        let length = Duration::from_secs(if workload.is_small_call() { 15 } else { 1 });
        Lane::new(&proxy, *workload).await?.round(length).await.context(workload.name)?;
    }
    Ok(())
}
