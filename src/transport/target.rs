//! An endpoint as the I/O thread needs it: where to post, what to sign with, and how to authenticate.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::destinations::publisher::Publisher;
use super::failure::{Failure, Kind};
use super::sandbox::{ENDPOINT_HEADER, Sandbox};
use super::secret_files::SecretFiles;
use crate::policy::endpoint::auth::{Auth, Credential, Tls};
use crate::policy::endpoint::headers::read_headers;
use crate::policy::endpoint::legacy_signature::LegacySignature;
use crate::policy::endpoint::sealing::{self, Keyring};
use crate::policy::endpoint::signing::{Key, Scheme};
use crate::policy::endpoint::spelling::spellings;
use crate::policy::endpoint::{Sealed, StoredEndpoint};
use crate::policy::error::{self, Code};
use crate::policy::mask::Mask;
use crate::policy::options::Node;
use crate::policy::time::Time;

/// A custom header with a shorter value, such as a number, is no secret.
const LEAST_SECRET_HEADER: usize = 4;
const USUAL_SIGNED_BYTES: usize = 96;

/// None if nothing is sealed.
type KeysText = Option<Arc<str>>;

pub struct Target {
    pub tenant: Arc<str>,
    endpoint_id: String,
    /// For a destination, its label.
    pub url: String,
    pub publisher: Option<Box<Publisher>>,
    scheme: Scheme,
    legacy_signature: Option<serde_json::Value>,
    sealed: Sealed,
    /// A key that the sealed values need, if any is sealed.
    key_id: Option<String>,
    /// Fails every attempt.
    fault: Option<String>,
    /// With the text of the keys file that opened it. Kept from the second use on, as a broadcast brings only one.
    opened: Mutex<Option<(KeysText, Arc<Opened>)>>,
    was_opened: AtomicBool,
}

enum Secret {
    Key(Key),
    File(Credential),
}

pub struct Opened {
    pub url: Url,
    pub headers: HeaderMap,
    /// The names of the endpoint's own headers, as they were given.
    pub spellings: Vec<String>,
    pub auth: Option<Auth>,
    pub tls: Tls,
    scheme: Scheme,
    legacy_signature: Option<LegacySignature>,
    /// The current one first, and then each earlier one with the end of its overlap.
    secrets: Vec<(Result<Secret, Failure>, Option<Time>)>,
    /// Made at the first response, of what needs no file.
    mask: OnceLock<Mask>,
}

fn unusable(error: impl std::fmt::Display) -> Failure {
    Kind::Config.because(error)
}

fn open_json<T>(
    keys: &Keyring,
    name: &str,
    stored: &Option<String>,
    read: fn(&Node) -> error::Result<T>,
) -> Result<Option<T>, Failure> {
    let Some(stored) = stored else { return Ok(None) };
    let value = serde_json::from_str(&keys.open(stored).map_err(unusable)?).map_err(unusable)?;
    read(&Node::new(&value, name, Code::InvalidOption)).map(Some).map_err(unusable)
}

impl Target {
    pub fn new(endpoint: &StoredEndpoint, now: Time) -> Self {
        let mut sealed = endpoint.sealed.clone();
        sealed.previous_secrets.retain(|previous| previous.expires_at > now);
        let key_id = sealed.values_mut().find_map(|stored| sealing::key_id(stored).map(String::from));
        let (publisher, legacy_signature) = (Publisher::new(endpoint).map(Box::new), endpoint.legacy_signature.clone());
        let url =
            publisher.as_ref().map(|publisher| &publisher.label).or(endpoint.url.as_ref()).cloned().unwrap_or_default();
        let tenant = endpoint.tenant_id.as_str().into();
        Self {
            tenant,
            endpoint_id: endpoint.id.clone(),
            url,
            publisher,
            scheme: endpoint.signing,
            legacy_signature,
            sealed,
            key_id,
            fault: None,
            opened: Mutex::default(),
            was_opened: AtomicBool::new(false),
        }
    }

    pub fn with_fault(self, fault: Option<String>) -> Self {
        Self { fault, ..self }
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(unusable(fault)))
    }

    pub fn is_function(&self) -> bool {
        self.publisher.as_deref().is_some_and(Publisher::is_function)
    }

    fn read_legacy_signature(&self) -> Result<Option<LegacySignature>, Failure> {
        let read = |options| LegacySignature::read(&Node::new(options, "legacy_signature", Code::InvalidOption));
        self.legacy_signature.as_ref().map(read).transpose().map_err(unusable)
    }

    /// It reads nothing that is sealed, and not the URL, which may hold a token.
    fn open_for_sandbox(&self, sandbox: &Sandbox, secret_files: &SecretFiles) -> Result<Opened, Failure> {
        let key = Key::read_for(Scheme::Hmac, &secret_files.reveal(&sandbox.secret)?).map_err(unusable)?;
        let endpoint_id = HeaderValue::try_from(&self.endpoint_id).map_err(unusable)?;
        Ok(Opened {
            url: sandbox.url.clone(),
            headers: HeaderMap::from_iter([(HeaderName::from_static(ENDPOINT_HEADER), endpoint_id)]),
            spellings: spellings(None, self.legacy_signature.as_ref(), None),
            auth: None,
            tls: Tls::default(),
            scheme: Scheme::Hmac,
            legacy_signature: self.read_legacy_signature()?,
            mask: Mask::from_iter(if let Key::Hmac(key) = &key { Some(key) } else { None }).into(),
            secrets: vec![(Ok(Secret::Key(key)), None)],
        })
    }

    pub fn open(&self, secret_files: &SecretFiles, sandbox: Option<&Sandbox>) -> Result<Arc<Opened>, Failure> {
        self.open_as_of(secret_files, sandbox, Instant::now())
    }

    /// With keys that were read no earlier than that.
    pub fn open_as_of(
        &self,
        secret_files: &SecretFiles,
        sandbox: Option<&Sandbox>,
        time: Instant,
    ) -> Result<Arc<Opened>, Failure> {
        if let Some(sandbox) = sandbox {
            return self.open_for_sandbox(sandbox, secret_files).map(Arc::new);
        }
        let keys_text = self.key_id.as_ref().map(|_| secret_files.keys_text_as_of(time));
        let mut cached = self.opened.lock().unwrap();
        if let Some((_, opened)) = cached.as_ref().filter(|(opened_with, _)| *opened_with == keys_text) {
            return Ok(opened.clone());
        }
        let keys = self.key_id.as_ref().map(|id| secret_files.keyring_for(id)).transpose()?.unwrap_or_default();
        let opened = Arc::new(self.open_with(&keys)?);
        *cached = self.was_opened.swap(true, Relaxed).then(|| (keys_text, opened.clone()));
        Ok(opened)
    }

    fn open_with(&self, keys: &Keyring) -> Result<Opened, Failure> {
        let open_secret = |stored: &String| {
            let text = keys.open(stored).map_err(unusable)?;
            match Credential::parse(&text).filter(Credential::is_file) {
                Some(file) => Ok(Secret::File(file)),
                None => Key::read_for(self.scheme, &text).map(Secret::Key).map_err(unusable),
            }
        };
        let previous =
            self.sealed.previous_secrets.iter().map(|previous| (&previous.secret, Some(previous.expires_at)));
        let json = |name, stored| open_json(keys, name, stored, |node| Ok(node.value.clone()));
        let (auth, headers) = (json("auth", &self.sealed.auth)?, json("headers", &self.sealed.headers)?);
        Ok(Opened {
            spellings: spellings(auth.as_ref(), self.legacy_signature.as_ref(), headers.as_ref()),
            url: Url::parse(&self.url).map_err(unusable)?,
            secrets: [(&self.sealed.secret, None)]
                .into_iter()
                .chain(previous)
                .map(|(stored, end)| (open_secret(stored), end))
                .collect(),
            headers: open_json(keys, "headers", &self.sealed.headers, read_headers)?.unwrap_or_default(),
            auth: open_json(keys, "auth", &self.sealed.auth, Auth::read)?,
            tls: open_json(keys, "tls", &self.sealed.tls, Tls::read)?.unwrap_or_default(),
            scheme: self.scheme,
            mask: OnceLock::new(),
            legacy_signature: self.read_legacy_signature()?,
        })
    }
}

impl Opened {
    /// The custom headers and signing secrets, which a response may repeat.
    pub fn mask(&self, secret_files: &SecretFiles) -> Cow<'_, Mask> {
        let secrets = || self.secrets.iter().filter_map(|(secret, _)| secret.as_ref().ok());
        let mut mask = Cow::Borrowed(self.mask.get_or_init(|| {
            let mut mask = Mask::from_iter(secrets().filter_map(|secret| match secret {
                Secret::Key(Key::Hmac(key)) => Some(key),
                _ => None,
            }));
            let may_be_secret = |(name, value): &(&HeaderName, &HeaderValue)| {
                value.len() >= LEAST_SECRET_HEADER && *name != http::header::ACCEPT
            };
            self.headers.iter().filter(may_be_secret).for_each(|(_, value)| mask.add_header(value.as_bytes()));
            mask
        }));
        for secret in secrets() {
            if let Secret::File(file) = secret
                && let Ok(text) = secret_files.reveal(file)
            {
                mask.to_mut().add(text.trim_start_matches("whsec_").as_bytes());
            }
        }
        mask
    }

    /// Adds the Standard Webhooks headers, and the legacy ones.
    pub fn sign(
        &self,
        headers: &mut HeaderMap,
        id: &str,
        event_type: &str,
        body: &[u8],
        secret_files: &SecretFiles,
        now: Time,
    ) -> Result<(), Failure> {
        let timestamp = now.unix_seconds().to_string();
        // The three values share one allocation.
        let (mut values, mut legacy_keys) = (String::with_capacity(USUAL_SIGNED_BYTES), Vec::new());
        values.extend([id, &timestamp]);
        let signatures_at = values.len();
        for (secret, _) in self.secrets.iter().filter(|(_, expires_at)| expires_at.is_none_or(|at| at > now)) {
            // One that cannot be opened is a fault only while it should sign.
            let key = match secret.as_ref().map_err(Clone::clone)? {
                Secret::Key(key) => key,
                Secret::File(file) => &Key::read_for(self.scheme, &secret_files.reveal(file)?).map_err(unusable)?,
            };
            values.extend((values.len() > signatures_at).then_some(' '));
            key.append_signature(id, &timestamp, body, &mut values);
            if let (Some(_), Key::Hmac(key)) = (&self.legacy_signature, key) {
                legacy_keys.push(key.clone());
            }
        }
        if let Some(legacy) = &self.legacy_signature {
            for (name, value) in legacy.headers(&legacy_keys, id, event_type, &timestamp, body) {
                headers.insert(name, HeaderValue::try_from(value).map_err(unusable)?);
            }
        }
        let values = Bytes::from(values);
        for (name, value) in [
            (const { HeaderName::from_static("webhook-id") }, values.slice(..id.len())),
            (const { HeaderName::from_static("webhook-timestamp") }, values.slice(id.len()..signatures_at)),
            (const { HeaderName::from_static("webhook-signature") }, values.slice(signatures_at..)),
        ] {
            headers.insert(name, HeaderValue::from_maybe_shared(value).map_err(unusable)?);
        }
        Ok(())
    }
}
