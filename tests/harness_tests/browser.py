"""The few WebDriver calls that the tests of the HTML report need."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

_FLAGS = [
    "--headless",
    "--window-size=1400,900",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium does not start as root without it
]


class Browser:
    def __init__(self, port, binary):
        self._port, self._session = port, "/session"
        options = {"goog:chromeOptions": {"binary": binary, "args": _FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session += "/" + self.call("", {"capabilities": {"alwaysMatch": options}})["sessionId"]

    def call(self, path, body=None, method="POST"):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=300)) as connection:
            connection.request(method, self._session + path, json.dumps(body or {}) if method == "POST" else None)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value["message"]
        return value

    def open(self, path, fragment=""):
        self.call("/url", {"url": "about:blank"})
        self.call("/url", {"url": f"{path.as_uri()}#{fragment}"})

    def run(self, script, *arguments):
        return self.call("/execute/sync", {"script": script, "args": arguments})

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def click(self, selector):
        self.call(f"{self._element(selector)}/click")

    def type(self, selector, keys):
        self.call(f"{self._element(selector)}/value", {"text": keys})

    def console(self):
        """Errors of the script, and whatever the page's security policy refused, since the last call."""
        return [line["message"] for line in self.call("/se/log", {"type": "browser"})]

    def _element(self, selector):
        [reference] = self.call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{reference}"


@contextmanager
def headless_chromium():
    binary = shutil.which("chromium") or shutil.which("google-chrome")
    if not (binary and shutil.which("chromedriver")):
        pytest.fail("needs chromium and chromedriver on the PATH: apt-get install chromium chromium-driver")
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
            browser = Browser(int(port), binary)
            try:
                yield browser
            finally:
                browser.call("", method="DELETE")
        finally:
            driver.terminate()
