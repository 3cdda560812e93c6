use prost::Message;
use tonic::Request;

use super::{Api, Reply, convert, page::Page, reply, request::open};
use crate::proto::{self, schedule_service_server::ScheduleService};

#[tonic::async_trait]
impl ScheduleService for Api {
    async fn put_schedule(
        &self,
        request: Request<proto::PutScheduleRequest>,
    ) -> Reply<proto::PutScheduleResponse> {
        let (caller, request) = open(request);
        let schedule = convert::schedule(request.schedule.unwrap_or_default());
        let schedule = schedule.map_err(|refusal| refusal.within("schedule"))?;
        caller.audit("put schedule", &schedule.name);
        let view = self.engine.put_schedule(schedule, caller.scope.clone()).await?;
        reply(proto::PutScheduleResponse { schedule: Some(convert::schedule_reply(view)) })
    }

    async fn get_schedule(
        &self,
        request: Request<proto::GetScheduleRequest>,
    ) -> Reply<proto::GetScheduleResponse> {
        let (caller, request) = open(request);
        convert::name("name", &request.name)?;
        let view = self.engine.schedule(&request.name, &caller.scope).await?;
        reply(proto::GetScheduleResponse { schedule: Some(convert::schedule_reply(view)) })
    }

    async fn list_schedules(
        &self,
        request: Request<proto::ListSchedulesRequest>,
    ) -> Reply<proto::ListSchedulesResponse> {
        let (caller, request) = open(request);
        let page = Page::new(request.page_size, &"schedules")?;
        let after: String = page.cursor(&request.page_token)?.unwrap_or_default();
        let views = self.engine.schedules(&after, page.size + 1, &caller.scope).await?;
        let mut schedules = views.into_iter().map(convert::schedule_reply).collect();
        let next_page_token =
            page.cut(&mut schedules, false, Message::encoded_len, |it: &proto::Schedule| {
                it.name.clone()
            });
        reply(proto::ListSchedulesResponse { schedules, next_page_token })
    }

    async fn trigger_schedule(
        &self,
        request: Request<proto::TriggerScheduleRequest>,
    ) -> Reply<proto::TriggerScheduleResponse> {
        let (caller, request) = open(request);
        convert::name("name", &request.name)?;
        let due = convert::time("due_time", request.due_time)?;
        caller.audit("trigger schedule", &request.name);
        let id = self.engine.trigger(request.name, due, caller.scope.clone()).await?;
        reply(proto::TriggerScheduleResponse { task_id: id.to_string() })
    }

    async fn delete_schedule(
        &self,
        request: Request<proto::DeleteScheduleRequest>,
    ) -> Reply<proto::DeleteScheduleResponse> {
        let (caller, request) = open(request);
        convert::name("name", &request.name)?;
        caller.audit("delete schedule", &request.name);
        self.engine.delete_schedule(request.name, caller.scope.clone()).await?;
        reply(proto::DeleteScheduleResponse {})
    }
}
