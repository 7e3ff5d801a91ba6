"""A WebDriver BiDi client for the system's Firefox, with the subset of Playwright's API that the tests use.

Playwright itself sends commands that Firefox ESR does not implement.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from websockets.sync.client import connect

TIMEOUT_S = 120
KEY_CODES = {
    "Shift": "\ue008", "Escape": "\ue00c", "ArrowLeft": "\ue012", "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}  # fmt: skip


@contextmanager
def launch_firefox(profile_directory):
    """Yield the page of a headless Firefox in which name resolution is disabled."""
    path = shutil.which(os.environ.get("FIREFOX", "firefox-esr"))
    assert path, "Install firefox-esr, or set FIREFOX to Firefox."
    (profile_directory / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    options = ["--headless", "--profile", profile_directory, "--remote-debugging-port=0"]
    with subprocess.Popen([path, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(m[0] for line in process.stderr if (m := re.search(r"ws://\S+", line)))
            with connect(f"{url}/session", proxy=None, open_timeout=TIMEOUT_S) as connection:
                yield FirefoxPage(connection)
        finally:
            process.terminate()


class FirefoxPage:
    def __init__(self, connection):
        self.connection, self.command_ids = connection, itertools.count()
        self.send_command("session.new", capabilities={})
        self.context = self.send_command("browsingContext.create", type="tab")["context"]
        self.keyboard = SimpleNamespace(press=self.press_keys)
        self.mouse = SimpleNamespace(
            move=lambda x, y: self.send_pointer_action("pointerMove", x=round(x), y=round(y)),
            down=lambda: self.send_pointer_action("pointerDown", button=0),
            up=lambda: self.send_pointer_action("pointerUp", button=0),
        )

    def send_command(self, method, **params):
        command_id = next(self.command_ids)
        self.connection.send(json.dumps({"id": command_id, "method": method, "params": params}))
        response = json.loads(self.connection.recv(TIMEOUT_S))
        assert (response["id"], response["type"]) == (command_id, "success"), response
        return response["result"]

    def send_actions(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])

    def send_pointer_action(self, action_type, **params):
        self.send_actions("pointer", [{"type": action_type, **params}])

    def press_keys(self, combination):
        keys = [KEY_CODES.get(key, key) for key in re.split(r"(?<=\w)\+", combination)]
        actions = [{"type": "keyDown", "value": key} for key in keys]
        self.send_actions("key", actions + [{"type": "keyUp", "value": key} for key in keys[::-1]])

    def goto(self, url):
        self.send_command(
            "browsingContext.navigate", context=self.context, url=url, wait="complete"
        )

    def go_back(self):
        self.send_command("browsingContext.traverseHistory", context=self.context, delta=-1)

    def set_viewport_size(self, size):
        self.send_command("browsingContext.setViewport", context=self.context, viewport=size)

    def evaluate(self, expression):
        response = self.send_command(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self.context},
            awaitPromise=False,
        )
        assert response["type"] == "success", response
        return json.loads(response["result"]["value"])
