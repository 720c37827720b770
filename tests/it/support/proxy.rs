//! Runs the real binary with a cleared environment, in a folder of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;
use toml::{Table, Value};

use super::{Exchange, Provider, Reply, Request, eventually, via, wait_until};

const CONFIG: &str = "steadfast.toml";

/// Waits in milliseconds, so that tests are quick.
const QUICK: &str = r#"
backoff = { initial = "2ms", max = "10ms" }
breaker = { cooldown = "20ms" }
"#;

/// A run of the binary that is still being set up.
pub struct Launch {
    folder: TempDir,
    command: Command,
    config: Table,
}

impl Launch {
    /// Quick waits, with `config` laid over them key by key.
    pub fn new(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_steadfast"));
        command.env_clear().current_dir(&folder).stdin(Stdio::null());
        Self { folder, command, config: Table::new() }.config(QUICK).config(config)
    }

    /// As `new`, with a default route `main` that leads to `url`.
    pub fn to(url: &str, config: &str) -> Self {
        Self::new(&format!("default_route = 'main'\nroutes.main.url = '{url}'")).config(config)
    }

    /// Lays more settings over the ones so far.
    pub fn config(mut self, config: &str) -> Self {
        merge(&mut self.config, config.parse().expect("the test's own TOML"));
        let text = self.config.to_string();
        self.config_file(text)
    }

    /// Replaces the whole configuration file with these exact bytes.
    pub fn config_file(self, content: impl AsRef<[u8]>) -> Self {
        self.file(CONFIG, content)
    }

    /// Puts a file in the working directory, beside the configuration.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it under `ulimit -n`. This forgets any variables that were set before.
    pub fn max_open_files(mut self, count: usize) -> Self {
        let script = format!(r#"ulimit -n {count} && exec "$0" "$@""#);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).arg(self.command.get_program());
        shell.env_clear().current_dir(&self.folder).stdin(Stdio::null());
        self.command = shell;
        self
    }

    /// Starts `steadfast ARGS` and does not wait. The configuration is in `steadfast.toml`.
    pub fn spawn(mut self, args: &[&str]) -> Proxy {
        let output = |name| File::create(self.folder.path().join(name)).unwrap();
        let child =
            self.command.args(args).stdout(output("stdout")).stderr(output("stderr")).spawn().unwrap();
        Proxy { child, folder: self.folder, config: self.config, remote_server: None }
    }

    /// Starts serving on a free port.
    pub fn start(mut self) -> Proxy {
        let remote_server = via::is_enabled().then(|| Box::new(self.start_remote_server()));
        if let Some(server) = &remote_server {
            self.command.env("STEADFAST_VIA", server.stdout().trim());
        }
        let mut proxy = self.spawn(&["serve", "--config", CONFIG, "--listen", "127.0.0.1:0"]);
        proxy.remote_server = remote_server;
        proxy.listening()
    }

    fn start_remote_server(&self) -> Proxy {
        let config = fs::read_to_string(self.folder.path().join(CONFIG)).unwrap();
        let server = Self::new("").config_file(via::build_remote_config(&config)).spawn(&[
            "remote",
            "--config",
            CONFIG,
            "--listen",
            "127.0.0.1:0",
            "--identity",
            "identity.toml",
        ]);
        wait_until("the remote server prints its address", || server.stdout().ends_with('\n'));
        server
    }
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

/// The running binary. Killed on drop; its log is printed if the test failed.
pub struct Proxy {
    child: Child,
    folder: TempDir,
    config: Table,
    /// Set in the `via` test target.
    remote_server: Option<Box<Proxy>>,
}

impl Proxy {
    /// Serves with a default route `main` that leads to `provider`, and `config` on top.
    pub fn to(provider: &Provider, config: &str) -> Self {
        Launch::to(&provider.url(), config).start()
    }

    /// Waits until an address is bound.
    pub fn listening(mut self) -> Self {
        wait_until("the proxy listens", || {
            assert!(self.child.try_wait().unwrap().is_none(), "the proxy exited at start");
            !self.addresses().is_empty()
        });
        self
    }

    /// Every address that the log says is served.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let in_address = |c: char| c.is_ascii_hexdigit() || ".:[]".contains(c);
        let logs = self.logs();
        let announced = logs.split("listening on http://").skip(1);
        announced.filter_map(|rest| rest[..rest.find(|c| !in_address(c))?].parse().ok()).collect()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addresses()[0])
    }

    /// Sends a request without waiting for its reply.
    pub fn open(&self, request: Request) -> Exchange {
        request.open(self.addresses()[0])
    }

    #[track_caller]
    pub fn send(&self, request: Request) -> Reply {
        self.open(request).finish()
    }

    /// Has all the requests under way at once.
    pub fn send_all(&self, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
        let exchanges: Vec<_> = requests.into_iter().map(|request| self.open(request)).collect();
        exchanges.into_iter().map(Exchange::finish).collect()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send(Request::get(target))
    }

    /// A path in the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    /// Includes the remote server's log, if there is one.
    pub fn logs(&self) -> String {
        self.output("stderr") + &self.remote_server.as_ref().map(|server| server.logs()).unwrap_or_default()
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// Waits for a log line that holds `text`, and returns it.
    #[track_caller]
    pub fn expect_log(&self, text: &str) -> String {
        wait_until(&format!("the log says {text:?}"), || self.logs().contains(text));
        self.logs().lines().find(|line| line.contains(text)).unwrap().into()
    }

    /// The sum of the series of this name that carry all these labels. There must be at least one.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.get("/metrics").expect(200).text();
        let values = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\""))))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        let Some(sum) = values.reduce(|a, b| a + b) else { panic!("no series {name} {labels:?} in\n{page}") };
        sum
    }

    /// Waits for a metric to reach a value: a request is counted a moment after its last byte.
    #[track_caller]
    pub fn expect_metric(&self, name: &str, labels: &[(&str, &str)], expected: usize) {
        if self.remote_server.is_some() && via::REMOTE_METRICS.contains(&name) {
            return;
        }
        eventually(|| self.metric(name, labels) == expected as f64);
        assert_eq!(self.metric(name, labels), expected as f64, "{name} {labels:?}");
    }

    /// Waits until this many requests to `main` have ended with one of the outcomes, as in `"ok|recovered"`.
    #[track_caller]
    pub fn expect_outcomes(&self, outcomes: &str, expected: usize) {
        let count =
            |outcome| self.metric("steadfast_requests_total", &[("route", "main"), ("outcome", outcome)]);
        let total = || outcomes.split('|').map(count).sum::<f64>() as usize;
        eventually(|| total() >= expected);
        assert_eq!(total(), expected, "requests that ended {outcomes}");
    }

    /// Lays `config` over the file's settings, replacing the file as editors do.
    pub fn edit_config(&mut self, config: &str) {
        merge(&mut self.config, config.parse().expect("the test's own TOML"));
        self.replace_config(&self.config.to_string());
    }

    pub fn replace_config(&self, content: &str) {
        fs::write(self.path("edited"), content).unwrap();
        fs::rename(self.path("edited"), self.path(CONFIG)).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, such as `TERM` or `HUP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- steadfast's log ---\n{:.6000}", self.output("stderr"));
        }
    }
}
