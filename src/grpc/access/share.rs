//! Share links: a filter and an expiry, signed for the token that made them. Nothing is stored.

use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Access, Caller};
use crate::model::{Filter, Refusal, Scope, Time, codec};

pub(super) const PREFIX: &str = "share.";

/// It must fit in a URL and in a header.
const TOKEN_BYTES: usize = 4 << 10;

impl Access {
    /// A token for the tasks that match `grant` and that `maker` can see.
    pub fn share(&self, maker: &Caller, grant: &Filter, expires: Time) -> Result<String, Refusal> {
        let claim = BASE64_URL_SAFE_NO_PAD.encode(codec::encode(&(expires, grant)));
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(self.sign(maker, &claim).finalize().into_bytes());
        let token = format!("{PREFIX}{claim}.{signature}");
        if token.len() > TOKEN_BYTES {
            return Err(Refusal::invalid(
                "filter",
                format!("makes a link of over {TOKEN_BYTES} bytes"),
            ));
        }
        Ok(token)
    }

    /// The holder of a link, if it is sound and unexpired and its maker may still read.
    pub(super) fn open_link(&self, link: &str, now: Time) -> Option<Caller> {
        let (claim, signature) = link.split_once('.').filter(|_| link.len() <= TOKEN_BYTES)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        // The link does not say who made it, since that is no business of its holder's.
        let host = Access::host();
        let mut makers = self
            .tokens
            .values()
            .chain(&self.anyone)
            .chain([&host])
            .filter(|maker| !maker.reads_only_inputs());
        let maker =
            makers.find(|maker| self.sign(maker, claim).verify_slice(&signature).is_ok())?;
        let (expires, grant): (Time, Filter) =
            codec::decode(&BASE64_URL_SAFE_NO_PAD.decode(claim).ok()?).ok()?;
        (now < expires).then(|| Caller {
            roles: BTreeSet::new(),
            scope: Scope { queues: maker.scope.queues.clone(), grant: Some(Arc::new(grant)) },
            expires: Some(expires),
            ..Caller::admin("(share link)")
        })
    }

    fn sign(&self, maker: &Caller, claim: &str) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.service_secret.as_bytes())
            .expect("HMAC takes a key of any length");
        mac.chain_update(maker.fingerprint).chain_update(claim)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;
    use crate::testing::{fuzz, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_link_opens_only_whole_and_in_time(key: String, place: Index, other in "[ -~]") {
            let access = Access::new(&Default::default(), "secret".into());
            let grant = Filter { key: Some(key), ..Filter::default() };
            let token = access.share(&Caller::admin("anyone"), &grant, Time(10)).unwrap();
            let link = token.strip_prefix(PREFIX).unwrap();
            prop_assert_eq!(access.open_link(link, Time(9)).unwrap().scope.grant, Some(Arc::new(grant)));
            prop_assert!(access.open_link(link, Time(10)).is_none());

            let (mut changed, place) = (link.to_owned(), place.index(link.len()));
            changed.replace_range(place..=place, &other);
            prop_assert_eq!(access.open_link(&changed, Time(9)).is_some(), changed == link);
        }
    }

    #[test]
    fn fuzzed_links_never_open_and_even_a_signed_claim_grants_no_role() {
        let grant = Filter {
            key: Some("k".into()),
            labels: [("a".into(), "b".into())].into(),
            ..Filter::default()
        };
        fuzz(&[&codec::encode(&(Time(10), grant)), b"claim.signature"], |bytes| {
            let access = Access::new(&Default::default(), "secret".into());
            assert!(access.open_link(&String::from_utf8_lossy(bytes), Time(9)).is_none());
            let claim = BASE64_URL_SAFE_NO_PAD.encode(bytes);
            let signature = access.sign(&Access::host(), &claim).finalize().into_bytes();
            let link = format!("{claim}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
            let holder = access.open_link(&link, Time(9));
            assert!(holder.is_none_or(|it| it.roles.is_empty() && it.scope.grant.is_some()));
        });
    }
}
