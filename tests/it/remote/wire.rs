//! The way between the two ends: a TCP relay that can be cut, shut, silenced and pointed elsewhere.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Mutex, MutexGuard};

const UP: usize = 0;
const DOWN: usize = 1;

#[derive(Default)]
pub struct State {
    /// `None` while new connections are closed at once.
    pub target: Option<SocketAddr>,
    /// Each connection is cut once it has carried this many bytes up, or down.
    pub cut_after: Option<usize>,
    pub connections: usize,
    pub bytes: [usize; 2],
    /// What the far end sends on connections below this number is lost.
    pub deaf_below: usize,
    /// Likewise for the near end.
    pub dumb_below: usize,
    sockets: Vec<TcpStream>,
}

#[derive(Clone)]
pub struct Wire {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Wire {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        wire.state().target = Some(target);
        let own = wire.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|near| own.join(near)));
        wire
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Cuts every connection and takes no more. Returns where they led.
    pub fn shut(&self) -> SocketAddr {
        let mut state = self.state();
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        state.target.take().unwrap()
    }

    pub fn open(&self, target: SocketAddr) {
        self.state().target = Some(target);
    }

    /// From now on the connections that exist lose all that the far end sends, and with `both_ways` the rest too.
    pub fn silence(&self, both_ways: bool) {
        let mut state = self.state();
        state.deaf_below = state.connections;
        state.dumb_below = if both_ways { state.connections } else { 0 };
    }

    fn join(&self, near: TcpStream) {
        let mut state = self.state();
        let Some(Ok(far)) = state.target.map(TcpStream::connect) else { return };
        for (from, to, way) in [(&near, &far, UP), (&far, &near, DOWN)] {
            to.set_nodelay(true).unwrap();
            let [from, to, kept] = [from, to, to].map(|socket| socket.try_clone().unwrap());
            let (wire, number) = (self.clone(), state.connections);
            thread::spawn(move || wire.pump(from, to, way, number));
            state.sockets.push(kept);
        }
        state.connections += 1;
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, way: usize, number: usize) {
        let (mut buffer, mut carried) = ([0; 8192], 0);
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            let mut state = self.state();
            if number < [state.dumb_below, state.deaf_below][way] {
                continue;
            }
            let passed = read.min(state.cut_after.unwrap_or(usize::MAX).saturating_sub(carried));
            (carried, state.bytes[way]) = (carried + passed, state.bytes[way] + passed);
            drop(state);
            if to.write_all(&buffer[..passed]).is_err() || passed < read {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }
}
