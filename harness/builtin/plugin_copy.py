"""An agent from a plugin on the host, at work in a remote workspace."""

from durable import Middleware, NextRun, Result, RunContext, in_thread, text
from harness.workdir import Places
from resolvers import AgentDef

_PIN = "harness.plugin-copy"


class PluginCopy(Middleware):
    """The role's prompt names the plugin's folder on the host. This copies that over, and says where to."""

    required = False

    def __init__(self, role: AgentDef) -> None:
        self._role = role

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        places = Places.of(run)
        if places.is_remote:
            named = self._role.plugin_root
            copy = await in_thread(places.plugin_folder, self._role)
            note = f"Where your instructions say {named}, use {copy}."
            earlier = run.log.pins.get(_PIN)
            if str(copy) != named and (earlier is None or earlier.text != note):
                run.add(text(note, injection="meta", pin=_PIN))
        return await next()
