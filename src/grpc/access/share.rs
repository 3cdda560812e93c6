//! Share links and release paths: a filter and an expiry, signed for the token that made them. Nothing is stored.

use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Access, Caller};
use crate::{
    config::Role,
    migrations,
    model::{Filter, Refusal, Scope, Time},
    store::records::Recorded,
};

/// It must fit in a URL and in a header.
const TOKEN_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Share,
    Release,
}

impl Purpose {
    fn prefix(self) -> &'static str {
        if self == Purpose::Share { "share." } else { "release." }
    }

    /// What a token is for and the rest of it, if it is a link.
    pub(super) fn of(token: &str) -> Option<(Purpose, &str)> {
        let strip = |purpose: Purpose| Some((purpose, token.strip_prefix(purpose.prefix())?));
        strip(Purpose::Share).or_else(|| strip(Purpose::Release))
    }
}

impl Access {
    /// A token for the tasks that match a filter and that `maker` can see, until a time.
    pub fn link(
        &self,
        purpose: Purpose,
        maker: &Caller,
        claim: &(Time, Filter),
    ) -> Result<String, Refusal> {
        let claim = BASE64_URL_SAFE_NO_PAD.encode(claim.encode());
        let signature = self.sign(purpose, maker, &claim).finalize().into_bytes();
        let token =
            format!("{}{claim}.{}", purpose.prefix(), BASE64_URL_SAFE_NO_PAD.encode(signature));
        if token.len() > TOKEN_BYTES {
            return Err(Refusal::invalid(
                "filter",
                format!("makes a link of over {TOKEN_BYTES} bytes"),
            ));
        }
        Ok(token)
    }

    /// The holder of a link, if it is sound and unexpired and its maker could still make it.
    pub(super) fn open_link(&self, purpose: Purpose, link: &str, now: Time) -> Option<Caller> {
        let (claim, signature) = link.split_once('.').filter(|_| link.len() <= TOKEN_BYTES)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        // The link does not say who made it, since that is no business of its holder's.
        let (host, may_release) = (Access::host(), purpose == Purpose::Release);
        let role = if may_release { Role::Submit } else { Role::Read };
        let callers = self.callers.read();
        let mut makers = callers.values().chain([&host]).filter(|it| it.has(role));
        let maker =
            makers.find(|it| self.sign(purpose, it, claim).verify_slice(&signature).is_ok())?;
        let claim = BASE64_URL_SAFE_NO_PAD.decode(claim).ok()?;
        let (expires, grant) =
            migrations::link_claim(&claim).or_else(|| Recorded::decode(claim))?;
        (now < expires).then(|| Caller {
            roles: BTreeSet::new(),
            scope: Scope { queues: maker.scope.queues.clone(), grant: Some(Arc::new(grant)) },
            expires: Some(expires),
            may_release,
            revocation: Some(maker.revocation.clone().unwrap_or_default()),
            ..Caller::admin(if may_release { "(release path)" } else { "(share link)" })
        })
    }

    fn sign(&self, purpose: Purpose, maker: &Caller, claim: &str) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.service_secret.as_bytes())
            .expect("HMAC takes a key of any length");
        // No claim holds a dot, so a link of one purpose is never one of the other.
        let mark = if purpose == Purpose::Release { purpose.prefix() } else { "" };
        mac.chain_update(maker.fingerprint).chain_update(mark).chain_update(claim)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::{Purpose::*, *};
    use crate::testing::{fuzz, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_link_opens_only_whole_and_in_time(key: String, place: Index, other in "[ -~]") {
            let access = Access::new(&Default::default(), "secret".into());
            let grant = Filter { key: Some(key), ..Filter::default() };
            let token = access.link(Share, &Caller::admin("anyone"), &(Time(10), grant.clone())).unwrap();
            let link = Purpose::of(&token).unwrap().1;
            prop_assert!(access.open_link(Release, link, Time(9)).is_none());
            prop_assert_eq!(access.open_link(Share, link, Time(9)).unwrap().scope.grant, Some(Arc::new(grant)));
            prop_assert!(access.open_link(Share, link, Time(10)).is_none());

            let (mut changed, place) = (link.to_owned(), place.index(link.len()));
            changed.replace_range(place..=place, &other);
            prop_assert_eq!(access.open_link(Share, &changed, Time(9)).is_some(), changed == link);
        }
    }

    #[test]
    fn fuzzed_links_never_open_and_even_a_signed_claim_grants_no_role() {
        let grant = Filter {
            key: Some("k".into()),
            labels: [("a".into(), "b".into())].into(),
            ..Filter::default()
        };
        fuzz(&[&(Time(10), grant).encode(), b"claim.signature"], |bytes| {
            let access = Access::new(&Default::default(), "secret".into());
            assert!(access.open_link(Share, &String::from_utf8_lossy(bytes), Time(9)).is_none());
            let claim = BASE64_URL_SAFE_NO_PAD.encode(bytes);
            let signature = access.sign(Share, &Access::host(), &claim).finalize().into_bytes();
            let link = format!("{claim}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
            let holder = access.open_link(Share, &link, Time(9));
            assert!(holder.is_none_or(|it| it.roles.is_empty() && it.scope.grant.is_some()));
        });
    }
}
