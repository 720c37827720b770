//! The far end's key and secret, kept in a private file so that its address survives a restart.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use rcgen::{KeyPair, PublicKeyData};
use serde::Deserialize;

use super::address::{Address, Secret, decode, encode};
use super::{random, tls};
use crate::core::folder;

const FILE_VERSION: u32 = 1;
const MAX_FILE_LEN: u64 = 16 << 10;

pub struct Identity {
    pub(super) secret: Secret,
    pub(super) key: KeyPair,
}

#[derive(Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    secret: String,
    /// PKCS #8.
    #[serde(default)]
    key: String,
}

impl Identity {
    pub fn usual_path() -> io::Result<PathBuf> {
        let no_home = || io::Error::other("there is no home folder; name a file with --identity");
        Ok(folder::state().ok_or_else(no_home)?.join("remote-identity.toml"))
    }

    /// Reads the file, or makes it if there is none.
    pub fn open(path: &Path) -> io::Result<Self> {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::renew(path),
            opened => Self::read(opened?),
        }
    }

    /// Replaces the file, so that every address given out before stops working.
    pub fn renew(path: &Path) -> io::Result<Self> {
        // Any caller can make the far end sign, and this curve is the cheapest to sign with.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let identity = Self { secret: random(), key };
        let parent = path.parent().unwrap_or(Path::new(""));
        folder::create_private(parent)?;
        // A temporary file is private from the start, and a crash leaves no half of one in place.
        let mut file = tempfile::NamedTempFile::new_in(parent)?;
        let (secret, key) = (encode(&identity.secret), encode(identity.key.serialized_der()));
        write!(file, "version = {FILE_VERSION}\nsecret = \"{secret}\"\nkey = \"{key}\"\n")?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(identity)
    }

    pub fn address(&self, host_and_port: &str) -> Result<Address, &'static str> {
        Address::new(self.secret, tls::pin(&self.key.subject_public_key_info()), host_and_port)
    }

    fn read(file: File) -> io::Result<Self> {
        let mut text = Vec::new();
        (&file).take(MAX_FILE_LEN).read_to_end(&mut text)?;
        let identity = Self::parse(&text).map_err(io::Error::other)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            if file.metadata()?.permissions().mode() & 0o077 != 0 {
                let exposed = |error| io::Error::other(format!("others can read it; chmod 600 it ({error})"));
                file.set_permissions(fs::Permissions::from_mode(0o600)).map_err(exposed)?;
            }
        }
        Ok(identity)
    }

    /// The parser's own errors are not passed on, since they quote the file.
    pub(super) fn parse(text: &[u8]) -> Result<Self, String> {
        let damaged = || "it is damaged; restore it, or make a new address with --renew".to_owned();
        let stored: Stored = toml::from_slice(text).map_err(|_| damaged())?;
        if stored.version != FILE_VERSION {
            return Err(format!(
                "it has version {}, and this steadfast reads version {FILE_VERSION}; upgrade steadfast",
                stored.version
            ));
        }
        let key = decode::<Vec<u8>>(&stored.key).and_then(|der| KeyPair::try_from(der).ok());
        decode(&stored.secret).zip(key).map(|(secret, key)| Self { secret, key }).ok_or_else(damaged)
    }
}
