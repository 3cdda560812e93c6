//! A URL with placeholders, which a payload can fill but never steer elsewhere.

use std::convert::Infallible;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::{
    executor::{
        TaskError,
        template::{Fields, Template, bad_field},
    },
    proto::Payload,
};

/// Everything but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a kind's requests go.
pub struct Address {
    template: Template,
    /// The URL with an ordinary value in each placeholder.
    sample: Url,
}

impl Address {
    /// Refuses anything but an HTTP URL with placeholders only in its path and query.
    pub fn parse(text: &str) -> Result<Self, String> {
        let template = Template::parse(text)?;
        let fill = |value| {
            let Ok(text) = template.render(|_| Ok::<_, Infallible>(value));
            Url::parse(&text)
        };
        const MISPLACED: &str = "a placeholder may stand only in the path or the query";
        let (sample, other) = match (fill("x"), fill("y")) {
            (Ok(sample), Ok(other)) => (sample, other),
            _ if fill("1").is_ok() => return Err(MISPLACED.into()),
            (Err(error), _) | (_, Err(error)) => return Err(format!("it is not a URL: {error}")),
        };
        let outside = |url: &Url| {
            (url[..url::Position::BeforePath].to_owned(), url.fragment().map(str::to_owned))
        };
        if outside(&sample) != outside(&other) {
            return Err(MISPLACED.into());
        }
        if !matches!(sample.scheme(), "http" | "https") {
            return Err("it must start with http:// or https://".into());
        }
        Ok(Address { template, sample })
    }

    pub fn is_https(&self) -> bool {
        self.sample.scheme() == "https"
    }

    /// The URL for one payload.
    pub fn fill(&self, payload: &Payload) -> Result<Url, TaskError> {
        if self.template.rest.is_empty() {
            return Ok(self.sample.clone());
        }
        let fields = Fields::new(payload);
        let text = self.template.render(|field| match &*fields.get(field)? {
            "." | ".." => Err(bad_field(field, "must not be . or ..")),
            value => Ok(utf8_percent_encode(value, ESCAPED).to_string()),
        })?;
        let url = Url::parse(&text).map_err(TaskError::permanent)?;
        // An empty value would turn `/contacts/{id}` into the whole collection.
        let depth = |url: &Url| url.path().split('/').filter(|part| !part.is_empty()).count();
        if depth(&url) != depth(&self.sample) {
            return Err(TaskError::permanent("the payload leaves part of the URL's path empty"));
        }
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::executor::payload;
    use crate::testing::{fuzz_text, seeded};

    #[test]
    fn a_placeholder_outside_the_path_and_query_is_refused() {
        for text in [
            "http://{a}/",
            "http://localhost{a}",
            "http://localhost:{a}/",
            "http://{a}@localhost/",
            "http://user:{a}@localhost/",
            "{a}://localhost/",
            "http://localhost/#{a}",
        ] {
            let error = Address::parse(text).err().unwrap();
            assert!(error.contains("only in the path or the query"), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_value_stays_in_its_place(value in "[./\\\\%2eE?#&=@+ \\té]{0,5}") {
            let address = Address::parse("http://localhost/a/{v}/b?q={v}").unwrap();
            let filled = address.fill(&payload::encode(&serde_json::json!({ "v": value })).unwrap());
            prop_assert_eq!(filled.is_err(), matches!(&*value, "" | "." | ".."));
            if let Ok(url) = filled {
                let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
                let path: Vec<_> = url.path_segments().unwrap().map(decode).collect();
                prop_assert_eq!(path, ["a", &value, "b"]);
                let query: Vec<_> = url.query_pairs().into_owned().collect();
                prop_assert_eq!(query, [("q".to_owned(), value)]);
            }
        }
    }

    #[test]
    fn fuzzed_values_steer_no_url_elsewhere() {
        fuzz_text!(
            ["http://localhost/a/{v}?q={v}\n../%2e", "https://u:p@h:1/{v}.{v}#f\n@"],
            |text| {
                let (template, value) = text.split_once('\n').unwrap_or((text, ""));
                let payload = payload::encode(&serde_json::json!({ "v": value })).unwrap();
                if let Ok(address) = Address::parse(template)
                    && let Ok(url) = address.fill(&payload)
                {
                    let start = ..url::Position::BeforePath;
                    assert_eq!(url[start], address.sample[start]);
                }
            }
        );
    }
}
