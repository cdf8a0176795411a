"""Helpers for tests that act while code is running."""

import psutil

from .services import eventually

# Says that it has started, then never ends by itself.
FOREVER = "print('started')\nimport time\nwhile True: time.sleep(0.01)"


async def until_printed(agent, session_id, text="started"):
    """Wait until the session's running job has printed `text`, and return the job's id."""

    async def printed():
        job_id = (await agent.call("{n}_inspect_session", session_id=session_id))["job_id"]
        return job_id and text in (await agent.call("{n}_check_job", job_id=job_id))["stdout"] and job_id

    return await eventually(printed)


async def new_session(agent, **arguments):
    reply = await agent.call("{n}_new_session", **arguments)
    assert reply["success"], reply
    return reply["session_id"]


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
