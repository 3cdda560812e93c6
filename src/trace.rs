//! Carries a W3C trace context into a `tracing` span, and out of it again.

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Makes `span`, which must not have been entered yet, a child of `traceparent`.
pub fn continue_from(span: &Span, traceparent: &str) {
    if let Some(parent) = parse(traceparent) {
        // Fails when no OpenTelemetry layer is installed, which is the usual case.
        let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
    }
}

/// The current span's trace context, if it is part of an OpenTelemetry trace.
pub fn current() -> Option<String> {
    let context = Span::current().context();
    let span = context.span();
    let ids = Some(span.span_context()).filter(|ids| ids.is_valid())?;
    Some(format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), ids.trace_flags()))
}

/// The `traceparent` to hand on: the current span's, or `inherited` when nothing is exported.
pub fn outgoing(inherited: &str) -> Option<String> {
    current().or_else(|| parse(inherited).map(|_| inherited.to_owned()))
}

fn parse(traceparent: &str) -> Option<SpanContext> {
    let mut fields = traceparent.split('-');
    let mut field = |digits| {
        let is_hex = |field: &str| field.bytes().all(|byte| byte.is_ascii_hexdigit());
        fields.next().filter(|field| field.len() == digits && is_hex(field))
    };
    let (_version, trace, span, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
    let ids = SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        TraceFlags::new(u8::from_str_radix(flags, 16).ok()?),
        true,
        TraceState::NONE,
    );
    (ids.is_valid() && traceparent.bytes().all(|byte| byte.is_ascii_graphic())).then_some(ids)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    #[test]
    fn fuzzed_contexts_are_handed_on_only_if_they_fit_a_header() {
        fuzz_text!(["00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01-more"], |text| {
            assert!(outgoing(text).is_none_or(|it| http::HeaderValue::try_from(it).is_ok()));
        });
    }
}
