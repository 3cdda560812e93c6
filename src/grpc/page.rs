//! Page sizes and tokens.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{limits, model::Refusal};

/// Leaves room in a reply for its token and framing.
const BYTES: usize = limits::REPLY_BYTES - (64 << 10);

/// One call of a listing. A token works only with the question that it was given for.
pub struct Page {
    pub size: usize,
    question: [u8; 8],
}

impl Page {
    pub fn new(size: i32, question: &impl std::fmt::Debug) -> Result<Page, Refusal> {
        let size = match size {
            ..0 => return Err(Refusal::invalid("page_size", "is negative")),
            0 => 50,
            size => size.min(1_000) as usize,
        };
        let hash = Sha256::digest(format!("{question:?}"));
        Ok(Page { size, question: *hash.first_chunk().expect("SHA-256 has 32 bytes") })
    }

    /// Where the page that a token asks for starts.
    pub fn cursor<C: DeserializeOwned>(&self, token: &str) -> Result<Option<C>, Refusal> {
        if token.is_empty() {
            return Ok(None);
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        let cursor = bytes
            .strip_prefix(&self.question)
            .and_then(|cursor| serde_json::from_slice(cursor).ok());
        cursor.map(Some).ok_or_else(|| {
            Refusal::invalid("page_token", "is not one that this call gave for this filter")
        })
    }

    /// Cuts `items` to a page that fits a reply, and gives the token for the next, if there is more.
    pub fn cut<T, C: Serialize>(
        &self,
        items: &mut Vec<T>,
        has_more: bool,
        bytes: impl Fn(&T) -> usize,
        cursor: impl Fn(&T) -> C,
    ) -> String {
        let count = fitting(items.iter().take(self.size).map(bytes));
        let has_more = has_more || count < items.len();
        items.truncate(count);
        let token = |last| {
            let cursor = serde_json::to_vec(&cursor(last)).expect("it is text and numbers");
            BASE64_URL_SAFE_NO_PAD.encode([&self.question[..], &cursor].concat())
        };
        items.last().filter(|_| has_more).map(token).unwrap_or_default()
    }
}

/// How many messages of these sizes go in one reply. The first always does.
pub fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |(index, size): &(usize, usize)| {
        total += size + 8;
        *index == 0 || total <= BYTES
    };
    sizes.enumerate().take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{fuzz, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_token_gives_back_its_cursor_for_its_own_question_alone(cursor: String, noise: String, tail: Vec<u8>) {
            let (page, other) = (Page::new(1, &"tasks").unwrap(), Page::new(1, &"queues").unwrap());
            let token = page.cut(&mut vec![cursor.clone()], true, |_| 0, String::clone);
            prop_assert_eq!(page.cursor::<String>(&token), Ok(Some(cursor)));
            prop_assert!(other.cursor::<String>(&token).is_err());
            prop_assert_eq!(page.cursor::<String>(&noise).is_ok(), noise.is_empty());
            let damaged = BASE64_URL_SAFE_NO_PAD.encode([&page.question[..], &tail].concat());
            prop_assert_ne!(page.cursor::<String>(&damaged), Ok(None));
        }
    }

    #[test]
    fn fuzzed_tokens_give_a_cursor_or_a_refusal() {
        fuzz(&[br#"["worker",7]"#], |cursor| {
            let page = Page::new(1, &"workers").unwrap();
            let token = BASE64_URL_SAFE_NO_PAD.encode([&page.question[..], cursor].concat());
            assert_ne!(page.cursor::<(String, u64)>(&token), Ok(None));
        });
    }
}
