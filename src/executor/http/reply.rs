//! What an HTTP response means for its attempt.

use std::{
    io,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use http::{
    HeaderName, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, DATE, RETRY_AFTER},
};
use mime_guess::Mime;
use reqwest::Response;
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;

use crate::{
    executor::{Context, TaskError, payload},
    limits,
    proto::{FailureReason, Payload, payload::Body},
};

const SHORTEST_SNOOZE: Duration = Duration::from_secs(1);
/// Compression that the client neither asks for nor undoes. It undoes plain `gzip` and `deflate`.
const OTHER_CODINGS: [&str; 5] = ["br", "compress", "gzip", "x-gzip", "zstd"];

/// The attempt's result, or why it has none.
pub async fn outcome(
    context: &Context,
    response: Response,
    asked_for_range: bool,
) -> Result<Payload, TaskError> {
    if !response.status().is_success() {
        return Err(failure(context, response).await);
    }
    if response.status() == StatusCode::PARTIAL_CONTENT
        && !asked_for_range
        && let Some(range) = header(&response, CONTENT_RANGE).filter(|range| is_part(range))
    {
        return Err(format!("HTTP 206 with only {range}, though no range was asked for").into());
    }
    result(context, response).await
}

/// An error of the connection. Its URL is left out, since that may hold a secret.
pub fn network_error(error: reqwest::Error) -> TaskError {
    let reason = if error.is_timeout() { FailureReason::TimedOut } else { FailureReason::Error };
    TaskError::new(reason, TaskError::from(error.without_url()).to_string())
}

async fn result(context: &Context, mut response: Response) -> Result<Payload, TaskError> {
    let content_type = content_type(context, &response);
    let body = match read(&mut response, limits::PAYLOAD_BYTES).await {
        Ok(body) => body,
        // The status says that the webhook was delivered, which is all that it is for.
        Err(error) if context.attempt.assignment.is_on_finish => {
            context.log(format_args!("taskyard: the response's body was lost: {error}"));
            return Ok(Payload::default());
        }
        Err(error) => return Err(error),
    };
    if body.len() > limits::PAYLOAD_BYTES {
        let rest = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
        let whole = AsyncReadExt::chain(&body[..], StreamReader::new(rest));
        let file = context.upload(&file_name(&content_type), whole).await?;
        return payload::encode(&serde_json::json!({
            "file": file.name, "size": file.size, "content_type": content_type,
        }));
    }
    // These bytes can pass for UTF-8 without meaning the same.
    if charset(&content_type).is_some_and(|charset| !charset.is_ascii_compatible()) {
        return Ok(Payload { body: Some(Body::Data(body.into())), content_type });
    }
    Ok(Payload::from_bytes(body, content_type))
}

async fn failure(context: &Context, mut response: Response) -> TaskError {
    let (status, assignment) = (response.status(), &context.attempt.assignment);
    if matches!(status.as_u16(), 413 | 429 | 503)
        && let Some(delay) = retry_after(&response)
    {
        let longest = assignment.max_backoff.and_then(|most| most.try_into().ok());
        return TaskError::snooze_similar(delay.min(longest.unwrap_or(delay)).max(SHORTEST_SNOOZE));
    }
    let mut message = format!("HTTP {status}");
    if status.is_redirection() {
        // Following one would send the secrets in the headers elsewhere, or take a login page for
        // success. Its body is not shown, since that usually repeats the URL.
        message += " (redirects are not followed; set url to the final address)";
    } else {
        let charset = header(&response, CONTENT_TYPE).and_then(charset);
        let body = read(&mut response, limits::ERROR_BYTES).await.unwrap_or_default();
        let (text, ..) = charset.unwrap_or(encoding_rs::UTF_8).decode(&body);
        if !text.trim().is_empty() {
            message = format!("{message}: {}", text.trim());
        }
    }
    let may_pass = match status.as_u16() {
        410 => false,
        // A webhook's receiver may answer anything while it is being deployed.
        _ if assignment.is_on_finish => true,
        // 409 is the answer while an earlier request with the same idempotency key is under way.
        408 | 409 | 421 | 425 | 429 | 500.. => true,
        _ => false,
    };
    if may_pass { message.into() } else { TaskError::permanent(message) }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}

/// The type of the body's bytes as they are read.
fn content_type(context: &Context, response: &Response) -> String {
    let codings = header(response, CONTENT_ENCODING).unwrap_or_default().to_lowercase();
    if codings.split(',').any(|coding| OTHER_CODINGS.contains(&coding.trim())) {
        context.log(format_args!("taskyard: the body is kept as it came, encoded as {codings}"));
        return "application/octet-stream".into();
    }
    let given = header(response, CONTENT_TYPE).unwrap_or_default();
    limits::cut(given.replace(char::is_control, " "), limits::TEXT_BYTES)
}

fn charset(content_type: &str) -> Option<&'static encoding_rs::Encoding> {
    let mime: Mime = content_type.parse().ok()?;
    encoding_rs::Encoding::for_label(mime.get_param("charset")?.as_str().as_bytes())
}

/// `body`, with the extension of its type if that has a well-known one.
fn file_name(content_type: &str) -> String {
    let Ok(mime) = content_type.parse::<Mime>() else { return "body".into() };
    match mime.suffix().unwrap_or(mime.subtype()).as_str() {
        "plain" => "body.txt".into(),
        name if !mime_guess::from_ext(name).is_empty() => format!("body.{name}"),
        _ => "body".into(),
    }
}

/// Whether a `Content-Range` leaves out bytes. APIs also use it with other units, for pages.
fn is_part(range: &str) -> bool {
    let Some(range) = range.strip_prefix("bytes ") else { return false };
    let whole = range.strip_prefix("0-").and_then(|rest| {
        let (last, length) = rest.split_once('/')?;
        Some(last.parse::<u64>().ok()? == length.parse::<u64>().ok()?.checked_sub(1)?)
    });
    whole != Some(true)
}

/// Reads the body, but stops as soon as it is longer than `limit`.
async fn read(response: &mut Response, limit: usize) -> Result<Vec<u8>, TaskError> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await.map_err(network_error)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Reads seconds, or a date by the clock of the server that gave it.
fn retry_after(response: &Response) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(header(response, name)?).ok();
    if let Some(then) = date(RETRY_AFTER) {
        return Some(
            then.duration_since(date(DATE).unwrap_or(SystemTime::now())).unwrap_or_default(),
        );
    }
    let seconds = header(response, RETRY_AFTER)?.parse::<f64>().ok().filter(|it| !it.is_nan())?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, limits::DURATION.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    #[test]
    fn fuzzed_headers_give_a_plain_file_name_and_a_delay_or_none() {
        let values = [
            "application/ld+json; charset=\"utf-16\"",
            "bytes 0-9/10",
            "1.5e3",
            "Sun, 06 Nov 2094 08:49:37 GMT",
        ];
        fuzz_text!(values, |value| {
            let name = file_name(value);
            assert!(name.starts_with("body") && !name.contains(['/', '\\', ' ']), "{name}");
            assert!(charset(value).is_none() || value.to_lowercase().contains("charset"));
            assert!(!is_part(value) || value.starts_with("bytes "));
            let Ok(response) = http::Response::builder().header(RETRY_AFTER, value).body("") else {
                return;
            };
            let delay = retry_after(&response.into());
            assert!(delay <= Some(limits::DURATION) || httpdate::parse_http_date(value).is_ok());
        });
    }
}
