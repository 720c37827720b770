//! `steadfast remote`: the far end of a link.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use tokio::net::TcpListener;

use super::Error;
use super::serve::Stop;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::Sources;
use crate::core::spawn;
use crate::remote::{FarEnd, Identity};
use crate::server::{give_memory_back, raise_file_limit, reload_on_change};
use crate::telemetry::log;

const DEFAULT_LISTEN: &str = "0.0.0.0:8485";

#[derive(clap::Args)]
pub struct Options {
    /// The name or IP address at which near ends reach this machine [default: one of its own addresses]
    #[arg(long)]
    host: Option<String>,
    /// Where its key and secret are kept [default: ~/.local/state/steadfast/remote-identity.toml]
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Make a new key and secret, so that the old address stops working
    #[arg(long)]
    renew: bool,
}

pub async fn remote(options: Options, mut sources: Sources, policies: Policies) -> Result<(), Error> {
    // The file's `listen` and its access rules are for `serve`. Here the secret guards the port.
    let flag = sources.overrides.iter().find(|(key, _)| key == "listen");
    let listen = flag.map_or(DEFAULT_LISTEN.to_owned(), |(_, address)| address.clone());
    sources.overrides.push(("listen".into(), "127.0.0.1:0".into()));
    sources.is_far_end = true;
    let app = App::new(sources, policies)?;
    let _log = log::to_stderr(app.snapshot().general.log_format);
    let mut stop = Stop::listen()?;
    spawn(reload_on_change(app.clone())?);
    spawn(give_memory_back());
    raise_file_limit();

    // Before the identity is touched, so that a far end which is still running keeps its own.
    let listener =
        TcpListener::bind(&listen).await.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let bound = listener.local_addr()?;
    let path = options.identity.map_or_else(Identity::usual_path, Ok)?;
    let identity = if options.renew { Identity::renew(&path) } else { Identity::open(&path) };
    let identity = identity.map_err(|error| format!("cannot use {}: {error}", path.display()))?;
    let place = match options.host {
        Some(host) if host.parse::<IpAddr>().is_err() => format!("{host}:{}", bound.port()),
        Some(host) => SocketAddr::new(host.parse()?, bound.port()).to_string(),
        None => SocketAddr::new(own_address(bound.ip())?, bound.port()).to_string(),
    };
    let address =
        identity.address(&place).map_err(|_| "--host must be a name or an IP address, with no port")?;

    let current = app.clone();
    let far_end = FarEnd::start(listener, &identity, app.far_stack(), move || current.snapshot())
        .map_err(|error| format!("cannot use {}: {error}", path.display()))?;
    tracing::info!(
        "listening on {bound}; set STEADFAST_VIA to this address at the near end, and keep it secret"
    );
    writeln!(std::io::stdout(), "{}", address.expose())?;

    stop.asked().await;
    let patience = app.snapshot().general.drain;
    tracing::info!("draining for up to {patience}; a second signal stops at once");
    tokio::select! {
        _ = tokio::time::timeout(patience.0, far_end.drain()) => {}
        () = stop.asked() => {}
    }
    Ok(())
}

/// The likeliest address for others to reach, from this machine's own interfaces.
fn own_address(bound: IpAddr) -> std::io::Result<IpAddr> {
    if !bound.is_unspecified() {
        return Ok(bound);
    }
    let is_private = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    };
    let interfaces = if_addrs::get_if_addrs()?;
    let addresses = interfaces.iter().map(if_addrs::Interface::ip);
    let best = addresses
        .filter(|address| address.is_ipv6() == bound.is_ipv6())
        .min_by_key(|address| (address.is_loopback(), is_private(address)));
    Ok(best.unwrap_or(Ipv4Addr::LOCALHOST.into()))
}
