//! A gRPC status as JSON, with the HTTP status that fits it.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::proto::{ERROR_DOMAIN, JSON};

/// `google.rpc.Status`, in a pool that knows every standard detail.
static RPC_STATUS: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .expect("tonic-types ships valid descriptors");
    pool.get_message_by_name("google.rpc.Status").expect("they declare google.rpc.Status")
});

/// A status that carries one of the API's reasons.
pub(super) fn refusal(code: Code, reason: &str, message: impl Into<String>) -> Status {
    let details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, []);
    Status::with_error_details(code, message, details)
}

/// A request that cannot be read.
pub(super) fn invalid(message: impl Into<String>) -> Status {
    let message = message.into();
    let mut details = ErrorDetails::with_error_info("INVALID_FIELD", ERROR_DOMAIN, []);
    details.add_bad_request_violation("request", &message);
    Status::with_error_details(Code::InvalidArgument, message, details)
}

/// What an HTTP caller or a WebSocket is told of `status`.
pub(super) fn to_json(status: &Status) -> Value {
    let rich = DynamicMessage::decode(RPC_STATUS.clone(), status.details()).ok();
    let rich = rich.and_then(|rich| serde_json::to_value(rich).ok()).unwrap_or_default();
    json!({
        "code": status.code() as i32,
        "status": name(status.code()),
        "message": status.message(),
        "reason": status.get_details_error_info().map(|info| info.reason).unwrap_or_default(),
        "details": rich.get("details").unwrap_or(&json!([])),
    })
}

/// A failed HTTP request.
pub struct HttpError {
    http: StatusCode,
    status: Status,
}

impl HttpError {
    /// For a fault that HTTP has a more exact status for than gRPC.
    pub(super) fn new(http: StatusCode, status: Status) -> Self {
        HttpError { http, status }
    }
}

impl From<Status> for HttpError {
    fn from(status: Status) -> Self {
        HttpError::new(describe(status.code()).1, status)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let body = format!("{}\n", to_json(&self.status));
        let mut response = (self.http, [(CONTENT_TYPE, JSON)], body).into_response();
        if let Some(delay) = self.status.get_details_retry_info().and_then(|it| it.retry_delay) {
            let seconds = delay.as_secs_f64().ceil() as u64;
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if self.http == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For `protocol::translate_errors`.
        response.extensions_mut().insert(self.status);
        response
    }
}

pub(super) fn name(code: Code) -> &'static str {
    describe(code).0
}

/// A code's name, and its HTTP status as `google.rpc.Code` gives it.
fn describe(code: Code) -> (&'static str, StatusCode) {
    match code {
        Code::Ok => ("OK", StatusCode::OK),
        // 499 is not a standard status. A caller that is still there has met its deadline.
        Code::Cancelled => ("CANCELLED", StatusCode::GATEWAY_TIMEOUT),
        Code::Unknown => ("UNKNOWN", StatusCode::INTERNAL_SERVER_ERROR),
        Code::InvalidArgument => ("INVALID_ARGUMENT", StatusCode::BAD_REQUEST),
        Code::DeadlineExceeded => ("DEADLINE_EXCEEDED", StatusCode::GATEWAY_TIMEOUT),
        Code::NotFound => ("NOT_FOUND", StatusCode::NOT_FOUND),
        Code::AlreadyExists => ("ALREADY_EXISTS", StatusCode::CONFLICT),
        Code::PermissionDenied => ("PERMISSION_DENIED", StatusCode::FORBIDDEN),
        Code::ResourceExhausted => ("RESOURCE_EXHAUSTED", StatusCode::TOO_MANY_REQUESTS),
        Code::FailedPrecondition => ("FAILED_PRECONDITION", StatusCode::BAD_REQUEST),
        Code::Aborted => ("ABORTED", StatusCode::CONFLICT),
        Code::OutOfRange => ("OUT_OF_RANGE", StatusCode::BAD_REQUEST),
        Code::Unimplemented => ("UNIMPLEMENTED", StatusCode::NOT_IMPLEMENTED),
        Code::Internal => ("INTERNAL", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unavailable => ("UNAVAILABLE", StatusCode::SERVICE_UNAVAILABLE),
        Code::DataLoss => ("DATA_LOSS", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unauthenticated => ("UNAUTHENTICATED", StatusCode::UNAUTHORIZED),
    }
}
