//! The proxies being compared: how each is configured, started and addressed.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{
    mock::{
        client::{Call, Client, Payload, post},
        provider::Provider,
    },
    process::Process,
};

/// TensorZero's Python package holds its gateway, which picks a port of its own.
const TENSORZERO: &str = "
import os, signal, tensorzero.tensorzero as t
gateway = t._start_http_gateway(
    config_file='config', clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False)
os.symlink(gateway.base_url.split('/')[2], 'address')
signal.pause()";
const LITELLM: &str = "import litellm; litellm.run_server()";
#[rustfmt::skip]
const SMG: [&str; 15] = [
    "-m", "smg.launch_router", "--backend", "openai", "--host", "127.0.0.1", "--prometheus-host", "127.0.0.1",
    "--policy", "round_robin", "--history-backend", "none", "--log-level", "warn", "--disable-health-check",
];

#[derive(Clone)]
pub enum Contender {
    Direct,
    Nginx,
    Steadfast { name: String, binary: PathBuf },
    TensorZero { python: PathBuf },
    LiteLlm { python: PathBuf },
    Smg { python: PathBuf },
}

/// What a proxy is put in front of.
pub struct Setup<'a> {
    pub provider: &'a Provider,
    /// steadfast's routes. Each points at the provider, under a path of its own name.
    pub routes: &'a [&'a str],
    /// The rest of steadfast's configuration.
    pub settings: &'a str,
    /// nginx sets memory aside for each connection that it may get.
    pub connections: usize,
}

pub struct Running {
    pub contender: Contender,
    pub address: SocketAddr,
    pub ready_after: Duration,
    process: Option<Process>,
    folder: TempDir,
}

impl<'a> Setup<'a> {
    pub fn new(provider: &'a Provider, routes: &'a [&'a str]) -> Self {
        Self { provider, routes, settings: "", connections: 512 }
    }

    pub fn steadfast(&self) -> String {
        let origin = self.provider.origin();
        let mut config = self.settings.replace("{origin}", &origin);
        for route in self.routes {
            config += &format!("\n[routes.{route}]\nurl = \"{origin}/{route}/v1\"\n");
            config.extend(
                self.provider.identity.iter().map(|tls| format!("ca_file = {:?}\n", tls.certificate())),
            );
        }
        config
    }

    fn nginx(&self, listen: SocketAddr) -> String {
        let (scheme, trust) = match &self.provider.identity {
            Some(tls) => (
                "https",
                format!("proxy_ssl_verify on; proxy_ssl_trusted_certificate {:?};", tls.certificate()),
            ),
            None => ("http", String::new()),
        };
        include_str!("../nginx.conf")
            .replace("{connections}", &(2 * self.connections).to_string())
            .replace("{provider}", &self.provider.address.to_string())
            .replace("{listen}", &listen.to_string())
            .replace("{scheme}", scheme)
            .replace("{trust}", &trust)
    }
}

impl Contender {
    pub fn steadfast(name: &str, binary: &Path) -> Result<Self> {
        let binary =
            binary.canonicalize().with_context(|| format!("no steadfast binary at {}", binary.display()))?;
        Ok(Self::Steadfast { name: name.to_owned(), binary })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Direct => "no proxy",
            Self::Nginx => "nginx",
            Self::Steadfast { name, .. } => name,
            Self::TensorZero { .. } => "TensorZero",
            Self::LiteLlm { .. } => "LiteLLM",
            Self::Smg { .. } => "SMG",
        }
    }

    pub fn is_steadfast(&self) -> bool {
        matches!(self, Self::Steadfast { .. })
    }

    /// A gateway that rebuilds each request and answer instead of relaying its bytes.
    pub fn is_peer(&self) -> bool {
        matches!(self, Self::TensorZero { .. } | Self::LiteLlm { .. } | Self::Smg { .. })
    }

    pub async fn start(&self, setup: &Setup<'_>) -> Result<Running> {
        let folder = tempfile::tempdir()?;
        let listen = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut running = Running {
            contender: self.clone(),
            address: listen,
            ready_after: Duration::ZERO,
            process: None,
            folder,
        };
        let Some((mut command, config, health)) = self.launch(setup, listen) else {
            return Ok(Running { address: setup.provider.address, ..running });
        };
        running.configure(&config)?;
        let home = running.folder.path();
        let log = File::create(home.join("log"))?;
        // No key, proxy variable or setting of the user's may reach a contender.
        command.env_clear().env("HOME", home).env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        command.envs([("KEY_A", "sk-bench-a"), ("KEY_B", "sk-bench-b")]);
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH")?));
        command.current_dir(home).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let launched = Instant::now();
        running.process = Some(Process::spawn(&mut command)?);
        while !running.is_ready(health).await {
            let hopeful = running.is_running() && launched.elapsed() < Duration::from_secs(60);
            ensure!(hopeful, "{} did not start:\n{:.3000}", self.name(), running.log()?);
            if let Ok(address) = fs::read_link(running.folder.path().join("address")) {
                running.address = address.to_string_lossy().parse()?;
            }
            // Finer than the runtime's timer at first, then out of a slow starter's way.
            std::thread::sleep(launched.elapsed() / 50);
        }
        running.ready_after = launched.elapsed();
        Ok(running)
    }

    /// The command, the text of the file named `config`, and the health check's path if there is one.
    fn launch(&self, setup: &Setup, listen: SocketAddr) -> Option<(Command, String, Option<&'static str>)> {
        let (address, port) = (listen.to_string(), listen.port().to_string());
        let origin = setup.provider.origin();
        let base = format!("{origin}/v1");
        let (program, arguments, config, health): (&Path, &[&str], _, _) = match self {
            Self::Direct => return None,
            Self::Nginx => {
                (Path::new("nginx"), &["-p", ".", "-c", "config"], setup.nginx(listen), Some("/healthz"))
            }
            Self::Steadfast { binary, .. } => (
                binary,
                &["serve", "--config", "config", "--listen", &address],
                setup.steadfast(),
                Some("/healthz"),
            ),
            Self::TensorZero { python } => {
                let config = format!(
                    "[gateway]\nobservability.enabled = false\ndisable_pseudonymous_usage_analytics = true\n\
                     [models.mock]\nrouting = ['mock']\n[models.mock.providers.mock]\n\
                     type = 'openai'\nmodel_name = 'mock'\napi_key_location = 'none'\napi_base = '{base}'\n"
                );
                (python, &["-c", TENSORZERO], config, None)
            }
            Self::LiteLlm { python } => {
                let config = format!(
                    "model_list:\n- model_name: mock\n  \
                     litellm_params: {{model: openai/mock, api_key: sk-bench, api_base: '{base}'}}\n\
                     general_settings: {{master_key: sk-bench}}\n"
                );
                let arguments =
                    &["-c", LITELLM, "--config", "config", "--host", "127.0.0.1", "--port", &port];
                (python, &arguments.clone(), config, Some("/health/liveliness"))
            }
            Self::Smg { python } => {
                let place = ["--port", &port, "--worker-urls", &origin];
                (python, &[&SMG[..], &place].concat(), String::new(), Some("/readiness"))
            }
        };
        let mut command = Command::new(program);
        command.args(arguments);
        Some((command, config, health))
    }
}

impl Running {
    pub fn client(&self) -> Client {
        Client::new(self.address)
    }

    /// A request for `path`, or for a peer's own chat endpoint.
    pub fn call(&self, path: &str, mut body: Payload) -> Call {
        match self.contender {
            Contender::LiteLlm { .. } | Contender::Smg { .. } => post("/v1/chat/completions", body),
            Contender::TensorZero { .. } => {
                let opening = body.first_mut().first_mut();
                *opening = String::from_utf8_lossy(opening)
                    .replacen("mock", "tensorzero::model_name::mock", 1)
                    .into();
                post("/openai/v1/chat/completions", body)
            }
            _ => post(path, body),
        }
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("there is no proxy to measure")
    }

    async fn is_ready(&self, health: Option<&str>) -> bool {
        match health {
            Some(path) => self.client().get(path).await.is_ok(),
            None => tokio::net::TcpStream::connect(self.address).await.is_ok(),
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_none_or(Process::is_running)
    }

    /// Replaces the configuration file in one step, as an editor does.
    pub fn configure(&self, config: &str) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, config)?;
        Ok(fs::rename(draft, self.folder.path().join("config"))?)
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("log"))?)
    }
}

/// The other gateways that `python` can import. They may call home, so they run only where they cannot.
pub fn peers(python: &Path) -> Result<Vec<Contender>> {
    let routes = fs::read_to_string("/proc/self/net/route")?;
    if std::env::var_os("BENCH_LOOPBACK_ONLY").is_none() || routes.lines().count() > 1 {
        eprintln!("the other gateways are skipped: this is not a loopback-only network namespace");
        return Ok(Vec::new());
    }
    let find = |package: &str| {
        let script = format!(
            "import importlib.util as u, sys; u.find_spec('{package}') and print(sys.executable, end='')"
        );
        let printed = Command::new(python).args(["-c", &script]).output().map(|output| output.stdout);
        let found =
            printed.ok().and_then(|path| String::from_utf8(path).ok()).filter(|path| !path.is_empty());
        if found.is_none() {
            eprintln!("{package} is skipped: {} does not have it", python.display());
        }
        found.map(PathBuf::from)
    };
    let smg = find("smg").map(|python| Contender::Smg { python });
    let tensorzero = find("tensorzero").map(|python| Contender::TensorZero { python });
    let litellm = find("litellm").map(|python| Contender::LiteLlm { python });
    Ok([smg, tensorzero, litellm].into_iter().flatten().collect())
}
