"""Starts an export, streams its progress to the browser, and serves its file.

pip install fastapi uvicorn
taskyard dev exports:app &
uvicorn web:web
"""

import dataclasses
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import taskyard
from exports import export
from fastapi import Depends, FastAPI, HTTPException, Query
from fastapi.responses import FileResponse, StreamingResponse

web = FastAPI()


async def find(id: str) -> taskyard.TaskInfo:
    """Here a real application would also check that the task's `key` is the user's."""
    try:
        task = await export.handle(id).info_async()
    except taskyard.NotFound:
        raise HTTPException(404) from None
    if task.kind != export.name:
        raise HTTPException(404)
    return task


Export = Annotated[taskyard.TaskInfo, Depends(find)]


@web.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@web.post("/exports")
async def start(rows: Annotated[int, Query(ge=1, le=10_000)] = 500) -> dict[str, str]:
    return {"id": (await export.submit_async(rows)).id}


@web.get("/exports/{id}/events")
def follow(task: Export) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        async for update in export.handle(task.id).watch_async():
            event = {"state": update.state, **dataclasses.asdict(update.progress)}
            yield f"data: {json.dumps(event)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@web.get("/exports/{id}/file")
def download(task: Export) -> StreamingResponse:
    if task.state is not taskyard.State.SUCCEEDED:
        raise HTTPException(409, f"the export is {task.state}")
    chunks = export.handle(task.id).chunks_async("orders.csv")
    return StreamingResponse(chunks, media_type="text/csv")
