use prost::Message;
use tonic::Request;

use super::{Api, Reply, page::Page, reply, request::open};
use crate::{
    convert,
    engine::schedules,
    proto::{self, schedule_service_server::ScheduleService},
};

#[tonic::async_trait]
impl ScheduleService for Api {
    async fn put_schedule(
        &self,
        request: Request<proto::PutScheduleRequest>,
    ) -> Reply<proto::PutScheduleResponse> {
        let (call, request) = open(request);
        let schedule = convert::schedule(request.schedule.unwrap_or_default());
        let schedule = schedule.map_err(|refusal| refusal.within("schedule"))?;
        call.caller.audit("put schedule", &schedule.name);
        let view = schedules::put(&call.engine, schedule, call.origin()).await?;
        reply(proto::PutScheduleResponse { schedule: Some(convert::schedule_reply(view)) })
    }

    async fn get_schedule(
        &self,
        request: Request<proto::GetScheduleRequest>,
    ) -> Reply<proto::GetScheduleResponse> {
        let (call, request) = open(request);
        convert::name("name", &request.name)?;
        let view = schedules::get(&call.engine, request.name, call.origin()).await?;
        reply(proto::GetScheduleResponse { schedule: Some(convert::schedule_reply(view)) })
    }

    async fn list_schedules(
        &self,
        request: Request<proto::ListSchedulesRequest>,
    ) -> Reply<proto::ListSchedulesResponse> {
        let (call, request) = open(request);
        let page = Page::new(request.page_size, &"schedules")?;
        let after: String = page.cursor(&request.page_token)?.unwrap_or_default();
        let views = schedules::list(&call.engine, after, page.size + 1, call.origin()).await?;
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
        let (call, request) = open(request);
        convert::name("name", &request.name)?;
        let due = convert::time("due_time", request.due_time)?;
        call.caller.audit("trigger schedule", &request.name);
        let id = schedules::trigger(&call.engine, request.name, due, call.origin()).await?;
        reply(proto::TriggerScheduleResponse { task_id: id.to_string() })
    }

    async fn delete_schedule(
        &self,
        request: Request<proto::DeleteScheduleRequest>,
    ) -> Reply<proto::DeleteScheduleResponse> {
        let (call, request) = open(request);
        convert::name("name", &request.name)?;
        call.caller.audit("delete schedule", &request.name);
        schedules::delete(&call.engine, request.name, call.origin()).await?;
        reply(proto::DeleteScheduleResponse {})
    }
}
