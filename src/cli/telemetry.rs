//! Logs to standard error and, when the `OTEL_*` variables ask, traces over OTLP.

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tonic::transport::ClientTlsConfig;
use tracing::Level;
use tracing_subscriber::{
    EnvFilter,
    field::RecordFields,
    filter::Targets,
    fmt::{
        self, FormatFields,
        format::{DefaultFields, Writer},
    },
    prelude::*,
};

use super::output;

/// These log statements, which can hold payloads, so a bare level in the filter does not reach them.
const QUIET: &str = "sea_orm=off,sea_orm_migration=off,sqlx=off";

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Logging {
    /// What to log: a level, or a filter such as warn,taskyard::executor=debug
    #[arg(long, env = "RUST_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
    /// How to write each line of the log
    #[arg(long, env = "TASKYARD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Escapes control characters in the log, whose fields can quote a task's text.
struct PlainFields;

impl<'a> FormatFields<'a> for PlainFields {
    fn format_fields<R: RecordFields>(
        &self,
        mut writer: Writer<'a>,
        fields: R,
    ) -> std::fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        writer.write_str(&output::plain(&text))
    }
}

/// Sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

impl Logging {
    /// Installs the process's subscriber. Call it within a Tokio runtime.
    pub fn start(&self) -> Result<Telemetry> {
        let wanted = if self.log.trim().is_empty() { "info" } else { self.log.trim() };
        let filter = EnvFilter::try_new(format!("{QUIET},{wanted}"))
            .with_context(|| format!("{wanted:?} is not a log filter"))?;
        let lines = fmt::layer().with_writer(io::stderr);
        let lines = match self.log_format {
            Format::Text if io::stderr().is_terminal() => lines.fmt_fields(PlainFields).boxed(),
            Format::Text => lines.fmt_fields(PlainFields).with_ansi(false).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let provider = wants_traces().then(provider).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("taskyard"))
                .with_filter(Targets::new().with_target("taskyard", Level::DEBUG))
        });
        tracing_subscriber::registry().with(lines.with_filter(filter)).with(traces).try_init()?;
        Ok(Telemetry(provider))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn wants_traces() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => otlp_setting("ENDPOINT").is_some(),
    }
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn exporter() -> Result<SpanExporter, ExporterBuildError> {
    let is_grpc = otlp_setting("PROTOCOL").is_some_and(|it| it.eq_ignore_ascii_case("grpc"));
    if is_grpc && otlp_setting("ENDPOINT").is_some_and(|it| !it.starts_with("http://")) {
        // By itself the gRPC exporter trusts no authority at all.
        let tls = ClientTlsConfig::new().with_native_roots();
        return SpanExporter::builder().with_tonic().with_tls_config(tls).build();
    }
    SpanExporter::builder().build()
}

fn provider() -> Result<SdkTracerProvider> {
    let exporter = exporter().context("cannot set up the export of traces")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource = match is_named {
        true => Resource::builder(),
        false => Resource::builder().with_service_name("taskyard"),
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_can_neither_act_on_the_terminal_nor_forge_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = fmt::layer().fmt_fields(PlainFields).with_writer(file.reopen().unwrap());
        let subscriber = tracing_subscriber::registry().with(lines.with_ansi(false));
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(cause = %"\u{1b}[2J\nINFO forged", "failed");
        });
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert!(log.ends_with("failed cause=\\u{1b}[2J\\nINFO forged\n"), "{log:?}");
    }
}
