//! A TCP relay that stands for the link: it can delay, throttle and drop, and it counts bytes.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub round_trip: Duration,
    pub drops: Option<Drops>,
}

/// They come at random, and each ends every connection.
#[derive(Clone, Copy)]
pub struct Drops {
    pub seed: u64,
    pub mean_gap: Duration,
    /// For this long afterwards, new connections fail too.
    pub outage: Duration,
    /// Connections go mute instead of being reset.
    pub are_silent: bool,
}

#[derive(Default)]
pub struct Meter {
    pub up: AtomicUsize,
    pub down: AtomicUsize,
    /// Zero is no limit.
    pub up_bytes_a_second: AtomicUsize,
}

pub struct Wire {
    pub address: SocketAddr,
    pub meter: Arc<Meter>,
    _task: AbortOnDropHandle<()>,
}

impl Wire {
    pub async fn to(target: SocketAddr, conditions: Conditions) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, meter) = (listener.local_addr()?, Arc::<Meter>::default());
        let counted = meter.clone();
        let task = tokio::spawn(async move {
            let next_drop = Mutex::new(CancellationToken::new());
            let accept = async {
                while let Ok((near, _)) = listener.accept().await {
                    let dropped = next_drop.lock().unwrap().clone();
                    tokio::spawn(join(near, target, conditions, counted.clone(), dropped));
                }
            };
            tokio::join!(accept, keep_dropping(conditions.drops, &next_drop));
        });
        Ok(Self { address, meter, _task: AbortOnDropHandle::new(task) })
    }
}

async fn keep_dropping(drops: Option<Drops>, next_drop: &Mutex<CancellationToken>) {
    let Some(drops) = drops else { return };
    let mut dice = Rng::with_seed(drops.seed);
    loop {
        sleep(drops.mean_gap.mul_f64(-(1.0 - dice.f64()).ln())).await;
        next_drop.lock().unwrap().cancel();
        sleep(drops.outage).await;
        *next_drop.lock().unwrap() = CancellationToken::new();
    }
}

async fn join(
    mut near: TcpStream,
    target: SocketAddr,
    conditions: Conditions,
    meter: Arc<Meter>,
    dropped: CancellationToken,
) -> Result<()> {
    let delay = conditions.round_trip / 2;
    // TCP's own handshake.
    sleep(conditions.round_trip).await;
    let mut far = TcpStream::connect(target).await?;
    for socket in [&near, &far] {
        socket.set_nodelay(true)?;
    }
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let no_limit = AtomicUsize::new(0);
    let both_ways = async {
        tokio::try_join!(
            carry(from_near, to_far, delay, &meter.up, &meter.up_bytes_a_second),
            carry(from_far, to_near, delay, &meter.down, &no_limit),
        )
    };
    if dropped.run_until_cancelled(both_ways).await.is_none() {
        if conditions.drops.is_some_and(|drops| drops.are_silent) {
            tokio::io::copy(&mut near, &mut tokio::io::sink()).await?;
        }
        near.set_zero_linger()?;
        far.set_zero_linger()?;
    }
    Ok(())
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
    count: &AtomicUsize,
    bytes_a_second: &AtomicUsize,
) -> Result<()> {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let (mut buffer, mut sent_by) = (vec![0; 4096], Instant::now());
        while let read @ 1.. = from.read(&mut buffer).await? {
            count.fetch_add(read, Relaxed);
            sent_by = sent_by.max(Instant::now());
            if let rate @ 1.. = bytes_a_second.load(Relaxed) {
                sent_by += Duration::from_secs_f64(read as f64 / rate as f64);
            }
            sender.send((sent_by + delay, buffer[..read].to_vec()))?;
        }
        anyhow::Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = in_flight.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(to.shutdown().await?)
    };
    tokio::try_join!(read, write).map(drop)
}
