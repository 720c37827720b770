//! The resumable link, beside no proxy and the proxy alone.

mod far_end;
mod flapping;
mod healthy;
pub mod wire;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

pub use self::far_end::FarEnd;
use self::wire::{Conditions, Wire};
use crate::{
    contender::{Contender, Running, Setup},
    mock::{client::Client, provider::Provider},
};

const ROUTE: &str = "mock";

#[derive(clap::Args)]
pub struct Options {
    /// The binary to test
    #[arg(long, value_name = "FILE", default_value_os_t = crate::release_binary())]
    steadfast: PathBuf,
    /// Run one part alone
    #[arg(long)]
    only: Option<Part>,
    /// How many turns each of ten agents takes on the flapping link
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    turns: u16,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Flapping,
    Uploads,
    Cost,
}

#[derive(Clone, Copy, PartialEq)]
enum Arm {
    NoProxy,
    ProxyAlone,
    BothEnds,
}

impl Arm {
    const ALL: [Self; 3] = [Self::NoProxy, Self::ProxyAlone, Self::BothEnds];

    fn name(self) -> &'static str {
        match self {
            Self::NoProxy => "no proxy",
            Self::ProxyAlone => "proxy alone",
            Self::BothEnds => "both ends",
        }
    }
}

pub async fn run(options: Options) -> Result<()> {
    let is_wanted = |part| options.only.is_none_or(|only| only == part);
    if is_wanted(Part::Flapping) {
        flapping::run(&options).await?;
    }
    if is_wanted(Part::Uploads) {
        healthy::uploads(&options).await?;
    }
    if is_wanted(Part::Cost) {
        healthy::cost(&options).await?;
    }
    Ok(())
}

/// One agent's way to the provider, with fresh proxies on their defaults. The link is the long hop.
struct Way {
    near: Option<Running>,
    far: Option<FarEnd>,
    link: Wire,
}

impl Way {
    /// `front` is where the provider is reached.
    async fn new(
        options: &Options,
        arm: Arm,
        (provider, front): (&Provider, SocketAddr),
        conditions: Conditions,
    ) -> Result<Self> {
        let route = |address| format!("[routes.{ROUTE}]\nurl = 'http://{address}/{ROUTE}/v1'\n");
        let far = match arm {
            Arm::BothEnds => Some(FarEnd::start(&options.steadfast, &route(front)).await?),
            _ => None,
        };
        let link = Wire::to(far.as_ref().map_or(front, |far| far.address), conditions).await?;
        let settings = match &far {
            Some(far) => format!("{}[routes.{ROUTE}]\n", far.via(link.address)),
            None => route(link.address),
        };
        let setup = Setup { settings: &format!("drain = '1s'\n{settings}"), ..Setup::new(provider, &[]) };
        let near = match arm {
            Arm::NoProxy => None,
            _ => Some(Contender::steadfast("steadfast", &options.steadfast)?.start(&setup).await?),
        };
        Ok(Self { near, far, link })
    }

    fn client(&self) -> Client {
        Client::new(self.near.as_ref().map_or(self.link.address, |near| near.address))
    }

    /// The processes stop on another thread, since the link must carry their last words.
    async fn close(self) -> Result<()> {
        let Self { near, far, link: _link } = self;
        Ok(tokio::task::spawn_blocking(|| drop((near, far))).await?)
    }
}
