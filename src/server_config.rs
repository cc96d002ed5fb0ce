//! The GUCs that govern the network, read into what the transport needs.

use std::sync::Arc;

use crate::pg::gucs::{self, Check, TextGuc};
use crate::transport::guard::{Guard, read_cidrs, read_hosts, read_ports};
use crate::transport::network::{NetworkConfig, read_proxy, read_proxy_auth};
use crate::transport::vault::Vault;

static ALLOW_CIDRS: TextGuc = TextGuc::new(c"hookline.allow_cidrs", c"Private address ranges that endpoints may use.");
static DENY_CIDRS: TextGuc = TextGuc::new(c"hookline.deny_cidrs", c"Address ranges that are never contacted.");
static ALLOW_HOSTS: TextGuc = TextGuc::new(c"hookline.allow_hosts", c"Hosts that may resolve to private addresses.");
static ONLY_HOSTS: TextGuc = TextGuc::new(c"hookline.only_hosts", c"If set, no other host is contacted.");
static ONLY_PORTS: TextGuc = TextGuc::new(c"hookline.only_ports", c"If set, no other port is contacted.");
static PROXY: TextGuc = TextGuc::new(c"hookline.proxy", c"The egress proxy, as http://host:port.");
static PROXY_AUTH: TextGuc = TextGuc::new(c"hookline.proxy_auth", c"The proxy's user and password, as user:file:NAME.");
static CA_FILE: TextGuc = TextGuc::new(c"hookline.ca_file", c"PEM certificates to trust beside the system's.");
static KEYS_FILE: TextGuc = TextGuc::new(c"hookline.encryption_keys_file", c"The keys that encrypt stored secrets.");
static SECRETS_DIR: TextGuc = TextGuc::new(c"hookline.secrets_dir", c"The directory that file: secrets are read from.");

macro_rules! define_checked {
    ($($guc:ident by $read:path),*) => {$({
        struct ByReading;
        impl Check for ByReading {
            fn check(text: &str) -> Result<(), String> {
                $read(text).map(drop)
            }
        }
        $guc.define_checked::<ByReading>();
    })*};
}

pub fn define_gucs() {
    define_checked!(
        ALLOW_CIDRS by read_cidrs, DENY_CIDRS by read_cidrs, ALLOW_HOSTS by read_hosts, ONLY_HOSTS by read_hosts,
        ONLY_PORTS by read_ports, PROXY by read_proxy, PROXY_AUTH by read_proxy_auth
    );
    [&CA_FILE, &KEYS_FILE, &SECRETS_DIR].into_iter().for_each(TextGuc::define_path);
    gucs::define();
}

pub fn vault() -> Vault {
    Vault { keys_file: KEYS_FILE.path(), secrets_dir: SECRETS_DIR.path() }
}

pub fn network() -> Result<NetworkConfig, String> {
    let guard = Guard {
        allow_http: gucs::ALLOW_HTTP.get(),
        allow_private_networks: gucs::ALLOW_PRIVATE_NETWORKS.get(),
        allow_cidrs: ALLOW_CIDRS.read(read_cidrs)?,
        deny_cidrs: DENY_CIDRS.read(read_cidrs)?,
        allow_hosts: ALLOW_HOSTS.read(read_hosts)?,
        only_hosts: ONLY_HOSTS.read(read_hosts)?,
        only_ports: ONLY_PORTS.read(read_ports)?,
    };
    let (proxy, proxy_auth) = (PROXY.read(read_proxy)?, PROXY_AUTH.read(read_proxy_auth)?);
    Ok(NetworkConfig { guard: Arc::new(guard), proxy, proxy_auth, ca_file: CA_FILE.path(), vault: vault() })
}
