//! `create_endpoint` and `update_endpoint`, and the check of what they stored.

use super::arguments::{json, optional_text, required, text};
use super::endpoint_options::Editor;
use super::{destination, stored_secrets};
use crate::config::secret_files;
use crate::pg::call::Call;
use crate::pg::transaction;
use crate::pg::units::DatabaseUnits;
use crate::pg::value::Value;
use crate::policy::endpoint::stored_options::{EndpointRow, StoredOptions};
use crate::policy::endpoint::{OPTION_NAMES, StoredEndpoint};
use crate::policy::error::{Code, Result, quote};
use crate::policy::event::check_key;
use crate::policy::options::Node;
use crate::policy::settings::Settings;
use crate::store::control::{self, as_owner};
use crate::store::{catalog, endpoints, ids};
use crate::transport::target::Target;

const MAX_ID_LENGTH: usize = 64;

fn read_id(value: Value) -> Result<String> {
    let Some(id) = optional_text(value, "id", Code::InvalidOption)? else { return Ok(ids::new_id("ep")) };
    let id = id.trim();
    if (1..=MAX_ID_LENGTH).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return Ok(id.into());
    }
    Err(Code::InvalidOption
        .error(format!("id must be 1 to {MAX_ID_LENGTH} letters, digits, _ and -"), "Leave it out to have one made."))
}

pub fn create_endpoint(call: &Call) -> Result<Value<'_>> {
    let [tenant_id, options @ .., id, legacy_signature, channels, envelope, name] = call.arguments::<25>();
    let tenant_id = text(tenant_id, "tenant_id", Code::InvalidOption)?;
    check_key(Code::InvalidOption, "tenant_id", &tenant_id)?;
    let options = OPTION_NAMES.into_iter().zip(options.into_iter().chain([legacy_signature, channels, envelope, name]));
    let options = options.map(|(name, value)| Ok((name, json(value, name)?))).collect::<Result<serde_json::Value>>()?;
    create(call, tenant_id, read_id(id)?, &destination::with_function_resolved(options)?)
}

/// For the portal, which has the options as JSON and has checked their names.
pub fn create_endpoint_from(call: &Call) -> Result<Value<'_>> {
    let [tenant_id, options] = call.arguments();
    create(call, text(tenant_id, "tenant_id", Code::InvalidOption)?, ids::new_id("ep"), &json(options, "the body")?)
}

fn create(call: &Call, tenant_id: String, id: String, options: &serde_json::Value) -> Result<Value<'static>> {
    let endpoint = StoredEndpoint { id, tenant_id, ..StoredEndpoint::default() };
    let mut editor = Editor { endpoint, replaced: Vec::new(), is_superuser: transaction::is_superuser() };
    editor.apply(options)?;
    let mut endpoint = editor.endpoint;
    endpoint.presence.created_at = transaction::now();
    let is_new = as_owner(|| {
        control::rules_for_use();
        endpoint.version = endpoint.version.take().or_else(|| Some(catalog::versions().0.pop()?.name.to_string()));
        endpoints::insert(&endpoint)
    });
    if !is_new {
        return Err(Code::AlreadyExists.error(
            format!("there is already an endpoint {}", quote(&endpoint.id)),
            "Use update_endpoint, or another id.",
        ));
    }
    Ok(call.one_row(&[
        Value::of(&endpoint.id),
        Value::of(stored_secrets::shown(endpoint.signing, &endpoint.sealed.secret)?),
    ]))
}

pub fn update_endpoint(call: &Call) -> Result<Value<'_>> {
    let [id, changes] = call.arguments();
    let id = text(id, "id", Code::InvalidOption)?;
    required::<Vec<u8>>(changes.clone(), "changes", Code::InvalidOption)?;
    let changes = json(changes, "changes")?;
    Node::new(&changes, "changes", Code::InvalidOption).only_keys(&OPTION_NAMES)?;
    if changes.get("secret").is_some_and(serde_json::Value::is_null) {
        return Err(Code::InvalidSecret
            .error("secret cannot be cleared", "Use rotate_secret to have a new one made.")
            .in_field("secret"));
    }
    let (changes, is_superuser) = (destination::with_function_resolved(changes)?, transaction::is_superuser());
    let has_changed = as_owner(|| {
        let before = endpoints::lock(&id);
        let mut editor = Editor { endpoint: before.clone(), replaced: Vec::new(), is_superuser };
        editor.apply(&changes)?;
        if editor.endpoint != before {
            endpoints::save("update_endpoint", &editor.endpoint, &editor.replaced);
        }
        Ok(editor.endpoint != before)
    });
    has_changed.map(Value::of)
}

/// Takes a row as JSON, and says what keeps the worker from using it.
pub fn endpoint_problem(call: &Call) -> Result<Value<'_>> {
    let [row] = call.arguments();
    let row = text(row, "endpoint", Code::InvalidOption)?;
    let (stored, options) =
        StoredOptions::read(EndpointRow::from_json(&row), &Settings::default().thin_fields, &DatabaseUnits);
    let unopened =
        || Target::new(&stored, transaction::now()).open(&secret_files(), None).err().map(|cause| cause.message);
    Ok(Value::of(options.fault.or_else(unopened)))
}
