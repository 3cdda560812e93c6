//! Makes share links and release paths.

use std::time::Duration;

use super::{Api, access::Purpose, request::Call};
use crate::{
    config::Role,
    convert,
    engine::read,
    model::{Filter, Refusal},
    proto::{self, share_request::Target},
    store::Detail,
};

const DEFAULT_TTL: Duration = Duration::from_secs(60 * 60);
const LONGEST_TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl Api {
    pub(super) async fn make_links(
        &self,
        call: Call,
        request: proto::ShareRequest,
    ) -> Result<proto::ShareResponse, Refusal> {
        let Call { engine, caller, .. } = &call;
        caller.needs(if request.may_release { Role::Submit } else { Role::Read })?;
        let ttl = convert::duration("ttl", request.ttl)?.filter(|ttl| !ttl.is_zero());
        if ttl > Some(LONGEST_TTL) {
            return Err(Refusal::invalid("ttl", "is over the limit of 30 days"));
        }
        let (now, mut response) = (engine.now(), proto::ShareResponse::default());
        let (grant, suffix) = match request.target {
            Some(Target::Id(id)) => {
                let task =
                    read::find(engine, convert::required_id(&id)?, &caller.scope, Detail::Brief)
                        .await?;
                // By number, so that the link does not pass to a later task of the same id.
                let grant = Filter { only: Some(task.seq), ..Filter::default() };
                if request.may_release {
                    let expiry = task.status().expiry.map(|it| now.on_wall(it).since(now.wall));
                    let expires = now.wall + ttl.or(expiry).unwrap_or(LONGEST_TTL).min(LONGEST_TTL);
                    let secret =
                        self.access.link(Purpose::Release, caller, &(expires, grant.clone()))?;
                    response.release_path = format!("/release/{secret}");
                    response.expire_time = Some(convert::timestamp(expires));
                }
                (grant, format!("&id={}", convert::path_segment(task.id())))
            }
            Some(Target::Filter(_)) if request.may_release => {
                return Err(Refusal::invalid("may_release", "needs an id, not a filter"));
            }
            Some(Target::Filter(filter)) => {
                let filter = call.non_empty_filter(filter).await?;
                filter.refuse_outcomes("in a link")?;
                let filter = Some(filter).filter(Filter::names_an_owner).ok_or_else(|| {
                    Refusal::invalid(
                        "filter",
                        "must name a key, a label or a parent, none of them empty",
                    )
                })?;
                (filter, String::new())
            }
            None => return Err(Refusal::invalid("target", "needs an id or a filter")),
        };
        if caller.has(Role::Read) {
            let expires = now.wall + ttl.unwrap_or(DEFAULT_TTL);
            response.token = self.access.link(Purpose::Share, caller, &(expires, grant))?;
            response.path = format!("/share#{}{suffix}", response.token);
            response.expire_time = Some(convert::timestamp(expires));
        }
        Ok(response)
    }
}
