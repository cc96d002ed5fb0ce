//! An attempt as an OpenTelemetry span.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use prost::Message;

use crate::policy::time::Time;

/// Of a batch's sends, the first is the span's parent, and the others up to this are its links.
pub const MAX_PARENTS: usize = 32;

/// It has no URL, error text or payload: any of them may hold a secret.
pub struct Traced {
    pub traceparents: Vec<Arc<str>>,
    pub tenant: Arc<str>,
    pub endpoint_id: Arc<str>,
    pub webhook_id: Arc<str>,
    pub event_type: Arc<str>,
    pub batch_size: usize,
    pub number: i32,
    pub started_at: Time,
    pub ended_at: Time,
    pub status: Option<u16>,
    pub error_kind: Option<&'static str>,
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}

/// None if an id is all zeroes, which W3C Trace Context says is no context.
fn context(traceparent: &str) -> Option<Link> {
    let id = |place| hex::decode(traceparent.split('-').nth(place)?).ok().filter(|id| id.iter().any(|byte| *byte != 0));
    Some(Link { trace_id: id(1)?, span_id: id(2)?, ..Link::default() })
}

impl Traced {
    fn span(&self) -> Span {
        let mut contexts = self.traceparents.iter().filter_map(|traceparent| context(traceparent));
        let root = || Link { trace_id: rand::random::<[u8; 16]>().into(), ..Link::default() };
        let parent = contexts.next().unwrap_or_else(root);
        let mut attributes = vec![
            text("hookline.endpoint_id", &self.endpoint_id),
            text("hookline.tenant_id", &self.tenant),
            text("hookline.event_type", &self.event_type),
            text("hookline.webhook_id", &self.webhook_id),
            attribute("hookline.attempt", Value::IntValue(self.number.into())),
            attribute("hookline.batch_size", Value::IntValue(self.batch_size as i64)),
            attribute("hookline.ok", Value::BoolValue(self.error_kind.is_none())),
        ];
        attributes.extend(self.status.map(|code| attribute("http.response.status_code", Value::IntValue(code.into()))));
        attributes.extend(self.error_kind.map(|kind| text("error.type", kind)));
        Span {
            trace_id: parent.trace_id,
            parent_span_id: parent.span_id,
            span_id: rand::random::<[u8; 8]>().into(),
            name: "hookline.deliver".into(),
            kind: SpanKind::Client.into(),
            start_time_unix_nano: self.started_at.0 as u64 * 1000,
            end_time_unix_nano: self.ended_at.0 as u64 * 1000,
            attributes,
            links: contexts.collect(),
            status: self.error_kind.map(|kind| Status { code: StatusCode::Error.into(), message: kind.into() }),
            ..Span::default()
        }
    }
}

/// The body of an OTLP/HTTP request.
pub fn encode(attempts: &[Traced]) -> Vec<u8> {
    let version = env!("CARGO_PKG_VERSION");
    let scope = InstrumentationScope { name: "hookline".into(), version: version.into(), ..Default::default() };
    let attributes = vec![text("service.name", "hookline"), text("service.version", version)];
    let spans = attempts.iter().map(Traced::span).collect();
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    }];
    ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}
